//! Turns documents into a batch of columns.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryBuilder, BooleanBuilder, FixedSizeBinaryBuilder, PrimitiveBuilder, RecordBatch,
    StringBuilder,
};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Float64Type, Int32Type, Int64Type, SchemaRef, TimestampMicrosecondType,
};
use drover_common::{Error, Result};
use drover_connector_api::convert::{Faults, Number, Parser, Reason, Rules, parse, refusal};
use drover_connector_api::originals::attach;
use drover_connector_api::{DirtyRow, Rejects};
use mongodb::bson::{RawBsonRef, RawDocument};

use super::columns::{Column, Columns, Origin, descend};
use super::originals;
use super::survey::Names;
use crate::mongodb::json;
use crate::mongodb::kind::Kind;

pub struct Decoder {
    pub columns: Columns,
    pub schema: SchemaRef,
    /// The fields of the top level that are columns.
    names: Names,
    /// For each column, its place among those.
    places: Vec<Option<usize>>,
    rules: Rules,
}

/// The rows of one column, and where their failures are noted.
struct Cells<'a, 'b> {
    name: &'a str,
    values: Vec<Option<RawBsonRef<'a>>>,
    faults: &'b mut Faults,
}

impl Decoder {
    pub fn new(columns: Columns, rules: &Rules) -> Self {
        let mut names = Names::default();
        let place = |column: &Column| match &column.origin {
            Origin::Field(path) if path.len() == 1 => Some(names.add(&path[0])),
            _ => None,
        };
        let places = columns.list.iter().map(place).collect();
        Self { schema: columns.schema(), columns, names, places, rules: rules.clone() }
    }

    pub fn decode(
        &self,
        documents: &[&RawDocument],
        with_originals: bool,
        rejects: &mut Rejects,
    ) -> Result<RecordBatch> {
        let (mut faults, mut originals) = (Faults::default(), Vec::new());
        let (fields, mut arrays) = (self.top_level(documents, &mut faults), Vec::new());
        for ((column, place), field) in self.columns.list.iter().zip(&self.places).zip(self.schema.fields()) {
            let mut values = Vec::with_capacity(documents.len());
            for (row, document) in documents.iter().copied().enumerate() {
                let value = match (place, &column.origin) {
                    (Some(place), _) => fields[row * self.names.list.len() + place],
                    (None, Origin::Constant(text)) => text.as_deref().map(RawBsonRef::String),
                    (None, Origin::Field(path)) => {
                        let found = descend(RawBsonRef::Document(document), path);
                        found.map_err(|why| faults.add(row, &column.name, why)).ok().flatten()
                    }
                };
                values.push(value);
            }
            originals.extend(with_originals.then(|| originals::of_column(column, &values)));
            if !column.is_mixed_id() {
                values.iter_mut().filter(|value| matches!(value, Some(RawBsonRef::Null))).for_each(|null| *null = None);
            }
            let cells = Cells { name: &column.name, values, faults: &mut faults };
            arrays.push(cells.array(&column.kind, field.data_type(), &self.rules)?);
        }
        for (row, column, reason) in faults.iter() {
            let column = Some(column.to_owned()).filter(|name| !name.is_empty());
            rejects.add(DirtyRow { column, reason: reason.to_owned(), values: whole(documents[row]) })?;
        }
        let batch = RecordBatch::try_new(self.schema.clone(), arrays).map_err(Error::internal)?;
        faults.drop_from(&attach(batch, originals)?)
    }

    /// For each document, the value of each of `names`.
    fn top_level<'a>(&self, documents: &[&'a RawDocument], faults: &mut Faults) -> Vec<Option<RawBsonRef<'a>>> {
        let width = self.names.list.len();
        let mut fields = vec![None; documents.len() * width];
        for (row, document) in documents.iter().enumerate() {
            let mut likely = 0;
            for element in document.iter_elements() {
                let Ok(element) = element.map_err(|error| faults.add(row, "", error.to_string())) else { break };
                let name = element.key().as_str();
                let Some(place) = self.names.find(name, likely) else {
                    if self.columns.are_all {
                        faults.add(row, name, "the field is newer than the job's columns; a new run will have it");
                    }
                    continue;
                };
                likely = place + 1;
                match element.value() {
                    Ok(value) if fields[row * width + place].replace(value).is_none() => {}
                    Ok(_) => faults.add(row, name, "the document has this field twice"),
                    Err(error) => faults.add(row, name, error.to_string()),
                }
            }
        }
        fields
    }

    /// Appends a document as it is, but for the fields that are no columns.
    pub fn copy(&self, document: &RawDocument, out: &mut Vec<u8>) -> Result<(), Reason> {
        let (bytes, start) = (document.as_bytes(), out.len());
        if self.columns.are_all {
            out.extend_from_slice(bytes);
            return Ok(());
        }
        out.extend_from_slice(&[0; 4]);
        let (mut position, mut likely) = (4, 0);
        for element in document.iter_elements() {
            let element = element.map_err(|error| error.to_string()).inspect_err(|_| out.truncate(start))?;
            // Its type, its name, a zero, and its value.
            let end = position + element.key().len() + 2 + element.size();
            if let Some(place) = self.names.find(element.key().as_str(), likely) {
                out.extend_from_slice(&bytes[position..end]);
                likely = place + 1;
            }
            position = end;
        }
        out.push(0);
        let length = (out.len() - start) as u32;
        out[start..start + 4].copy_from_slice(&length.to_le_bytes());
        Ok(())
    }
}

/// A dirty row's values: the document, as JSON.
pub fn whole(document: &RawDocument) -> Vec<Option<String>> {
    vec![Some(json::shown(RawBsonRef::Document(document)))]
}

impl<'a> Cells<'a, '_> {
    fn array(mut self, kind: &Kind, data_type: &DataType, rules: &Rules) -> Result<ArrayRef> {
        let (rows, mut text) = (self.values.len(), Vec::new());
        Ok(match kind {
            Kind::Int => self.numbers::<Int32Type>(data_type, rules, |value| value.as_i32())?,
            Kind::Long => {
                self.numbers::<Int64Type>(data_type, rules, |value| value.as_i64().or(value.as_i32().map(i64::from)))?
            }
            Kind::Double => {
                self.numbers::<Float64Type>(data_type, rules, |value| value.as_f64().or(value.as_i32().map(f64::from)))?
            }
            Kind::Date => self.numbers::<TimestampMicrosecondType>(data_type, rules, |value| {
                value.as_datetime()?.timestamp_millis().checked_mul(1000)
            })?,
            Kind::Bool => {
                let mut flags = BooleanBuilder::with_capacity(rows);
                let parsed = |value| parse::boolean(json::shown(value).as_bytes());
                let flag = |value: RawBsonRef<'a>| {
                    value.as_bool().or_else(|| parsed(value)).ok_or_else(|| unfit(value, "bool"))
                };
                self.each(flag).for_each(|flag| flags.append_option(flag));
                Arc::new(flags.finish())
            }
            Kind::Bytes => {
                let mut all = BinaryBuilder::new();
                let bytes = |value: RawBsonRef<'a>| {
                    let bytes = value.as_binary().map(|binary| binary.bytes).or(value.as_str().map(str::as_bytes));
                    bytes.ok_or_else(|| unfit(value, "bytes"))
                };
                self.each(bytes).for_each(|bytes| all.append_option(bytes));
                Arc::new(all.finish())
            }
            Kind::Uuid => {
                let mut all = FixedSizeBinaryBuilder::with_capacity(rows, 16);
                for uuid in
                    self.each(|value| parse::uuid(json::shown(value).as_bytes()).ok_or_else(|| unfit(value, "uuid")))
                {
                    match uuid {
                        Some(uuid) => all.append_value(uuid).map_err(Error::internal)?,
                        None => all.append_null(),
                    }
                }
                Arc::new(all.finish())
            }
            _ => {
                let mut texts = StringBuilder::with_capacity(rows, rows * 16);
                for (row, value) in self.values.iter().enumerate() {
                    let printed = value.map(|value| text_of(value, kind, &mut text)).transpose();
                    texts.append_option(printed.map_err(|why| self.faults.add(row, self.name, why)).ok().flatten());
                }
                Arc::new(texts.finish())
            }
        })
    }

    /// A value that fails is NULL.
    fn each<T>(
        &mut self,
        mut convert: impl FnMut(RawBsonRef<'a>) -> Result<T, Reason>,
    ) -> impl Iterator<Item = Option<T>> {
        let (name, faults) = (self.name, &mut *self.faults);
        let cell = move |(row, value): (usize, &Option<RawBsonRef<'a>>)| {
            convert((*value)?).map_err(|why| faults.add(row, name, why)).ok()
        };
        self.values.iter().enumerate().map(cell)
    }

    /// A value of another type than the column's is read from its text.
    fn numbers<T: ArrowPrimitiveType>(
        &mut self,
        data_type: &DataType,
        rules: &Rules,
        own: impl Fn(RawBsonRef) -> Option<T::Native>,
    ) -> Result<ArrayRef> {
        let mut numbers = PrimitiveBuilder::<T>::with_capacity(self.values.len()).with_data_type(data_type.clone());
        let mut parser = Parser::new(data_type, rules)?;
        let mut parsed = |value| {
            let (pushed, one) = (parser.push(json::shown(value).as_bytes()), parser.finish());
            pushed.map(|()| one.is_valid(0).then(|| one.as_primitive::<T>().value(0)))
        };
        let number = |value: RawBsonRef<'a>| own(value).map_or_else(|| parsed(value), |number| Ok(Some(number)));
        self.each(number).for_each(|number| numbers.append_option(number.flatten()));
        Ok(Arc::new(numbers.finish()))
    }
}

fn unfit(value: RawBsonRef, kind: &str) -> Reason {
    refusal(json::shown(value).as_bytes(), format!("is not of the type {kind}"))
}

fn text_of<'a>(value: RawBsonRef<'a>, kind: &Kind, text: &'a mut Vec<u8>) -> Result<&'a str, Reason> {
    text.clear();
    match (kind, value) {
        (Kind::Json, _) => json::print(value, text)?,
        (
            Kind::Decimal,
            RawBsonRef::Int32(_) | RawBsonRef::Int64(_) | RawBsonRef::Double(_) | RawBsonRef::Decimal128(_),
        ) => {
            json::print_text(value, text)?;
        }
        (Kind::Decimal, RawBsonRef::String(number)) if Number::scan(number.as_bytes()).is_some() => return Ok(number),
        (Kind::Decimal, _) => return Err(unfit(value, "decimal")),
        (_, RawBsonRef::String(string)) => return Ok(string),
        (Kind::Joined(splitter), RawBsonRef::Array(items)) => {
            for (place, item) in items.into_iter().enumerate() {
                let item = item.map_err(|error| error.to_string())?;
                text.extend_from_slice(if place > 0 { splitter.as_bytes() } else { b"" });
                let start = text.len();
                json::print_text(item, text)?;
                if item == RawBsonRef::Null || memchr::memmem::find(&text[start..], splitter.as_bytes()).is_some() {
                    let why = "is null or holds the splitter; read the array without a splitter, as JSON";
                    return Err(refusal(&text[start..], why));
                }
            }
        }
        _ => json::print_text(value, text)?,
    }
    simdutf8::basic::from_utf8(text).map_err(|error| error.to_string())
}
