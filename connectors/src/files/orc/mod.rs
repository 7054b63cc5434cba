//! ORC. `orc-rust` reads it. Its writer lacks decimals and lists, so Drover has an encoder of its own.

mod columns;
mod messages;
mod read;
mod runs;
mod stripe;
mod tail;
mod types;
mod write;

pub use read::OrcIn;
pub use write::OrcOut;
