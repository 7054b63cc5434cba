//! The format Native: blocks of columns, laid out much as Arrow's are, so that most values are copied in bulk.
//!
//! A block is its number of columns and of rows, and then each column's name, type and values. Drover sends each
//! column in the table's own type, after checking every value, so that the server has nothing to wrap, clamp or default.

mod decode;
mod encode;
mod input;
mod scalars;
mod wide;

use drover_connector_api::convert::Reason;

pub use self::decode::Decoder;
pub use self::encode::{Encoder, put_length, put_text, sent_type};
pub use self::input::Input;

/// Arrow batches whose strings are `Binary`, so that they pass between two servers whatever bytes they hold.
pub const WITH_RAW_STRINGS: &str = "clickhouse-raw-strings";

/// The rows of one column that cannot be carried, and why.
pub type Misfits = Vec<(usize, Reason)>;

/// Charges the misfits among the items of lists to the lists. `ends` has the place after each list's last item.
fn lift<T: Copy>(items: Misfits, ends: &[T], place: fn(T) -> usize) -> impl Iterator<Item = (usize, Reason)> {
    items.into_iter().map(move |(item, reason)| (ends.partition_point(|end| place(*end) <= item), reason))
}

/// How many bytes a decimal's values take.
fn decimal_width(precision: u8) -> usize {
    match precision {
        ..=9 => 4,
        10..=18 => 8,
        19..=38 => 16,
        _ => 32,
    }
}

/// Between the usual order of a UUID's bytes and ClickHouse's, which is two little-endian halves.
fn flip_uuid(bytes: &mut [u8]) {
    bytes.as_chunks_mut::<8>().0.iter_mut().for_each(|half| half.reverse());
}
