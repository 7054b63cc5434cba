//! The data of a COPY: its framing, and its values to and from Arrow.

mod buffers;
mod cells;
mod decode;
mod encode;
mod framing;
mod items;
mod numeric;
mod raw_text;
mod render;

pub use buffers::Buffers;
pub use decode::decode;
pub use encode::{Encoder, wanted_type};
pub use framing::{BINARY_HEADER, BINARY_TRAILER, Format, binary_cells, escape, text_cells, text_values};
pub use raw_text::{WITH_RAW_TEXT, readable, without_invalid_text};
pub use render::render;

/// PostgreSQL counts from 2000, and Arrow from 1970.
const EPOCH_DAYS: i32 = 10_957;
const DAY_MICROS: i64 = 86_400_000_000;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * DAY_MICROS;
pub const JSONB_VERSION: &[u8] = &[1];
