//! Prints the cells of a column as JSON values.

use std::borrow::Cow;

use arrow::array::Array;
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field};
use drover_common::Result;
use serde_json::value::RawValue;

use super::nested::{self, child_arrays, child_fields};
use super::printer::PrintCell;
use super::{BytesFormat, Printer, Reason, Rules, holds_json, holds_numbers};

/// Numbers keep every digit, and are quoted only if JSON has no spelling for them, as for `NaN`. A map's keys are
/// quoted whatever their type. Bytes are in Base64, unless the rules ask for hex.
pub struct JsonPrinter<'a> {
    nulls: Option<NullBuffer>,
    cell: PrintCell<'a>,
}

impl<'a> JsonPrinter<'a> {
    /// `field` is the column as the split's layout has it.
    pub fn new(field: &Field, array: &'a dyn Array, rules: &Rules) -> Result<Self> {
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        if !array.data_type().is_nested() {
            return Ok(Self { nulls, cell: leaf_cells(field, array, rules)? });
        }
        let is_declared = nested::are_alike(field.data_type(), array.data_type());
        let fields = child_fields(if is_declared { field.data_type() } else { array.data_type() });
        let children = fields.iter().zip(child_arrays(array)).map(|(field, child)| Self::new(field, &**child, rules));
        let children = children.collect::<Result<Vec<_>>>()?;
        let cell: PrintCell = match (array.data_type(), nested::offsets(array)) {
            (DataType::List(_), Some(starts)) => Box::new(move |row, out| {
                let items = starts[row] as usize..starts[row + 1] as usize;
                enclosed(b"[]", items, out, |item, out| children[0].print(item, out))
            }),
            (_, Some(starts)) => Box::new(move |row, out| {
                let mut keys = Vec::new();
                enclosed(b"{}", starts[row] as usize..starts[row + 1] as usize, out, |entry, out| {
                    let start = out.len();
                    children[0].print(entry, out)?;
                    if out[start] != b'"' {
                        quote(start, out);
                    }
                    keys.push(start..out.len());
                    out.push(b':');
                    children[1].print(entry, out)
                })?;
                match any_twice(&mut keys.into_iter().map(|key| &out[key]).collect::<Vec<_>>()) {
                    true => Err("a map has a key twice, and a JSON object keeps only one of its values".into()),
                    false => Ok(()),
                }
            }),
            (_, None) => {
                let label = |name: &str| {
                    let mut label = Vec::new();
                    json_string(name.as_bytes(), &mut label);
                    label.push(b':');
                    label
                };
                let labels: Vec<Vec<u8>> = fields.iter().map(|field| label(field.name())).collect();
                Box::new(move |row, out| {
                    enclosed(b"{}", 0..children.len(), out, |place, out| {
                        out.extend_from_slice(&labels[place]);
                        children[place].print(row, out)
                    })
                })
            }
        };
        Ok(Self { nulls, cell })
    }

    /// Appends a cell, on one line. After an error, part of it may have been appended.
    #[inline]
    pub fn print(&self, row: usize, out: &mut Vec<u8>) -> Result<(), Reason> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            out.extend_from_slice(b"null");
            return Ok(());
        }
        (self.cell)(row, out)
    }
}

fn enclosed(
    brackets: &[u8; 2],
    places: std::ops::Range<usize>,
    out: &mut Vec<u8>,
    mut print: impl FnMut(usize, &mut Vec<u8>) -> Result<(), Reason>,
) -> Result<(), Reason> {
    out.push(brackets[0]);
    for place in places.clone() {
        if place > places.start {
            out.push(b',');
        }
        print(place, out)?;
    }
    out.push(brackets[1]);
    Ok(())
}

fn leaf_cells<'a>(field: &Field, array: &'a dyn Array, rules: &Rules) -> Result<PrintCell<'a>> {
    let bytes = if rules.bytes == BytesFormat::Hex { BytesFormat::Hex } else { BytesFormat::Base64 };
    let printer = Printer::new(field, array, &rules.clone().with_bytes(bytes))?;
    let is_json = holds_json(field);
    let stands_bare: fn(&[u8]) -> bool = match array.data_type() {
        DataType::Boolean => |_| true,
        number if number.is_numeric() => |text| text.last().is_some_and(u8::is_ascii_digit),
        DataType::Utf8 if is_json => is_json_text,
        DataType::Utf8 if holds_numbers(field) => {
            |text| text.last().is_some_and(u8::is_ascii_digit) && is_json_text(text)
        }
        _ => |_| false,
    };
    Ok(Box::new(move |row, out| {
        let start = out.len();
        printer.print(row, out)?;
        if !stands_bare(&out[start..]) {
            quote(start, out);
        } else if is_json {
            // In valid JSON, a line end can only be white space.
            out[start..].iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
        }
        Ok(())
    }))
}

fn is_json_text(text: &[u8]) -> bool {
    serde_json::from_slice::<&RawValue>(text).is_ok()
}

fn any_twice<T: Ord>(keys: &mut [T]) -> bool {
    keys.sort_unstable();
    keys.windows(2).any(|pair| pair[0] == pair[1])
}

/// Whether any object within valid JSON has a key twice.
pub fn repeats_a_key(json: &str) -> bool {
    let (mut keys, mut objects, mut last_text) = (Vec::<Cow<str>>::new(), Vec::new(), "");
    let mut bytes = json.bytes().enumerate();
    while let Some((start, byte)) = bytes.next() {
        match byte {
            b'"' => {
                while let Some((end, byte)) = bytes.find(|(_, byte)| matches!(byte, b'"' | b'\\')) {
                    if byte == b'"' {
                        last_text = &json[start..=end];
                        break;
                    }
                    bytes.next();
                }
            }
            b':' => {
                let unescaped = last_text.contains('\\').then(|| serde_json::from_str::<String>(last_text).ok());
                keys.push(unescaped.flatten().map_or(last_text.into(), |key| format!("\"{key}\"").into()));
            }
            b'{' => objects.push(keys.len()),
            b'}' => {
                let first = objects.pop().unwrap_or_default();
                if any_twice(&mut keys[first..]) {
                    return true;
                }
                keys.truncate(first);
            }
            _ => {}
        }
    }
    false
}

fn needs_escape(byte: u8) -> bool {
    byte < b' ' || byte == b'"' || byte == b'\\'
}

/// Makes a JSON string of what `out` holds from `start` on.
fn quote(start: usize, out: &mut Vec<u8>) {
    if out[start..].iter().fold(false, |any, &byte| any | needs_escape(byte)) {
        let text = out.split_off(start);
        return json_string(&text, out);
    }
    out.insert(start, b'"');
    out.push(b'"');
}

/// Appends UTF-8 text as a JSON string.
pub fn json_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in text {
        match byte {
            _ if !needs_escape(byte) => out.push(byte),
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            _ => {
                out.extend_from_slice(b"\\u00");
                super::print::hex(&[byte], out);
            }
        }
    }
    out.push(b'"');
}
