//! What a job says of the delimited text or CSV that it reads, and what it leaves to each file.

use arrow::datatypes::{DataType, Field};
use drover_common::{Params, Result};
use drover_connector_api::untyped::{self, Bytes, Values};
use drover_connector_api::{columns, convert};

use super::compression::Compression;
use super::decoder::{BareRows, Column, HeldRows, TextDecoder};
use super::dialect::{Dialect, Flavour};
use super::file::{Storage, TextFile};
use super::head::Head;
use super::shape::Sample;
use crate::files::format::{Decoder, Part, Projection, ReadFormat};
use crate::files::store::Input;

pub struct TextIn {
    flavour: Flavour,
    dialect: Dialect,
    storage: Storage,
    skip_lines: Option<u64>,
    has_header: bool,
    null: Option<Vec<u8>>,
    bytes: Option<Bytes>,
    bare_rows: BareRows,
    /// Whether an empty line in a file of one column is a row.
    keeps_empty_lines: bool,
    /// Whether the job's `column` has no index but 0.
    reads_first_only: bool,
}

/// One text of a file, as the job and its first lines describe it.
struct Described {
    dialect: Dialect,
    /// Before the header or the first row. The job has not asked for the `title_lines` among them.
    skipped_lines: u64,
    title_lines: u64,
    head: Head,
}

impl TextIn {
    /// With DataX's defaults.
    pub fn new(params: &Params) -> Self {
        Self::for_datax(params, Flavour::Csv)
    }

    pub fn for_hive(params: &Params) -> Self {
        Self::for_datax(params, Flavour::Hive)
    }

    /// With the defaults that read what [`super::TextOut::exact`] writes.
    pub fn exact(params: &Params, delimiter: Option<u8>) -> Self {
        let mut format = Self::with_flavour(params, Flavour::Csv);
        if let Some(delimiter) = delimiter.filter(|_| !format.dialect.names_delimiter) {
            format.dialect = Dialect { names_delimiter: true, ..format.dialect.with_delimiter(delimiter) };
        }
        let bare_rows = match format.bare_rows {
            BareRows::Kept => BareRows::Kept,
            _ if format.null.is_none() && format.dialect.skip_blank.is_none() => BareRows::KeptInsideTable,
            _ => BareRows::Skipped,
        };
        Self {
            has_header: params.flag("skipHeader").unwrap_or(format.flavour != Flavour::Hive),
            keeps_empty_lines: format
                .dialect
                .skip_blank
                .map_or(format.keeps_empty_lines || format.null.is_none(), |skip| !skip),
            null: Some(format.null.take().unwrap_or_default()),
            bytes: format.bytes.or(Some(Bytes::Hex)),
            bare_rows,
            ..format
        }
    }

    fn for_datax(params: &Params, flavour: Flavour) -> Self {
        let mut format = Self::with_flavour(params, flavour);
        // That is how a job reads each line as one value, so no other delimiter may split it.
        format.dialect.names_delimiter |= format.reads_first_only && format.flavour != Flavour::Hive;
        format
    }

    fn with_flavour(params: &Params, usual: Flavour) -> Self {
        let flavour = Flavour::read(params).unwrap_or(usual);
        let dialect = Dialect::new(params, flavour);
        let null = params.exact_text("nullFormat").or_else(|| flavour.null().map(str::to_owned));
        // Whether a row with nothing in any field is known to be a row: of NULLs, or in Hive of empty texts.
        let has_empty_rows = null.as_deref() == Some("") || (flavour == Flavour::Hive && dialect.skip_blank.is_none());
        let bare_rows = match dialect.skip_blank {
            _ if has_empty_rows => BareRows::Kept,
            Some(false) => BareRows::Kept,
            None if dialect.names_delimiter => BareRows::Dirty,
            Some(true) | None => BareRows::Skipped,
        };
        let bytes = params.choice("byteEncoding", &[("base64", Bytes::Base64)]);
        let is_first = |column: &serde_json::Value| column["index"] == 0 || column["index"] == "0";
        let listed = params.values("column");
        Self {
            reads_first_only: listed.iter().any(is_first)
                && listed.iter().all(|column| is_first(column) || column.get("value").is_some()),
            flavour,
            bare_rows,
            keeps_empty_lines: dialect.skip_blank.map_or(has_empty_rows, |skip| !skip),
            dialect,
            storage: Storage::new(params),
            skip_lines: params.number("skipLines"),
            has_header: params.flag("skipHeader").unwrap_or_default(),
            null: null.map(String::into_bytes),
            bytes: bytes.or((flavour == Flavour::Hive).then_some(Bytes::Base64)),
        }
    }

    fn field(&self, head: &Head, place: usize) -> Field {
        let mut field = untyped::mark(convert::field(&head.name(place), DataType::Utf8, "text"), Values::Any);
        if !self.has_header {
            field.metadata_mut().insert(columns::UNNAMED.to_owned(), "true".to_owned());
        }
        match self.bytes {
            Some(bytes) => untyped::with_bytes(field, bytes),
            None => field,
        }
    }

    /// The dialect of a text, and how many lines of it are a title.
    fn shape(&self, name: &str, file: &TextFile, text: &Part) -> Result<(Dialect, u64)> {
        let may_have_title = self.has_header && self.skip_lines.is_none();
        if self.dialect.names_delimiter && !may_have_title {
            return Ok((self.dialect.clone(), 0));
        }
        let mut lines = file.first_records(text, &Dialect { ends: self.dialect.ends, ..Dialect::lines() })?;
        lines.skip_lines(self.skip_lines.unwrap_or_default())?;
        let mut sample = Sample::read(lines)?;
        let stated = sample.take_stated_delimiter();
        let dialect = match stated {
            _ if self.dialect.names_delimiter => self.dialect.clone(),
            Some(delimiter) => self.dialect.with_delimiter(delimiter),
            None if self.flavour == Flavour::Hive => {
                self.dialect.with_delimiter(sample.hive_delimiter(self.reads_first_only)?)
            }
            None if Compression::split_name(name).0.ends_with(".tsv") => self.dialect.with_delimiter(b'\t'),
            None => self.dialect.with_delimiter(sample.delimiter(&self.dialect, may_have_title)?),
        };
        let title_lines = if may_have_title { sample.title_lines(&dialect)? } else { 0 };
        Ok((dialect, title_lines + u64::from(stated.is_some())))
    }

    /// The file or zip entry that a part belongs to. `None` if it has no columns.
    fn describe(&self, name: &str, file: &TextFile, part: &Part) -> Result<Option<Described>> {
        let text = file.whole(part);
        let (dialect, title_lines) = self.shape(name, file, &text)?;
        let skipped_lines = self.skip_lines.unwrap_or_default().saturating_add(title_lines);
        let mut records = file.first_records(&text, &dialect)?;
        records.skip_lines(skipped_lines)?;
        let head = Head::read(records, self.has_header)?;
        let has_rows = !self.has_header && self.keeps_empty_lines && head.has_blank_lines();
        Ok((has_rows || !head.is_empty()).then_some(Described { dialect, skipped_lines, title_lines, head }))
    }
}

impl ReadFormat for TextIn {
    fn parts(&self, input: &Input, bytes: u64) -> Result<Vec<Part>> {
        let file = self.storage.open(input)?;
        if !file.is_plain() {
            return file.texts();
        }
        let Some(text) = self.describe(input.name(), &file, &Part::default())? else { return Ok(Vec::new()) };
        let parts = file.cut(&text.dialect, text.skipped_lines, text.head.bytes, bytes)?;
        let row_bytes = text.head.bytes_per_row() as u64;
        Ok(parts.into_iter().map(|part| Part { rows: (part.end - part.start) / row_bytes, ..part }).collect())
    }

    fn most_parts(&self, input: &Input, bytes: u64) -> Result<u64> {
        self.storage.open(input)?.most_parts(bytes)
    }

    fn decoder(&self, input: &Input, part: Part, projection: Projection) -> Result<Option<Box<dyn Decoder>>> {
        let file = self.storage.open(input)?;
        let Some(Described { dialect, skipped_lines, title_lines, head }) =
            self.describe(input.name(), &file, &part)?
        else {
            return Ok(None);
        };
        head.refuse_garbled_header(projection.is_none(), self.storage.encoding.name())?;
        let reads_lines = projection == Some(&[0]);
        if !reads_lines {
            head.refuse_other_delimiter(&dialect.delimiter)?;
        }
        if self.skip_lines.is_none() {
            head.refuse_title()?;
        }
        let (mut records, is_first) = (file.all_records(&part, &dialect)?, file.starts_text(&part));
        if is_first {
            records.skip_lines(skipped_lines)?;
        }
        if is_first && self.has_header {
            records.advance_to_row()?;
        }
        let width = head.width();
        let places = projection.map_or_else(|| (0..width).collect(), <[usize]>::to_vec);
        let reads_named_only = self.has_header && !reads_lines && places.iter().all(|&place| place < width);
        let bare_rows = match self.bare_rows {
            // A spreadsheet has saved it.
            BareRows::KeptInsideTable if head.has_carriage_return || title_lines > 0 => BareRows::Skipped,
            other => other,
        };
        Ok(Some(Box::new(TextDecoder {
            names: (0..width).map(|place| head.name(place)).collect(),
            fields: places.iter().map(|&place| self.field(&head, place)).collect(),
            keeps_empty_lines: self.keeps_empty_lines && width == 1 && places == [0],
            bare_rows,
            held: HeldRows::default(),
            ends_text: file.ends_text(&part),
            columns: places.into_iter().map(Column::new).collect(),
            records,
            null: self.null.clone(),
            encoding: self.storage.encoding,
            width,
            trim: dialect.trim.unwrap_or(head.is_padded() && !dialect.delimiter.ends_with(b" ")),
            refuses_extra_values: projection.is_none() || reads_named_only,
            title_lines: if is_first { title_lines } else { 0 },
        })))
    }
}
