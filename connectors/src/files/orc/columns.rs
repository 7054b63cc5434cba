//! The streams of one ORC column, filled a batch at a time.

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, GenericByteArray};
use arrow::compute::{filter, is_not_null};
use arrow::datatypes::*;
use drover_common::{Error, Result};
use drover_connector_api::convert::{self, nested};

use super::messages::{ColumnStatistics, StreamKind, Type, TypeKind};
use super::runs;
use crate::files::declared::Length;
use crate::files::nanoseconds::moments;

/// Timestamps count from the start of 2015.
pub const EPOCH_SECONDS: i64 = 1_420_070_400;
const MILLISECOND: i64 = 1_000_000;

pub struct Column {
    pub description: Type,
    pub statistics: ColumnStatistics,
    kind: TypeKind,
    /// Bits are packed only at the end of a stripe, since a batch need not fill its last byte.
    is_present: Vec<bool>,
    booleans: Vec<bool>,
    data: Vec<u8>,
    /// Lengths, scales or nanoseconds.
    extra: Vec<u8>,
}

impl Column {
    /// `None` if ORC has no such type.
    pub fn new(data_type: &DataType, length: Option<Length>) -> Option<Self> {
        let mut description = Type::default();
        let kind = match (data_type, length) {
            (_, Some(Length::Varchar(most) | Length::Char(most))) => {
                description.maximum_length = Some(most);
                if length == Some(Length::Char(most)) { TypeKind::Char } else { TypeKind::Varchar }
            }
            (&DataType::Decimal128(precision, scale), _) => {
                (description.precision, description.scale) = (Some(precision.into()), Some(scale.try_into().ok()?));
                TypeKind::Decimal
            }
            (DataType::Boolean, _) => TypeKind::Boolean,
            (DataType::Int8, _) => TypeKind::Byte,
            (DataType::Int16, _) => TypeKind::Short,
            (DataType::Int32, _) => TypeKind::Int,
            (DataType::Int64, _) => TypeKind::Long,
            (DataType::Float32, _) => TypeKind::Float,
            (DataType::Float64, _) => TypeKind::Double,
            (DataType::Utf8, _) => TypeKind::String,
            (DataType::Binary, _) => TypeKind::Binary,
            (DataType::Date32, _) => TypeKind::Date,
            (DataType::List(_), _) => TypeKind::List,
            (DataType::Map(..), _) => TypeKind::Map,
            (DataType::Struct(fields), _) => {
                description.field_names = fields.iter().map(|field| field.name().clone()).collect();
                TypeKind::Struct
            }
            (other, _) => (*other == convert::WALL_CLOCK).then_some(TypeKind::Timestamp)?,
        };
        description.kind = kind as u32;
        let (statistics, is_present, booleans, data, extra) = Default::default();
        Some(Self { description, statistics, kind, is_present, booleans, data, extra })
    }

    pub fn bytes(&self) -> usize {
        self.is_present.len() + self.booleans.len() + self.data.len() + self.extra.len()
    }

    /// Adds an array of the column's type. Returns what belongs in the column of each of its children.
    pub fn push(&mut self, array: &ArrayRef) -> Result<Vec<ArrayRef>> {
        match array.nulls() {
            Some(nulls) => self.is_present.extend(nulls),
            None => self.is_present.resize(self.is_present.len() + array.len(), true),
        }
        self.statistics.number_of_values += (array.len() - array.null_count()) as u64;
        self.statistics.has_null |= array.null_count() > 0;
        match self.kind {
            TypeKind::Boolean => self.booleans.extend(array.as_boolean().iter().flatten()),
            TypeKind::Byte => {
                runs::bytes(&present::<Int8Type>(array).map(i8::cast_unsigned).collect::<Vec<_>>(), &mut self.data);
            }
            TypeKind::Short => self.push_integers(present::<Int16Type>(array).map(i64::from)),
            TypeKind::Int => self.push_integers(present::<Int32Type>(array).map(i64::from)),
            TypeKind::Long => self.push_integers(present::<Int64Type>(array)),
            TypeKind::Date => self.push_integers(present::<Date32Type>(array).map(i64::from)),
            TypeKind::Float => self.data.extend(present::<Float32Type>(array).flat_map(f32::to_le_bytes)),
            TypeKind::Double => self.data.extend(present::<Float64Type>(array).flat_map(f64::to_le_bytes)),
            TypeKind::String | TypeKind::Varchar | TypeKind::Char => self.push_bytes(array.as_string::<i32>()),
            TypeKind::Binary => self.push_bytes(array.as_binary::<i32>()),
            TypeKind::Decimal => {
                present::<Decimal128Type>(array).for_each(|value| runs::varint(runs::zigzag(value), &mut self.data));
                let scale = self.description.scale.unwrap_or_default().into();
                runs::integers(&vec![scale; array.len() - array.null_count()], true, &mut self.extra);
            }
            TypeKind::Timestamp => {
                let (seconds, nanos): (Vec<_>, Vec<_>) = moments(array).into_iter().flatten().map(timestamp).unzip();
                runs::integers(&seconds, true, &mut self.data);
                runs::integers(&nanos, false, &mut self.extra);
            }
            TypeKind::List | TypeKind::Map | TypeKind::Struct | TypeKind::Union => return self.push_parents(array),
        }
        Ok(Vec::new())
    }

    /// Children have nothing for a parent that is NULL.
    fn push_parents(&mut self, array: &ArrayRef) -> Result<Vec<ArrayRef>> {
        let present = is_not_null(array).and_then(|is_present| filter(array, &is_present)).map_err(Error::internal)?;
        let children = nested::child_arrays(&present);
        let Some(starts) = nested::offsets(&present) else { return Ok(children.to_vec()) };
        runs::integers(&starts.lengths().map(|length| length as i64).collect::<Vec<_>>(), false, &mut self.extra);
        let (first, end) = (starts[0] as usize, starts[present.len()] as usize);
        Ok(children.iter().map(|child| child.slice(first, end - first)).collect())
    }

    fn push_integers(&mut self, values: impl Iterator<Item = i64>) {
        runs::integers(&values.collect::<Vec<_>>(), true, &mut self.data);
    }

    fn push_bytes<T: ByteArrayType>(&mut self, array: &GenericByteArray<T>) {
        let values = array.iter().flatten().map(AsRef::<[u8]>::as_ref);
        let lengths = values.inspect(|value| self.data.extend_from_slice(value)).map(|value| value.len() as i64);
        runs::integers(&lengths.collect::<Vec<_>>(), false, &mut self.extra);
    }

    /// The streams of the stripe so far. The column is then empty.
    pub fn take_streams(&mut self) -> Vec<(StreamKind, Vec<u8>)> {
        let mut streams = Vec::new();
        if self.is_present.contains(&false) {
            let mut bits = Vec::new();
            runs::booleans(&self.is_present, &mut bits);
            streams.push((StreamKind::Present, bits));
        }
        runs::booleans(&self.booleans, &mut self.data);
        self.is_present.clear();
        self.booleans.clear();
        let (data, extra) = ((StreamKind::Data, std::mem::take(&mut self.data)), std::mem::take(&mut self.extra));
        match self.kind {
            TypeKind::Struct => {}
            TypeKind::List | TypeKind::Map => streams.push((StreamKind::Length, extra)),
            TypeKind::Decimal | TypeKind::Timestamp => streams.extend([data, (StreamKind::Secondary, extra)]),
            TypeKind::String | TypeKind::Varchar | TypeKind::Char | TypeKind::Binary => {
                streams.extend([data, (StreamKind::Length, extra)]);
            }
            _ => streams.push(data),
        }
        streams
    }
}

fn present<T: ArrowPrimitiveType>(array: &dyn Array) -> impl Iterator<Item = T::Native> {
    array.as_primitive::<T>().iter().flatten()
}

/// Seconds since ORC's epoch, and nanoseconds with their trailing zeros counted in the lowest three bits.
fn timestamp((seconds, mut nanos): (i64, i64)) -> (i64, i64) {
    // Java rounds milliseconds toward zero, so every reader takes a second off such a time.
    let seconds = seconds + i64::from(seconds < 0 && nanos >= MILLISECOND) - EPOCH_SECONDS;
    if nanos == 0 || nanos % 100 != 0 {
        return (seconds, nanos << 3);
    }
    let mut zeros = 0;
    while nanos % 10 == 0 {
        (nanos, zeros) = (nanos / 10, zeros + 1);
    }
    (seconds, nanos << 3 | (zeros - 1))
}

/// By that rounding, the last second of 1969 is stored just as the first of 1970 is.
pub fn unstorable_times(array: &dyn Array) -> impl Iterator<Item = usize> {
    let is_unstorable = |moment: &Option<(i64, i64)>| matches!(moment, Some((-1, MILLISECOND..)));
    moments(array).into_iter().enumerate().filter(move |(_, moment)| is_unstorable(moment)).map(|(row, _)| row)
}
