//! The file connector. Formats (text, JSON Lines, Excel, Parquet, ORC) are on one side, stores (local, S3, HDFS, SFTP,
//! FTP) on the other, and each plugin is a choice of format and defaults.

mod ahead;
mod by_path;
mod declared;
pub(crate) mod delta;
mod encoding;
mod find;
mod folder;
mod format;
mod ftp_plugins;
mod json_lines;
mod limits;
mod locate;
mod merged_schema;
mod moments;
mod nanoseconds;
mod one_file;
mod orc;
mod parquet;
mod partitions;
mod scanned;
mod selection;
mod sink;
mod source;
mod store;
mod survey;
mod table_formats;
mod text;
mod title;
mod typed_folder;
mod workbook;

use std::sync::Arc;

use drover_common::{Params, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::{Connector, Context, Sink, Source};

use self::find::Wildcards;
use self::format::{ReadFormat, WriteFormat};
pub(crate) use self::limits::check_columns;
pub(crate) use self::locate::on_disk;
use self::orc::{OrcIn, OrcOut};
use self::parquet::{Audience, ParquetIn, ParquetOut};
use self::sink::FileSink;
use self::source::FileSource;
use self::text::{TextIn, TextOut};

pub const TEXT: Connector =
    Connector { reader: Some(text_reader), writer: Some(text_writer), ..Connector::named("txtfile", "text files") };

pub const BY_PATH: Connector = Connector {
    reader: Some(by_path::reader),
    writer: Some(by_path::writer),
    file_sink: Some(by_path::sink_at),
    ..Connector::named("file", "files")
};

pub const FTP: Connector = Connector {
    reader: Some(ftp_plugins::reader),
    writer: Some(ftp_plugins::writer),
    ..Connector::named("ftp", "FTP and SFTP")
};

pub const PARQUET: Connector = Connector {
    reader: Some(parquet_reader),
    writer: Some(parquet_writer),
    folder: Some(typed_folder::open),
    ..Connector::named("parquet", "Parquet")
};

pub const HDFS: Connector =
    Connector { reader: Some(hdfs_reader), writer: Some(hdfs_writer), ..Connector::named("hdfs", "HDFS") };

#[derive(Clone, Copy, PartialEq, Eq)]
enum FileType {
    Text,
    Csv,
    Orc,
    Parquet,
}

fn text_reader(params: &Params, context: &Context) -> Result<Box<dyn Source>> {
    params.choice("fileFormat", &[("text", ()), ("csv", ())]);
    FileSource::make(params, context, Arc::new(TextIn::new(params)), None, Wildcards::AcrossFolders)
}

fn text_writer(params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    let is_csv = params.choice("fileFormat", &[("text", false), ("csv", true)]).unwrap_or_default();
    FileSink::make(params, context, Box::new(TextOut::plain(params, is_csv)), None, Vec::new())
}

fn parquet_reader(params: &Params, context: &Context) -> Result<Box<dyn Source>> {
    params.accept(&["compress"]);
    FileSource::make(params, context, Arc::new(parquet_in(context, None)?), None, Wildcards::Hadoop)
}

fn parquet_writer(params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    let format = Box::new(ParquetOut::new(params, Audience::Anyone));
    FileSink::make(params, context, format, None, declared::columns(params))
}

fn hdfs_reader(params: &Params, context: &Context) -> Result<Box<dyn Source>> {
    params.accept(&["compress", "encoding", "fieldDelimiter", "skipEmptyOrcFile", "orcFileEmptySize"]);
    let null = params.exact_text("nullFormat");
    let format: Arc<dyn ReadFormat> = match file_type(params) {
        FileType::Text => Arc::new(TextIn::for_hive(params)),
        FileType::Csv => Arc::new(TextIn::new(params)),
        FileType::Orc => Arc::new(OrcIn { null }),
        FileType::Parquet => Arc::new(parquet_in(context, null)?),
    };
    FileSource::make(params, context, format, default_fs(params).as_deref(), Wildcards::Hadoop)
}

fn hdfs_writer(params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    params.accept(&["encoding", "fieldDelimiter", "nullFormat"]);
    let format: Box<dyn WriteFormat> = match file_type(params) {
        FileType::Orc => Box::new(OrcOut::new(params)),
        FileType::Parquet => Box::new(ParquetOut::new(params, Audience::Hive)),
        text => Box::new(TextOut::for_hive(params, text == FileType::Csv)),
    };
    FileSink::make(params, context, format, default_fs(params).as_deref(), declared::columns(params))
}

fn parquet_in(context: &Context, null: Option<String>) -> Result<ParquetIn> {
    Ok(ParquetIn { null, job_zone: Rules::new(&context.settings.column)?.zone().cloned() })
}

fn file_type(params: &Params) -> FileType {
    use FileType::{Csv, Orc, Parquet, Text};
    params.required_text("fileType");
    params.choice("fileType", &[("text", Text), ("csv", Csv), ("orc", Orc), ("parquet", Parquet)]).unwrap_or(Text)
}

/// Required, unless every path is a URL.
fn default_fs(params: &Params) -> Option<String> {
    let default_fs = params.text("defaultFS");
    if default_fs.is_none() && !params.texts("path").iter().all(|path| path.contains("://")) {
        params.refuse("defaultFS", "is required");
    }
    default_fs
}
