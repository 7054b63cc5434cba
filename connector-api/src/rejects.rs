//! Collects the dirty rows of one attempt at a split.

use std::collections::BTreeMap;
use std::io::{self, Write};

use drover_common::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

/// The tally of rows that a writer leaves out since its target has them already. They do not count as written.
pub const UNCHANGED: &str = "unchanged";
/// The tally of the target's rows that a mirror takes away, once its staged rows are applied.
pub const REPLACED: &str = "replaced or deleted";

/// A row that could not be read, transformed or written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirtyRow {
    /// The column at fault, if one is known.
    pub column: Option<String>,
    pub reason: String,
    /// The whole row, as text; `None` is NULL.
    #[serde(rename = "row")]
    pub values: Vec<Option<String>>,
}

#[derive(Serialize)]
struct Line<'a> {
    split: &'a str,
    #[serde(flatten)]
    row: &'a DirtyRow,
    /// The names of its values, and of those of the split's next rows. Only the sample has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    columns: Option<&'a [String]>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    shortened: bool,
}

/// How many rows, and how many bytes of them, go to the coordinator with one split.
const SAMPLE_ROWS: usize = 1000;
const SAMPLE_BYTES: usize = 256 * 1024;
/// How much of a value is quoted in an error, or kept of a row too large for the sample.
const EXCERPT_CHARS: usize = 60;

pub struct Rejects {
    split: String,
    allowance: Option<u64>,
    count: u64,
    sample: Vec<String>,
    sample_bytes: usize,
    /// Of the values of the rows to come, and of those of the sample's last row.
    names: Vec<String>,
    sampled_names: Vec<String>,
    /// Gets every row, as JSON Lines.
    spool: Box<dyn Write + Send + Sync>,
    tallies: BTreeMap<String, u64>,
}

/// Takes any number of rows, and keeps only the sample.
impl Default for Rejects {
    fn default() -> Self {
        Self::new("", None, Box::new(io::sink()))
    }
}

impl Rejects {
    pub fn new(split: &str, allowance: Option<u64>, spool: Box<dyn Write + Send + Sync>) -> Self {
        let split = split.to_owned();
        let (sample, names, sampled_names, tallies) = Default::default();
        Self { split, allowance, count: 0, sample, sample_bytes: 0, names, sampled_names, spool, tallies }
    }

    /// Fails at the first row.
    pub fn strict(split: &str) -> Self {
        Self::new(split, Some(0), Box::new(io::sink()))
    }

    /// Names the values of the rows to come. A row with more or fewer values gets no names.
    pub fn name_values(&mut self, names: Vec<String>) {
        self.names = names;
    }

    /// For a row whose values are not the reader's columns, such as a line that could not be parsed.
    pub fn add_unnamed(&mut self, row: DirtyRow) -> Result<()> {
        let names = std::mem::take(&mut self.names);
        let added = self.add(row);
        self.names = names;
        added
    }

    /// Fails once the job's error limit is passed. Pass that error on as it is.
    pub fn add(&mut self, row: DirtyRow) -> Result<()> {
        self.count += 1;
        let line = self.line(&row, None, false)?;
        writeln!(self.spool, "{line}").map_err(spool_error)?;
        if self.sample.len() < SAMPLE_ROWS && self.sample_bytes < SAMPLE_BYTES {
            let names = if self.names.len() == row.values.len() { self.names.clone() } else { Vec::new() };
            let columns = (names != self.sampled_names).then_some(&names[..]);
            let line = match line.len() > SAMPLE_BYTES {
                true => self.line(&shorten(&row), columns, true)?,
                false => self.line(&row, columns, false)?,
            };
            self.sampled_names = names;
            self.sample_bytes += line.len();
            self.sample.push(line);
        }
        if self.allowance.is_some_and(|allowance| self.count > allowance) {
            return Err(Error::new(ErrorKind::TooManyDirtyRows, describe(&shorten(&row))));
        }
        Ok(())
    }

    /// Counts something for the job's report, such as `zero dates written as NULL`.
    pub fn tally(&mut self, what: &str, count: u64) {
        if count > 0 {
            *self.tallies.entry(what.to_owned()).or_default() += count;
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// The first rows, one JSON object each.
    pub fn sample(&self) -> &[String] {
        &self.sample
    }

    pub fn tallies(&self) -> &BTreeMap<String, u64> {
        &self.tallies
    }

    pub fn flush(&mut self) -> Result<()> {
        self.spool.flush().map_err(spool_error)
    }

    fn line(&self, row: &DirtyRow, columns: Option<&[String]>, shortened: bool) -> Result<String> {
        serde_json::to_string(&Line { split: &self.split, row, columns, shortened }).map_err(Error::internal)
    }
}

fn spool_error(error: io::Error) -> Error {
    Error::system(format!("cannot keep a dirty row: {error}"))
}

fn shorten(row: &DirtyRow) -> DirtyRow {
    let excerpt = |text: &str, chars: usize| match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    };
    DirtyRow {
        column: row.column.clone(),
        reason: excerpt(&row.reason, 10 * EXCERPT_CHARS),
        values: row.values.iter().map(|value| value.as_deref().map(|text| excerpt(text, EXCERPT_CHARS))).collect(),
    }
}

/// Names a row by its first values, where its key usually is.
fn describe(row: &DirtyRow) -> String {
    let mut values: Vec<&str> = row.values.iter().take(3).map(|value| value.as_deref().unwrap_or("NULL")).collect();
    if row.values.len() > values.len() {
        values.push("…");
    }
    let column = row.column.as_ref().map(|name| format!(", column {name}")).unwrap_or_default();
    format!("row ({}){column}: {}", values.join(", "), row.reason)
}
