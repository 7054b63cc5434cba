//! One module for each kind of server.

pub mod certificates;
pub mod clickhouse;
pub mod dolphindb;
pub mod doris;
pub mod etcd;
pub mod ftp;
pub mod gaussdb;
pub mod hadoop;
pub mod kubernetes;
pub mod mongodb;
pub mod mysql;
pub mod oracle;
pub mod otlp;
pub mod pgbouncer;
pub mod postgres;
pub mod s3;
pub mod seekdb;
pub mod sqlserver;
