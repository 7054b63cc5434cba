//! What the first rows of a text file say: its columns, or that the job describes it wrongly.

use drover_common::{Error, Result};

use super::records::Records;

const SAMPLE_ROWS: usize = 100;
const SAMPLE_BYTES: usize = 128 * 1024;

pub struct Head {
    header: Option<Vec<String>>,
    /// The line of the first row or header.
    first_line: usize,
    rows: Vec<Vec<String>>,
    /// Of the lines that it has looked at.
    pub bytes: usize,
    pub bytes_per_row: usize,
    /// Whether a space follows every delimiter, as in `1, a, b`. It is then no part of the values.
    pub is_padded: bool,
}

impl Head {
    /// `None` if there is neither a header nor a row.
    pub fn read(records: &mut Records, has_header: bool) -> Result<Option<Self>> {
        if !records.advance_to_row()? {
            return Ok(None);
        }
        refuse_other_formats(records.line())?;
        let (first_line, mut rows, mut bytes, mut padded, mut bare) = (records.line_number(), Vec::new(), 0, 0, 0);
        loop {
            rows.push(records.values(true));
            bytes += records.line().len();
            if !has_header || rows.len() > 1 {
                for cell in records.cells.iter().skip(1).filter(|cell| cell.start < cell.end) {
                    let after_delimiter = if cell.quoted { cell.start - 2 } else { cell.start };
                    *if records.text[after_delimiter] == b' ' { &mut padded } else { &mut bare } += 1;
                }
            }
            if rows.len() >= SAMPLE_ROWS || bytes >= SAMPLE_BYTES || !records.advance_to_row()? {
                break;
            }
        }
        let is_padded = padded > 1 && bare == 0 && !records.dialect.delimiter.ends_with(b" ");
        let bytes_per_row = bytes.div_ceil(rows.len()).max(1);
        Ok(Some(Self { header: has_header.then(|| rows.remove(0)), first_line, rows, bytes, bytes_per_row, is_padded }))
    }

    /// How many fields the header has, or else most rows.
    pub fn width(&self) -> usize {
        let count = |width: &usize| (self.rows.iter().filter(|row| row.len() == *width).count(), *width);
        self.header.as_ref().map(Vec::len).or_else(|| self.rows.iter().map(Vec::len).max_by_key(count)).unwrap_or(0)
    }

    pub fn name(&self, place: usize) -> String {
        let given = self.header.as_ref().and_then(|header| header.get(place)).filter(|name| !name.is_empty());
        given.cloned().unwrap_or_else(|| format!("col{place}"))
    }

    /// `skipHeader` would drop the title, and the header would be copied as a row.
    pub fn refuse_title(&self) -> Result<()> {
        let filled = |row: &[String]| row.iter().filter(|value| !value.is_empty()).count();
        let is_title = |row: &&Vec<String>| filled(row) == 1 && !row[0].is_empty();
        match self.header.as_ref().filter(is_title) {
            Some(title) if self.rows.iter().any(|row| filled(row) > 1) => Err(Error::user(format!(
                "line {} looks like a title, not like the header: {:?}; set skipLines to the number of lines \
                 above the header, or to 0 if this is the header",
                self.first_line,
                title[0].chars().take(60).collect::<String>()
            ))),
            _ => Ok(()),
        }
    }

    /// Otherwise each line would be copied as one value.
    pub fn refuse_other_delimiter(&self, delimiter: &[u8]) -> Result<()> {
        let rows = || self.header.iter().chain(&self.rows);
        // Commas inside the values of a file with semicolons split some rows, but not the first.
        let Some([first]) = rows().next().map(Vec::as_slice) else { return Ok(()) };
        for other in [',', ';', '\t', '|', '\u{1}'].into_iter().filter(|&other| delimiter != [other as u8]) {
            let is_in = |row: &Vec<String>| row.iter().any(|value| value.contains(other));
            if first.contains(other) && rows().all(is_in) {
                return Err(Error::user(format!(
                    "the lines seem to be separated by {other:?}, but fieldDelimiter is {:?}; \
                     to read each line as one value, set column to [{{\"index\": 0}}]",
                    String::from_utf8_lossy(delimiter)
                )));
            }
        }
        Ok(())
    }
}

fn refuse_other_formats(first_line: &[u8]) -> Result<()> {
    let (what, advice) = match first_line {
        [0x1f, 0x8b, ..] => ("compressed", "set compress to gzip"),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => ("compressed", "set compress to bzip2"),
        [b'P', b'K', 3, 4, ..] => ("a zip archive or a workbook", "set compress to zip, or save the sheet as CSV"),
        [b'P', b'A', b'R', b'1', 0x15, ..] => ("Parquet", "use parquetreader"),
        [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..] => {
            ("UTF-16", "set encoding to UTF-16LE or UTF-16BE")
        }
        _ => return Ok(()),
    };
    Err(Error::user(format!("the file is {what}; {advice}")))
}
