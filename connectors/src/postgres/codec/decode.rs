//! Binary rows to Arrow, a column at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, FixedSizeBinaryArray, ListArray, PrimitiveArray};
use arrow::array::{RecordBatch, RecordBatchOptions, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::*;
use drover_common::{Error, Result};
use drover_connector_api::convert::parse;
use drover_connector_api::nulls::{self, WORD_BITS};

use super::framing::{cell_count, malformed, next_cell};
use super::numeric::Numeric;
use super::render::{Array, render};
use super::{DAY_MICROS, EPOCH_DAYS, EPOCH_MICROS};
use crate::postgres::net::Rows;
use crate::postgres::types::{Column, Kind};

/// The cells of one column.
struct Cells<'a> {
    /// Those that are not NULL.
    values: Vec<&'a [u8]>,
    nulls: Option<NullBuffer>,
}

impl<'a> Cells<'a> {
    /// Takes the next cell of each row.
    fn take(rows: &mut [&'a [u8]]) -> Result<Self> {
        let mut values = Vec::with_capacity(rows.len());
        let mut words = vec![0; rows.len().div_ceil(WORD_BITS)];
        for (word, chunk) in words.iter_mut().zip(rows.chunks_mut(WORD_BITS)) {
            let mut present = 0;
            for (bit, row) in chunk.iter_mut().enumerate() {
                if let Some(value) = next_cell(row)? {
                    values.push(value);
                    present |= 1 << bit;
                }
            }
            *word = present;
        }
        Ok(Self { values, nulls: nulls::from_words(words, rows.len()) })
    }

    fn of(cells: &[Option<&'a [u8]>]) -> Self {
        let nulls = cells.contains(&None).then(|| cells.iter().map(Option::is_some).collect());
        Self { values: cells.iter().flatten().copied().collect(), nulls }
    }

    /// What `read` makes of each cell, and the default for a NULL.
    #[inline]
    fn map<T: Default + Clone>(&self, mut read: impl FnMut(&[u8]) -> Option<T>) -> Option<Vec<T>> {
        let mut all = vec![T::default(); self.nulls.as_ref().map_or(self.values.len(), NullBuffer::len)];
        match &self.nulls {
            None => {
                for (slot, value) in all.iter_mut().zip(&self.values) {
                    *slot = read(value)?;
                }
            }
            Some(nulls) => {
                for (row, value) in nulls.valid_indices().zip(&self.values) {
                    all[row] = read(value)?;
                }
            }
        }
        Some(all)
    }
}

/// A column with a value that its type in `schema` cannot hold is text in this batch.
/// If it `may_be_raw`, a text column that is not all UTF-8 is bytes.
pub fn decode(rows: &Rows, columns: &[Column], schema: &SchemaRef, may_be_raw: bool) -> Result<RecordBatch> {
    let starts = [0].into_iter().chain(rows.ends.iter().copied());
    let mut unread: Vec<&[u8]> = starts.zip(&rows.ends).map(|(start, end)| &rows.bytes[start..*end]).collect();
    for row in &mut unread {
        if cell_count(row)? != columns.len() {
            return Err(malformed());
        }
    }
    let (mut schema, mut arrays) = (schema.clone(), Vec::with_capacity(columns.len()));
    for (place, column) in columns.iter().enumerate() {
        let cells = Cells::take(&mut unread)?;
        let wanted = schema.field(place).data_type();
        let array = typed(&column.kind, wanted, &cells)
            .or_else(|| typed(&column.kind, &DataType::Utf8, &cells))
            .or_else(|| {
                typed(&column.kind, &DataType::Binary, &cells).filter(|_| may_be_raw && column.kind == Kind::Text)
            })
            .ok_or_else(malformed)?;
        if array.data_type() != wanted {
            let mut fields = schema.fields().to_vec();
            fields[place] = Arc::new(schema.field(place).clone().with_data_type(array.data_type().clone()));
            schema = Arc::new(Schema::new(fields));
        }
        arrays.push(array);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(unread.len()));
    RecordBatch::try_new_with_options(schema, arrays, &options).map_err(Error::internal)
}

/// `None` if some value does not fit.
fn typed(kind: &Kind, data_type: &DataType, cells: &Cells) -> Option<ArrayRef> {
    let int4 = |cell: &[u8]| cell.try_into().ok().map(i32::from_be_bytes);
    let int8 = |cell: &[u8]| cell.try_into().ok().map(i64::from_be_bytes);
    let nulls = || cells.nulls.clone();
    match (data_type, kind) {
        (DataType::Boolean, _) => {
            let values = cells.map(|cell| Some(!cell.ends_with(&[0])))?;
            let values = BooleanBuffer::collect_bool(values.len(), |row| values[row]);
            Some(Arc::new(BooleanArray::new(values, nulls())))
        }
        (DataType::Int16, _) => {
            fixed::<Int16Type>(data_type, cells, |cell| cell.try_into().ok().map(i16::from_be_bytes))
        }
        (DataType::Int32, _) => fixed::<Int32Type>(data_type, cells, int4),
        (DataType::Int64, _) => fixed::<Int64Type>(data_type, cells, int8),
        (DataType::UInt32, _) => fixed::<UInt32Type>(data_type, cells, |cell| int4(cell).map(i32::cast_unsigned)),
        (DataType::Float32, _) => {
            fixed::<Float32Type>(data_type, cells, |cell| cell.try_into().ok().map(f32::from_be_bytes))
        }
        (DataType::Float64, _) => {
            fixed::<Float64Type>(data_type, cells, |cell| cell.try_into().ok().map(f64::from_be_bytes))
        }
        (DataType::Decimal128(..), Kind::Money(_)) => {
            fixed::<Decimal128Type>(data_type, cells, |cell| int8(cell).map(i128::from))
        }
        (DataType::Decimal128(_, scale), _) => {
            fixed::<Decimal128Type>(data_type, cells, |cell| Numeric::read(cell)?.unscaled(*scale))
        }
        (DataType::Decimal256(precision, scale), _) => {
            let mut text = Vec::new();
            fixed::<Decimal256Type>(data_type, cells, |cell| {
                text.clear();
                render(kind, cell, &mut text)?;
                parse::decimal256(&text, *precision, *scale)
            })
        }
        // The least value is `-infinity`, and the greatest overflows.
        (DataType::Date32, _) => fixed::<Date32Type>(data_type, cells, |cell| {
            int4(cell).filter(|days| *days != i32::MIN)?.checked_add(EPOCH_DAYS)
        }),
        (DataType::Timestamp(..), _) => fixed::<TimestampMicrosecondType>(data_type, cells, |cell| {
            int8(cell).filter(|micros| *micros != i64::MIN)?.checked_add(EPOCH_MICROS)
        }),
        (DataType::Time64(_), _) => {
            fixed::<Time64MicrosecondType>(data_type, cells, |cell| int8(cell).filter(|micros| *micros < DAY_MICROS))
        }
        (DataType::FixedSizeBinary(_), _) => {
            let bytes = cells.map(|cell| <[u8; 16]>::try_from(cell).ok())?.into_flattened();
            Some(Arc::new(FixedSizeBinaryArray::try_new(16, bytes.into(), nulls()).ok()?))
        }
        (DataType::Binary, _) => {
            let (offsets, bytes) = joined(cells, total_length(cells), copy)?;
            Some(Arc::new(BinaryArray::new(offsets, bytes.into(), nulls())))
        }
        (DataType::List(item), Kind::Array(element)) => {
            let (offsets, elements) =
                joined(cells, cells.values.len(), |cell, elements| Array::read(cell)?.list(elements))?;
            let values = typed(element, item.data_type(), &Cells::of(&elements))?;
            Some(Arc::new(ListArray::new(item.clone(), offsets, values, nulls())))
        }
        _ => {
            let (offsets, text) = match kind {
                Kind::Text | Kind::Other => joined(cells, total_length(cells), copy),
                _ => joined(cells, 2 * total_length(cells), |cell, text| render(kind, cell, text)),
            }?;
            Some(Arc::new(StringArray::try_new(offsets, text.into(), nulls()).ok()?))
        }
    }
}

fn fixed<T: ArrowPrimitiveType>(
    data_type: &DataType,
    cells: &Cells,
    read: impl FnMut(&[u8]) -> Option<T::Native>,
) -> Option<ArrayRef> {
    let array = PrimitiveArray::<T>::new(cells.map(read)?.into(), cells.nulls.clone());
    Some(Arc::new(array.with_data_type(data_type.clone())))
}

fn total_length(cells: &Cells) -> usize {
    cells.values.iter().map(|value| value.len()).sum()
}

fn copy(cell: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(cell);
    Some(())
}

/// What `append` makes of each cell, end to end.
fn joined<'a, T>(
    cells: &Cells<'a>,
    capacity: usize,
    append: impl Fn(&'a [u8], &mut Vec<T>) -> Option<()>,
) -> Option<(OffsetBuffer<i32>, Vec<T>)> {
    let (mut offsets, mut items) = (vec![0; cells.values.len() + 1], Vec::with_capacity(capacity));
    for (end, value) in offsets[1..].iter_mut().zip(&cells.values) {
        append(value, &mut items)?;
        *end = i32::try_from(items.len()).ok()?;
    }
    Some((nulls::spread_offsets(offsets, cells.nulls.as_ref()), items))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::postgres::codec::{Format, binary_cells, text_cells};
    use drover_connector_api::convert;

    fn scalars() -> Vec<(Kind, DataType)> {
        vec![
            (Kind::Bool, DataType::Boolean),
            (Kind::Int2, DataType::Int16),
            (Kind::Int8, DataType::Int64),
            (Kind::Float4, DataType::Float32),
            (Kind::Float8, DataType::Float64),
            (Kind::Numeric, DataType::Decimal128(38, 3)),
            (Kind::Numeric, DataType::Decimal256(70, 9)),
            (Kind::Money(2), DataType::Decimal128(19, 2)),
            (Kind::Jsonb, DataType::Utf8),
            (Kind::Bytea, DataType::Binary),
            (Kind::Uuid, convert::UUID),
            (Kind::Bits(None), DataType::Utf8),
            (Kind::Date, DataType::Date32),
            (Kind::Time, convert::TIME),
            (Kind::Timestamptz, convert::WALL_CLOCK),
        ]
    }

    /// Mostly the words that lengths, ranks and bounds are made of.
    fn cell() -> impl Strategy<Value = Vec<u8>> {
        let word =
            prop_oneof![6 => -1..5, 2 => prop::sample::select(vec![8, 16, i32::MAX, i32::MIN]), 1 => any::<i32>()];
        let words = prop::collection::vec(word, 0..12);
        (words, 0..8usize).prop_map(|(words, cut)| {
            let mut bytes: Vec<u8> = words.into_iter().flat_map(i32::to_be_bytes).collect();
            bytes.truncate(bytes.len().saturating_sub(cut.saturating_sub(4)));
            bytes
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 600, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn any_bytes_are_decoded_or_refused(cells in prop::collection::vec(prop::option::of(cell()), 1..3)) {
            let cells: Vec<Option<&[u8]>> = cells.iter().map(Option::as_deref).collect();
            for (kind, data_type) in scalars() {
                let array = (Kind::Array(Box::new(kind.clone())), DataType::new_list(data_type.clone(), true));
                for (kind, data_type) in [(kind, data_type), array] {
                    for decoded in [data_type, DataType::Utf8].iter().filter_map(|to| typed(&kind, to, &Cells::of(&cells))) {
                        prop_assert_eq!(decoded.len(), cells.len());
                        prop_assert!(decoded.get_buffer_memory_size() < 4 << 20);
                    }
                }
            }
            for row in cells.into_iter().flatten() {
                prop_assert_eq!(binary_cells(row).is_ok(), Format::Binary.length_of(row, 1).is_ok());
                prop_assert!(!text_cells(row).is_empty());
            }
        }
    }

    #[test]
    fn a_cell_whose_shape_no_server_sends_is_refused() {
        let array = |dimensions: &[[i32; 2]]| -> Vec<u8> {
            let head = [dimensions.len() as i32, 0, 23];
            head.iter().chain(dimensions.as_flattened()).flat_map(|word| word.to_be_bytes()).collect()
        };
        let kind = Kind::Array(Box::new(Kind::Int4));
        for cell in [array(&[[i32::MAX, 1], [0, 1]]), array(&[[2, i32::MAX]]), array(&vec![[1, 1]; 1_000_000])] {
            assert!(typed(&kind, &DataType::Utf8, &Cells::of(&[Some(&cell)])).is_none());
        }
        assert!(typed(&Kind::Uuid, &convert::UUID, &Cells::of(&[Some(&[0; 15]), Some(&[0; 17])])).is_none());
    }
}
