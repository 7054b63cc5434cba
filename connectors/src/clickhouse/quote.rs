//! Names and constants in ClickHouse's SQL.

use std::fmt;

use drover_connector_api::sql::name_parts;
use serde::{Deserialize, Serialize};

pub fn name(name: &str) -> String {
    format!("`{}`", name.replace('\\', "\\\\").replace('`', "``"))
}

pub fn names(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|one| name(one.as_ref())).collect::<Vec<_>>().join(", ")
}

pub fn text(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'").replace('\0', "\\0"))
}

pub fn bytes(bytes: &[u8]) -> String {
    format!("unhex('{}')", hex::encode(bytes))
}

/// A name or a text, without its quotes if it has any.
pub fn unquote(written: &str) -> String {
    let inside = |quote: char| Some((written.strip_prefix(quote)?.strip_suffix(quote)?, quote));
    match ['`', '"', '\''].into_iter().find_map(inside) {
        Some((inside, quote)) => unescape(inside, Some(quote)),
        None => written.to_owned(),
    }
}

/// Undoes backslashes, and the doubling of a quote.
pub fn unescape(text: &str, quote: Option<char>) -> String {
    let (mut plain, mut rest) = (String::with_capacity(text.len()), text.chars().peekable());
    while let Some(next) = rest.next() {
        if Some(next) == quote {
            rest.next_if_eq(&next);
        }
        plain.push(match (next == '\\').then(|| rest.next()).flatten() {
            None => next,
            Some('0') => '\0',
            Some('b') => '\u{8}',
            Some('f') => '\u{c}',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            Some(itself) => itself,
        });
    }
    plain
}

/// Unquoted. It prints as SQL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    /// `None` is the URL's.
    pub database: Option<String>,
    pub table: String,
}

impl TableName {
    /// `None` for any other SQL than `orders` or `shop.orders`.
    pub fn parse(written: &str) -> Option<Self> {
        match name_parts(written)?[..] {
            [table] => Some(Self { database: None, table: unquote(table) }),
            [database, table] => Some(Self { database: Some(unquote(database)), table: unquote(table) }),
            _ => None,
        }
    }

    /// Another table of the same database.
    pub fn beside(&self, table: impl fmt::Display) -> Self {
        Self { database: self.database.clone(), table: table.to_string() }
    }

    /// SQL for its database's name.
    pub fn database_text(&self) -> String {
        self.database.as_deref().map_or_else(|| "currentDatabase()".to_owned(), text)
    }

    /// Picks it from a system table, in which the table's name is in `column`.
    pub fn condition(&self, column: &str) -> String {
        format!("database = {} AND {column} = {}", self.database_text(), text(&self.table))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.database {
            Some(database) => write!(f, "{}.{}", name(database), name(&self.table)),
            None => f.write_str(&name(&self.table)),
        }
    }
}
