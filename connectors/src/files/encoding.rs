//! Puts a source's columns in the order and the types of the files that a job writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use drover_common::{Error, Result};
use drover_connector_api::convert::{self, Caster, Faults, Number, Rules, nested, type_name};
use drover_connector_api::sizing::{self, Scales};
use drover_connector_api::{Rejects, Table, columns};

use super::declared::Declared;
use super::format::{Encoder, WriteFormat};
use super::{limits, nanoseconds};

/// What a job says of its files' contents.
#[derive(Clone)]
pub struct Form {
    pub format: Arc<dyn WriteFormat>,
    /// Empty if the columns are those of the source.
    pub declared: Vec<Declared>,
    pub reader_lists_no_columns: bool,
    pub rules: Rules,
}

impl Form {
    /// Text files are read by position, so those of one job must agree even if it names no columns.
    pub fn refuse_mixed_orders(&self, tables: &[Table]) -> Result<()> {
        let is_unnamed = self.format.is_text() && self.declared.is_empty() && self.format.header().is_none();
        let Some((first, others)) = tables.split_first().filter(|_| is_unnamed) else { return Ok(()) };
        let names: Vec<&str> = first.schema.fields().iter().map(|field| field.name().as_str()).collect();
        let agrees = |table: &&Table| {
            columns::order(self.reader_lists_no_columns, &table.schema, &names).is_ok_and(|places| places.is_sorted())
        };
        others.iter().find(|table| !agrees(table)).map_or(Ok(()), |table| {
            Err(Error::user(format!(
                "{} has its columns in another order than {}; list them in the reader's column",
                table.name, first.name
            )))
        })
    }

    /// Asks for each of the source's numbers of no declared size to be measured, if the files could hold decimals.
    pub fn least_scales(&self, source: &Schema, scale: u8) -> Scales {
        let is_wanted = self.declared.is_empty() && self.format.typed_reader().is_some();
        let numbers = source.fields().iter().filter(|field| is_wanted && sizing::is_unsized(field));
        numbers.map(|field| (field.name().clone(), scale)).collect()
    }

    fn columns(&self, source: &Schema) -> Vec<Declared> {
        if !self.declared.is_empty() {
            return self.declared.clone();
        }
        // A query may give two columns one name, which a file cannot have. Readers of typed files ignore case.
        let mut taken = BTreeSet::new();
        let compared = |name: &String| if self.format.is_text() { name.clone() } else { name.to_lowercase() };
        let natural = source.fields().iter().enumerate().map(|(place, field)| {
            let mut name = field.name().clone();
            while !taken.insert(compared(&name)) {
                if name.ends_with("____") { name += &place.to_string() } else { name.push('_') }
            }
            let measured =
                sizing::scale(field).map(|scale| DataType::Decimal128(sizing::PRECISION, scale.cast_signed()));
            Declared {
                name,
                data_type: measured.unwrap_or_else(|| self.format.natural_type(field.data_type())),
                length: None,
            }
        });
        natural.collect()
    }

    /// For each of the source's columns, its place in the file.
    pub fn places(&self, source: &Schema) -> Result<Vec<usize>> {
        let (key, names): (_, Vec<&str>) = match self.format.header() {
            Some(header) if self.declared.is_empty() => ("header", header.iter().map(String::as_str).collect()),
            _ => ("column", self.declared.iter().map(|column| column.name.as_str()).collect()),
        };
        let advice = |error| Error::user(format!("{error}, or list them in the reader's")).context(key);
        columns::order(self.reader_lists_no_columns, source, &names).map_err(advice)
    }

    pub fn encoding(&self, source: &SchemaRef) -> Result<Encoding> {
        self.encoding_without(source, &[])
    }

    /// For files that lack the source's columns at these places, since their folders have the values.
    pub fn encoding_without(&self, source: &SchemaRef, left_out: &[usize]) -> Result<Encoding> {
        limits::check_columns(source.fields().len())?;
        let kept: Vec<usize> = (0..source.fields().len()).filter(|place| !left_out.contains(place)).collect();
        let places = self.places(&source.project(&kept).map_err(Error::internal)?)?;
        let mut origins: Vec<usize> = (0..places.len()).collect();
        origins.sort_by_key(|&origin| places[origin]);
        let origins: Vec<usize> = origins.into_iter().map(|origin| kept[origin]).collect();
        let source = Arc::new(source.project(&origins).map_err(Error::internal)?);
        let columns = self.columns(&source);
        let types: Vec<DataType> = columns.iter().map(|column| column.data_type.clone()).collect();
        // It refuses types that cannot be cast.
        Caster::new(&source, &types, &self.rules)?;
        let fields = source.fields().iter().zip(&columns).map(|(field, column)| {
            field.as_ref().clone().with_name(&column.name).with_data_type(column.data_type.clone()).with_nullable(true)
        });
        let encoder = self.format.encoder(&columns, &Arc::new(Schema::new(fields.collect::<Fields>())), &self.rules)?;
        Ok(Encoding { form: self.clone(), places, origins, source, columns, encoder })
    }
}

/// From a split's batches to a file's bytes.
pub struct Encoding {
    form: Form,
    /// For each of the source's columns its place in the file, and the reverse.
    places: Vec<usize>,
    origins: Vec<usize>,
    /// In the file's order.
    source: SchemaRef,
    columns: Vec<Declared>,
    pub encoder: Box<dyn Encoder>,
}

impl Encoding {
    /// The name and type of the column that takes each of the source's.
    pub fn targets(&self) -> Vec<(String, String)> {
        let target = |&place: &usize| {
            let Declared { name, data_type, .. } = &self.columns[place];
            (self.form.format.header().map_or(name, |header| &header[place]).clone(), type_name(data_type))
        };
        self.places.iter().map(target).collect()
    }

    /// Returns how many rows were taken.
    pub fn write(&mut self, batch: &RecordBatch, rejects: &mut Rejects) -> Result<u64> {
        let mut faults = Faults::default();
        let mut rows = batch.project(&self.origins).map_err(Error::internal)?;
        // Text holds any value, `infinity` too, so it needs no cast unless the job declares types.
        if !(self.form.format.is_text() && self.form.declared.is_empty()) {
            let columns = self.source.fields().iter().zip(rows.columns()).zip(&self.columns);
            let cast = columns.map(|((field, array), column)| {
                Ok((&column.name, self.cast(field, array, column, &mut faults)?, true))
            });
            rows =
                RecordBatch::try_from_iter_with_nullable(cast.collect::<Result<Vec<_>>>()?).map_err(Error::internal)?;
        }
        self.encoder.write(&rows, &mut faults, rejects)?;
        faults.reject(batch, rejects)?;
        Ok((batch.num_rows() - faults.len()) as u64)
    }

    fn cast(&self, field: &Field, array: &ArrayRef, column: &Declared, faults: &mut Faults) -> Result<ArrayRef> {
        let (rules, wanted) = (&self.form.rules, &column.data_type);
        let cast = if nested::are_alike(array.data_type(), wanted) {
            let rules = rules.exact_in_zone();
            let cast_leaf = |leaf: &Field, values: &ArrayRef, wanted: &DataType, faults: &mut Faults| {
                self.cast_values(leaf, values, wanted, &rules, faults)
            };
            nested::cast_leaves(field, array, wanted, faults, &cast_leaf)?
        } else {
            self.cast_values(field, array, wanted, rules, faults)?
        };
        column.refuse_long_texts(&cast, faults);
        refuse_unmeasured(field, array, faults);
        Ok(cast)
    }

    fn cast_values(
        &self,
        field: &Field,
        array: &ArrayRef,
        wanted: &DataType,
        rules: &Rules,
        faults: &mut Faults,
    ) -> Result<ArrayRef> {
        let is_coarse = |leaf: &&DataType| matches!(leaf, DataType::Timestamp(TimeUnit::Microsecond, _));
        let leaves = nested::leaf_types(wanted);
        let Some(cut) = leaves.iter().all(is_coarse).then(|| nanoseconds::cut(array)).flatten() else {
            return convert::cast(field, array, wanted, rules, faults);
        };
        let micros = convert::cast(field, &cut.column, wanted, rules, faults)?;
        if self.form.format.takes_nanoseconds() && !wanted.is_nested() {
            return Ok(nanoseconds::joined(&micros, &cut.nanos));
        }
        for (row, _) in cut.nanos.iter().enumerate().filter(|(_, nanos)| **nanos != 0) {
            faults.add(row, field.name(), "the column holds microseconds, not nanoseconds; declare it string");
        }
        Ok(micros)
    }
}

/// A query may give other values than when it was measured, and the cast would round them.
fn refuse_unmeasured(field: &Field, array: &ArrayRef, faults: &mut Faults) {
    let (Some(scale), Some(texts)) = (sizing::scale(field), array.as_string_opt::<i32>()) else { return };
    let is_finer = |text: &str| Number::scan(text.as_bytes()).is_some_and(|number| number.decimals() > scale.into());
    for (row, _) in texts.iter().enumerate().filter(|(_, text)| text.is_some_and(is_finer)) {
        faults.add(
            row,
            field.name(),
            format!("the number has more than the {scale} decimals that were measured; cast it"),
        );
    }
}
