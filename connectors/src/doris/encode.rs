//! Rows as the members of JSON objects, in which no text can be taken for a separator or for NULL.
//!
//! Even in strict mode the servers round, and they refuse a whole load for one bad value. So each value is checked here.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, SchemaRef, TimeUnit};
use drover_common::Result;
use drover_connector_api::Rejects;
use drover_connector_api::convert::{Caster, Faults, Number, Printer, Reason, Rules, cast, json_string, refusal};
use serde_json::value::RawValue;

use super::System;
use super::definition::{Column, Definition, Kind};

pub struct Encoder {
    system: System,
    source: SchemaRef,
    rules: Rules,
    /// In the table's order, so that the key comes first.
    members: Vec<Member>,
}

struct Member {
    /// Among the source's columns.
    place: usize,
    column: Column,
    /// `"name":`
    label: Vec<u8>,
}

/// One row, without its braces.
pub struct Encoded<'a> {
    pub members: &'a [u8],
    /// The start of `members`. It is the same for all rows with one key.
    pub key: &'a [u8],
}

impl Encoder {
    /// `names` are those of the columns that take the source's.
    pub fn new(table: &Definition, names: &[String], source: &SchemaRef, rules: &Rules) -> Result<Self> {
        let places = table.places_for_load(names)?;
        let types: Vec<DataType> = places.iter().map(|place| table.columns[*place].kind.data_type()).collect();
        Caster::new(source, &types, rules)?;
        let member = |(place, own): (usize, &usize)| {
            let (column, mut label) = (table.columns[*own].clone(), Vec::new());
            json_string(column.name.as_bytes(), &mut label);
            label.push(b':');
            Member { place, column, label }
        };
        let mut members: Vec<Member> = places.iter().enumerate().map(member).collect();
        members.sort_by_key(|member| places[member.place]);
        Ok(Self { system: table.system, source: source.clone(), rules: rules.clone(), members })
    }

    pub fn names(&self) -> Vec<String> {
        self.members.iter().map(|member| member.column.name.clone()).collect()
    }

    /// Hands `take` each row that the table can hold. The others go to the rejects.
    pub fn encode(&self, batch: &RecordBatch, rejects: &mut Rejects, mut take: impl FnMut(Encoded)) -> Result<()> {
        let (mut faults, mut arrays) = (Faults::default(), Vec::new());
        for Member { place, column, .. } in &self.members {
            let (field, array) = (self.source.field(*place), batch.column(*place));
            arrays.push(cast(field, array, &column.kind.data_type(), &self.rules, &mut faults)?);
            self.note_rounding(field, array, column, &mut faults)?;
        }
        let printers = arrays.iter().map(printer_of).collect::<Result<Vec<_>>>()?;
        let (mut line, mut text) = (Vec::new(), Vec::new());
        for row in 0..batch.num_rows() {
            let mut key_length = 0;
            line.clear();
            for (Member { column, label, .. }, printer) in self.members.iter().zip(&printers) {
                if !line.is_empty() {
                    line.push(b',');
                }
                line.extend_from_slice(label);
                text.clear();
                let written = match printer.is_null(row) {
                    true if !column.is_nullable => Err("the column takes no NULL".to_owned()),
                    true => {
                        line.extend_from_slice(b"null");
                        Ok(())
                    }
                    false => printer.print(row, &mut text).and_then(|()| self.write(column, &text, &mut line)),
                };
                if let Err(reason) = written {
                    faults.add(row, &column.name, reason);
                }
                if column.is_key {
                    key_length = line.len();
                }
            }
            if !faults.contains(row) {
                take(Encoded { members: &line, key: &line[..key_length] });
            }
        }
        faults.reject(batch, rejects)
    }

    /// Notes the values whose digits the cast has rounded away.
    fn note_rounding(&self, field: &Field, array: &ArrayRef, column: &Column, faults: &mut Faults) -> Result<()> {
        let (most, count): (u32, fn(&[u8]) -> i64) = match (&column.kind, array.data_type()) {
            (Kind::Decimal(..), given) if given.is_integer() => return Ok(()),
            (Kind::Decimal(_, scale), DataType::Decimal128(_, given)) if i64::from(*given) <= i64::from(*scale) => {
                return Ok(());
            }
            (Kind::Decimal(_, scale), _) => (*scale, decimals_of_number),
            (Kind::DateTime(digits), DataType::Utf8 | DataType::Timestamp(TimeUnit::Nanosecond, _)) => {
                (*digits, decimals_of_seconds)
            }
            _ => return Ok(()),
        };
        let (printer, mut text) = (Printer::new(field, array, &Rules::default())?, Vec::new());
        for row in (0..array.len()).filter(|row| !printer.is_null(*row)) {
            text.clear();
            if printer.print(row, &mut text).is_ok() && count(&text) > i64::from(most) {
                faults.add(row, &column.name, too_fine(&text, column));
            }
        }
        Ok(())
    }

    /// Values go as strings, since some releases read a JSON number through a double.
    fn write(&self, column: &Column, text: &[u8], line: &mut Vec<u8>) -> Result<(), Reason> {
        let refuse = |why: &str| Err(refusal(text, why));
        let is_starrocks = self.system == System::StarRocks;
        match column.kind {
            Kind::Float(_) if !text.last().is_some_and(u8::is_ascii_digit) => return refuse("is not a finite number"),
            // StarRocks reads a double best from a number. As a number, -0 would be the integer 0.
            Kind::Float(DataType::Float64) if is_starrocks && text != b"-0" => line.extend_from_slice(text),
            Kind::Date | Kind::DateTime(_) if text.get(4) != Some(&b'-') || text.ends_with(b"BC") => {
                return refuse("is not in the years 1 to 9999");
            }
            Kind::DateTime(digits) if digits < 6 && decimals_of_seconds(text) > i64::from(digits) => {
                return Err(too_fine(text, column));
            }
            Kind::Char(bytes) | Kind::Text(Some(bytes)) if text.len() > bytes as usize => {
                return refuse(&format!("has {} bytes, and {} counts bytes", text.len(), column.declared));
            }
            Kind::Char(_) if text.contains(&0) => return refuse("has a zero byte, at which a CHAR ends"),
            Kind::Json if serde_json::from_slice::<&RawValue>(text).is_err() => return refuse("is not JSON"),
            Kind::Json if !numbers_survive(text) => return refuse("has a number that the type JSON would round"),
            Kind::Json if is_starrocks && text.trim_ascii() == b"null" => return refuse("would arrive as SQL's NULL"),
            // Doris parses a string as the document, and StarRocks keeps it as a string.
            Kind::Json if is_starrocks => line.extend_from_slice(text),
            _ => json_string(text, line),
        }
        Ok(())
    }
}

fn printer_of(array: &ArrayRef) -> Result<Printer<'_>> {
    Printer::new(&Field::new("", array.data_type().clone(), true), array, &Rules::default())
}

fn too_fine(text: &[u8], column: &Column) -> Reason {
    refusal(text, format!("has more decimals than {} keeps; round it in the reader", column.declared))
}

fn decimals_of_number(text: &[u8]) -> i64 {
    let Some(number) = Number::scan(text.trim_ascii()) else { return 0 };
    let (digits, power) = number.significant();
    if digits.len() == 0 { 0 } else { digits.len() as i64 - 1 - power }
}

fn decimals_of_seconds(text: &[u8]) -> i64 {
    let Some(start) = text.windows(4).position(|four| four[0] == b':' && four[3] == b'.') else { return 0 };
    let digits = text[start + 4..].iter().take_while(|byte| byte.is_ascii_digit());
    digits.zip(1..).filter(|(digit, _)| **digit != b'0').map(|(_, place)| place).last().unwrap_or(0)
}

/// Whether each number of a valid document is a 64-bit integer, or comes back the same from a double.
fn numbers_survive(document: &[u8]) -> bool {
    let mut rest = document;
    while let Some(&first) = rest.first() {
        let mut length = 1;
        if first == b'"' {
            while let Some(&byte) = rest.get(length).filter(|byte| **byte != b'"') {
                length += if byte == b'\\' { 2 } else { 1 };
            }
            length += 1;
        } else if first == b'-' || first.is_ascii_digit() {
            length = rest.iter().take_while(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte)).count();
            if !survives(&String::from_utf8_lossy(&rest[..length])) {
                return false;
            }
        }
        rest = rest.get(length..).unwrap_or_default();
    }
    true
}

fn survives(number: &str) -> bool {
    if !number.contains(['.', 'e', 'E']) {
        return number.parse::<i64>().is_ok();
    }
    let shortest = format!("{:e}", number.parse::<f64>().unwrap_or(f64::NAN));
    let both = Number::scan(number.as_bytes()).zip(Number::scan(shortest.as_bytes()));
    both.is_some_and(|(given, kept)| given.compare(&kept).is_eq())
}
