//! `mysqlreader` and `mysqlwriter`, for MySQL and MariaDB.

mod address;
pub mod catalog;
pub(crate) mod database;
pub(crate) mod quote;
mod read;
mod server;
mod wire;
mod write;
mod zone;

pub(crate) use read::condition;
pub use read::source;
pub use write::sink;

/// Not bytes but Arrow batches, in which a zero date is kept as text where other sinks would get NULL.
pub(crate) const WITH_ZERO_DATES: &str = "mysql-arrow";
