//! Finds the header of a table that someone has put a title above, in a CSV file or a sheet.

use drover_common::{Error, Result};
use drover_connector_api::convert::{Number, parse};

/// For the report.
pub const SKIPPED: &str = "lines above the header skipped (skipLines)";
/// A title, or a line such as `Exported, 2024-01-31`.
const MOST_CELLS_IN_TITLE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Title {
    None,
    /// The header is the row at this place.
    Above(usize),
    /// Either the first row is the header, or the one at this place.
    Perhaps(usize),
}

fn filled(row: &[String]) -> usize {
    row.iter().filter(|cell| !cell.trim().is_empty()).count()
}

pub fn is_empty(row: &[String]) -> bool {
    filled(row) == 0
}

fn has_value(row: &[String]) -> bool {
    row.iter().map(String::as_bytes).any(|cell| Number::scan(cell).is_some() || parse::timestamp(cell).is_some())
}

/// `rows` are the first of a table, empty ones too.
pub fn find(rows: &[Vec<String>]) -> Title {
    match by_fullest_row(rows) {
        Title::None => rival_header(rows).map_or(Title::None, Title::Perhaps),
        found => found,
    }
}

/// A row that may be the header though [`by_fullest_row`] misses it: it has years or a gap, or the table is no wider
/// than its title.
fn rival_header(rows: &[Vec<String>]) -> Option<usize> {
    let title = rows.first().filter(|row| (1..=MOST_CELLS_IN_TITLE).contains(&filled(row)))?;
    let next = 1 + rows[1..].iter().position(|row| !is_empty(row))?;
    let is_set_apart = next > 1;
    let names_values =
        !has_value(&rows[next]) && filled(&rows[next]) > 1 && rows[next + 1..].iter().any(|row| has_value(row));
    let is_rival =
        (is_set_apart && filled(&rows[next]) > filled(title)) || (names_values && (is_set_apart || has_value(title)));
    is_rival.then_some(next)
}

/// Most headers are as full as any row, and have no number or date.
fn by_fullest_row(rows: &[Vec<String>]) -> Title {
    let fullest = rows.iter().map(|row| filled(row)).max().unwrap_or_default();
    let Some(header) = rows.iter().position(|row| filled(row) == fullest).filter(|&at| !has_value(&rows[at])) else {
        return Title::None;
    };
    let above: Vec<_> = rows[..header].iter().filter(|row| !is_empty(row)).collect();
    let below: Vec<_> = rows[header + 1..].iter().filter(|row| !is_empty(row)).collect();
    let heads_table = 2 * below.iter().filter(|row| row.len() == rows[header].len()).count() > below.len();
    match above[..] {
        [] if header > 0 => Title::Above(header),
        [] => Title::None,
        _ if !heads_table || above.iter().any(|row| filled(row) > MOST_CELLS_IN_TITLE) => Title::None,
        // pandas gives its index no name.
        [first] if first[0].is_empty() && filled(first) + 1 == fullest && !is_empty(&rows[header - 1]) => Title::None,
        _ if is_empty(&rows[header - 1]) => Title::Above(header),
        [only] if filled(only) == 1 && below.iter().any(|row| has_value(row)) => Title::Above(header),
        _ => Title::Perhaps(header),
    }
}

/// A header of one cell over fuller rows is likely a title that [`find`] found no header below.
pub fn refuse_lone_cell(header: &[String], rows: &[Vec<String>], line: usize) -> Result<()> {
    if filled(header) != 1 || header[0].is_empty() || rows.iter().all(|row| filled(row) <= 1) {
        return Ok(());
    }
    Err(Error::user(format!(
        "line {line} looks like a title, not like the header: {:?}; set skipLines to the number of lines above the \
         header, or to 0 if this is the header",
        header[0].chars().take(60).collect::<String>()
    )))
}

/// For [`Title::Perhaps`]. `skipped` is the number of lines above the likely header.
pub fn unsure(skipped: u64) -> Error {
    Error::user(format!(
        "line {} looks like the header, with a title above it; set skipLines to {skipped} if it is, \
         or to 0 if the header comes first. For a file of one column, set fieldDelimiter to what it lacks",
        skipped + 1
    ))
}
