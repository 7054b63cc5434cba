//! How PostgreSQL and GaussDB write names and text.

use drover_connector_api::database::Access;
use drover_connector_api::sql::unquote;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    /// openGauss and GaussDB: forks of PostgreSQL 9.2, with logins and types of their own.
    Gauss,
}

impl Dialect {
    pub fn of(access: &Access) -> Self {
        if access.connector.name == super::GAUSS.name { Self::Gauss } else { Self::Postgres }
    }
}

/// Text as an SQL constant, whatever `standard_conforming_strings` says.
pub fn literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn identifiers(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| identifier(name.as_ref())).collect::<Vec<_>>().join(", ")
}

/// The name of the column that a job's SQL names, with or without quotes.
pub fn column_name(sql: &str) -> String {
    if sql.starts_with('"') { unquote(sql) } else { sql.to_ascii_lowercase() }
}

/// Defines `family(oid)`: a table with all its partitions and heirs.
pub fn with_family(table: &str) -> String {
    format!(
        "WITH RECURSIVE family(oid) AS (SELECT {}::regclass::oid \
         UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)",
        literal(table)
    )
}
