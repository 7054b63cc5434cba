//! Starts real servers and real `drover` processes, for the tests and the benchmark.
//!
//! Everything listens on loopback and dies with the process that started it. A missing program is a
//! failure, never a skipped test: `scripts/install-tools` installs them all.
#![allow(clippy::unwrap_used, reason = "a harness fails by panicking")]

pub mod browser;
pub mod cluster;
pub mod conformance;
pub mod drover;
pub mod live_table;
pub mod process;
pub mod proxy;
pub mod row_log;
pub mod servers;
pub mod simulated;

pub use cluster::Cluster;
pub use drover::{Drover, Finished, job};
pub use process::{Daemon, free_port, tool, wait_for};
