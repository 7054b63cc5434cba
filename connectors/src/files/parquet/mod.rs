//! Parquet.

mod encodings;
mod read;
mod schema;
mod write;

pub use read::ParquetIn;
pub use schema::Audience;
pub use write::ParquetOut;
