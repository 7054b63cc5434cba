//! Excel's `.xlsx`: a table on one sheet, below a row of names.

mod read;
mod sheet;
mod write;

pub use self::read::WorkbookIn;
pub use self::write::WorkbookOut;

/// A date is a count of days, in which this is 1970-01-01.
const UNIX_EPOCH_DAY: i64 = 25_569;
/// 1900-03-01. Excel counts a 29 February before it, which that year did not have.
const FIRST_SOUND_DAY: i64 = 61;
/// 9999-12-31.
const LAST_DAY: i64 = 2_958_465;
const DAY_MILLIS: i64 = 86_400_000;
/// The name of the range that a written table fills, with its header. A sheet has it only if it has a row of nothing but
/// NULLs, which no cell shows. Excel keeps such a range right while rows are added and removed.
const TABLE_RANGE: &str = "Drover_table";
/// Of a sheet, with the header.
const MOST_ROWS: u32 = 1 << 20;
