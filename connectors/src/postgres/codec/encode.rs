//! Arrow to COPY rows.
//!
//! Every value is first cast and put in binary, so that the same values pass in either format. If some column is one
//! that only the server can parse, the row is then turned into text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, Decimal128Type, Field, SchemaRef};
use bytes::Bytes;
use drover_common::{Error, Result};
use drover_connector_api::Rejects;
use drover_connector_api::convert::{self, Faults, Printer, Rules, parse};
use drover_connector_api::nulls::PresentCells;

use super::cells::{Cells, Values, is_not_empty, write_nulls};
use super::framing::{Format, escape, malformed, next_cell};
use super::items::items;
use super::{Buffers, DAY_MICROS, EPOCH_DAYS, EPOCH_MICROS, JSONB_VERSION, render};
use crate::postgres::transaction::Locale;
use crate::postgres::types::{Column, Kind};

/// What a source's column must be able to become, to go into `column`.
pub fn wanted_type(column: &Column, locale: &Locale) -> DataType {
    match column.kind {
        Kind::Numeric => DataType::Decimal128(38, 0),
        Kind::Bits(_) | Kind::Array(_) => DataType::Utf8,
        _ => column.data_type(locale),
    }
}

pub struct Encoder {
    source: SchemaRef,
    inputs: Vec<Input>,
    format: Format,
    rules: Rules,
    empty_as_null: bool,
    /// GaussDB's A mode. It would store empty text that came in binary, where no query finds it.
    nulls_empty_text: bool,
    buffers: Buffers,
}

/// One column of the COPY.
struct Input {
    /// Its place in the source's batches.
    place: usize,
    name: String,
    kind: Kind,
    wanted: DataType,
    is_same_type: bool,
    /// See [`Column::cuts_spaces_of`].
    length: Option<usize>,
    /// See [`Column::most_bytes`].
    most_bytes: Option<usize>,
    is_array: bool,
    renumbers_zero: bool,
}

impl Encoder {
    /// Each of `columns` comes with the place of the source's column that it takes.
    pub fn new(
        source: &SchemaRef,
        columns: &[(usize, Column)],
        locale: &Locale,
        rules: &Rules,
        empty_as_null: bool,
        nulls_empty_text: bool,
    ) -> Self {
        let input = |(place, column): &(usize, Column)| {
            let is_number = convert::holds_numbers(source.field(*place));
            let kind = match &column.kind {
                Kind::Array(_) => Kind::Other,
                Kind::Money(_) if !is_number && !locale.counts_dollars() => Kind::Other,
                kind => kind.clone(),
            };
            let is_same_type = column.takes_bytes_of(source.field(*place));
            Input {
                place: *place,
                name: column.name.clone(),
                kind,
                wanted: column.data_type(locale),
                is_same_type,
                length: column.cuts_spaces_of(source.field(*place)),
                most_bytes: column.most_bytes().filter(|_| !is_same_type),
                is_array: column.is_array(),
                renumbers_zero: column.renumbers_zero,
            }
        };
        let inputs: Vec<Input> = columns.iter().map(input).collect();
        // There, text has no way to spell an empty `raw` or `blob`.
        let takes_binary = if nulls_empty_text { Column::is_encodable } else { Column::is_decodable };
        let is_binary =
            inputs.iter().zip(columns).all(|(input, (_, column))| input.kind != Kind::Other && takes_binary(column));
        let format = if is_binary { Format::Binary } else { Format::Text };
        Self {
            source: source.clone(),
            inputs,
            format,
            rules: rules.clone(),
            empty_as_null,
            nulls_empty_text,
            buffers: Buffers::default(),
        }
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// The rows that the columns' types can hold, and their number. The others go to the rejects.
    pub fn encode(&mut self, batch: &RecordBatch, rejects: &mut Rejects) -> Result<(Bytes, usize)> {
        let (mut out, mut faults) = (self.buffers.take(), Faults::default());
        let columns = self.inputs.iter().map(|input| self.cells(input, batch.column(input.place), &mut faults));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        if self.nulls_empty_text {
            let texts = columns.iter_mut().zip(&self.inputs).filter(|(_, input)| input.kind == Kind::Text);
            rejects.tally("empty texts written as NULL", texts.map(|(cells, _)| cells.null_empty_values()).sum());
        }
        let count = (columns.len() as u16).to_be_bytes();
        let present = PresentCells::new(batch.num_rows(), columns.iter().map(|cells| cells.nulls.as_ref()));
        let (mut binary, mut scratch) = (Vec::new(), Vec::new());
        'rows: for row in 0..batch.num_rows() {
            if !faults.is_empty() && faults.contains(row) {
                continue;
            }
            binary.clear();
            let into = if self.format == Format::Binary { &mut out } else { &mut binary };
            let (start, mut written) = (into.len(), 0);
            into.extend_from_slice(&count);
            for place in present.of_row(row) {
                write_nulls(place - written, into);
                if let Err(reason) = columns[place].write(row, into, &mut scratch) {
                    faults.add(row, &self.inputs[place].name, reason);
                    into.truncate(start);
                    continue 'rows;
                }
                written = place + 1;
            }
            write_nulls(columns.len() - written, into);
            if self.format == Format::Text {
                self.write_as_text(&binary[count.len()..], &mut out, &mut scratch)?;
            }
        }
        faults.reject(batch, rejects)?;
        Ok((self.buffers.lend(out), batch.num_rows() - faults.len()))
    }

    fn write_as_text(&self, mut cells: &[u8], out: &mut Vec<u8>, scratch: &mut Vec<u8>) -> Result<()> {
        for input in &self.inputs {
            match next_cell(&mut cells)? {
                Some(cell) => {
                    scratch.clear();
                    render(&input.kind, cell, scratch).ok_or_else(malformed)?;
                    escape(scratch, out);
                }
                None => out.extend_from_slice(br"\N"),
            }
            out.push(if cells.is_empty() { b'\n' } else { b'\t' });
        }
        Ok(())
    }

    fn cells<'a>(&self, input: &Input, array: &'a ArrayRef, faults: &mut Faults) -> Result<Cells<'a>> {
        let field = self.source.field(input.place).clone().with_name(&input.name);
        // A file's list is marked to be printed as JSON, which is not how an array is written.
        let is_marked = input.is_array && field.data_type().is_list() && !input.is_same_type;
        let field = if is_marked { Field::new(&input.name, field.data_type().clone(), true) } else { field };
        // Text of SQL_ASCII, which is not all UTF-8.
        if let (Some(bytes), DataType::Utf8) = (array.as_binary_opt::<i32>(), field.data_type()) {
            return match input.kind {
                Kind::Text => Ok(Cells { nulls: array.logical_nulls(), values: Values::Bytes(&[], bytes.clone()) }),
                _ => Err(Error::internal("raw text came for a column that takes none")),
            };
        }
        let texts = array.as_string_opt::<i32>();
        if let Some(texts) =
            texts.filter(|_| !self.empty_as_null && (input.wanted.is_numeric() || input.kind == Kind::Numeric))
        {
            let empty = texts.iter().enumerate().filter(|(_, text)| *text == Some(""));
            empty
                .for_each(|(row, _)| faults.add(row, &input.name, "empty text is no number, and emptyAsNull is false"));
        }
        if let (Kind::Numeric, &DataType::Decimal128(_, scale @ 0..)) = (&input.kind, array.data_type()) {
            let values = Values::Decimal(array.as_primitive::<Decimal128Type>().values().clone(), scale as u8);
            return Ok(Cells { nulls: array.logical_nulls(), values });
        }
        if let Some(texts) = texts.filter(|_| input.kind == Kind::Numeric && *field.data_type() == DataType::Utf8) {
            let nulls = NullBuffer::union(texts.nulls(), Some(&is_not_empty(texts)));
            return Ok(Cells { nulls, values: Values::Numerals(texts) });
        }
        let is_other_list = array.data_type().is_list() && !input.is_same_type;
        let is_json = texts.is_some() && convert::source_type(&field) == Some("json");
        let mut cast = |wanted: &DataType, rules: &Rules| convert::cast(&field, array, wanted, rules, faults);
        let values = match &input.kind {
            Kind::Date | Kind::Timestamp | Kind::Timestamptz => return self.dates(input, &field, array, faults),
            Kind::Money(_) if field.data_type().is_numeric() && texts.is_none() => cast(&input.wanted, &self.rules)?,
            Kind::Numeric | Kind::Money(_) | Kind::Bits(_) => {
                let printer = Printer::new(&field, array, &Rules::exact())?;
                let values = Values::Printed(printer, input.kind.clone(), field.data_type().clone());
                return Ok(Cells { nulls: array.logical_nulls(), values });
            }
            // The server would cut an element to fit, such as a timestamp to a date.
            Kind::Other if input.wanted.is_list() && (is_other_list || is_json) => {
                let lists = cast(&input.wanted, &self.rules)?;
                let field = Field::new(&input.name, input.wanted.clone(), true);
                convert::cast(&field, &lists, &DataType::Utf8, &self.rules.exact_in_zone(), faults)?
            }
            Kind::Other => cast(&DataType::Utf8, &self.rules.exact_in_zone())?,
            _ => cast(&input.wanted, &self.rules)?,
        };
        self.find_altered(input, &values, faults)?;
        let bytes = |prefix| match values.as_string_opt::<i32>() {
            Some(texts) => Values::Bytes(prefix, texts.clone().into()),
            None => Values::Bytes(prefix, values.as_binary().clone()),
        };
        let mut nulls = values.logical_nulls();
        let values = match &input.kind {
            Kind::Bool => Values::Bool(values.as_boolean().values().clone()),
            Kind::Int2 => Values::Two(bits_of(&values)),
            Kind::Int4 | Kind::Oid | Kind::Float4 => Values::Four(bits_of(&values)),
            Kind::Int8 | Kind::Float8 | Kind::Time => Values::Eight(bits_of(&values)),
            Kind::Uuid => Values::Uuid(values.as_fixed_size_binary().clone()),
            Kind::Money(_) => Values::Money(values.as_primitive::<Decimal128Type>().values().clone()),
            Kind::Jsonb => bytes(JSONB_VERSION),
            // As in any type but text and bytes, empty text is NULL. But an empty tsvector or hstore is a value.
            Kind::Other if !input.is_same_type => {
                nulls = NullBuffer::union(nulls.as_ref(), Some(&is_not_empty(values.as_string::<i32>())));
                bytes(&[])
            }
            _ => bytes(&[]),
        };
        Ok(Cells { nulls, values })
    }

    /// The values that the server would not refuse, but change without a word.
    fn find_altered(&self, input: &Input, values: &ArrayRef, faults: &mut Faults) -> Result<()> {
        let mut refuse = |altered: &mut dyn Iterator<Item = bool>, why: &str| {
            altered
                .enumerate()
                .filter(|(_, is_altered)| *is_altered)
                .for_each(|(row, _)| faults.add(row, &input.name, why));
        };
        let any_item = |text: Option<&str>, is_cut: &dyn Fn(&str) -> bool| {
            text.is_some_and(|text| if input.is_array { items(text).any(|item| is_cut(&item)) } else { is_cut(text) })
        };
        if let Some((length, texts)) = input.length.zip(values.as_string_opt::<i32>()) {
            let is_cut = |text: &str| text.len() > length && text.ends_with(' ') && text.chars().count() > length;
            let why = format!("with its trailing spaces, it is too long for varchar({length})");
            refuse(&mut texts.iter().map(|text| any_item(text, &is_cut)), &why);
        }
        if let Some((most, texts)) = input.most_bytes.zip(values.as_string_opt::<i32>()) {
            let why = format!("it has more bytes than the {most} that the column's type holds");
            refuse(&mut texts.iter().map(|text| any_item(text, &|text| text.len() > most)), &why);
        }
        if input.kind == Kind::Raw && self.nulls_empty_text && self.format == Format::Text {
            let why = "it is empty, which GaussDB's A mode takes for NULL in a table that must be written as text";
            refuse(&mut values.as_binary::<i32>().iter().map(|bytes| bytes.is_some_and(<[u8]>::is_empty)), why);
        }
        if input.renumbers_zero {
            let is_nonzero = arrow::compute::cast(values, &DataType::Boolean).map_err(Error::internal)?;
            let why = "it is 0, which AUTO_INCREMENT would replace with the next number";
            refuse(&mut is_nonzero.as_boolean().iter().map(|is_nonzero| is_nonzero == Some(false)), why);
        }
        Ok(())
    }

    /// Counts from 2000, and lets through the values that only a text column of Arrow can hold.
    fn dates(&self, input: &Input, field: &Field, array: &ArrayRef, faults: &mut Faults) -> Result<Cells<'static>> {
        let (mut array, mut extremes) = (array.clone(), Vec::new());
        if let Some(texts) = array.as_string_opt::<i32>() {
            let extreme = |text: Option<&str>| extreme(text?, &input.kind);
            extremes = texts.iter().enumerate().filter_map(|(row, text)| Some((row, extreme(text)?))).collect();
            if !extremes.is_empty() {
                array = Arc::new(
                    texts.iter().map(|text| text.filter(|_| extreme(text).is_none())).collect::<StringArray>(),
                );
            }
        }
        let cast = convert::cast(field, &array, &input.wanted, &self.rules, faults)?;
        // What would wrap, or pass for `-infinity`, stays far out of the server's range instead.
        let mut ticks: Vec<i64> = match input.kind {
            Kind::Date => bits_of::<i32>(&cast).iter().map(|days| i64::from(*days) - i64::from(EPOCH_DAYS)).collect(),
            _ => bits_of::<i64>(&cast).iter().map(|micros| micros.saturating_sub(EPOCH_MICROS)).collect(),
        };
        let (least, most) =
            if input.kind == Kind::Date { (i32::MIN.into(), i32::MAX.into()) } else { (i64::MIN, i64::MAX) };
        ticks.iter_mut().for_each(|tick| *tick = (*tick).max(least + 1));
        let mut nulls = cast.logical_nulls();
        if !extremes.is_empty() {
            let mut valid: Vec<bool> = (0..cast.len()).map(|row| cast.is_valid(row)).collect();
            extremes.iter().for_each(|(row, tick)| (ticks[*row], valid[*row]) = ((*tick).clamp(least, most), true));
            nulls = Some(valid.into());
        }
        let values = match input.kind {
            Kind::Date => Values::Four(ticks.iter().map(|days| *days as i32).collect()),
            _ => Values::Eight(ticks.into()),
        };
        Ok(Cells { nulls, values })
    }
}

/// The infinities, and the server's last thirty years of timestamps.
#[inline]
fn extreme(text: &str, kind: &Kind) -> Option<i64> {
    match text.as_bytes() {
        b"infinity" | b"Infinity" => Some(i64::MAX),
        b"-infinity" | b"-Infinity" => Some(i64::MIN),
        [b'2', b'9', b'4', b'2', _, _, b'-', ..] if *kind != Kind::Date => {
            let (date, time) = text.split_once(' ')?;
            let time = if *kind == Kind::Timestamptz { time.strip_suffix("+00")? } else { time };
            let days = parse::date(date.as_bytes())? - EPOCH_DAYS;
            i64::from(days).checked_mul(DAY_MICROS)?.checked_add(parse::time(time.as_bytes())?)
        }
        _ => None,
    }
}

/// The values of a primitive array, as integers of the same width.
fn bits_of<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}
