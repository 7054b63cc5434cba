//! One module for each kind of server.

pub mod dolphindb;
pub mod etcd;
pub mod mysql;
pub mod postgres;
