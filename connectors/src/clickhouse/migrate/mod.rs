//! Whole tables: listing them, making them, and altering them.

mod ddl;
mod source;
mod tables;
mod target;

pub use self::ddl::add_column;
pub use self::tables::widen_columns;
