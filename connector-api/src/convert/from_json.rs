//! Reads JSON texts as lists, maps and structs.

use std::fmt;

use arrow::array::{ArrayRef, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use drover_common::Result;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::nested::{self, child_fields};
use super::{BytesFormat, Faults, Parser, Reason, Rules, refusal, type_name};

/// A JSON value that is not `null`, and the row of the batch that it lies in.
type Cell<'a> = Option<(&'a str, usize)>;

/// Whether texts are JSON. Those for a flat list may be PostgreSQL's arrays instead.
pub fn suits(texts: &StringArray, wanted: &DataType) -> bool {
    let is_array = |text: &str| text.trim_start().starts_with('[') && text.trim_end().ends_with(']');
    match wanted {
        DataType::List(item) if !item.data_type().is_nested() => texts.iter().flatten().any(is_array),
        other => other.is_nested(),
    }
}

pub fn parse(
    column: &str,
    texts: &StringArray,
    wanted: &DataType,
    rules: &Rules,
    faults: &mut Faults,
) -> Result<ArrayRef> {
    let cells: Vec<Cell> = texts.iter().enumerate().map(|(row, text)| cell(text?.trim(), row)).collect();
    let rules = rules.exact_in_zone().with_bytes(BytesFormat::Base64);
    values(&cells, wanted, &rules, &mut |row, reason| faults.add(row, column, reason))
}

fn cell(json: &str, row: usize) -> Cell<'_> {
    (!matches!(json, "" | "null")).then_some((json, row))
}

fn values(cells: &[Cell], wanted: &DataType, rules: &Rules, fail: &mut dyn FnMut(usize, Reason)) -> Result<ArrayRef> {
    if !wanted.is_nested() {
        let mut parser = Parser::new(wanted, rules)?;
        for cell in cells {
            let Some((json, row)) = *cell else {
                parser.push_null();
                continue;
            };
            let unquoted = json.starts_with('"').then(|| serde_json::from_str::<String>(json).ok()).flatten();
            parser.push(unquoted.as_deref().unwrap_or(json).as_bytes()).unwrap_or_else(|reason| fail(row, reason));
        }
        return Ok(parser.finish());
    }
    let fields = child_fields(wanted);
    let (mut children, mut lengths, mut is_valid) = (vec![Vec::new(); fields.len()], Vec::new(), Vec::new());
    for cell in cells {
        let before = children.first().map_or(0, Vec::len);
        if let DataType::Struct(_) = wanted {
            children.iter_mut().for_each(|child| child.push(None));
        }
        let added = cell.map(|(json, row)| {
            let refuse = || fail(row, refusal(json.as_bytes(), format!("is not JSON for a {}", type_name(wanted))));
            add(json, row, wanted, &mut children).ok_or_else(refuse).is_ok()
        });
        is_valid.push(added == Some(true));
        lengths.push(children.first().map_or(0, Vec::len) - before);
    }
    let children = fields.iter().zip(&children).map(|(field, cells)| values(cells, field.data_type(), rules, fail));
    let children = children.collect::<Result<_>>()?;
    let offsets = (!matches!(wanted, DataType::Struct(_))).then(|| OffsetBuffer::from_lengths(lengths));
    nested::assemble(wanted, children, offsets, Some(NullBuffer::from(is_valid)), cells.len())
}

/// Hands the members of one value to its children. A struct's have a NULL for it already.
fn add<'a>(json: &'a str, row: usize, wanted: &DataType, children: &mut [Vec<Cell<'a>>]) -> Option<()> {
    if let DataType::List(_) = wanted {
        let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
        children[0].extend(items.into_iter().map(|item| cell(item.get(), row)));
        return Some(());
    }
    let mut reader = serde_json::Deserializer::from_str(json);
    let members = (&mut reader).deserialize_map(Members).ok()?;
    reader.end().ok()?;
    for (key, value) in members {
        if let DataType::Struct(fields) = wanted {
            let place = nested::place_of(fields, &serde_json::from_str::<String>(key.get()).ok()?)?;
            *children[place].last_mut()? = cell(value.get(), row);
        } else {
            children[0].push(cell(key.get(), row));
            children[1].push(cell(value.get(), row));
        }
    }
    Some(())
}

/// Takes an object's members in their order, repeated keys too.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(&'a RawValue, &'a RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| object.next_entry().transpose()).collect()
    }
}
