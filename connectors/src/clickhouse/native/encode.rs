//! Writes Arrow arrays as the columns of a block.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt32Array};
use drover_common::{Error, Result};
use drover_connector_api::convert::nested;

use super::{Misfits, lift};
use crate::clickhouse::types::Type;

/// What a column is sent as. The server builds dictionaries, and parses JSON.
pub fn sent_type(type_: &Type) -> Type {
    let sent = |inner: &Type| Box::new(sent_type(inner));
    match type_ {
        Type::LowCardinality(inner) => sent_type(inner),
        Type::Json => Type::String,
        Type::Nullable(inner) => Type::Nullable(sent(inner)),
        Type::Array(item) => Type::Array(sent(item)),
        Type::Map(key, value) => Type::Map(sent(key), sent(value)),
        Type::Tuple(all) => Type::Tuple(all.iter().map(|(name, inner)| (name.clone(), sent_type(inner))).collect()),
        other => other.clone(),
    }
}

#[inline]
pub fn put_length(mut length: usize, out: &mut Vec<u8>) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

#[inline]
pub fn put_text(text: &[u8], out: &mut Vec<u8>) {
    put_length(text.len(), out);
    out.extend_from_slice(text);
}

/// What it has written is of no use if it returns a misfit.
pub struct Encoder<'a> {
    pub out: &'a mut Vec<u8>,
    /// See `ServerInfo::has_all_years`.
    pub has_all_years: bool,
}

impl Encoder<'_> {
    /// `array` has the type that [`Type::arrow`] gives, but its strings may be of either kind, and its times in either
    /// unit.
    pub fn column(&mut self, type_: &Type, array: &ArrayRef) -> Result<Misfits> {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        if type_.is_nullable() {
            match nulls {
                Some(nulls) => self.out.extend(nulls.iter().map(|is_valid| u8::from(!is_valid))),
                None => self.out.resize(self.out.len() + array.len(), 0),
            }
        }
        let mut misfits = self.values(type_.bare(), array)?;
        if let Some(nulls) = nulls.filter(|_| !type_.is_nullable()) {
            let reason = || format!("{} takes no NULL; make the column Nullable, or set nullAsDefault", type_.bare());
            misfits.extend((0..array.len()).filter(|row| nulls.is_null(*row)).map(|row| (row, reason())));
        }
        Ok(misfits)
    }

    /// A NULL is written as any value, and a list that is NULL as an empty one.
    pub fn values(&mut self, type_: &Type, array: &ArrayRef) -> Result<Misfits> {
        let mut misfits = Misfits::new();
        match (type_, nested::offsets(array)) {
            (_, Some(offsets)) => {
                let items = |row: usize| offsets[row] as u32..offsets[row + usize::from(array.is_valid(row))] as u32;
                misfits = self.lists(type_, array, (0..array.len()).map(items).collect())?;
            }
            (Type::Tuple(_), _) => {
                for (child, values) in type_.children().into_iter().zip(nested::child_arrays(array)) {
                    misfits.extend(self.column(child, values)?);
                }
            }
            _ => self.scalars(type_, array, &mut misfits)?,
        }
        misfits.retain(|(row, _)| array.is_valid(*row));
        Ok(misfits)
    }

    fn lists(&mut self, type_: &Type, array: &ArrayRef, lists: Vec<Range<u32>>) -> Result<Misfits> {
        let (mut ends, mut misfits) = (Vec::<usize>::with_capacity(lists.len()), Misfits::new());
        for items in &lists {
            ends.push(ends.last().unwrap_or(&0) + items.len());
        }
        self.out.extend(ends.iter().flat_map(|end| (*end as u64).to_le_bytes()));
        let (first, count) = (lists.first().map_or(0, |items| items.start as usize), *ends.last().unwrap_or(&0));
        // Items may hide behind a NULL.
        let shown = (array.null_count() > 0).then(|| lists.into_iter().flatten().collect::<Vec<u32>>());
        let shown = shown.map(UInt32Array::from);
        for (child, values) in type_.children().into_iter().zip(nested::child_arrays(array)) {
            let values = match &shown {
                Some(shown) => arrow::compute::take(values, shown, None).map_err(Error::internal)?,
                None => values.slice(first, count),
            };
            misfits.extend(lift(self.column(child, &values)?, &ends, |end| end));
        }
        Ok(misfits)
    }
}
