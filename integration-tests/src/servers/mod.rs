//! One module for each kind of server.

pub mod dolphindb;
pub mod postgres;
