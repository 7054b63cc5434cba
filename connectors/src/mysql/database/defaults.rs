//! The true defaults of columns. The catalog shows text and bytes in three-byte UTF-8, with `?` for all else, and a
//! `FLOAT` with six digits.

use std::sync::LazyLock;

use drover_common::Result;

use super::shown::{TEXT, Unquoted};
use super::{ColumnDefinition, Shown, TableDefinition};
use crate::mysql::quote;
use crate::mysql::server::Connection;
use crate::mysql::wire::optional;

/// A default that is a constant. Group 2 is the constant.
pub(super) static CONSTANT_DEFAULT: LazyLock<Unquoted> =
    LazyLock::new(|| Unquoted::new(&format!(r" DEFAULT ((?:_\w+ ?)?{TEXT}|0x[[:xdigit:]]+)")));

pub struct ExactDefault {
    /// Its bytes, in the column's character set.
    pub hex: String,
    /// `None` for what Unicode lacks.
    pub text: Option<String>,
}

/// Asks for each default that the catalog may have changed, and names those that the server would not tell.
pub(super) async fn read_exact(
    connection: &mut Connection,
    name: &str,
    table: &mut TableDefinition,
) -> Result<Vec<String>> {
    let mut doubts = Vec::new();
    for column in table.columns.iter_mut().filter(|column| column.default.as_ref().is_some_and(|text| text != "NULL")) {
        if column.type_name() == "float" {
            complete_float(connection, name, column, &mut table.shown).await?;
        }
        let is_binary = ["binary", "blob"].iter().any(|kind| column.type_name().ends_with(kind));
        if !is_binary && !column.default.as_ref().is_some_and(|text| text.contains('?')) {
            continue;
        }
        let found =
            table.shown.column(&column.name).and_then(|place| CONSTANT_DEFAULT.find(&table.shown.columns[place]));
        let Some(constant) = found.map(|found| found[2].to_owned()) else { continue };
        column.exact_default = ask(connection, name, column, &constant).await?;
        if column.exact_default.is_none() {
            doubts.push(format!("default of {name}.{}", column.name));
        }
    }
    Ok(doubts)
}

async fn complete_float(
    connection: &mut Connection,
    table: &str,
    column: &mut ColumnDefinition,
    shown: &mut Shown,
) -> Result<()> {
    static NUMBER: LazyLock<Unquoted> = LazyLock::new(|| Unquoted::new(r" DEFAULT '?-?\d[-+.e\d]*'?"));
    let listed = column.default.as_ref().and_then(|text| text.parse::<f32>().ok()).filter(|number| *number != 0.0);
    let Some((listed, place)) = listed.zip(shown.column(&column.name)) else { return Ok(()) };
    let row = first_answer(connection, ways(table, column), |value| format!("{value} + 0e0")).await?;
    let digits = match row {
        Some(mut row) => row.pop().flatten(),
        None => told_by_warning(connection, table, &format!("DEFAULT({}) + 0e0", quote::name(&column.name))).await?,
    };
    let exact = digits.and_then(|digits| digits.parse::<f64>().ok()).map(|number| number as f32);
    if let Some(exact) = exact.filter(|exact| *exact != listed) {
        column.default = Some(exact.to_string());
        shown.columns[place] = NUMBER.replace(&shown.columns[place], |_| format!(" DEFAULT {:e}", f64::from(exact)));
    }
    Ok(())
}

async fn ask(
    connection: &mut Connection,
    table: &str,
    column: &ColumnDefinition,
    constant: &str,
) -> Result<Option<ExactDefault>> {
    let charset = column.collation.split('_').next().filter(|name| !name.is_empty()).unwrap_or("binary");
    // MySQL 8 shows in hexadecimal what it cannot show as text.
    let as_shown = match constant.starts_with("0x") {
        true => Some(format!("_{charset} {constant}")),
        false => {
            (charset == "binary" && !constant.contains(['?', char::REPLACEMENT_CHARACTER])).then(|| constant.into())
        }
    };
    let as_shown = match as_shown {
        None => bytes_by_warnings(connection, table, column).await?.map(|hex| format!("_{charset} x'{hex}'")),
        shown => shown,
    };
    let ways = as_shown.map(|value| (value, String::new())).into_iter().chain(ways(table, column)).collect();
    let list = |value: &str| {
        let text = format!("CONVERT({value} USING utf8mb4)");
        format!("HEX({value}), {text}, HEX(CONVERT({text} USING {charset}))")
    };
    Ok(match first_answer(connection, ways, list).await?.as_deref() {
        Some([Some(hex), text, back]) => {
            Some(ExactDefault { hex: hex.clone(), text: text.clone().filter(|_| back.as_ref() == Some(hex)) })
        }
        _ => None,
    })
}

/// The value of a short expression on a column's default, even if the table is empty. The server works out a constant
/// condition before it looks for rows, and quotes in a warning the text that it could not take for a number.
async fn told_by_warning(connection: &mut Connection, table: &str, expression: &str) -> Result<Option<String>> {
    let sql = format!("SELECT 1 FROM {} WHERE CAST(CONCAT('<<', {expression}, '>>') AS SIGNED)", quote::name(table));
    if optional(connection.client.query(&sql).await)?.is_none() {
        return Ok(None);
    }
    let warnings = connection.client.query("SHOW WARNINGS").await?;
    let told = |row| Some(warnings.get(row, "Message")?.split_once("<<")?.1.split_once(">>")?.0.to_owned());
    Ok((0..warnings.rows.len()).find_map(told))
}

/// In hexadecimal, and in pieces, since a warning quotes only 128 characters.
async fn bytes_by_warnings(
    connection: &mut Connection,
    table: &str,
    column: &ColumnDefinition,
) -> Result<Option<String>> {
    const PIECE: usize = 100;
    let mut hex = String::new();
    loop {
        let piece = format!("SUBSTRING(HEX(DEFAULT({})), {}, {PIECE})", quote::name(&column.name), hex.len() + 1);
        let Some(piece) = told_by_warning(connection, table, &piece).await? else { return Ok(None) };
        hex += &piece;
        if piece.len() < PIECE {
            return Ok(Some(hex));
        }
    }
}

/// Expressions for a column's default, each with its `FROM`. `DEFAULT` needs a row. An outer join makes one up for an
/// empty table, but not for a NOT NULL column.
fn ways(table: &str, column: &ColumnDefinition) -> Vec<(String, String)> {
    let (table, name) = (quote::name(table), quote::name(&column.name));
    let made_up = format!("FROM (SELECT 1) one LEFT JOIN (SELECT {name} FROM {table} LIMIT 0) t ON TRUE");
    [format!("FROM {table} t LIMIT 1"), made_up].map(|from| (format!("DEFAULT(t.{name})"), from)).into()
}

/// The row of `list` for the first way that gives a value.
async fn first_answer(
    connection: &mut Connection,
    ways: Vec<(String, String)>,
    list: impl Fn(&str) -> String,
) -> Result<Option<Vec<Option<String>>>> {
    for (value, from) in ways {
        let reply = optional(connection.client.query(&format!("SELECT {} {from}", list(&value))).await)?;
        if let Some(row) = reply.and_then(|mut reply| reply.rows.pop()).filter(|row| row[0].is_some()) {
            return Ok(Some(row));
        }
    }
    Ok(None)
}
