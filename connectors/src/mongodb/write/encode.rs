//! Turns the rows of a batch into documents. Each column's way is chosen once for the batch.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Float64Type, Int32Type, Int64Type, Schema, TimeUnit, UInt64Type};
use drover_common::{Error, Result};
use drover_connector_api::convert::{Caster, Faults, Reason, Rules, UUID, cast, nested, refusal};
use mongodb::bson::oid::ObjectId;
use mongodb::bson::spec::ElementType;
use mongodb::bson::{Decimal128, RawDocumentBuf, doc};

use super::keys::Column;
use crate::mongodb::kind::Kind;
use crate::mongodb::{ID, json};

/// Appends a row's value, and says of what type it is. After an error, part of it may have been appended.
type Cell = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<ElementType, Reason> + Send + Sync>;

pub struct Encoder {
    /// With `_id` first, where the server would put it.
    fields: Vec<FieldEncoder>,
}

struct FieldEncoder {
    name: String,
    cell: Cell,
    /// See [`crate::mongodb::WITH_ORIGINALS`].
    originals: Option<BinaryArray>,
    /// The job gives it another type than its values have.
    is_cast: bool,
}

/// Refuses the columns of which no value could be written.
pub fn check(source: &Arc<Schema>, columns: &[Column], rules: &Rules) -> Result<()> {
    let wanted = |(field, column): (&Arc<Field>, &Column)| match &column.kind {
        Some(Kind::Joined(_) | Kind::Json) | None => field.data_type().clone(),
        Some(kind) => kind.field("").data_type().clone(),
    };
    Caster::new(source, &source.fields().iter().zip(columns).map(wanted).collect::<Vec<_>>(), rules).map(drop)
}

impl Encoder {
    /// `originals` are none, or one for each column.
    pub fn new(
        source: &Schema,
        batch: &RecordBatch,
        originals: &[ArrayRef],
        columns: &[Column],
        rules: &Rules,
    ) -> Result<Self> {
        let mut fields = Vec::new();
        for (place, column) in columns.iter().enumerate() {
            fields.push(FieldEncoder {
                name: column.name.clone(),
                cell: cell(source.field(place), batch.column(place), column, rules)?,
                originals: originals.get(place).and_then(|array| array.as_binary_opt::<i32>()).cloned(),
                is_cast: column
                    .kind
                    .as_ref()
                    .is_some_and(|kind| *kind != Kind::Json || Kind::of_field(source.field(place)) != Kind::Json),
            });
        }
        fields.sort_by_key(|field| field.name != ID);
        Ok(Self { fields })
    }

    /// `id` is for rows that have none. An error names its column.
    pub fn encode(&self, row: usize, id: Option<[u8; 12]>, out: &mut Vec<u8>) -> Result<(), (&str, Reason)> {
        let start = open(out);
        if let Some(id) = id {
            out.extend_from_slice(b"\x07_id\0");
            out.extend_from_slice(&id);
        }
        for FieldEncoder { name, cell, originals, is_cast } in &self.fields {
            match originals.as_ref().filter(|all| all.is_valid(row)).map(|all| all.value(row)) {
                Some([]) => {}
                Some([kind, value @ ..]) if !is_cast => {
                    out.push(*kind);
                    out.extend_from_slice(name.as_bytes());
                    out.push(0);
                    out.extend_from_slice(value);
                }
                _ => element(name.as_bytes(), cell, row, out).map_err(|why| (name.as_str(), why))?,
            }
        }
        close(start, out);
        Ok(())
    }
}

/// Starts a document or an array, whose length [`close`] fills in.
pub fn open(out: &mut Vec<u8>) -> usize {
    out.extend_from_slice(&[0; 4]);
    out.len() - 4
}

pub fn close(start: usize, out: &mut Vec<u8>) {
    out.push(0);
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// Starts an element, whose value is to follow.
pub fn label(kind: ElementType, name: &[u8], out: &mut Vec<u8>) {
    out.push(kind as u8);
    out.extend_from_slice(name);
    out.push(0);
}

fn element(name: &[u8], cell: &Cell, row: usize, out: &mut Vec<u8>) -> Result<(), Reason> {
    let start = out.len();
    label(ElementType::Null, name, out);
    let kind = cell(row, out)?;
    out[start] = kind as u8;
    Ok(())
}

fn put(kind: ElementType, bytes: &[u8], out: &mut Vec<u8>) -> Result<ElementType, Reason> {
    out.extend_from_slice(bytes);
    Ok(kind)
}

fn cell(field: &Field, array: &ArrayRef, column: &Column, rules: &Rules) -> Result<Cell> {
    let (given, kind) = (field.data_type(), column.kind.clone().unwrap_or_else(|| Kind::of_field(field)));
    let instants = |unit| DataType::Timestamp(unit, Some("UTC".into()));
    let wanted = match (&kind, given) {
        (Kind::Json | Kind::Joined(_), _) if given.is_nested() => given.clone(),
        (Kind::Long, DataType::UInt64) if column.kind.is_none() => DataType::UInt64,
        // A declared date rounds, as a column of that scale would.
        (Kind::Date, _) if column.kind.is_some() => instants(TimeUnit::Millisecond),
        (Kind::Date, DataType::Timestamp(TimeUnit::Nanosecond, _)) => instants(TimeUnit::Nanosecond),
        _ => kind.field("").data_type().clone(),
    };
    let mut faults = Faults::default();
    let array = if wanted.is_nested() && array.data_type().is_nested() {
        array.clone()
    } else {
        cast(field, array, &wanted, rules, &mut faults)?
    };
    let value = match array.data_type() {
        DataType::Utf8 => text_cell(array.as_string::<i32>().clone(), &kind, &column.item, rules)?,
        _ if wanted.is_nested() => nested_cell(field, &array, rules)?,
        _ => plain_cell(&array)?,
    };
    let faults: HashMap<usize, Reason> = faults.iter().map(|(row, _, reason)| (row, reason.to_owned())).collect();
    let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) else { return Ok(value) };
    Ok(Box::new(move |row, out| match nulls.is_valid(row) {
        true => value(row, out),
        false => faults.get(&row).cloned().map_or(Ok(ElementType::Null), Err),
    }))
}

fn plain_cell(array: &ArrayRef) -> Result<Cell> {
    let binary = |subtype: u8, bytes: &[u8], out: &mut Vec<u8>| {
        out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        out.push(subtype);
        put(ElementType::Binary, bytes, out)
    };
    Ok(match array.data_type() {
        DataType::Boolean => {
            let values = array.as_boolean().clone();
            Box::new(move |row, out| put(ElementType::Boolean, &[u8::from(values.value(row))], out))
        }
        DataType::Int32 => {
            let values = array.as_primitive::<Int32Type>().clone();
            Box::new(move |row, out| put(ElementType::Int32, &values.value(row).to_le_bytes(), out))
        }
        DataType::Int64 => {
            let values = array.as_primitive::<Int64Type>().clone();
            Box::new(move |row, out| put(ElementType::Int64, &values.value(row).to_le_bytes(), out))
        }
        DataType::UInt64 => {
            let values = array.as_primitive::<UInt64Type>().clone();
            Box::new(move |row, out| match i64::try_from(values.value(row)) {
                Ok(number) => put(ElementType::Int64, &number.to_le_bytes(), out),
                Err(_) => decimal(&values.value(row).to_string(), out),
            })
        }
        DataType::Float64 => {
            let values = array.as_primitive::<Float64Type>().clone();
            Box::new(move |row, out| put(ElementType::Double, &values.value(row).to_le_bytes(), out))
        }
        DataType::Timestamp(unit, _) => {
            let per_milli = match unit {
                TimeUnit::Nanosecond => 1_000_000,
                TimeUnit::Microsecond => 1000,
                _ => 1,
            };
            let ticks = arrow::compute::cast(array, &DataType::Int64).map_err(Error::internal)?;
            let ticks = ticks.as_primitive::<Int64Type>().clone();
            Box::new(move |row, out| match ticks.value(row) {
                ticks if ticks % per_milli == 0 => put(ElementType::DateTime, &(ticks / per_milli).to_le_bytes(), out),
                _ => Err("MongoDB's dates hold only milliseconds. To round it, give the writer's column the type \
                          date, or round it in the source's query"
                    .to_owned()),
            })
        }
        DataType::Binary => {
            let values = array.as_binary::<i32>().clone();
            Box::new(move |row, out| binary(0, values.value(row), out))
        }
        other if *other == UUID => {
            let values = array.as_fixed_size_binary().clone();
            Box::new(move |row, out| binary(4, values.value(row), out))
        }
        other => return Err(Error::internal(format!("no BSON for {other}"))),
    })
}

fn decimal(text: &str, out: &mut Vec<u8>) -> Result<ElementType, Reason> {
    let unfit = |_| refusal(text.as_bytes(), "is not a number of up to 34 digits, as MongoDB's decimals are");
    put(ElementType::Decimal128, &text.trim().parse::<Decimal128>().map_err(unfit)?.bytes(), out)
}

fn text_cell(texts: StringArray, kind: &Kind, item: &Kind, rules: &Rules) -> Result<Cell> {
    Ok(match kind {
        Kind::Decimal => Box::new(move |row, out| decimal(texts.value(row), out)),
        Kind::ObjectId => Box::new(move |row, out| {
            let text = texts.value(row);
            let id = ObjectId::parse_str(text).map_err(|_| refusal(text.as_bytes(), "is not 24 hex digits"))?;
            put(ElementType::ObjectId, &id.bytes(), out)
        }),
        Kind::Json => Box::new(move |row, out| {
            let value = json::value(texts.value(row))?;
            let kind = value.element_type();
            let holder = RawDocumentBuf::try_from(&doc! {"": value}).map_err(|error| error.to_string())?;
            // Before the value stand the holder's length, the value's type and the end of its name.
            put(kind, &holder.as_bytes()[6..holder.as_bytes().len() - 1], out)
        }),
        Kind::Joined(splitter) => {
            let (mut items, mut starts) = (Vec::new(), vec![0]);
            for text in &texts {
                items.extend(
                    text.filter(|text| !text.is_empty()).into_iter().flat_map(|text| text.split(splitter.as_str())),
                );
                starts.push(items.len() as i32);
            }
            let column = Column { kind: Some(item.clone()), ..Column::named("") };
            let items: ArrayRef = Arc::new(StringArray::from(items));
            array_cell(starts, cell(&Field::new("", DataType::Utf8, true), &items, &column, rules)?)
        }
        _ => Box::new(move |row, out| {
            let text = texts.value(row).as_bytes();
            out.extend_from_slice(&(text.len() as u32 + 1).to_le_bytes());
            out.extend_from_slice(text);
            put(ElementType::String, &[0], out)
        }),
    })
}

fn array_cell(starts: Vec<i32>, items: Cell) -> Cell {
    Box::new(move |row, out| {
        let start = open(out);
        for (place, item) in (starts[row] as usize..starts[row + 1] as usize).enumerate() {
            element(itoa::Buffer::new().format(place).as_bytes(), &items, item, out)?;
        }
        close(start, out);
        Ok(ElementType::Array)
    })
}

/// A list is an array. A struct or a map is a document.
fn nested_cell(field: &Field, array: &ArrayRef, rules: &Rules) -> Result<Cell> {
    let (fields, arrays) = (nested::child_fields(field.data_type()), nested::child_arrays(array));
    let child = |place: usize| cell(&fields[place], &arrays[place], &Column::named(""), rules);
    let named = |name: &str, cell: &Cell, row: usize, out: &mut Vec<u8>| match name.contains('\0') {
        true => Err(refusal(name.as_bytes(), "has a zero byte, which a field's name cannot")),
        false => element(name.as_bytes(), cell, row, out),
    };
    Ok(match (array.data_type(), nested::offsets(array).map(|starts| starts.to_vec())) {
        (DataType::List(_), Some(starts)) => array_cell(starts, child(0)?),
        (_, Some(starts)) => {
            let keys = cast(&fields[0], &arrays[0], &DataType::Utf8, &Rules::exact(), &mut Faults::default())?;
            let (keys, values) = (keys.as_string::<i32>().clone(), child(1)?);
            Box::new(move |row, out| {
                let (start, mut seen) = (open(out), std::collections::HashSet::new());
                for entry in starts[row] as usize..starts[row + 1] as usize {
                    if !seen.insert(keys.value(entry)) {
                        return Err("a map has a key twice".to_owned());
                    }
                    named(keys.value(entry), &values, entry, out)?;
                }
                close(start, out);
                Ok(ElementType::EmbeddedDocument)
            })
        }
        (_, None) => {
            let children = (0..fields.len()).map(|place| Ok((fields[place].name().clone(), child(place)?)));
            let children = children.collect::<Result<Vec<(String, Cell)>>>()?;
            Box::new(move |row, out| {
                let start = open(out);
                children.iter().try_for_each(|(name, cell)| named(name, cell, row, out))?;
                close(start, out);
                Ok(ElementType::EmbeddedDocument)
            })
        }
    })
}
