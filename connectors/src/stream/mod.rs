//! `streamreader` makes up rows, and `streamwriter` prints them.

mod columns;
mod reader;
mod writer;

pub use reader::source;
pub use writer::sink;
