//! Puts a job's reader and writer together, and adds the features that work for any connector with the abilities.
//!
//! Nothing here names a system. The program hands in its [`drover_connector_api::Connectors`].

mod assembly;
mod end;
mod entries;
pub mod follow;
pub mod incremental;
pub mod inspection;
pub mod job_schema;
mod lineage;
pub mod locate;
mod lock_waits;
mod mask;
pub mod migrate;
mod new_table;
mod plugin_names;
mod recheck;
pub mod refresh;
mod rounding;
mod route;
mod shards;
mod snapshot_guard;
mod sync;
mod table_lines;
mod table_sinks;
mod transform;
mod ungated;
pub mod verify;
pub mod wizard;

pub use route::{Checked, Route};
