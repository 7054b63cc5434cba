//! Between rows and columns, without time spent on each NULL. Wide tables are often mostly NULL.

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};

/// How many cells a word of bits stands for. The first has the lowest bit.
pub const WORD_BITS: usize = 64;

/// Which cells of a batch hold a value, row by row.
pub struct PresentCells {
    words_per_row: usize,
    words: Vec<u64>,
}

impl PresentCells {
    pub fn new<'a>(rows: usize, columns: impl Iterator<Item = Option<&'a NullBuffer>> + Clone) -> Self {
        let columns = columns.map(|nulls| nulls.filter(|nulls| nulls.null_count() > 0));
        let words_per_row = columns.clone().count().div_ceil(WORD_BITS);
        let mut without_nulls = vec![0; words_per_row];
        for (place, _) in columns.clone().enumerate().filter(|(_, nulls)| nulls.is_none()) {
            without_nulls[place / WORD_BITS] |= 1 << (place % WORD_BITS);
        }
        let mut words = without_nulls.repeat(rows);
        for (place, nulls) in columns.enumerate() {
            for row in nulls.into_iter().flat_map(NullBuffer::valid_indices) {
                words[row * words_per_row + place / WORD_BITS] |= 1 << (place % WORD_BITS);
            }
        }
        Self { words_per_row, words }
    }

    /// The places of the row's columns that are not NULL, in order.
    #[inline]
    pub fn of_row(&self, row: usize) -> impl Iterator<Item = usize> {
        let mut words = self.words[row * self.words_per_row..][..self.words_per_row].iter().enumerate();
        let (mut index, mut word) = (0, 0u64);
        std::iter::from_fn(move || {
            while word == 0 {
                (index, word) = words.next().map(|(index, word)| (index, *word))?;
            }
            let place = index * WORD_BITS + word.trailing_zeros() as usize;
            word &= word - 1;
            Some(place)
        })
    }
}

/// From words with a bit for each row that holds a value. `None` if all do.
pub fn from_words(words: Vec<u64>, rows: usize) -> Option<NullBuffer> {
    let bits = Buffer::from_vec(words.into_iter().map(u64::to_le).collect());
    Some(NullBuffer::new(BooleanBuffer::new(bits, 0, rows))).filter(|nulls| nulls.null_count() > 0)
}

/// The offsets of all rows of a column, from those of its values alone.
pub fn spread_offsets(of_values: Vec<i32>, nulls: Option<&NullBuffer>) -> OffsetBuffer<i32> {
    let Some(nulls) = nulls else { return OffsetBuffer::new(of_values.into()) };
    let mut offsets = Vec::with_capacity(nulls.len() + 1);
    for (row, start) in nulls.valid_indices().chain([nulls.len()]).zip(of_values) {
        offsets.resize(row + 1, start);
    }
    OffsetBuffer::new(offsets.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_names_its_columns_that_are_not_null_on_both_sides_of_a_word() {
        let is_present = |row: usize, place: usize| place.is_multiple_of(63) || (row + place).is_multiple_of(5);
        let column = |place| (0..70).map(|row| is_present(row, place)).collect::<NullBuffer>();
        let columns: Vec<_> = (0..130).map(|place| Some(column(place)).filter(|bits| bits.null_count() > 0)).collect();
        let present = PresentCells::new(70, columns.iter().map(Option::as_ref));
        for row in 0..70 {
            let expected: Vec<_> = (0..130).filter(|place| is_present(row, *place)).collect();
            assert_eq!(present.of_row(row).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn a_null_is_empty_between_the_values_around_it() {
        let nulls = from_words(vec![0b01_0010], 6);
        assert_eq!(*spread_offsets(vec![0, 3, 7], nulls.as_ref()), [0, 0, 3, 3, 3, 7, 7]);
        assert_eq!(*spread_offsets(vec![0], from_words(vec![0], 2).as_ref()), [0, 0, 0]);
        assert!(from_words(vec![0b111], 3).is_none());
    }
}
