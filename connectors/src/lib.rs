//! The systems that Drover reads and writes. Each has a folder, and a line in [`ALL`].
// A smaller build leaves some shared helpers without a user.
#![cfg_attr(not(feature = "default"), allow(dead_code))]

mod clickhouse;
// Its login uses the RSA of MySQL's library.
#[cfg(feature = "mysql")]
mod dolphindb;
#[cfg(feature = "mysql")]
mod doris;
#[cfg(feature = "files")]
mod files;
pub mod http;
#[cfg(feature = "mongodb")]
mod mongodb;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "oracle")]
mod oracle;
mod panics;
pub mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "sqlserver")]
mod sqlserver;
#[cfg(feature = "files")]
mod stream;

use drover_connector_api::Connectors;

pub const ALL: Connectors = Connectors(&[
    postgres::POSTGRES,
    #[cfg(feature = "mysql")]
    mysql::MYSQL,
    postgres::GAUSS,
    #[cfg(feature = "oracle")]
    oracle::ORACLE,
    #[cfg(feature = "sqlserver")]
    sqlserver::SQL_SERVER,
    #[cfg(feature = "sqlite")]
    sqlite::SQLITE,
    #[cfg(feature = "mongodb")]
    mongodb::MONGODB,
    #[cfg(feature = "mysql")]
    doris::DORIS,
    #[cfg(feature = "mysql")]
    doris::STARROCKS,
    clickhouse::CLICKHOUSE,
    #[cfg(feature = "mysql")]
    dolphindb::DOLPHINDB,
    #[cfg(feature = "files")]
    files::BY_PATH,
    #[cfg(feature = "files")]
    files::FTP,
    #[cfg(feature = "files")]
    files::delta::DELTA,
    #[cfg(feature = "files")]
    files::HDFS,
    #[cfg(feature = "files")]
    files::PARQUET,
    #[cfg(feature = "files")]
    files::TEXT,
    #[cfg(feature = "files")]
    stream::STREAM,
]);
