//! Extended JSON, in which filters are written and nested values travel.

mod parse;
mod print;

pub use self::parse::{Scanner, date, document, typed, value};
pub use self::print::{print, print_text, shown};
