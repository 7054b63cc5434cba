//! Makes and widens tables.

use std::collections::HashSet;

use async_trait::async_trait;
use drover_common::{Error, Result};
use drover_connector_api::database::tables::Changes;
use drover_connector_api::database::{Access, Database, Probe, Script, Url};
use drover_connector_api::migration::{Inventory, NewTable, SchemaTarget};
use drover_connector_api::schema::{Column, TableSchema, Type};
use drover_connector_api::sql::{Syntax, TokenKind, WriterKeys, unquote};
use drover_connector_api::{Context, Sink};

use super::abilities::OracleSql;
use super::catalog::DIALECT;
use super::url::Address;
use super::{Oracle, PROGRAM, write};

/// Of a `VARCHAR2`. An index with blocks of the usual size also takes keys of this length.
const MOST_BYTES: u32 = 4000;
/// So many always fit in those bytes.
const MOST_CHARACTERS: u32 = MOST_BYTES / 4;

#[async_trait]
impl SchemaTarget for OracleSql {
    fn sink(&self, keys: WriterKeys<Url>, context: &Context) -> Result<Box<dyn Sink>> {
        write::sink_for_features(keys, context)
    }

    fn takes_migrations(&self) -> bool {
        false
    }

    fn takes_tables_together(&self) -> bool {
        false
    }

    fn matches_by_any_unique_key(&self) -> bool {
        false
    }

    /// Only 23ai has `IF NOT EXISTS`, so the writer passes over a table that exists.
    async fn create_statements(&self, _: &mut Probe<'_>, tables: &[NewTable]) -> Result<Vec<String>> {
        let statement = |NewTable { sql, schema }: &NewTable| {
            let mut names = HashSet::new();
            if let Some(repeated) = schema.columns.iter().find(|column| !names.insert(&column.name)) {
                return Err(Error::user(format!("{sql} would have two columns named {}; rename one", repeated.name)));
            }
            let columns = schema.columns.iter().map(|column| definition(schema, column)).collect();
            Ok(format!("CREATE TABLE {sql} ({})", schema.with_keys(&OracleSql, columns)))
        };
        tables.iter().map(statement).collect()
    }

    /// Oracle cannot undo DDL, so only the names are checked.
    async fn rehearse(&self, target: &Access, script: &Script) -> Result<()> {
        if let Some(name) = script.statements.iter().find_map(|sql| sql.strip_prefix("CREATE SCHEMA ")) {
            return Err(Error::user(format!("there is no user {name}; create it, or choose another schema in `to`")));
        }
        let keys = target.keys_for_queries().parse(|url| Address::parse(url, &target.context.files))?;
        let connection = Oracle::new(keys, None, &target.context)?.connect(script.connection, PROGRAM).await?;
        let limit = connection.call(oracledb::Connection::max_identifier_length).await?;
        let tokens = script.statements.iter().flat_map(|sql| Syntax::Oracle.tokens(sql));
        let names = tokens.filter(|token| matches!(token.kind, TokenKind::Word | TokenKind::QuotedName));
        Error::join(names.map(|token| unquote(token.text)).filter(|name| name.len() > limit || name.contains('"')).map(
            |name| {
                Error::user(format!("this server takes names of up to {limit} bytes and without quotes; rename {name}"))
            },
        ))
    }

    async fn add_stages(&self, _: &Access, _: bool, _: &mut Inventory) -> Result<()> {
        Err(Error::user("no schema can be migrated into Oracle; `drover copy` makes its tables and copies their rows"))
    }
}

pub fn alter_statements(table: &str, changes: &Changes) -> Result<Vec<String>> {
    let mut statements = Vec::new();
    for column in &changes.added {
        let name = OracleSql.quote(&OracleSql.usual_name(&column.name));
        statements.push(format!("ALTER TABLE {table} ADD ({name} {})", type_sql(changes.dialect, column)));
    }
    for (old, new) in &changes.widened {
        let wider = match (&old.type_, &new.type_) {
            // Oracle cannot make a CLOB of it, so what is too long for it is a dirty row.
            (Type::Text(_), Type::Text(None)) => continue,
            (Type::Text(_), Type::Text(Some(length))) if old.declared.starts_with("VARCHAR2") => {
                Some(format!("VARCHAR2({} CHAR)", MOST_BYTES.min(*length))).filter(|wider| *wider != old.declared)
            }
            _ if old.declared.starts_with("NUMBER") => Some(type_sql("", new)),
            (_, Type::Timestamp(_)) => Some(type_sql("", new)),
            _ => {
                return Err(Error::user(format!(
                    "the source's {} has outgrown {}, which Drover does not change in Oracle; alter the column",
                    old.name, old.declared
                )));
            }
        };
        statements
            .extend(wider.map(|wider| format!("ALTER TABLE {table} MODIFY ({} {wider})", OracleSql.quote(&old.name))));
    }
    Ok(statements)
}

fn definition(table: &TableSchema, column: &Column) -> String {
    let mut sql = type_sql(table.dialect, column);
    // A key can hold neither a LOB nor a time with its own zone.
    if let Some(key) = table.unique_keys().find(|key| key.contains(&&column.name)) {
        let share = MOST_BYTES / key.len() as u32;
        sql = match sql.as_str() {
            "CLOB" => format!("VARCHAR2({share})"),
            "BLOB" => format!("RAW({})", share.min(2000)),
            _ => sql.replace("WITH TIME ZONE", "WITH LOCAL TIME ZONE"),
        };
    }
    format!("{} {sql}{}", OracleSql.quote(&column.name), if column.is_nullable { "" } else { " NOT NULL" })
}

fn type_sql(dialect: &str, column: &Column) -> String {
    if dialect == DIALECT && !column.declared.is_empty() {
        return column.declared.clone();
    }
    match &column.type_ {
        Type::Boolean => "NUMBER(1)".into(),
        Type::Int8 => "NUMBER(3)".into(),
        Type::Int16 => "NUMBER(5)".into(),
        Type::Int32 => "NUMBER(10)".into(),
        Type::Int64 => "NUMBER(19)".into(),
        Type::UInt64 => "NUMBER(20)".into(),
        Type::Decimal(Some((precision @ ..=38, scale))) => format!("NUMBER({precision},{scale})"),
        Type::Decimal(_) => "NUMBER".into(),
        Type::Float32 => "BINARY_FLOAT".into(),
        Type::Float64 => "BINARY_DOUBLE".into(),
        Type::Text(Some(length @ 1..=MOST_CHARACTERS)) => format!("VARCHAR2({length} CHAR)"),
        Type::Uuid | Type::Time(_) | Type::Duration(_) => "VARCHAR2(36 CHAR)".into(),
        Type::Bytes => "BLOB".into(),
        Type::Date => "DATE".into(),
        // A source that states no limit may have nanoseconds.
        Type::Timestamp(digits) => format!("TIMESTAMP({})", digits.unwrap_or(9)),
        Type::Instant(digits) => format!("TIMESTAMP({}) WITH TIME ZONE", digits.unwrap_or(9)),
        Type::Text(_) | Type::Json | Type::List(_) | Type::Other => "CLOB".into(),
    }
}
