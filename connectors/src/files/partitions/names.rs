//! The values in the names of partition folders.

use std::fmt::Write;

use arrow::datatypes::DataType;
use drover_connector_api::convert::{Reason, days_from_civil, refusal};
use percent_encoding::percent_decode_str;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const LONGEST_NAME: usize = 255;

/// Columns with their values, from the outermost folder in. `None` is NULL.
pub type Values = Vec<(String, Option<String>)>;

/// The column and value that a folder's name stands for, if any.
pub fn parse(name: &str) -> Option<(String, Option<String>)> {
    let (column, value) = name.split_once('=').filter(|(column, _)| !column.is_empty())?;
    let decoded = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into);
    Some((decoded(column), (value != NULL).then(|| decoded(value))))
}

/// Of every partition folder in a path of folders.
pub fn of_path(folders: &str) -> Values {
    folders.split('/').filter_map(parse).collect()
}

/// `None` if no folder is for that column.
pub fn value_of<'a>(values: &'a [(String, Option<String>)], column: &str) -> Option<Option<&'a str>> {
    let is_column = |name: &str| name == column || name.to_lowercase() == column.to_lowercase();
    values.iter().rfind(|(name, _)| is_column(name)).map(|(_, value)| value.as_deref())
}

pub fn folder_name(column: &str, value: Option<&str>) -> Result<String, Reason> {
    let name = format!("{}={}", escaped(column), value.map_or_else(|| NULL.to_owned(), escaped));
    match value {
        Some(NULL) => Err(format!("a folder for the value {NULL} would stand for NULL")),
        Some(value) if name.len() > LONGEST_NAME => Err(refusal(value.as_bytes(), "is too long for a folder's name")),
        _ => Ok(name),
    }
}

/// Escapes the characters that Hive does.
fn escaped(text: &str) -> String {
    let mut name = String::new();
    for character in text.chars() {
        if character.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(character) {
            let _ = write!(name, "%{:02X}", u32::from(character));
        } else {
            name.push(character);
        }
    }
    name
}

/// The number, if it is printed just as the text has it.
pub fn plain_integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

fn is_date(text: &str) -> bool {
    let day = || {
        let [year, month, day] = text.split('-').collect::<Vec<_>>()[..] else { return None };
        let (year, month, day) = (year.parse().ok()?, month.parse().ok()?, day.parse().ok()?);
        days_from_civil(year, month, day).filter(|_| year > 0 && format!("{year:04}-{month:02}-{day:02}") == text)
    };
    text.len() == 10 && day().is_some()
}

/// A type that gives every one of these values back unchanged: `01` stays text.
pub fn type_of(values: &[&str]) -> DataType {
    match values {
        [] => DataType::Null,
        _ if values.iter().all(|value| plain_integer(value).is_some()) => DataType::Int64,
        _ if values.iter().all(|value| is_date(value)) => DataType::Date32,
        _ if values.iter().all(|value| ["true", "false"].contains(value)) => DataType::Boolean,
        _ => DataType::Utf8,
    }
}
