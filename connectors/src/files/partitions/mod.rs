//! Folders named `column=value`, as Hive and Spark lay out a table.

mod filter;
mod grouping;
mod names;
mod spill;
pub mod tree;

pub use filter::Filter;
pub use grouping::{Grouping, Partitioning};
pub use names::{Values, of_path, type_of, value_of};
pub use spill::Gathered;
