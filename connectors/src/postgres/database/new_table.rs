//! The statements of `createTable`.

use std::collections::HashMap;
use std::sync::LazyLock;

use drover_common::{Result, pattern};
use drover_connector_api::database::Probe;
use drover_connector_api::migration::NewTable;
use drover_connector_api::schema::Column;
use regex::Regex;

use super::types::{DIALECT, type_sql};
use crate::postgres::{Dialect, identifier, literal};

/// A table from a source of the same dialect keeps each type that the target has.
pub async fn create_statements(dialect: Dialect, probe: &mut Probe<'_>, tables: &[NewTable]) -> Result<Vec<String>> {
    let (mut types, mut statements) = (KnownTypes::new(dialect), Vec::new());
    for NewTable { sql, schema } in tables {
        let mut definitions = Vec::new();
        for column in &schema.columns {
            let type_ = types.type_of(probe, schema.dialect, column).await?;
            definitions.push(format!("{} {type_}", identifier(&column.name)));
        }
        statements
            .push(format!("CREATE TABLE IF NOT EXISTS {sql} ({})", schema.with_keys(&Dialect::Postgres, definitions)));
    }
    Ok(statements)
}

/// The target may lack an enum, a domain or an extension's type.
pub struct KnownTypes {
    dialect: Dialect,
    answers: HashMap<String, bool>,
}

impl KnownTypes {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, answers: HashMap::new() }
    }

    /// SQL for the type of a new column, which is declared in `dialect`.
    pub async fn type_of(&mut self, target: &mut Probe<'_>, dialect: &str, column: &Column) -> Result<String> {
        let is_kept = dialect == DIALECT && !column.declared.is_empty() && self.has(target, &column.declared).await?;
        let type_ = if is_kept { column.declared.clone() } else { type_sql(&column.type_) };
        Ok(if self.dialect == Dialect::Gauss { with_room_for_bytes(type_) } else { type_ })
    }

    async fn has(&mut self, target: &mut Probe<'_>, type_: &str) -> Result<bool> {
        static SIZE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\([-\d, ]+\)"));
        let unsized_type = SIZE.replace(type_, "").into_owned();
        if let Some(&is_there) = self.answers.get(&unsized_type) {
            return Ok(is_there);
        }
        let name = literal(&unsized_type);
        let sql = match self.dialect {
            Dialect::Postgres => format!("SELECT to_regtype({name})::text"),
            Dialect::Gauss => format!(
                "SELECT typname::text FROM pg_type WHERE format_type(oid, NULL) = {name} \
                 OR pg_type_is_visible(oid) AND {name} IN (typname::text, CASE WHEN typarray <> 0 THEN typname || '[]' END)"
            ),
        };
        let [found] = target.rows_of_all([sql]).await?;
        let is_there = found.iter().flatten().any(Option::is_some);
        self.answers.insert(unsized_type, is_there);
        Ok(is_there)
    }
}

/// In some of GaussDB's modes a length counts bytes, where the source's counts characters.
pub fn with_room_for_bytes(type_: String) -> String {
    const BYTES_PER_CHARACTER: u64 = 4;
    const LONGEST: u64 = 10 << 20;
    static TEXT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:character varying|varchar|character|bpchar|char)\((\d+)\)(.*)$"));
    let Some((_, [length, brackets])) = TEXT.captures(&type_).map(|found| found.extract()) else { return type_ };
    match length.parse().map(|length: u64| length * BYTES_PER_CHARACTER) {
        Ok(bytes @ ..=LONGEST) => format!("varchar({bytes}){brackets}"),
        _ => format!("text{brackets}"),
    }
}
