//! Builds a column of numbers, dates or times.

use arrow::array::{Array, ArrayData, ArrayRef, NullBufferBuilder, StringArray, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{ArrowNativeType, DataType};

use super::{Column, Reason, is_blank};

/// `parse` gives what `data_type` stores. It gets no blank text, which is NULL.
pub(super) fn fixed_width<T: ArrowNativeType>(
    data_type: &DataType,
    parse: impl Fn(&[u8]) -> Result<T, Reason> + Send + Sync + 'static,
) -> Box<dyn Column> {
    Box::new(FixedWidth { data_type: data_type.clone(), values: Vec::new(), nulls: NullBufferBuilder::new(0), parse })
}

struct FixedWidth<T, F> {
    data_type: DataType,
    values: Vec<T>,
    nulls: NullBufferBuilder,
    parse: F,
}

impl<T: ArrowNativeType, F: Fn(&[u8]) -> Result<T, Reason>> FixedWidth<T, F> {
    /// Fills a row that has been added as a value, or makes it NULL.
    #[inline]
    fn set(&mut self, row: usize, text: &[u8]) -> Result<(), Reason> {
        if is_blank(text) {
            self.nulls.set_bit(row, false);
        } else {
            self.values[row] = (self.parse)(text).inspect_err(|_| self.nulls.set_bit(row, false))?;
        }
        Ok(())
    }
}

impl<T: ArrowNativeType, F: Fn(&[u8]) -> Result<T, Reason> + Send + Sync> Column for FixedWidth<T, F> {
    fn push(&mut self, text: &[u8]) -> Result<(), Reason> {
        self.values.push(T::default());
        self.nulls.append_non_null();
        self.set(self.values.len() - 1, text)
    }

    fn push_null(&mut self) {
        self.values.push(T::default());
        self.nulls.append_null();
    }

    /// A NULL costs nothing here.
    fn push_all(&mut self, texts: &StringArray, fail: &mut dyn FnMut(usize, Reason)) {
        let first = self.values.len();
        self.values.resize(first + texts.len(), T::default());
        match texts.nulls() {
            Some(nulls) => self.nulls.append_buffer(nulls),
            None => self.nulls.append_n_non_nulls(texts.len()),
        }
        let set = |row| self.set(first + row, texts.value(row).as_bytes()).unwrap_or_else(|reason| fail(row, reason));
        match texts.nulls() {
            Some(nulls) => nulls.valid_indices().for_each(set),
            None => (0..texts.len()).for_each(set),
        }
    }

    fn finish(&mut self) -> ArrayRef {
        let data = ArrayData::builder(self.data_type.clone()).len(self.values.len()).nulls(self.nulls.finish());
        let data = data.add_buffer(Buffer::from_vec(std::mem::take(&mut self.values)));
        make_array(data.build().expect("the values are as wide as their type"))
    }
}
