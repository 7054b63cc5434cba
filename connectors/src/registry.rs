//! Every plugin, by the name that job files use.

use drover_common::{Params, Result};

use crate::{Context, Sink, Source};

pub type MakeSource = fn(&Params, &Context) -> Result<Box<dyn Source>>;
pub type MakeSink = fn(&Params, &Context) -> Result<Box<dyn Sink>>;

#[rustfmt::skip]
pub const READERS: &[(&str, MakeSource)] = &[
    ("mysqlreader", crate::mysql::source),
    (crate::migrate::READER, crate::migrate::lone_reader),
    ("gaussdbreader", |params, context| crate::postgres::Dialect::Gauss.source(params, context)),
    ("postgresqlreader", |params, context| crate::postgres::Dialect::Postgres.source(params, context)),
    ("hdfsreader", crate::files::hdfs_reader),
    ("parquetreader", crate::files::parquet_reader),
    ("txtfilereader", crate::files::text_reader),
    ("streamreader", crate::stream::source),
    ("oraclereader", crate::oracle::source),
];

#[rustfmt::skip]
pub const WRITERS: &[(&str, MakeSink)] = &[
    ("mysqlwriter", crate::mysql::sink),
    (crate::migrate::WRITER, crate::migrate::lone_writer),
    ("gaussdbwriter", |params, context| crate::postgres::Dialect::Gauss.sink(params, context)),
    ("postgresqlwriter", |params, context| crate::postgres::Dialect::Postgres.sink(params, context)),
    ("dolphindbwriter", crate::dolphindb::sink),
    ("hdfswriter", crate::files::hdfs_writer),
    ("parquetwriter", crate::files::parquet_writer),
    ("txtfilewriter", crate::files::text_writer),
    ("streamwriter", crate::stream::sink),
];

/// The systems whose tables can be listed.
pub const CATALOGS: &[crate::catalog::System] =
    &[crate::postgres::catalog::POSTGRES, crate::mysql::catalog::MYSQL, crate::postgres::catalog::GAUSS];
