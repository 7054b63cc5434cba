//! The systems that Drover reads and writes. Each has a folder, and a line in [`ALL`].

mod dolphindb;
mod files;
pub mod http;
mod mysql;
mod oracle;
mod panics;
pub mod postgres;
mod sqlite;
#[cfg(feature = "sqlserver")]
mod sqlserver;
mod stream;

use drover_connector_api::Connectors;

pub const ALL: Connectors = Connectors(&[
    postgres::POSTGRES,
    mysql::MYSQL,
    postgres::GAUSS,
    oracle::ORACLE,
    #[cfg(feature = "sqlserver")]
    sqlserver::SQL_SERVER,
    sqlite::SQLITE,
    dolphindb::DOLPHINDB,
    files::BY_PATH,
    files::FTP,
    files::delta::DELTA,
    files::HDFS,
    files::PARQUET,
    files::TEXT,
    stream::STREAM,
]);
