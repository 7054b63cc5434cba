//! The unique key by which a written row finds the one that it replaces.

use drover_common::{Error, Result};
use drover_connector_api::sql::{Syntax, Token, TokenKind, respelled_key, unquote};

use super::column::TargetColumn;
use crate::mysql::quote;
use crate::mysql::wire::{Client, Reply, optional};

/// What the server's error quotes when [`Identity::guard`] stops a row.
const ANOTHER_ROW: &str = "drover: another row";
const ANOTHER_SPELLING: &str = "drover: another spelling";

pub struct UniqueKey {
    name: String,
    /// The stored columns that it consists of, or is computed from.
    columns: Vec<TargetColumn>,
    is_computed: bool,
    /// It holds only the start of a column.
    has_prefix: bool,
    /// Its expression may be NULL though none of its columns is.
    may_leave_rows_out: bool,
}

/// How the rows of one job are matched with the target's.
#[derive(Clone, Default)]
pub struct Identity {
    /// The columns of the key that says which row is the same.
    columns: Vec<String>,
    /// Whether a row can also collide with one that is not the same.
    pub has_rivals: bool,
    /// Those of `columns` whose collation may take the keys of two source rows for one.
    respellable: Vec<String>,
    /// The columns that may be NULL, for each key that could match a row. A row with a NULL in each matches none.
    pub nullable: Vec<Vec<String>>,
}

impl UniqueKey {
    /// The primary key comes first. `definition` is the table's `CREATE TABLE`.
    pub async fn all_of(client: &mut Client, table: &str, all: &[TargetColumn], definition: &str) -> Result<Vec<Self>> {
        let parts = optional(client.query(&format!("SHOW INDEX FROM {table}")).await)?.unwrap_or_default();
        let rows: Vec<usize> = (0..parts.rows.len()).filter(|row| parts.get(*row, "Non_unique") == Some("0")).collect();
        let keys = rows.chunk_by(|a, b| parts.get(*a, "Key_name") == parts.get(*b, "Key_name"));
        Ok(keys.map(|rows| Self::read(&parts, rows, all, definition)).collect())
    }

    fn read(parts: &Reply, rows: &[usize], all: &[TargetColumn], definition: &str) -> Self {
        let mut key = Self {
            name: parts.get(rows[0], "Key_name").unwrap_or_default().to_owned(),
            columns: Vec::new(),
            is_computed: rows.iter().any(|row| parts.get(*row, "Column_name").is_none()),
            has_prefix: rows.iter().any(|row| parts.get(*row, "Sub_part").is_some()),
            may_leave_rows_out: false,
        };
        let part = |row: &usize| match parts.get(*row, "Column_name") {
            Some(name) => quote::name(name),
            // The server escapes the quotes of its strings.
            None => parts.get(*row, "Expression").unwrap_or_default().replace("\\'", "'").replace("\\\\", "\\"),
        };
        let (mut expressions, mut seen): (Vec<String>, _) = (rows.iter().rev().map(part).collect(), Vec::new());
        while let Some(expression) = expressions.pop() {
            let tokens = Syntax::Mysql.tokens(&expression);
            key.may_leave_rows_out |= tokens.iter().any(|token| token.is("null nullif case json_extract json_value >"));
            let names = tokens.iter().filter(|token| token.kind == TokenKind::QuotedName);
            for column in names.filter_map(|name| all.iter().find(|column| column.is_named(name.text))) {
                if seen.contains(&&column.name) {
                    continue;
                }
                seen.push(&column.name);
                if column.generated {
                    key.is_computed = true;
                    expressions.push(generation(definition, &column.name).to_owned());
                } else {
                    key.columns.push(column.clone());
                }
            }
        }
        key
    }

    fn is_plain(&self) -> bool {
        !(self.is_computed || self.has_prefix)
    }

    fn has(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.is_named(name))
    }

    /// A NULL in an `AUTO_INCREMENT` column is a new key each time.
    fn nullable(&self) -> Vec<String> {
        let columns = self.columns.iter().filter(|column| column.nullable || column.auto_increment);
        columns.map(|column| column.name.clone()).collect()
    }
}

/// The expression of a generated column.
fn generation<'a>(definition: &'a str, column: &str) -> &'a str {
    let start = format!("  {} ", quote::name(column));
    let line = definition.lines().find(|line| line.starts_with(&start)).unwrap_or_default();
    let tokens = Syntax::Mysql.tokens(line);
    let place = |keywords| tokens.iter().find(|token| token.is(keywords)).map(Token::end);
    place("as")
        .zip(place("virtual stored persistent"))
        .and_then(|(start, end)| line.get(start..end))
        .unwrap_or_default()
}

impl Identity {
    /// Takes the key whose columns are `asked`, or else the first that is written: one that is never NULL if it can.
    pub fn choose(
        keys: &[UniqueKey],
        written: &[&TargetColumn],
        asked: &[String],
        exact_texts: &[String],
    ) -> Result<Self> {
        let is_written = |column: &TargetColumn| written.iter().any(|other| other.name == column.name);
        let is_usable =
            |key: &&UniqueKey| !key.columns.is_empty() && key.columns.iter().all(is_written) && !key.may_leave_rows_out;
        let mut usable: Vec<&UniqueKey> = keys.iter().filter(is_usable).collect();
        usable.sort_by_key(|key| (!key.is_plain(), key.columns.iter().any(|column| column.nullable)));
        let is_asked = |key: &&UniqueKey| key.columns.len() == asked.len() && asked.iter().all(|name| key.has(name));
        if let Some(asked) = usable.iter().copied().find(is_asked) {
            usable = vec![asked];
        }
        let key = *usable.first().ok_or_else(|| no_key(keys))?;
        let is_rival = |other: &UniqueKey| {
            let is_fresh = other.columns.iter().any(|column| column.auto_increment && !is_written(column));
            let holds_key = other.is_plain() && key.columns.iter().all(|column| other.has(&quote::name(&column.name)));
            other.name != key.name && !is_fresh && !holds_key
        };
        let may_merge = |column: &&TargetColumn| column.is_loosely_compared && exact_texts.contains(&column.name);
        Ok(Self {
            columns: key.columns.iter().map(|column| quote::name(&column.name)).collect(),
            has_rivals: key.has_prefix || keys.iter().any(is_rival),
            respellable: key.columns.iter().filter(may_merge).map(|column| quote::name(&column.name)).collect(),
            nullable: usable.iter().map(|key| key.nullable()).collect(),
        })
    }

    /// The first assignment of an `ON DUPLICATE KEY UPDATE`, which changes nothing. It fails if the server has found
    /// the old row by another key or spelling: in strict mode, a text that is no number cannot be cast to one.
    pub fn guard(&self) -> Option<String> {
        let first = self.columns.first().filter(|_| self.has_rivals || !self.respellable.is_empty())?;
        let same: Vec<String> = self.columns.iter().map(|name| format!("{name} <=> VALUES({name})")).collect();
        let spelt_alike = |verdict: String, name: &String| {
            format!("IF(CAST({name} AS BINARY) <=> CAST(VALUES({name}) AS BINARY), {verdict}, '{ANOTHER_SPELLING}')")
        };
        let verdict = self.respellable.iter().fold("'1'".to_owned(), spelt_alike);
        Some(format!(
            "{first} = IF(CAST(IF({}, {verdict}, '{ANOTHER_ROW}') AS SIGNED), {first}, {first})",
            same.join(" AND ")
        ))
    }

    /// Why a row is dirty, if it was the guard that gave the server's `error`.
    pub fn collision(&self, error: &str) -> Option<String> {
        let key = self.columns.iter().map(|name| unquote(name)).collect::<Vec<_>>().join(", ");
        if error.contains(ANOTHER_SPELLING) {
            return Some(respelled_key(&key));
        }
        error.contains(ANOTHER_ROW).then(|| {
            format!(
                "a row with another ({key}) has its value of a unique key; to match rows by that key, \
                 name its columns, as in \"writeMode\": \"update (code)\""
            )
        })
    }
}

fn no_key(keys: &[UniqueKey]) -> Error {
    let listed = |key: &UniqueKey| key.columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ");
    let keys: Vec<String> =
        keys.iter().filter(|key| !key.may_leave_rows_out).map(|key| format!("({})", listed(key))).collect();
    let advice = match &keys[..] {
        [] => "It has none that holds every row, or is a view: add a unique key, or name the view's table".to_owned(),
        _ => format!("Write all of {}", keys.join(" or of ")),
    };
    Error::user(format!(
        "the columns written hold no unique key of the table, so a second run would double every row. \
         {advice}, or use insert"
    ))
}
