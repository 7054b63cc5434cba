//! Casts columns exactly.
//!
//! A few common pairs of types have a path of their own. Every other pair is printed and parsed again,
//! so what a type can hold is decided in one place.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions, StringArray, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::CastOptions;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use drover_common::{Error, Result};

use super::temporal::{Temporal, array_of, ticks_of};
use super::{Faults, Parser, Printer, Rules, UUID, from_json, nested, refusal, type_name};
use crate::Rejects;

/// Casts the batches of one split to the types that a sink wants.
pub struct Caster {
    source: SchemaRef,
    target: SchemaRef,
    rules: Rules,
}

impl Caster {
    /// Refuses every pair of types between which no value could be cast.
    pub fn new(source: &SchemaRef, wanted: &[DataType], rules: &Rules) -> Result<Self> {
        let (given, taken) = (source.fields().len(), wanted.len());
        if given != taken {
            return Err(Error::user(format!("the reader gives {given} columns, but the writer takes {taken}")));
        }
        let pairs = || source.fields().iter().zip(wanted);
        Error::join(pairs().filter(|(field, wanted)| !can_cast(field.data_type(), wanted)).map(|(field, wanted)| {
            let (name, from, to) = (field.name(), type_name(field.data_type()), type_name(wanted));
            Error::user(format!("column {name} is {from}, which cannot become {to}; convert it in the reader's column"))
        }))?;
        let fields =
            pairs().map(|(field, wanted)| field.as_ref().clone().with_data_type(wanted.clone()).with_nullable(true));
        let target = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Self { source: source.clone(), target, rules: rules.clone() })
    }

    /// The rows that could be cast. The others go to the rejects.
    pub fn apply(&self, batch: &RecordBatch, rejects: &mut Rejects) -> Result<RecordBatch> {
        let mut faults = Faults::default();
        let columns = self.columns(batch, &mut faults)?;
        faults.reject(batch, rejects)?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let cast =
            RecordBatch::try_new_with_options(self.target.clone(), columns, &options).map_err(Error::internal)?;
        faults.drop_from(&cast)
    }

    /// All rows, with NULL in each cell that failed.
    pub fn columns(&self, batch: &RecordBatch, faults: &mut Faults) -> Result<Vec<ArrayRef>> {
        let fields = self.source.fields().iter().zip(self.target.fields());
        let columns = fields.zip(batch.columns());
        columns.map(|((field, wanted), array)| cast(field, array, wanted.data_type(), &self.rules, faults)).collect()
    }
}

/// Whether any value of one type can be cast to the other.
pub fn can_cast(from: &DataType, to: &DataType) -> bool {
    use DataType::{Binary, Boolean, Date32, Null, Time64, Utf8};
    let is_number = |data_type: &DataType| data_type.is_numeric() || *data_type == Boolean;
    match (from, to) {
        (Null | Utf8 | Binary, _) | (_, Utf8 | Binary) => true,
        _ if nested::are_alike(from, to) => nested::child_places(from, to).is_some_and(|places| {
            let mut pairs = nested::child_fields(from).iter().zip(places);
            pairs.all(|(child, place)| can_cast(child.data_type(), nested::child_fields(to)[place].data_type()))
        }),
        (Date32, Time64(_)) | (Time64(_), Date32) => false,
        // A number such as 20240229 is a date by the job's patterns.
        _ if Temporal::covers(to) => {
            Temporal::covers(from) || from.is_integer() || matches!(from, DataType::Decimal128(_, 0))
        }
        _ => from == to || (is_number(from) && is_number(to)),
    }
}

/// Casts a column, which the split's layout describes as `field`. A cell that fails is NULL, and noted in `faults`.
pub fn cast(
    field: &Field,
    array: &ArrayRef,
    wanted: &DataType,
    rules: &Rules,
    faults: &mut Faults,
) -> Result<ArrayRef> {
    let (declared, given) = (field.data_type(), array.data_type());
    if given == wanted && !(given == &DataType::Utf8 && Temporal::covers(declared)) {
        return Ok(array.clone());
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(wanted, array.len()));
    }
    if let Some(meant) = crate::untyped::meant(field, array, wanted) {
        return cast(&Field::new(field.name(), meant.data_type().clone(), true), &meant, wanted, rules, faults);
    }
    match (given, wanted) {
        (_, DataType::Utf8) => to_text(field, array, rules, faults),
        _ if nested::are_alike(given, wanted) && nested::child_places(given, wanted).is_some() => {
            let rules = rules.exact_in_zone();
            let cast_leaf = |leaf: &Field, values: &ArrayRef, wanted: &DataType, faults: &mut Faults| {
                cast(leaf, values, wanted, &rules, faults)
            };
            nested::cast_leaves(field, array, wanted, faults, &cast_leaf)
        }
        (DataType::Utf8, _) if from_json::suits(array.as_string(), wanted) => {
            from_json::parse(field.name(), array.as_string(), wanted, rules, faults)
        }
        (DataType::Timestamp(unit, Some(_)), DataType::Timestamp(wanted_unit, Some(_))) if unit == wanted_unit => {
            Ok(array_of(&Int64Array::new(ticks_of(array), array.nulls().cloned()), wanted))
        }
        _ if Temporal::covers(declared) && Temporal::covers(wanted) => {
            between_temporals(field, array, wanted, rules, faults)
        }
        (DataType::Boolean, _) if wanted.is_numeric() => {
            let bits = arrow::compute::cast(array, &DataType::Int8).map_err(Error::internal)?;
            cast(field, &bits, wanted, rules, faults)
        }
        _ => match by_arrow(array, wanted) {
            Some(cast) => Ok(cast),
            None => through_text(field, array, wanted, rules, faults),
        },
    }
}

/// Arrow's own cast, for the pairs where it is either exact or fails.
fn by_arrow(array: &ArrayRef, wanted: &DataType) -> Option<ArrayRef> {
    use DataType::{Binary, Decimal128, Float64, Int8, Int16, Int32};
    let exact = match (array.data_type(), wanted) {
        (Decimal128(_, scale), Decimal128(_, wanted_scale)) => scale <= wanted_scale,
        (Int8 | Int16 | Int32, Float64) => true,
        (from, Decimal128(_, 0..)) => from.is_integer(),
        (from, Binary) => *from == UUID,
        (Binary, to) => *to == UUID,
        (from, to) => from.is_integer() && to.is_integer(),
    };
    let options = CastOptions { safe: false, ..CastOptions::default() };
    exact.then(|| arrow::compute::cast_with_options(array, wanted, &options).ok())?
}

fn to_text(field: &Field, array: &ArrayRef, rules: &Rules, faults: &mut Faults) -> Result<ArrayRef> {
    let printer = Printer::new(field, array, rules)?;
    let (mut text, mut ends) = (Vec::with_capacity(array.len() * 16), Vec::with_capacity(array.len() + 1));
    let mut valid = arrow::array::NullBufferBuilder::new(array.len());
    ends.push(0);
    for row in 0..array.len() {
        let start = text.len();
        let printed = !printer.is_null(row)
            && printer.print(row, &mut text).map_err(|reason| faults.add(row, field.name(), reason)).is_ok();
        if !printed {
            text.truncate(start);
        }
        valid.append(printed);
        let too_long = |_| Error::user(format!("column {} has a value of over 2 GB as text", field.name()));
        ends.push(i32::try_from(text.len()).map_err(too_long)?);
    }
    let texts = StringArray::try_new(OffsetBuffer::new(ends.into()), text.into(), valid.finish());
    Ok(Arc::new(texts.map_err(Error::internal)?))
}

fn between_temporals(
    field: &Field,
    array: &ArrayRef,
    wanted: &DataType,
    rules: &Rules,
    faults: &mut Faults,
) -> Result<ArrayRef> {
    let rules = &*rules.for_field(field);
    let (points, to) = (Temporal::new(field.data_type(), rules)?.points(array), Temporal::new(wanted, rules)?);
    let (nulls, shown) = (array.nulls(), Printer::new(field, array, &rules.exact_in_zone())?);
    let cell = |row| {
        if nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        let point = points(row).ok_or("is not a value that the target can hold");
        let note = |why| {
            let mut value = Vec::new();
            let reason = shown.print(row, &mut value).err().unwrap_or_else(|| refusal(&value, why));
            faults.add(row, field.name(), reason);
        };
        point.and_then(|point| to.ticks(point)).map_err(note).ok()
    };
    Ok(array_of(&(0..array.len()).map(cell).collect(), wanted))
}

fn through_text(
    field: &Field,
    array: &ArrayRef,
    wanted: &DataType,
    rules: &Rules,
    faults: &mut Faults,
) -> Result<ArrayRef> {
    let (printer, mut parser) = (Printer::new(field, array, rules)?, Parser::new(wanted, rules)?);
    if let Some(texts) = array.as_string_opt().filter(|_| !Temporal::covers(field.data_type())) {
        parser.push_all(texts, &mut |row, reason| faults.add(row, field.name(), reason));
        return Ok(parser.finish());
    }
    let raw_uuids = array.as_binary_opt::<i32>().filter(|_| *wanted == UUID);
    let mut text = Vec::new();
    for row in 0..array.len() {
        text.clear();
        if printer.is_null(row) {
            parser.push_null();
            continue;
        }
        let printed = match raw_uuids.map(|values| values.value(row)).filter(|bytes| bytes.len() == 16) {
            Some(bytes) => {
                super::print::uuid(bytes, &mut text);
                Ok(())
            }
            None => printer.print(row, &mut text).inspect_err(|_| parser.push_null()),
        };
        if let Err(reason) = printed.and_then(|()| parser.push(&text)) {
            faults.add(row, field.name(), reason);
        }
    }
    Ok(parser.finish())
}
