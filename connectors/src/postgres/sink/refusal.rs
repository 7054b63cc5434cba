//! Works out which row a server refused, and turns it into a dirty row.

use drover_common::{Error, ErrorKind, Result};

use super::writer::Copy;
use crate::DirtyRow;
use crate::postgres::codec::{Format, binary_cells, render, text_cells};
use crate::postgres::net::{Connection, Fault};

/// The line and column in an error's context, such as `COPY t, line 5, column c: "x"`, in any language that keeps
/// that order. A foreign key is checked after the last line, so its error has none.
fn position<'a>(fault: &'a Fault, table: &str) -> Option<(usize, Option<&'a str>)> {
    let mut lines = fault.server.as_ref()?.where_()?.lines();
    let place = lines.find_map(|line| line.strip_prefix("COPY ")?.strip_prefix(table)?.strip_prefix(", "))?;
    let place = place.split_once(' ')?.1;
    let (number, rest) = place.split_at(place.find(|c: char| !c.is_ascii_digit()).unwrap_or(place.len()));
    let column = rest.strip_prefix(", ").and_then(|rest| rest.split_once(' ')?.1.split(':').next());
    Some((number.parse().ok()?, column))
}

/// The place of the refused row among those of its COPY into `table`.
pub fn refused_row(fault: &Fault, table: &str) -> Option<usize> {
    position(fault, table)?.0.checked_sub(1)
}

/// The connection must have no answer outstanding, and no failed transaction.
pub async fn dirty_row(connection: &mut Connection, copy: &Copy, row: &[u8], fault: &Fault) -> Result<DirtyRow> {
    let values = match copy.format {
        Format::Text => text_cells(row),
        Format::Binary => {
            let mut values = Vec::new();
            for (cell, column) in binary_cells(row)?.into_iter().zip(&copy.columns) {
                let mut text = Vec::new();
                match cell {
                    Some(cell) if column.is_decodable() => drop(render(&column.kind, cell, &mut text)),
                    Some(cell) => text = connection.text_of(cell, &column.type_).await?.into(),
                    None => {}
                }
                values.push(cell.map(|_| String::from_utf8_lossy(&text).into_owned()));
            }
            values
        }
    };
    let server = fault.server.as_deref();
    let in_context =
        [&copy.table.bare_name, super::merge::STAGE].into_iter().find_map(|table| position(fault, table)?.1);
    // `Key (id)=(1) already exists.`
    let in_detail = || server?.detail()?.split_once(")=(")?.0.split_once('(').map(|(_, key)| key);
    let column = server.and_then(|server| server.column()).or(in_context).or_else(in_detail);
    Ok(DirtyRow { column: column.map(str::to_owned), reason: fault.reason(), values })
}

/// For a job that allows no dirty row, when the row itself cannot be had.
pub fn without_row(fault: &Fault) -> Error {
    let context = fault.server.as_ref().and_then(|server| server.where_());
    let context = context.map(|context| format!(" ({context})")).unwrap_or_default();
    Error::new(ErrorKind::TooManyDirtyRows, format!("the target refused a row: {}{context}", fault.reason()))
}
