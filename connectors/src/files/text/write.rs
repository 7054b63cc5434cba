//! What a job says of the delimited text or CSV that it writes.

use arrow::datatypes::{DataType, SchemaRef};
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::{BytesFormat, Rules};
use encoding_rs::Encoding;
use memchr::memmem;
use serde_json::Value;

use super::compression::Compression;
use super::dialect::Flavour;
use super::encoder::TextEncoder;
use crate::files::declared::Declared;
use crate::files::format::{Encoder, WriteFormat};

/// Whom a plugin writes for, which sets its defaults.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Audience {
    DataX,
    Hive,
    /// Whoever opens the file, and Drover itself: a header, and values that lose nothing.
    Anyone,
}

#[derive(Clone)]
pub struct TextOut {
    audience: Audience,
    pub(super) flavour: Flavour,
    pub(super) is_csv: bool,
    pub(super) delimiter: Vec<u8>,
    pub(super) line_end: Vec<u8>,
    pub(super) null: Vec<u8>,
    header: Header,
    pub(super) encoding: &'static Encoding,
    pub(super) compression: Compression,
    date_format: Option<String>,
    base64: bool,
    pub(super) escape_formulas: bool,
    pub(super) null_rows: NullRows,
}

/// How a row of nothing but NULLs, such as `,,`, is told from the empty row of a spreadsheet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NullRows {
    /// The job says what NULL is, and so will its reader.
    Plain,
    /// As the last row it gets no line end, which the empty rows below a spreadsheet's table have.
    OpenAtTheEnd,
    /// Among lines that end as a spreadsheet's do, nothing tells it.
    Dirty,
}

#[derive(Clone)]
enum Header {
    None,
    /// The names of the columns.
    Names,
    Listed(Vec<String>),
}

impl Header {
    fn read(params: &Params) -> Self {
        let names: Vec<String> = params.values("header").iter().map(text_of).collect();
        // A list may have a name such as `true`.
        let is_word = !matches!(params.value("header"), Some(Value::Array(_)));
        match &names[..] {
            [] => Self::None,
            [only] if only == "*" || (is_word && only.eq_ignore_ascii_case("true")) => Self::Names,
            [only] if is_word && (only.is_empty() || only.eq_ignore_ascii_case("false")) => Self::None,
            _ => Self::Listed(names),
        }
    }
}

impl TextOut {
    pub fn plain(params: &Params, is_csv: bool) -> Self {
        Self::new(params, Audience::DataX, is_csv, ",")
    }

    pub fn for_hive(params: &Params, is_csv: bool) -> Self {
        let format = Self::new(params, Audience::Hive, is_csv, ",");
        if !matches!(format.compression, Compression::None | Compression::Gzip | Compression::Bzip2 | Compression::Zstd)
        {
            params.refuse("compress", "Hive would not read that; use gzip, bzip2 or zstd");
        }
        format
    }

    /// CSV that reads back the same.
    pub fn exact(params: &Params, delimiter: &str, compression: Compression) -> Self {
        Self { compression, ..Self::new(params, Audience::Anyone, true, delimiter) }
    }

    fn new(params: &Params, audience: Audience, is_csv: bool, delimiter: &str) -> Self {
        let stated = Flavour::read(params);
        let flavour =
            stated.unwrap_or(if audience == Audience::Hive && !is_csv { Flavour::Hive } else { Flavour::Csv });
        let is_csv = stated.map_or(is_csv, |flavour| flavour != Flavour::Hive);
        let delimiter = if flavour == Flavour::Hive { "\u{1}" } else { delimiter };
        let null = flavour.null().unwrap_or(if audience == Audience::DataX { "null" } else { "" });
        let has_header = audience == Audience::Anyone && flavour != Flavour::Hive;
        let date_key = if params.text("format").is_some() && params.text("dateFormat").is_none() {
            "format"
        } else {
            "dateFormat"
        };
        let date_format = params.text(date_key).filter(|pattern| {
            Rules::default().with_pattern(pattern).map_err(|error| params.refuse(date_key, error)).is_ok()
        });
        let line_end: Vec<u8> = super::delimiter(params, "lineDelimiter").map_or(b"\n".into(), String::into_bytes);
        let stated_null = params.exact_text("nullFormat");
        let null_rows = match audience == Audience::Anyone && flavour == Flavour::Csv && stated_null.is_none() {
            true if line_end.contains(&b'\r') => NullRows::Dirty,
            true => NullRows::OpenAtTheEnd,
            false => NullRows::Plain,
        };
        let format = Self {
            audience,
            null_rows,
            flavour,
            is_csv,
            delimiter: super::field_delimiter(params).unwrap_or_else(|| delimiter.to_owned()).into_bytes(),
            line_end,
            null: stated_null.unwrap_or_else(|| null.to_owned()).into(),
            header: if has_header && params.value("header").is_none() { Header::Names } else { Header::read(params) },
            encoding: super::encoding(params),
            compression: Compression::to_write(params).unwrap_or(Compression::None),
            date_format,
            base64: params
                .choice("byteEncoding", &[("base64", true)])
                .unwrap_or(audience == Audience::Hive || flavour == Flavour::Hive),
            escape_formulas: params.flag("escapeFormulas").unwrap_or_default(),
        };
        if format.encoding.output_encoding() != format.encoding {
            params.refuse("encoding", "Drover reads UTF-16 but does not write it");
        }
        if is_csv && format.delimiter.contains(&b'"') {
            params.refuse("fieldDelimiter", "must not hold a quote in csv");
        }
        if format.breaks_row(&format.null) {
            params.refuse("nullFormat", "must not hold the delimiter or a line end");
        }
        format
    }

    /// Whether a reader would find the end of the field or row in an unquoted value.
    pub(super) fn breaks_row(&self, value: &[u8]) -> bool {
        // `a|` and `||` make `a|||`, where the delimiter starts too soon.
        let cuts_short = |sign: &[u8]| {
            let overlaps = |shared: usize| value.ends_with(&sign[..shared]) && sign.starts_with(&sign[shared..]);
            memmem::find(value, sign).is_some() || (1..sign.len()).any(overlaps)
        };
        let ends_in_newline = matches!(self.line_end[..], [b'\n'] | [b'\r'] | [b'\r', b'\n']);
        cuts_short(&self.delimiter)
            || cuts_short(&self.line_end)
            || ((ends_in_newline || self.is_csv) && memchr::memchr2(b'\n', b'\r', value).is_some())
    }
}

impl WriteFormat for TextOut {
    /// Hadoop picks a codec by the extension. DataX's text writer adds none for the codecs that it has.
    fn extension(&self) -> String {
        match (self.audience, self.compression) {
            (Audience::DataX, Compression::Gzip | Compression::Bzip2) => String::new(),
            (Audience::Anyone, codec) if self.delimiter == b"\t" => format!(".tsv{}", codec.extension()),
            (Audience::Anyone, codec) => format!(".csv{}", codec.extension()),
            (_, codec) => codec.extension().to_owned(),
        }
    }

    fn is_text(&self) -> bool {
        true
    }

    fn header(&self) -> Option<&[String]> {
        if let Header::Listed(names) = &self.header { Some(names) } else { None }
    }

    fn rules(&self, rules: Rules) -> Result<Rules> {
        let rules = if self.audience == Audience::Anyone { rules.exact_in_zone() } else { rules };
        let rules = if self.base64 { rules.with_bytes(BytesFormat::Base64) } else { rules };
        match &self.date_format {
            Some(pattern) => rules.with_pattern(pattern),
            None => Ok(rules),
        }
    }

    fn natural_type(&self, source: &DataType) -> DataType {
        source.clone()
    }

    fn encoder(&self, columns: &[Declared], schema: &SchemaRef, rules: &Rules) -> Result<Box<dyn Encoder>> {
        if let Some(list) =
            columns.iter().find(|column| self.audience == Audience::Hive && column.data_type.is_nested())
        {
            return Err(Error::user(format!("column {} is an array; declare it string, or write orc", list.name)));
        }
        let mut encoder = TextEncoder::new(self, schema, rules);
        match &self.header {
            Header::None => {}
            Header::Names => encoder.write_header(columns.iter().map(|column| &column.name))?,
            Header::Listed(names) if names.len() == columns.len() => encoder.write_header(names.iter())?,
            Header::Listed(names) => {
                return Err(Error::user(format!(
                    "header has {} names, but there are {} columns; \"header\": true takes the reader's names",
                    names.len(),
                    columns.len()
                )));
            }
        }
        Ok(Box::new(encoder))
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
