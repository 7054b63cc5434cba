//! All tests against real servers, as one binary: they link once and share their servers.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod clickhouse;
mod cluster;
mod console;
mod conversions;
mod dolphindb;
mod doris;
mod files;
mod first_steps;
mod gaussdb;
mod generators;
mod identity;
mod incremental;
mod job_files;
mod job_fuzzing;
mod launcher;
mod manual;
mod matrix;
mod migrate;
mod mongodb;
mod mysql;
mod operations;
mod oracle;
mod postgres;
mod refresh;
mod relatives;
mod schemas;
mod sqlite;
mod sqlserver;
mod sqlserver_stand_in;
mod stream;
mod sync;
mod verify;
