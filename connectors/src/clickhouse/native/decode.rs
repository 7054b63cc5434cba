//! Reads blocks into Arrow arrays.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, BinaryArray, BooleanArray, Float32Array, ListArray, MapArray, StringArray, StructArray,
    UInt64Array, make_array, new_empty_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, Fields};
use drover_common::{Error, Result};
use drover_connector_api::convert::{Faults, nested, refusal};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::input::{Input, garbled, too_large};
use super::{Misfits, decimal_width, flip_uuid, lift, wide};
use crate::clickhouse::types::{BYTES_MARK, Type, TypedColumn};

/// In the head of a `LowCardinality` column: the width of its indexes, and that it has a dictionary of its own.
const INDEX_WIDTH: u64 = 0xff;
const DICTIONARY_KIND: u64 = 0x300;
const OWN_DICTIONARY: u64 = 0x200;

type Decoded = (ArrayRef, Misfits);

pub struct Decoder {
    pub input: Input,
    /// The server's.
    pub zone: String,
}

impl Decoder {
    /// The arrays of the next block, which must have these columns. `None` at the end of a whole result.
    pub async fn block(&mut self, columns: &[TypedColumn], is_raw: bool) -> Result<Option<(Vec<ArrayRef>, Faults)>> {
        match self.next_block(columns, is_raw).await {
            Ok(None) => self.input.check_end().map(|()| None),
            Ok(block) => Ok(block),
            Err(error) => Err(self.input.explain(error).await),
        }
    }

    async fn next_block(&mut self, columns: &[TypedColumn], is_raw: bool) -> Result<Option<(Vec<ArrayRef>, Faults)>> {
        if !self.input.has_more().await? {
            return Ok(None);
        }
        if self.input.length().await? != columns.len() {
            return Err(garbled());
        }
        let (rows, mut arrays, mut faults) = (self.input.length().await?, Vec::new(), Faults::default());
        for column in columns {
            let (name_and_type, offsets) = self.input.strings(2).await?;
            let sent = String::from_utf8_lossy(&name_and_type[offsets[1] as usize..]);
            if sent != column.declared && Type::parse(&sent).to_string() != column.type_.to_string() {
                return Err(garbled());
            }
            // The version of each dictionary's format comes before all else.
            self.input.values(if rows == 0 { 0 } else { dictionaries(&column.type_) }, 8).await?;
            let (array, misfits) = self.column(&column.type_, rows, is_raw || column.is_bytes).await?;
            misfits.into_iter().for_each(|(row, reason)| faults.add(row, &column.name, reason));
            arrays.push(array);
        }
        Ok(Some((arrays, faults)))
    }

    fn column<'a>(&'a mut self, type_: &'a Type, rows: usize, is_bytes: bool) -> BoxFuture<'a, Result<Decoded>> {
        let decoding = async move {
            let data_type = type_.arrow(&self.zone, is_bytes);
            match type_ {
                _ if rows == 0 => Ok((new_empty_array(&data_type), Misfits::new())),
                Type::Nullable(inner) => {
                    let flags = self.input.values(rows, 1).await?;
                    let flags = flags.as_slice();
                    let valid = BooleanBuffer::collect_bool(rows, |row| flags[row] == 0);
                    with_nulls(self.column(inner, rows, is_bytes).await?, NullBuffer::new(valid))
                }
                Type::LowCardinality(inner) => self.by_dictionary(inner, rows, is_bytes).await,
                Type::Array(_) | Type::Map(..) => self.lists(type_, data_type, rows, is_bytes).await,
                Type::Tuple(_) => {
                    let (children, misfits) = self.children(type_, rows, is_bytes).await?;
                    Ok((Arc::new(structs(&data_type, children)?) as ArrayRef, misfits))
                }
                Type::String => {
                    let (bytes, offsets) = self.input.strings(rows).await?;
                    let array = BinaryArray::new(OffsetBuffer::new(offsets.into()), Buffer::from_vec(bytes), None);
                    Ok(strings(array, is_bytes))
                }
                _ => {
                    let width = width(type_).ok_or_else(|| Error::internal(format!("no decoder for {type_}")))?;
                    of_one_width(type_, data_type, self.input.values(rows, width).await?, width)
                }
            }
        };
        decoding.boxed()
    }

    async fn children(&mut self, type_: &Type, rows: usize, is_bytes: bool) -> Result<(Vec<ArrayRef>, Misfits)> {
        let (mut arrays, mut misfits) = (Vec::new(), Misfits::new());
        for child in type_.children() {
            let (array, own) = self.column(child, rows, is_bytes).await?;
            arrays.push(array);
            misfits.extend(own);
        }
        Ok((arrays, misfits))
    }

    async fn lists(&mut self, type_: &Type, data_type: DataType, rows: usize, is_bytes: bool) -> Result<Decoded> {
        let ends = self.input.values(rows, 8).await?;
        let ends = ends.typed_data::<u64>();
        if !ends.is_sorted() || ends[rows - 1] > u64::from(u32::MAX) {
            return Err(garbled());
        }
        let items = i32::try_from(ends[rows - 1]).map_err(|_| too_large())?;
        let (mut children, misfits) = self.children(type_, items as usize, is_bytes).await?;
        let offsets = OffsetBuffer::new([0].into_iter().chain(ends.iter().map(|end| *end as i32)).collect());
        let array: ArrayRef = match &data_type {
            DataType::List(item) => {
                Arc::new(ListArray::try_new(item.clone(), offsets, children.remove(0), None).map_err(Error::internal)?)
            }
            DataType::Map(entries, _) => {
                let pairs = structs(&data_type, children)?;
                Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, None, false).map_err(Error::internal)?)
            }
            _ => return Err(Error::internal("lists of another type")),
        };
        Ok((array, lift(misfits, ends, |end| end as usize).collect()))
    }

    async fn by_dictionary(&mut self, inner: &Type, rows: usize, is_bytes: bool) -> Result<Decoded> {
        let (flags, size) = (self.input.word().await?, self.input.word().await? as usize);
        if flags & DICTIONARY_KIND != OWN_DICTIONARY || flags & INDEX_WIDTH > 3 {
            return Err(garbled());
        }
        let mut dictionary = self.column(inner.bare(), size, is_bytes).await?;
        if inner.is_nullable() {
            dictionary = with_nulls(dictionary, (0..size).map(|place| place > 0).collect())?;
        }
        if self.input.word().await? != rows as u64 {
            return Err(garbled());
        }
        let width = 1 << (flags & INDEX_WIDTH);
        let indexes = self.input.values(rows, width).await?;
        let indexes = UInt64Array::from_iter_values(indexes.chunks_exact(width).map(unsigned));
        if indexes.values().iter().any(|index| *index >= size as u64) {
            return Err(garbled());
        }
        let (values, mut unfit) = dictionary;
        unfit.sort_unstable();
        let misfit = |(row, index): (usize, &u64)| {
            let found = unfit.binary_search_by_key(&(*index as usize), |(place, _)| *place).ok()?;
            Some((row, unfit[found].1.clone()))
        };
        let misfits = indexes.values().iter().enumerate().filter_map(misfit).collect();
        Ok((arrow::compute::take(&values, &indexes, None).map_err(|_| too_large())?, misfits))
    }
}

fn dictionaries(type_: &Type) -> usize {
    usize::from(matches!(type_, Type::LowCardinality(_)))
        + type_.children().into_iter().map(dictionaries).sum::<usize>()
}

/// Of a type whose values all have the same.
fn width(type_: &Type) -> Option<usize> {
    Some(match type_ {
        Type::Bool | Type::Nothing => 1,
        Type::BFloat16 | Type::Date => 2,
        Type::Ipv4 | Type::Date32 | Type::DateTime { scale: None, .. } => 4,
        Type::DateTime { .. } => 8,
        Type::Uuid | Type::Ipv6 => 16,
        Type::Number(data_type) => data_type.primitive_width()?,
        Type::Decimal { precision, .. } => decimal_width(*precision),
        Type::WideInteger { width, .. } | Type::FixedString(width) | Type::Enum { width, .. } => *width,
        _ => return None,
    })
}

fn of_one_width(type_: &Type, data_type: DataType, bytes: Buffer, width: usize) -> Result<Decoded> {
    let (rows, mut misfits) = (bytes.len() / width, Misfits::new());
    let values = || bytes.chunks_exact(width);
    let of = |buffer: Buffer| {
        let data = ArrayData::try_new(data_type.clone(), rows, None, 0, vec![buffer], Vec::new());
        data.map(make_array).map_err(Error::internal)
    };
    let array: ArrayRef = match type_ {
        Type::Nothing => new_null_array(&data_type, rows),
        Type::Bool => Arc::new(BooleanArray::new(bytes.iter().map(|byte| *byte != 0).collect(), None)),
        Type::BFloat16 => {
            let floats = bytes.typed_data::<u16>().iter().map(|top| f32::from_bits(u32::from(*top) << 16));
            Arc::new(Float32Array::from_iter_values(floats))
        }
        Type::Decimal { .. } if width == 4 => of(widened::<i32, i128>(&bytes, i128::from))?,
        Type::Decimal { .. } if width == 8 => of(widened::<i64, i128>(&bytes, i128::from))?,
        Type::Date => of(widened::<u16, i32>(&bytes, i32::from))?,
        Type::DateTime { scale: None, .. } => of(widened(&bytes, |seconds: u32| i64::from(seconds) * 1_000_000))?,
        &Type::DateTime { scale: Some(scale), .. } if scale != 6 && scale != 9 => {
            let factor = 10_i64.pow(if scale > 6 { 9 } else { 6 } - scale);
            let overflows = bytes.typed_data::<i64>().iter().map(|ticks| ticks.checked_mul(factor).is_none());
            let reason = || "the time is too far from 1970 for its decimals; cast it to DateTime64(6)".to_owned();
            misfits.extend(overflows.enumerate().filter(|(_, overflows)| *overflows).map(|(row, _)| (row, reason())));
            of(widened(&bytes, |ticks: i64| ticks.saturating_mul(factor)))?
        }
        Type::Uuid => {
            let mut flipped = bytes.to_vec();
            flip_uuid(&mut flipped);
            of(Buffer::from_vec(flipped))?
        }
        Type::WideInteger { is_signed, .. } => texts(values().map(|value| wide::print(value, *is_signed))),
        Type::Ipv4 => texts(bytes.typed_data::<u32>().iter().map(|bits| Ipv4Addr::from(*bits).to_string())),
        Type::Ipv6 => texts(bytes.as_chunks::<16>().0.iter().map(|octets| Ipv6Addr::from(*octets).to_string())),
        Type::Enum { labels, .. } => texts(values().enumerate().map(|(row, value)| {
            let code = if width == 1 { value[0].cast_signed().into() } else { unsigned(value) as i16 };
            let found = labels.binary_search_by_key(&code, |(_, code)| *code).map(|place| labels[place].0.as_str());
            found.unwrap_or_else(|_| {
                misfits.push((row, format!("{code} is no value of its enum")));
                ""
            })
        })),
        Type::FixedString(_) => {
            i32::try_from(bytes.len()).map_err(|_| too_large())?;
            // Text is filled up with zeros, which are no part of it.
            let is_bytes = data_type == DataType::Binary;
            let end = |value: &[u8]| value.iter().rposition(|byte| is_bytes || *byte != 0).map_or(0, |last| last + 1);
            return Ok(strings(BinaryArray::from_iter_values(values().map(|value| &value[..end(value)])), is_bytes));
        }
        _ => of(bytes.clone())?,
    };
    Ok((array, misfits))
}

fn widened<From: ArrowNativeType, To: ArrowNativeType>(bytes: &Buffer, widen: impl Fn(From) -> To) -> Buffer {
    Buffer::from_vec(bytes.typed_data::<From>().iter().map(|value| widen(*value)).collect::<Vec<To>>())
}

fn unsigned(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn texts(texts: impl Iterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(texts))
}

fn strings(array: BinaryArray, is_bytes: bool) -> Decoded {
    let mut misfits = Misfits::new();
    if is_bytes {
        return (Arc::new(array), misfits);
    }
    if let Ok(texts) = StringArray::try_from_binary(array.clone()) {
        return (Arc::new(texts), misfits);
    }
    let why =
        format!("is not UTF-8; to read a column as bytes, put {BYTES_MARK} in its comment, or select hex() of it");
    let lossy = texts((0..array.len()).map(|row| {
        if std::str::from_utf8(array.value(row)).is_err() {
            misfits.push((row, refusal(array.value(row), &why)));
        }
        String::from_utf8_lossy(array.value(row))
    }));
    (lossy, misfits)
}

fn structs(data_type: &DataType, children: Vec<ArrayRef>) -> Result<StructArray> {
    StructArray::try_new(Fields::from(nested::child_fields(data_type)), children, None).map_err(Error::internal)
}

/// What lies behind a NULL is no value, and so no misfit.
fn with_nulls((array, mut misfits): Decoded, nulls: NullBuffer) -> Result<Decoded> {
    if nulls.null_count() == 0 {
        return Ok((array, misfits));
    }
    misfits.retain(|(row, _)| nulls.is_valid(*row));
    let is_null = BooleanArray::new(!nulls.inner(), None);
    Ok((arrow::compute::nullif(&array, &is_null).map_err(Error::internal)?, misfits))
}
