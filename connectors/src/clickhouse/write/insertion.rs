//! Which columns a source's rows go to, and how its batches become blocks for them.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, SchemaRef, TimeUnit};
use bytes::Bytes;
use drover_common::{Error, Result};
use drover_connector_api::convert::{self, Caster, Faults, Rules, nested, source_type};
use drover_connector_api::{Layout, Rejects, columns};

use crate::clickhouse::definition::{ColumnDefinition, Definition};
use crate::clickhouse::link::ServerInfo;
use crate::clickhouse::native::{Encoder, WITH_RAW_STRINGS, put_length, put_text, sent_type};
use crate::clickhouse::quote::{self, TableName};
use crate::clickhouse::types::{Type, TypedColumn};

#[derive(Clone)]
pub struct Conversion {
    pub rules: Rules,
    /// NULL is sent even to a column that takes none, and the server puts the column's default there.
    pub null_as_default: bool,
    pub empty_as_null: bool,
}

/// The column that takes each of the source's. `names` are those that the writer lists.
pub fn choose_columns(
    table: &Definition,
    names: Option<&[String]>,
    source: &SchemaRef,
    reader_lists_no_columns: bool,
) -> Result<Vec<TypedColumn>> {
    let find = |written: &String| match table.column(&quote::unquote(written)) {
        None => Err(Error::user(format!("{written} is no column of {}; the case of names counts", table.name.table))),
        Some(column) if column.is_generated() => {
            Err(Error::user(format!("the server computes {written}, so it cannot be written; leave it out")))
        }
        Some(column) => Ok(column),
    };
    let listed: Vec<&ColumnDefinition> = match names {
        Some(names) => names.iter().map(find).collect::<Result<_>>()?,
        None => table.columns.iter().filter(|column| column.is_ordinary()).collect(),
    };
    let (given, taken) = (source.fields().len(), listed.len());
    if given != taken {
        return Err(Error::user(format!("the reader gives {given} columns, but the writer takes {taken}")));
    }
    let own_names: Vec<&str> = listed.iter().map(|column| column.typed.name.as_str()).collect();
    let order = columns::order(reader_lists_no_columns && names.is_none(), source, &own_names)?;
    Ok(order.into_iter().map(|place| listed[place].typed.clone()).collect())
}

pub struct Insertion {
    source: SchemaRef,
    columns: Vec<SentColumn>,
    conversion: Conversion,
    has_all_years: bool,
}

struct SentColumn {
    typed: TypedColumn,
    type_: Type,
    /// Its name and type, as a block has them.
    head: Vec<u8>,
    /// See [`adapted`].
    wanted: DataType,
}

impl Insertion {
    pub fn new(
        columns: Vec<TypedColumn>,
        source: &SchemaRef,
        server: &ServerInfo,
        conversion: &Conversion,
    ) -> Result<Self> {
        let sent = |typed: TypedColumn| {
            if typed.type_.has(|type_| matches!(type_, Type::Other(_) | Type::Nothing)) {
                return Err(Error::user(format!(
                    "Drover cannot write the {} of column {}. Add an EPHEMERAL String column, compute this one from \
                     it by its DEFAULT, and write that",
                    typed.declared, typed.name
                )));
            }
            let (mut type_, mut head) = (typed.type_.clone(), Vec::new());
            if conversion.null_as_default && !type_.is_nullable() && type_.bare().may_be_made_nullable() {
                type_ = Type::Nullable(Box::new(type_.bare().clone()));
            }
            put_text(typed.name.as_bytes(), &mut head);
            put_text(sent_type(&type_).to_string().as_bytes(), &mut head);
            Ok(SentColumn { wanted: type_.arrow(&server.zone, typed.is_bytes), typed, type_, head })
        };
        let columns: Vec<SentColumn> = columns.into_iter().map(sent).collect::<Result<_>>()?;
        // A time without an offset is on its column's clock, as it is in the server's own SQL.
        let conversion = Conversion { rules: conversion.rules.on_server_clock(), ..conversion.clone() };
        Caster::new(source, &columns.iter().map(|one| one.wanted.clone()).collect::<Vec<_>>(), &conversion.rules)?;
        Ok(Self { source: source.clone(), columns, conversion, has_all_years: server.has_all_years })
    }

    pub fn columns(&self) -> impl Iterator<Item = &TypedColumn> {
        self.columns.iter().map(|column| &column.typed)
    }

    /// The blocks follow it at once.
    pub fn statement(&self, table: &TableName) -> String {
        format!("INSERT INTO {table} ({}) FORMAT Native\n", quote::names(self.columns().map(|column| &column.name)))
    }

    /// Another server's strings are taken undecoded if they all go to columns of their own types.
    pub fn native(&self, layout: &Layout) -> Option<&'static str> {
        let is_kept = |(field, column): (&Field, &TypedColumn)| {
            source_type(field).is_some_and(|name| name == column.bare_type() || !name.contains("String"))
        };
        let mut pairs = self.source.fields().iter().map(|field| &**field).zip(self.columns());
        (layout.native.contains(&WITH_RAW_STRINGS) && pairs.all(is_kept)).then_some(WITH_RAW_STRINGS)
    }

    /// The block, and its number of rows. Those that the columns cannot hold go to the rejects.
    pub fn block(&self, batch: &RecordBatch, rejects: &mut Rejects) -> Result<(Bytes, usize)> {
        let mut faults = Faults::default();
        let block = self.encode(batch, &mut faults)?;
        if faults.is_empty() {
            return Ok((block, batch.num_rows()));
        }
        faults.reject(batch, rejects)?;
        self.block(&faults.drop_from(batch)?, rejects)
    }

    fn encode(&self, batch: &RecordBatch, faults: &mut Faults) -> Result<Bytes> {
        let mut out = Vec::new();
        if batch.num_rows() == 0 {
            return Ok(Bytes::new());
        }
        put_length(self.columns.len(), &mut out);
        put_length(batch.num_rows(), &mut out);
        for ((field, given), column) in self.source.fields().iter().zip(batch.columns()).zip(&self.columns) {
            let array = self.cast(field, given, column, faults)?;
            out.extend_from_slice(&column.head);
            let mut encoder = Encoder { out: &mut out, has_all_years: self.has_all_years };
            let misfits = match self.conversion.null_as_default && !column.type_.is_nullable() {
                true => encoder.values(column.type_.bare(), &array)?,
                false => encoder.column(&column.type_, &array)?,
            };
            misfits.into_iter().for_each(|(row, reason)| faults.add(row, field.name(), reason));
        }
        out.shrink_to_fit();
        Ok(out.into())
    }

    fn cast(&self, field: &Field, given: &ArrayRef, column: &SentColumn, faults: &mut Faults) -> Result<ArrayRef> {
        if let Some(texts) = given.as_string_opt::<i32>()
            && column.wanted.is_numeric()
            && !self.conversion.empty_as_null
        {
            let empty = texts.iter().enumerate().filter(|(_, text)| *text == Some(""));
            empty.for_each(|(row, _)| faults.add(row, field.name(), "empty text is not a number"));
        }
        let wanted = adapted(&column.wanted, column.type_.bare(), given.data_type());
        convert::cast(field, given, &wanted, &self.conversion.rules, faults)
    }
}

/// `wanted`, but with bytes for a string that is given as bytes, and with nanoseconds for a time that has them, so
/// that it is rounded once.
fn adapted(wanted: &DataType, type_: &Type, given: &DataType) -> DataType {
    match (type_, wanted, given) {
        (Type::String | Type::FixedString(_), _, DataType::Binary) => DataType::Binary,
        (_, DataType::Timestamp(_, zone), DataType::Timestamp(TimeUnit::Nanosecond, _)) => {
            DataType::Timestamp(TimeUnit::Nanosecond, zone.clone())
        }
        _ if nested::are_alike(wanted, given) => {
            let given = nested::child_fields(given);
            let child = |(place, (own, type_)): (usize, (&Field, &Type))| {
                let place = if matches!(wanted, DataType::Struct(_)) {
                    nested::place_of(given, own.name())
                } else {
                    Some(place)
                };
                adapted(own.data_type(), type_.bare(), place.map_or(&DataType::Null, |place| given[place].data_type()))
            };
            let pairs = nested::child_fields(wanted).iter().map(|own| &**own).zip(type_.children());
            nested::with_child_types(wanted, pairs.enumerate().map(child))
        }
        _ => wanted.clone(),
    }
}
