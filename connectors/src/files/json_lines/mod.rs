//! JSON Lines: an object on each line, whose keys are the columns.

mod object;
mod read;
mod write;

pub use self::read::JsonIn;
pub use self::write::JsonOut;
