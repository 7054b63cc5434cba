//! `filereader` and `filewriter`, which need only a path: its extension gives the format and the codec.

use std::sync::Arc;

use drover_common::job::sync::OtherPartitions;
use drover_common::{Error, Params, Result};
use drover_connector_api::folder::{Existing, FileTarget};
use drover_connector_api::{Context, Sink, Source, infer};

use super::find::Wildcards;
use super::folder::{Care, WriteMode};
use super::format::{Decoder, Part, Projection, ReadFormat, WriteFormat};
use super::json_lines::{JsonIn, JsonOut};
use super::one_file::{NamedFile, OneFile};
use super::orc::{OrcIn, OrcOut};
use super::parquet::{Audience, ParquetIn, ParquetOut};
use super::sink::{self, FileSink};
use super::source::FileSource;
use super::store::{Input, Location, STANDARD_STREAM, read_error};
use super::text::{Compression, Dialect, Storage, TextIn, TextOut};
use super::workbook::{WorkbookIn, WorkbookOut};
use super::{declared, delta, parquet_in};

#[derive(Clone, Copy, PartialEq, Eq)]
enum FileType {
    Csv,
    Tsv,
    JsonLines,
    Workbook,
    Parquet,
    Orc,
    Delta,
}

impl FileType {
    fn stated(params: &Params) -> Option<Self> {
        use FileType::{Csv, Delta, JsonLines, Orc, Parquet, Tsv, Workbook};
        let types = [
            ("csv", Csv),
            ("tsv", Tsv),
            ("jsonl", JsonLines),
            ("xlsx", Workbook),
            ("parquet", Parquet),
            ("orc", Orc),
            ("delta", Delta),
        ];
        params.choice("fileType", &types)
    }

    fn of_name(name: &str) -> Option<Self> {
        Some(match Compression::split_name(name).0.rsplit_once('.')?.1 {
            "csv" | "txt" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "jsonl" | "ndjson" | "json" => Self::JsonLines,
            "xlsx" | "xlsm" => Self::Workbook,
            "parquet" | "parq" | "pq" => Self::Parquet,
            "orc" => Self::Orc,
            _ => return None,
        })
    }

    fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::JsonLines)
    }
}

pub fn reader(params: &Params, context: &Context) -> Result<Box<dyn Source>> {
    let stated = FileType::stated(params);
    let format = AnyIn {
        stated,
        paths: params.texts("path").iter().map(|path| Compression::split_name(path).0).collect(),
        storage: Storage::new(params),
        csv: TextIn::exact(params, None),
        tsv: TextIn::exact(params, Some(b'\t')),
        json: JsonIn::new(params),
        workbook: WorkbookIn::new(params),
        parquet: parquet_in(context, None)?,
        orc: OrcIn { null: None },
    };
    let source =
        FileSource::make(params, context, Arc::new(format), params.text("defaultFS").as_deref(), Wildcards::Hadoop)?;
    Ok(if params.flag("inferTypes").unwrap_or_default() { infer::typed(source) } else { source })
}

/// Reads each file in its own format.
struct AnyIn {
    stated: Option<FileType>,
    /// The job's, in lower case and without a codec's extension.
    paths: Vec<String>,
    storage: Storage,
    csv: TextIn,
    tsv: TextIn,
    json: JsonIn,
    workbook: WorkbookIn,
    parquet: ParquetIn,
    orc: OrcIn,
}

impl AnyIn {
    fn format(&self, file: &Input) -> Result<&dyn ReadFormat> {
        let named = self.stated.or_else(|| FileType::of_name(file.name()));
        Ok(match named.map_or_else(|| self.by_first_bytes(file), Ok)? {
            FileType::Csv => &self.csv,
            FileType::Tsv => &self.tsv,
            FileType::JsonLines => &self.json,
            FileType::Workbook => &self.workbook,
            FileType::Delta => {
                return Err(Error::user("fileType is delta, but path is not the folder of one Delta table"));
            }
            FileType::Parquet => &self.parquet,
            FileType::Orc => &self.orc,
        })
    }

    /// For standard input, and for the files of Hive and DataX, which have no extension.
    fn by_first_bytes(&self, file: &Input) -> Result<FileType> {
        let start = file.start().map_err(read_error)?;
        match &start[..] {
            [b'P', b'A', b'R', b'1', 0x15, ..] => return Ok(FileType::Parquet),
            [b'O', b'R', b'C', ..] if start.contains(&0) => return Ok(FileType::Orc),
            [b'P', b'K', 3, 4, ..] if Compression::split_name(file.name()).1 != Compression::Zip => {
                return Ok(FileType::Workbook);
            }
            _ => {}
        }
        // A README in a folder would pass for CSV.
        let name = Compression::split_name(file.name().rsplit('/').next().unwrap_or_default()).0;
        if let Some(extension) = name.rfind('.').map(|dot| &name[dot..])
            && !self.paths.iter().any(|path| path.ends_with(extension))
        {
            return Err(Error::user(format!("{extension} names no format; narrow path, as in *.csv, or set fileType")));
        }
        let text = self.storage.open(file)?;
        let Some(first) = text.texts()?.into_iter().next() else { return Ok(FileType::Csv) };
        let mut lines = text.first_records(&first, &Dialect::lines())?;
        let is_json = lines.advance_to_row()? && lines.line().trim_ascii_start().starts_with(b"{");
        Ok(if is_json { FileType::JsonLines } else { FileType::Csv })
    }
}

impl ReadFormat for AnyIn {
    fn parts(&self, file: &Input, bytes: u64) -> Result<Vec<Part>> {
        self.format(file)?.parts(file, bytes)
    }

    fn most_parts(&self, file: &Input, bytes: u64) -> Result<u64> {
        self.format(file)?.most_parts(file, bytes)
    }

    fn decoder(&self, file: &Input, part: Part, projection: Projection) -> Result<Option<Box<dyn Decoder>>> {
        self.format(file)?.decoder(file, part, projection)
    }
}

pub fn writer(params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    let existing = params.choice("writeMode", &[("overwrite", Existing::Replace), ("append", Existing::AddTo)]);
    let target = FileTarget {
        path: params.required_text("path"),
        existing: existing.unwrap_or(Existing::Refuse),
        partition_by: Vec::new(),
        other_partitions: OtherPartitions::Keep,
        may_empty: true,
    };
    sink_at(&target, params, context)
}

pub fn sink_at(target: &FileTarget, params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    let FileTarget { path, existing, partition_by, other_partitions, may_empty } = target;
    let listed = params.texts("partitionBy");
    let partition_by = if partition_by.is_empty() { listed } else { partition_by.clone() };
    let refuse = |problem: &str| Err::<Box<dyn Sink>, _>(Error::user(format!("{path}: {problem}")));
    let location = Location::new(path, params.text("defaultFS").as_deref(), params, &context.files);
    let (stated, file_name) = (FileType::stated(params), params.text("fileName"));
    let (is_folder, is_printed) = (path.ends_with('/'), path == STANDARD_STREAM);
    let file_type = match stated.or_else(|| FileType::of_name(path)) {
        Some(file_type) => file_type,
        None if is_folder => FileType::Parquet,
        // An empty path has been refused.
        None if is_printed || path.is_empty() => FileType::Csv,
        None => {
            return refuse(
                "the name gives no format. End it in .csv, .tsv, .jsonl, .xlsx, .parquet or .orc, or in / for a \
                 folder, or set fileType",
            );
        }
    };
    let form = sink::form(write_format(params, file_type, path)?, declared::columns(params), context)?;
    let mode = match existing {
        Existing::Refuse => WriteMode::NonConflict,
        Existing::Replace => WriteMode::Truncate,
        Existing::AddTo => WriteMode::Append,
    };
    let care = Care { is_alone: file_name.is_none(), keeps_rows: !may_empty, other_partitions: *other_partitions };
    match existing {
        _ if path.contains(['*', '?']) => refuse("a target takes no wildcards"),
        _ if file_type == FileType::Delta && (is_printed || !form.declared.is_empty()) => {
            refuse("a Delta table is a folder, and takes its columns from itself or from the reader")
        }
        _ if file_type == FileType::Delta => delta::sink_at(params, context, location, mode, partition_by, care),
        _ if is_folder => {
            let file_name = file_name.unwrap_or_else(|| "part".to_owned());
            Ok(Box::new(FileSink::in_folder(params, location, form, file_name, mode, partition_by, care)))
        }
        _ if !partition_by.is_empty() || file_name.is_some() => {
            refuse("partitions and fileName need a folder; end the path with /")
        }
        _ if is_printed => Ok(Box::new(OneFile { file: None, form })),
        Existing::AddTo => refuse("rows cannot be added to one file; write to a folder, whose path ends with /"),
        _ => Ok(Box::new(OneFile {
            file: Some(NamedFile { location, may_replace: *existing == Existing::Replace }),
            form,
        })),
    }
}

fn write_format(params: &Params, file_type: FileType, path: &str) -> Result<Box<dyn WriteFormat>> {
    let named = Compression::split_name(path).1;
    if named != Compression::None && !(file_type.is_text() && named.can_be_written()) {
        return Err(Error::user(format!(
            "{path}: Drover writes only CSV and JSON Lines with a codec's extension: .gz, .bz2, .zst, .xz, .lz4 or .br"
        )));
    }
    let compression = || {
        let stated = Compression::to_write(params);
        if named != Compression::None && stated.is_some_and(|stated| stated != named) {
            params.refuse("compress", format!("is not {}, which the name of {path} says", named.name()));
        }
        stated.unwrap_or(named)
    };
    Ok(match file_type {
        FileType::Csv => Box::new(TextOut::exact(params, ",", compression())),
        FileType::Tsv => Box::new(TextOut::exact(params, "\t", compression())),
        FileType::JsonLines => Box::new(JsonOut { compression: compression() }),
        FileType::Workbook => Box::new(WorkbookOut::new(params)),
        FileType::Parquet | FileType::Delta => Box::new(ParquetOut::new(params, Audience::Anyone)),
        FileType::Orc => Box::new(OrcOut::new(params)),
    })
}
