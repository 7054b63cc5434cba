//! Builds a column from the texts of its cells. All choices are made once, when the parser is made.

mod fixed_width;

use std::fmt::LowerExp;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::*;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_common::{Error, Result};

use self::fixed_width::fixed_width;
use super::number::Number;
use super::temporal::Temporal;
use super::{BytesFormat, Reason, Rules, parse, refusal, type_name};

pub struct Parser(Box<dyn Column>);

impl Parser {
    pub fn new(data_type: &DataType, rules: &Rules) -> Result<Self> {
        Ok(Self(match data_type {
            DataType::Boolean => column(
                BooleanBuilder::new(),
                unless_empty(|values: &mut BooleanBuilder, text| {
                    values.append_value(parse::boolean(text).ok_or_else(|| refusal(text, "is not true or false"))?);
                    Ok(())
                }),
            ),
            DataType::Int8 => numbers::<Int8Type>(data_type, parse::int),
            DataType::Int16 => numbers::<Int16Type>(data_type, parse::int),
            DataType::Int32 => numbers::<Int32Type>(data_type, parse::int),
            DataType::Int64 => numbers::<Int64Type>(data_type, parse::int),
            DataType::UInt8 => numbers::<UInt8Type>(data_type, parse::int),
            DataType::UInt16 => numbers::<UInt16Type>(data_type, parse::int),
            DataType::UInt32 => numbers::<UInt32Type>(data_type, parse::int),
            DataType::UInt64 => numbers::<UInt64Type>(data_type, parse::int),
            DataType::Float32 => numbers::<Float32Type>(data_type, |text| {
                parse::float32(text)
                    .filter(|value| (value.is_normal() && text.len() <= 6) || is_same_number(*value, text))
            }),
            DataType::Float64 => numbers::<Float64Type>(data_type, |text| {
                parse::float64(text)
                    .filter(|value| (value.is_normal() && text.len() <= 15) || is_same_number(*value, text))
            }),
            &DataType::Decimal128(precision, scale) => {
                numbers::<Decimal128Type>(data_type, move |text| parse::decimal(text, precision, scale))
            }
            &DataType::Decimal256(precision, scale) => {
                numbers::<Decimal256Type>(data_type, move |text| parse::decimal256(text, precision, scale))
            }
            DataType::Date32 => {
                let (ticks, is_iso) = (ticks(data_type, rules)?, rules.reads_iso_first());
                fixed_width(data_type, move |text| match parse::iso_date(text) {
                    Some(days) if is_iso => Ok(days),
                    _ => ticks(text).map(|days| days as i32),
                })
            }
            temporal if Temporal::covers(temporal) => fixed_width(data_type, ticks(data_type, rules)?),
            DataType::Utf8 => column(StringBuilder::new(), |texts, text| {
                texts.append_value(utf8(text)?);
                Ok(())
            }),
            DataType::Binary => {
                let format = rules.bytes;
                column(BinaryBuilder::new(), move |values, text| push_bytes(values, text, format))
            }
            DataType::FixedSizeBinary(16) => column(
                FixedSizeBinaryBuilder::new(16),
                unless_empty(|values: &mut FixedSizeBinaryBuilder, text| {
                    let uuid = parse::uuid(text).ok_or_else(|| refusal(text, "is not a UUID"))?;
                    values.append_value(uuid).map_err(|error| error.to_string())
                }),
            ),
            DataType::List(item) => {
                let items = Parser::new(item.data_type(), &rules.exact_in_zone())?;
                let lists = Lists {
                    item: item.clone(),
                    items,
                    lengths: Vec::new(),
                    pending: 0,
                    nulls: NullBufferBuilder::new(0),
                };
                column(lists, unless_empty(Lists::push))
            }
            _ => return Err(Error::user(format!("Drover cannot convert to the type {}", type_name(data_type)))),
        }))
    }

    /// Adds one cell. A text that the type cannot hold adds a NULL, so that columns stay equally long.
    #[inline]
    pub fn push(&mut self, text: &[u8]) -> Result<(), Reason> {
        self.0.push(text)
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.0.push_null();
    }

    /// Adds a whole column, and names each row that fails. It spares a copy and a dynamic call for each cell.
    pub fn push_all(&mut self, texts: &StringArray, fail: &mut dyn FnMut(usize, Reason)) {
        self.0.push_all(texts, fail);
    }

    /// The cells so far. The parser is then empty.
    pub fn finish(&mut self) -> ArrayRef {
        self.0.finish()
    }
}

trait Column: Send + Sync {
    fn push(&mut self, text: &[u8]) -> Result<(), Reason>;
    fn push_null(&mut self);
    fn finish(&mut self) -> ArrayRef;

    fn push_all(&mut self, texts: &StringArray, fail: &mut dyn FnMut(usize, Reason)) {
        for (row, text) in texts.iter().enumerate() {
            match text {
                Some(text) => self.push(text.as_bytes()).unwrap_or_else(|reason| fail(row, reason)),
                None => self.push_null(),
            }
        }
    }
}

/// What Arrow's builders have in common, though no trait of theirs says so.
trait Cells: Send + Sync + 'static {
    fn push_null(&mut self);
    fn finish(&mut self) -> ArrayRef;
}

macro_rules! cells {
    ($($builder:ty),*) => {$(
        impl Cells for $builder {
            fn push_null(&mut self) {
                self.append_null();
            }
            fn finish(&mut self) -> ArrayRef {
                ArrayBuilder::finish(self)
            }
        }
    )*};
}
cells!(BooleanBuilder, StringBuilder, BinaryBuilder, FixedSizeBinaryBuilder);

fn column<C: Cells>(
    cells: C,
    push: impl Fn(&mut C, &[u8]) -> Result<(), Reason> + Send + Sync + 'static,
) -> Box<dyn Column> {
    struct Parsing<C, F>(C, F);
    impl<C: Cells, F: Fn(&mut C, &[u8]) -> Result<(), Reason> + Send + Sync> Column for Parsing<C, F> {
        #[inline]
        fn push(&mut self, text: &[u8]) -> Result<(), Reason> {
            self.1(&mut self.0, text).inspect_err(|_| self.0.push_null())
        }
        fn push_null(&mut self) {
            self.0.push_null();
        }
        fn finish(&mut self) -> ArrayRef {
            self.0.finish()
        }
    }
    Box::new(Parsing(cells, push))
}

/// Makes blank text NULL.
fn unless_empty<C: Cells>(
    push: impl Fn(&mut C, &[u8]) -> Result<(), Reason>,
) -> impl Fn(&mut C, &[u8]) -> Result<(), Reason> {
    move |cells, text| {
        if is_blank(text) {
            cells.push_null();
            return Ok(());
        }
        push(cells, text)
    }
}

fn numbers<T: ArrowPrimitiveType>(
    data_type: &DataType,
    parse: impl Fn(&[u8]) -> Option<T::Native> + Send + Sync + 'static,
) -> Box<dyn Column> {
    let name = type_name(data_type);
    fixed_width(data_type, move |text| parse(text).ok_or_else(|| refuse_number(text, &name)))
}

#[cold]
fn refuse_number(text: &[u8], type_name: &str) -> Reason {
    match parse::float64(text) {
        Some(_) => refusal(text, format!("does not fit in {type_name}")),
        None => refusal(text, "is not a number"),
    }
}

/// Reads a text as the number that a temporal type stores.
fn ticks(data_type: &DataType, rules: &Rules) -> Result<impl Fn(&[u8]) -> Result<i64, Reason> + use<>> {
    let (temporal, name, rules) = (Temporal::new(data_type, rules)?, type_name(data_type), rules.clone());
    Ok(move |text: &[u8]| {
        let unreadable = || refusal(text, format!("is not a {name}{}", rules.expected_form()));
        temporal.ticks(rules.read_point(text).ok_or_else(unreadable)?).map_err(|why| refusal(text, why))
    })
}

#[inline]
fn is_blank(text: &[u8]) -> bool {
    text.iter().all(u8::is_ascii_whitespace)
}

/// A float holds a number if it gives it back when printed with as many digits.
fn is_same_number(value: impl zmij::Float + LowerExp + Copy, text: &[u8]) -> bool {
    let mut buffer = zmij::Buffer::new();
    let shortest = buffer.format(value).as_bytes();
    if shortest == text {
        return true;
    }
    let Some(number) = Number::scan(text) else { return !text.iter().any(u8::is_ascii_digit) };
    let is_number = |printed: &[u8]| Number::scan(printed).is_some_and(|printed| printed.compare(&number).is_eq());
    // No float has more digits than this.
    let decimals = || number.significant().0.len().clamp(1, 800) - 1;
    is_number(shortest) || is_number(format!("{value:.*e}", decimals()).as_bytes())
}

fn utf8(text: &[u8]) -> Result<&str, Reason> {
    simdutf8::basic::from_utf8(text).map_err(|_| "the text is not valid UTF-8; check the reader's encoding".to_owned())
}

fn push_bytes(values: &mut BinaryBuilder, text: &[u8], format: BytesFormat) -> Result<(), Reason> {
    match format {
        BytesFormat::Text(encoding) if encoding == encoding_rs::UTF_8 => values.append_value(text),
        BytesFormat::Text(encoding) => match encoding.encode(utf8(text)?) {
            (bytes, _, false) => values.append_value(bytes),
            _ => return Err(refusal(text, format!("has a character that {} lacks", encoding.name()))),
        },
        BytesFormat::Base64 if !text.starts_with(b"\\x") => {
            values.append_value(BASE64_STANDARD.decode(text.trim_ascii()).map_err(|_| refusal(text, "is not Base64"))?);
        }
        // Base64 has no backslash, and the lists of JSON Lines have their bytes in hex.
        BytesFormat::Hex | BytesFormat::Base64 => {
            let bytes = text.strip_prefix(b"\\x").and_then(|digits| hex::decode(digits).ok());
            values.append_value(bytes.ok_or_else(|| refusal(text, "is not \\x and pairs of hex digits"))?);
        }
    }
    Ok(())
}

struct Lists {
    item: FieldRef,
    items: Parser,
    lengths: Vec<usize>,
    /// The items of the list being read. If it fails they stay, hidden behind its NULL.
    pending: usize,
    nulls: NullBufferBuilder,
}

impl Lists {
    /// Reads PostgreSQL's text for an array of one dimension.
    fn push(&mut self, text: &[u8]) -> Result<(), Reason> {
        let malformed = || refusal(text, "is not a list like {1,2,3}");
        let inner = text.trim_ascii().strip_prefix(b"{").and_then(|rest| rest.strip_suffix(b"}"));
        let mut rest = inner.ok_or_else(malformed)?.trim_ascii();
        let mut unquoted = Vec::new();
        while !rest.is_empty() {
            let (item, after) = split_item(rest, &mut unquoted).ok_or_else(malformed)?;
            self.pending += 1;
            match item {
                Some(item) => self.items.push(item)?,
                None => self.items.push_null(),
            }
            rest = match after.trim_ascii() {
                [] => &[],
                [b',', next @ ..] if !next.is_empty() => next.trim_ascii(),
                _ => return Err(malformed()),
            };
        }
        self.end(true);
        Ok(())
    }

    fn end(&mut self, valid: bool) {
        self.lengths.push(std::mem::take(&mut self.pending));
        self.nulls.append(valid);
    }
}

/// The first item, which is `None` if NULL, and the text after it.
fn split_item<'a: 'b, 'b>(text: &'a [u8], unquoted: &'b mut Vec<u8>) -> Option<(Option<&'b [u8]>, &'a [u8])> {
    let Some(quoted) = text.strip_prefix(b"\"") else {
        let (item, rest) = text.split_at(text.iter().position(|byte| b",{}\"\\".contains(byte)).unwrap_or(text.len()));
        let item = Some(item.trim_ascii()).filter(|item| !item.is_empty())?;
        return Some((Some(item).filter(|item| !item.eq_ignore_ascii_case(b"NULL")), rest));
    };
    unquoted.clear();
    let mut bytes = quoted.iter();
    loop {
        match *bytes.next()? {
            b'"' => return Some((Some(unquoted), bytes.as_slice())),
            b'\\' => unquoted.push(*bytes.next()?),
            byte => unquoted.push(byte),
        }
    }
}

impl Cells for Lists {
    fn push_null(&mut self) {
        self.end(false);
    }

    fn finish(&mut self) -> ArrayRef {
        let bounds = OffsetBuffer::from_lengths(self.lengths.drain(..));
        let item = Arc::new(self.item.as_ref().clone().with_nullable(true));
        Arc::new(ListArray::new(item, bounds, self.items.finish(), self.nulls.finish()))
    }
}
