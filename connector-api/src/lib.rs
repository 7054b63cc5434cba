//! What a connector implements, and what connectors share: batches, conversions, and the handling of SQL.
//!
//! A split is read and written on one thread, which runs nothing else. So a connector may compute and
//! do local file I/O in place, but must not block on the network: that would hold up a cancel.

pub mod alias;
pub mod batch;
pub mod browser;
pub mod changes;
pub mod columns;
pub mod connector;
pub mod context;
pub mod convert;
pub mod database;
pub mod folder;
pub mod gathering;
pub mod infer;
pub mod joined;
pub mod locate;
pub mod migration;
pub mod nulls;
pub mod originals;
pub mod rejects;
pub mod schema;
pub mod sink;
pub mod sizing;
pub mod source;
pub mod sql;
pub mod staging;
pub mod untyped;

pub use batch::{Batch, BatchLimit, Layout};
pub use connector::{Connector, Connectors};
pub use context::{Context, FileAccess};
pub use locate::{Reads, Writes};
pub use rejects::{DirtyRow, Rejects};
pub use sink::{Gate, Moment, Prepared, Sink, SinkSession, Target, WriteRequest, Writer};
pub use source::{Plan, PlanRequest, Query, ReadRequest, Reader, Snapshot, Source, SourceSession, Table};
