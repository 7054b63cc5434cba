//! The statements that write rows into a table.

use drover_common::Result;

use super::column::{Kind, TargetColumn};
use super::keys::Identity;
use super::mode::Mode;
use super::table::{Pair, Table, pick};
use crate::mysql::quote;

/// The SQL for one table, mode and list of columns.
pub struct Statements {
    /// `None` where `LOAD DATA` cannot do what `INSERT` does.
    pub load: Option<String>,
    pub insert_start: String,
    pub insert_end: String,
    /// What goes before and after each column's escaped text in an `INSERT`.
    pub quotes: Vec<(&'static str, &'static str)>,
    /// The names of the columns that the server computes, in quotes as its messages have them.
    pub generated: Vec<String>,
}

impl Statements {
    /// `is_raw` tells the columns whose text is sent in their own character set.
    pub fn new(
        table: &Table,
        pairs: &[Pair],
        is_raw: impl Fn(&Pair) -> bool,
        mode: &Mode,
        identity: &Identity,
    ) -> Result<Self> {
        let as_sent = |pair: &Pair| if is_raw(pair) { pair.1.as_bytes() } else { pair.1.clone() };
        let columns: Vec<TargetColumn> = pairs.iter().map(as_sent).collect();
        // `REPLACE` deletes every row that collides on any key, and cascades to their children.
        let replaces_in_place = *mode == Mode::Replace && (identity.has_rivals || table.has_children);
        let names =
            |columns: &[TargetColumn]| columns.iter().map(|column| quote::name(&column.name)).collect::<Vec<_>>();
        let (insert, load) = match mode {
            // IGNORE also lets bad values in, which only a rollback can take out again.
            Mode::Ignore if table.transactional => ("INSERT IGNORE", Some("IGNORE")),
            Mode::Insert | Mode::Ignore => ("INSERT", Some("")),
            Mode::Replace if !replaces_in_place => ("REPLACE", Some("REPLACE")),
            Mode::Replace | Mode::Update(_) => ("INSERT", None),
        };
        let changed = match mode {
            Mode::Update(Some(listed)) => {
                pick(&columns, &listed.value).map_err(|error| error.context(&listed.place))?
            }
            Mode::Update(None) => columns.clone(),
            // The value of a column that is not written is its default.
            Mode::Replace if replaces_in_place => {
                let reset = table.omitted.iter().filter(|column| !(column.generated || column.auto_increment));
                columns.iter().chain(reset).cloned().collect()
            }
            _ => Vec::new(),
        };
        let assignments = names(&changed).into_iter().map(|name| format!("{name} = VALUES({name})"));
        let guard = identity.guard().filter(|_| !changed.is_empty());
        let changes: Vec<String> = guard.into_iter().chain(assignments).collect();
        // `LOAD DATA` would fill such a column with a zero, and not warn.
        let omits_required = table.omitted.iter().any(TargetColumn::is_required);
        let quotes = |column: &TargetColumn| match column.kind {
            Kind::Bits => ("CAST('", "' AS UNSIGNED)"),
            Kind::Bytes => ("_binary'", "'"),
            _ => ("'", "'"),
        };
        Ok(Self {
            load: load.filter(|_| !omits_required).map(|verb| load_statement(&table.name, verb, &columns)),
            insert_start: format!("{insert} INTO {} ({}) VALUES ", table.name, names(&columns).join(", ")),
            insert_end: if changes.is_empty() {
                String::new()
            } else {
                format!(" ON DUPLICATE KEY UPDATE {}", changes.join(", "))
            },
            quotes: columns.iter().map(quotes).collect(),
            generated: table.generated_columns().map(|column| format!("'{}'", column.name)).collect(),
        })
    }

    /// A statement that needs the same rights as the writing does.
    pub fn sample(&self) -> String {
        format!("{}({}){}", self.insert_start, vec!["NULL"; self.quotes.len()].join(", "), self.insert_end)
    }
}

/// The data is declared binary, so that bytes go as they are and the server need not look for characters in it.
fn load_statement(table: &str, verb: &str, columns: &[TargetColumn]) -> String {
    let (mut targets, mut conversions) = (Vec::new(), Vec::new());
    let has_conversions = columns.iter().any(|column| conversion(column, "").is_some());
    for (place, column) in columns.iter().enumerate() {
        let (name, variable) = (quote::name(&column.name), format!("@drover_{place}"));
        // Given a `SET`, MariaDB and MySQL 5.7 put a new number in place of a counter's 0, unless that is set too.
        let value =
            conversion(column, &variable).or((has_conversions && column.auto_increment).then(|| variable.clone()));
        conversions.extend(value.as_ref().map(|value| format!("{name} = {value}")));
        targets.push(if value.is_some() { variable } else { name });
    }
    let set = if has_conversions { " SET " } else { "" };
    format!(
        "LOAD DATA LOCAL INFILE 'drover' {verb} INTO TABLE {table} CHARACTER SET binary ({}){set}{}",
        targets.join(", "),
        conversions.join(", ")
    )
}

/// SQL for the column's value, if it cannot take the loaded bytes in `variable` as they are.
fn conversion(column: &TargetColumn, variable: &str) -> Option<String> {
    match column.kind {
        Kind::Bits => Some(format!("CAST({variable} AS UNSIGNED)")),
        Kind::Text(_) if column.charset.starts_with("utf8") => None,
        Kind::Text(_) | Kind::Labels(_) | Kind::Json | Kind::Other => {
            Some(format!("CONVERT({variable} USING utf8mb4)"))
        }
        _ => None,
    }
}
