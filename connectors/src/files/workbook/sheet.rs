//! The rows of a sheet, with each cell as exact text.

use std::io::BufReader;
use std::ops::Range;

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx, XlsxError};
use drover_common::{Error, Result};
use drover_connector_api::convert::{parse, print};

use super::{DAY_MILLIS, FIRST_SOUND_DAY, LAST_DAY, MOST_ROWS, TABLE_RANGE, UNIX_EPOCH_DAY};
use crate::files::limits;
use crate::files::scanned::Kind;
use crate::files::store::{Input, Stream, read_error};

/// The days from the start of the usual calendar to that of old Macs.
const DAYS_TO_1904: i64 = 1462;

pub struct Cell {
    /// Counted from 0.
    pub column: usize,
    pub kind: Kind,
    pub text: String,
    /// Why it has no value that could be copied.
    pub problem: Option<&'static str>,
}

/// A row that has cells, or one of nothing but NULLs.
pub struct Row {
    /// Counted from 0.
    pub number: u32,
    pub cells: Vec<Cell>,
}

pub struct Workbook(Xlsx<BufReader<Stream>>);

fn failure(error: XlsxError) -> Error {
    match error {
        XlsxError::Password => Error::user("the workbook has a password; save it without one"),
        error => read_error(error).context("cannot read the file as an .xlsx workbook"),
    }
}

impl Workbook {
    pub fn open(file: &Input) -> Result<Self> {
        let stream = || BufReader::new(file.stream(0..file.size()));
        // The library holds all of a workbook's texts and styles at once. It also says best why a file is none.
        if let Ok(mut archive) = zip::ZipArchive::new(stream()) {
            for place in 0..archive.len() {
                let entry = archive.by_index_raw(place).map_err(read_error)?;
                if memchr::memmem::find(entry.name_raw(), b"worksheets/").is_none() {
                    limits::check_unpacked(entry.size(), 0)?;
                }
            }
        }
        Xlsx::new(stream()).map(Self).map_err(failure)
    }

    /// The one that the job names, or else the only one with cells. `None` if all are empty.
    pub fn choose_sheet(&mut self, named: Option<&str>) -> Result<Option<String>> {
        let sheets: Vec<_> =
            self.0.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned().collect();
        if let Some(named) = named {
            let mut names = sheets.iter().map(|sheet| sheet.name.clone());
            return names.clone().find(|name| name.to_lowercase() == named.to_lowercase()).map(Some).ok_or_else(|| {
                let names = names.by_ref().collect::<Vec<_>>().join(", ");
                Error::user(format!("the workbook has no sheet {named}; it has {names}"))
            });
        }
        let mut filled = Vec::new();
        for sheet in sheets.into_iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
            let mut has_rows = false;
            self.rows(&sheet.name, |_| {
                has_rows = true;
                Ok(false)
            })?;
            filled.extend(has_rows.then_some(sheet.name));
        }
        if filled.len() > 1 {
            return Err(Error::user(format!("the workbook has the sheets {}; set sheet to one", filled.join(", "))));
        }
        Ok(filled.pop())
    }

    /// The rows of [`TABLE_RANGE`], if it lies on this sheet. It is written as `'My sheet'!$A$1:$C$20`.
    pub fn written_rows(&self, sheet: &str) -> Option<Range<u32>> {
        let on_sheet = |range: &str| {
            let (name, cells) = range.rsplit_once('!')?;
            let quoted = name.strip_prefix('\'').and_then(|name| name.strip_suffix('\''));
            let name = quoted.map_or_else(|| name.to_owned(), |name| name.replace("''", "'"));
            let row = |cell: &str| cell.rsplit('$').next()?.parse().ok().filter(|row| (1..=MOST_ROWS).contains(row));
            let (first, last) = cells.split_once(':').filter(|_| name == sheet)?;
            let (first, last): (u32, u32) = (row(first)?, row(last)?);
            Some(first - 1..last)
        };
        self.0.defined_names().iter().filter(|(name, _)| name == TABLE_RANGE).find_map(|(_, range)| on_sheet(range))
    }

    /// Hands the rows that have cells to `visit`, for as long as that returns `true`.
    pub fn rows(&mut self, sheet: &str, mut visit: impl FnMut(Row) -> Result<bool>) -> Result<()> {
        let first_day = if self.0.has_1904_epoch() { DAYS_TO_1904 } else { 0 };
        let mut cells = self.0.worksheet_cells_reader(sheet).map_err(failure)?;
        let mut row = Row { number: 0, cells: Vec::new() };
        while let Some(found) = cells.next_cell_with_formula_metadata().map_err(failure)? {
            let (number, column) = (found.pos.0, found.pos.1 as usize);
            let (kind, text, problem) = match value(found.value, first_day) {
                Ok((Kind::Null, _)) if found.formula.is_some() => {
                    (Kind::Null, String::new(), Some("is a formula without a saved result; open and save the workbook"))
                }
                Ok((Kind::Null, _)) => continue,
                Ok((kind, text)) => (kind, text, None),
                Err((text, problem)) => (Kind::Null, text, Some(problem)),
            };
            limits::check_columns(column + 1)?;
            if row.cells.last().is_some_and(|last| (number, column) <= (row.number, last.column)) {
                return Err(Error::user("the workbook is damaged: its cells are out of order"));
            }
            if number != row.number {
                let done = std::mem::replace(&mut row, Row { number, cells: Vec::new() });
                if !done.cells.is_empty() && !visit(done)? {
                    return Ok(());
                }
            }
            row.cells.push(Cell { column, kind, text, problem });
        }
        if row.cells.is_empty() { Ok(()) } else { visit(row).map(drop) }
    }
}

/// A kind and a text, or what the cell shows and its problem.
type Value = Result<(Kind, String), (String, &'static str)>;

fn value(data: DataRef, first_day: i64) -> Value {
    Ok(match data {
        DataRef::Empty => (Kind::Null, String::new()),
        DataRef::Int(number) => (Kind::Number, number.to_string()),
        DataRef::Float(number) if (1e-20..1e20).contains(&number.abs()) => (Kind::Number, number.to_string()),
        DataRef::Float(number) => (Kind::Number, printed(|out| print::float64(number, out))),
        DataRef::Bool(flag) => (Kind::Boolean, flag.to_string()),
        DataRef::String(text) | DataRef::DurationIso(text) => (Kind::Text, text),
        DataRef::SharedString(text) => (Kind::Text, text.to_owned()),
        DataRef::DateTime(moment) => return date_or_time(&moment, first_day),
        DataRef::DateTimeIso(text) => match parse::timestamp(text.as_bytes()) {
            Some(micros) => moment(micros),
            None => (Kind::Text, text),
        },
        DataRef::Error(error) => return Err((error.to_string(), "is an error")),
    })
}

/// Excel keeps milliseconds, in a float of days.
fn date_or_time(serial: &ExcelDateTime, first_day: i64) -> Value {
    let no_date = || Err((serial.as_f64().to_string(), "is formatted as a date, but is none"));
    if serial.as_f64().is_nan() || serial.as_f64().abs() >= (LAST_DAY + 1) as f64 {
        return no_date();
    }
    let millis = (serial.as_f64() * DAY_MILLIS as f64).round() as i64;
    let is_time_of_day = (0..DAY_MILLIS).contains(&millis);
    if is_time_of_day || serial.is_duration() {
        return Ok((
            if is_time_of_day { Kind::Time } else { Kind::Text },
            printed(|out| print::time(millis * 1000, out)),
        ));
    }
    let day = match millis.div_euclid(DAY_MILLIS) + first_day {
        day if day >= FIRST_SOUND_DAY => day,
        day if (1..FIRST_SOUND_DAY - 1).contains(&day) => day + 1,
        _ => return no_date(),
    };
    Ok(moment(((day - UNIX_EPOCH_DAY) * DAY_MILLIS + millis.rem_euclid(DAY_MILLIS)) * 1000))
}

fn moment(micros: i64) -> (Kind, String) {
    const DAY_MICROS: i64 = DAY_MILLIS * 1000;
    match micros % DAY_MICROS {
        0 => (Kind::Date, printed(|out| print::date((micros / DAY_MICROS) as i32, out))),
        _ => (Kind::Timestamp, printed(|out| print::timestamp(micros, out))),
    }
}

fn printed(print: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut text = Vec::new();
    print(&mut text);
    String::from_utf8_lossy(&text).into_owned()
}
