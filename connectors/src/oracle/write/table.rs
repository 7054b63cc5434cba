//! A target's columns, and the statements that write a row to them.

use arrow::datatypes::SchemaRef;
use drover_common::Result;
use drover_connector_api::columns;
use drover_connector_api::convert::Caster;
use drover_connector_api::database::{Catalog, Database, Probe};

use super::Shared;
use super::cells::TargetColumn;
use super::charset::Charset;
use super::mode::{Mode, merge_key};
use crate::oracle::abilities::OracleSql;
use crate::oracle::connection::{Connection, Zones};
use crate::oracle::decode::Kind;

const USUAL_ROWS_PER_CALL: usize = 4096;

/// The columns of a table that are written, as the server describes them.
pub struct TargetColumns {
    table: String,
    columns: Vec<TargetColumn>,
    are_listed: bool,
    /// Empty unless rows are merged.
    key: Vec<String>,
    charset: Charset,
    zones: Zones,
}

impl TargetColumns {
    pub async fn read(
        connection: &mut Connection,
        table: &str,
        listed: Option<&[String]>,
        mode: &Mode,
    ) -> Result<Self> {
        let list = listed.map_or("*".to_owned(), |names| names.join(", "));
        let described = connection.describe(format!("SELECT {list} FROM {table}")).await?;
        let columns = described.into_iter().map(TargetColumn::new).collect::<Result<Vec<_>>>()?;
        let (zones, probe) = (connection.zones.clone(), &mut Probe::new(connection, 0));
        let key = match mode {
            Mode::Insert => Vec::new(),
            Mode::Update(named) => {
                let schema = Catalog::describe(&OracleSql, probe, table).await?;
                merge_key(named, &schema, &columns.iter().map(|column| column.described.name()).collect::<Vec<_>>())?
            }
        };
        let charset = Charset::of_database(probe).await?;
        Ok(Self { table: table.to_owned(), columns, are_listed: listed.is_some(), key, charset, zones })
    }
}

/// How one source's rows go into one table.
pub struct Insertion {
    table: String,
    pub source: SchemaRef,
    /// One for each column of the source.
    pub columns: Vec<TargetColumn>,
    /// The places of the columns by which rows are merged, if they are.
    pub key: Vec<usize>,
    pub caster: Caster,
    pub charset: Charset,
    pub empty_as_null: bool,
    pub rows_per_call: usize,
}

impl Insertion {
    pub fn new(sink: &Shared, target: &TargetColumns, source: &SchemaRef) -> Result<Self> {
        let names: Vec<&str> = target.columns.iter().map(|column| column.described.name()).collect();
        let order = columns::order(!target.are_listed && sink.reader_lists_no_columns, source, &names)?;
        // The caster refuses different numbers of columns.
        let order = if order.len() == names.len() { order } else { (0..names.len()).collect() };
        let columns: Vec<TargetColumn> = order.into_iter().map(|place| target.columns[place].clone()).collect();
        let wanted = |(place, column): (usize, &TargetColumn)| {
            let given = source.fields().get(place).map_or(&arrow::datatypes::DataType::Null, |field| field.data_type());
            column.wanted(given, &target.zones)
        };
        let caster = Caster::new(source, &columns.iter().enumerate().map(wanted).collect::<Vec<_>>(), &sink.rules)?;
        let is_in_key = |place: &usize| target.key.iter().any(|name| name == columns[*place].described.name());
        Ok(Self {
            table: target.table.clone(),
            source: source.clone(),
            key: (0..columns.len()).filter(is_in_key).collect(),
            columns,
            caster,
            charset: target.charset.clone(),
            empty_as_null: sink.keys.empty_as_null,
            rows_per_call: sink.keys.batch_size.unwrap_or(USUAL_ROWS_PER_CALL),
        })
    }

    /// For a row with no empty LOB.
    pub fn usual_statement(&self) -> Statement {
        self.statement(&[], if self.key.is_empty() { Verb::Insert } else { Verb::Merge })
    }

    /// `empty` has the places of the LOBs that are empty, which cannot be bound.
    pub fn statement(&self, empty: &[usize], verb: Verb) -> Statement {
        let mut builder = Builder { columns: &self.columns, empty, bound: Vec::new() };
        // Oracle takes nothing that may be long after the value for a LOB or a LONG.
        let mut all: Vec<usize> = (0..self.columns.len()).collect();
        all.sort_by_key(|&place| self.columns[place].is_lob() || self.columns[place].type_name().starts_with("LONG"));
        let updated: Vec<usize> = all.iter().copied().filter(|place| !self.key.contains(place)).collect();
        let table = &self.table;
        let sql = match verb {
            Verb::Insert => format!("INSERT INTO {table} {}", builder.values(&all)),
            Verb::Update => {
                let assignments = builder.assignments(&updated);
                format!("UPDATE {table} drover SET {assignments} WHERE {}", builder.matching(&self.key))
            }
            Verb::Merge => {
                let mut sql = format!("MERGE INTO {table} drover USING dual ON ({})", builder.matching(&self.key));
                if !updated.is_empty() {
                    sql += &format!(" WHEN MATCHED THEN UPDATE SET {}", builder.assignments(&updated));
                }
                format!("{sql} WHEN NOT MATCHED THEN INSERT {}", builder.values(&all))
            }
        };
        Statement { sql, bound: builder.bound }
    }
}

#[derive(Clone, Copy)]
pub enum Verb {
    Insert,
    Update,
    Merge,
}

pub struct Statement {
    pub sql: String,
    /// The place of the column for each bind, in the order of the text.
    pub bound: Vec<usize>,
}

struct Builder<'a> {
    columns: &'a [TargetColumn],
    empty: &'a [usize],
    bound: Vec<usize>,
}

impl Builder<'_> {
    fn name(&self, place: usize) -> String {
        OracleSql.quote(self.columns[place].described.name())
    }

    fn value(&mut self, place: usize) -> String {
        let kind = self.columns[place].kind;
        if self.empty.contains(&place) {
            return if kind == Kind::Bytes { "EMPTY_BLOB()" } else { "EMPTY_CLOB()" }.to_owned();
        }
        self.bound.push(place);
        match kind {
            Kind::Instant | Kind::LocalInstant => format!("FROM_TZ(:{}, '+00:00')", self.bound.len()),
            _ => format!(":{}", self.bound.len()),
        }
    }

    fn list(&mut self, places: &[usize], separator: &str, item: impl Fn(&mut Self, usize) -> String) -> String {
        places.iter().map(|&place| item(self, place)).collect::<Vec<_>>().join(separator)
    }

    fn values(&mut self, places: &[usize]) -> String {
        let names = self.list(places, ", ", |builder, place| builder.name(place));
        format!("({names}) VALUES ({})", self.list(places, ", ", Self::value))
    }

    fn assignments(&mut self, places: &[usize]) -> String {
        self.list(places, ", ", |builder, place| format!("{} = {}", builder.name(place), builder.value(place)))
    }

    fn matching(&mut self, key: &[usize]) -> String {
        self.list(key, " AND ", |builder, place| {
            let (name, value) = (builder.name(place), builder.value(place));
            match builder.columns[place].type_name() {
                // Only two values of such a type are compared without their padding.
                "CHAR" | "NCHAR" => format!("drover.{name} = CAST({value} AS CHAR(2000))"),
                // Oracle would convert the column, and pass its index by.
                "DATE" => format!("drover.{name} = CAST({value} AS DATE)"),
                _ => format!("drover.{name} = {value}"),
            }
        })
    }
}
