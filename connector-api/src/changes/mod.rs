//! What a database implements to have its change log followed, and to take changes as a target.
//!
//! A [`ChangeLog`] gives the source's transactions as [`Event`]s, whose [`Row`]s hold each value as the log has it.
//! The engine keeps the last state of each key, and only then has the source decode what is left, into the batches
//! that its copy would give. A [`ChangeTarget`] writes those in one transaction, under the usual commit protocol.

mod log;
mod row;
mod target;

pub use self::log::{
    Alteration, AlterationKind, Backlog, Cascading, ChangeLog, Commit, Counter, Event, LogReader, LogStart,
    LoggedTable, RowDecoder, TableId,
};
pub use self::row::{Cell, Row, RowBuilder};
pub use self::target::{Applier, ChangeTarget, ChangedRows, ChangedTable, TableChanges, Updates};
