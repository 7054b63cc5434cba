//! A target table: which column takes which, and the statements that write them.

use arrow::datatypes::SchemaRef;
use drover_common::{Error, Result};

use super::column::{Kind, TargetColumn};
use super::mode::Mode;
use crate::convert::{Caster, Rules};
use crate::mysql::quote;
use crate::mysql::wire::{Client, optional};
use crate::sql::{Located, TargetTable, unquote};

pub struct Table {
    /// Quoted.
    pub name: String,
    /// Those that the job lists, in its order.
    columns: Vec<TargetColumn>,
    columns_place: String,
    lists_all: bool,
    /// `LOAD DATA` would fill such a column with a zero, and not warn.
    omits_required: bool,
    /// Whether writes can be rolled back. Nothing tells that of a view.
    pub transactional: bool,
    pub refers_to_itself: bool,
    pub has_unique_key: bool,
    /// Whether every row written has a value of some unique key.
    pub is_keyed: bool,
}

/// A target column with the place of the source column that fills it.
pub type Pair = (usize, TargetColumn);

impl Table {
    pub async fn describe(
        client: &mut Client,
        target: &TargetTable,
        listed: &Located<Option<Vec<String>>>,
    ) -> Result<Self> {
        let name = quote::written_name(&target.name).unwrap_or_else(|| target.name.clone());
        let shown = client
            .query(&format!("SHOW FULL COLUMNS FROM {name}"))
            .await
            .map_err(|failure| failure.at(&target.place))?;
        let all: Vec<_> = (0..shown.rows.len()).map(|row| TargetColumn::read(&shown, row)).collect();
        let columns: Vec<TargetColumn> = match &listed.value {
            None => all.iter().filter(|column| !column.invisible).cloned().collect(),
            Some(names) => pick(&all, names).map_err(|error| error.context(&name).context(&listed.place))?,
        };

        let created = optional(client.query(&format!("SHOW CREATE TABLE {name}")).await)?.unwrap_or_default();
        let definition = created.get(0, "Create Table").unwrap_or_default();
        let engine = definition.split_once("\n) ENGINE=").and_then(|(_, options)| options.split_whitespace().next());
        let transactional = match engine {
            Some("InnoDB") => true,
            Some(engine) => {
                let sql =
                    format!("SELECT SAVEPOINTS FROM information_schema.ENGINES WHERE ENGINE = {}", quote::text(engine));
                optional(client.query(&sql).await)?.and_then(|reply| reply.value::<String>()).as_deref() == Some("YES")
            }
            None => false,
        };
        let own_name = quote::name(created.get(0, "Table").unwrap_or_default());
        let (has_unique_key, is_keyed) = unique_keys(client, &name, &columns).await?;
        Ok(Self {
            has_unique_key,
            is_keyed,
            refers_to_itself: definition.contains(&format!(" REFERENCES {own_name} (")),
            columns_place: listed.place.clone(),
            omits_required: all
                .iter()
                .any(|column| column.is_required() && columns.iter().all(|other| other.name != column.name)),
            lists_all: listed.value.is_none(),
            transactional,
            columns,
            name,
        })
    }

    /// Matches columns by position. The server computes a generated column itself, so its source is left out.
    pub fn pair_with(&self, source: &SchemaRef) -> Result<Vec<Pair>> {
        let skips_generated = self.lists_all && source.fields().len() != self.columns.len();
        let taken: Vec<_> = self.columns.iter().filter(|column| !(skips_generated && column.generated)).collect();
        let types: Vec<_> = taken.iter().map(|column| column.kind.data_type()).collect();
        Caster::new(source, &types, &Rules::default())
            .map_err(|error| error.context(&self.name).context(&self.columns_place))?;
        Ok(taken.into_iter().cloned().enumerate().filter(|(_, column)| !column.generated).collect())
    }

    pub fn columns(&self) -> &[TargetColumn] {
        &self.columns
    }
}

fn pick(all: &[TargetColumn], names: &[String]) -> Result<Vec<TargetColumn>> {
    let find = |written: &String| {
        let name = unquote(written.trim()).to_lowercase();
        all.iter().find(|column| column.name.to_lowercase() == name).cloned().ok_or_else(|| {
            let known: Vec<&str> = all.iter().map(|column| column.name.as_str()).collect();
            Error::user(format!("{written} is not one of the columns {}", known.join(", ")))
        })
    };
    names.iter().map(find).collect()
}

/// Whether the table has a unique key at all, and whether it has one that the columns written always fill.
async fn unique_keys(client: &mut Client, table: &str, written: &[TargetColumn]) -> Result<(bool, bool)> {
    let parts = optional(client.query(&format!("SHOW INDEX FROM {table}")).await)?.unwrap_or_default();
    // A NULL in such a column is a new key each time.
    let given = || written.iter().filter(|column| !column.nullable && !column.auto_increment);
    let is_given = |row: &usize| given().any(|column| Some(&*column.name) == parts.get(*row, "Column_name"));
    let rows: Vec<usize> = (0..parts.rows.len()).filter(|row| parts.get(*row, "Non_unique") == Some("0")).collect();
    let mut keys = rows.chunk_by(|a, b| parts.get(*a, "Key_name") == parts.get(*b, "Key_name"));
    Ok((!rows.is_empty(), keys.any(|key| key.iter().all(is_given))))
}

/// The SQL for one table, mode and list of columns.
pub struct Statements {
    /// `None` where `LOAD DATA` cannot do what `INSERT` does.
    pub load: Option<String>,
    pub insert_start: String,
    pub insert_end: String,
    /// What goes before and after each column's escaped text in an `INSERT`.
    pub quotes: Vec<(&'static str, &'static str)>,
}

impl Statements {
    pub fn new(table: &Table, pairs: &[Pair], mode: &Mode) -> Result<Self> {
        let columns: Vec<TargetColumn> = pairs.iter().map(|(_, column)| column.clone()).collect();
        let names =
            |columns: &[TargetColumn]| columns.iter().map(|column| quote::name(&column.name)).collect::<Vec<_>>();
        let (insert, load) = match mode {
            // IGNORE also lets bad values in, which only a rollback can take out again.
            Mode::Ignore if table.transactional => ("INSERT IGNORE", Some("IGNORE")),
            Mode::Insert | Mode::Ignore => ("INSERT", Some("")),
            Mode::Replace => ("REPLACE", Some("REPLACE")),
            Mode::Update(_) => ("INSERT", None),
        };
        let changed = match mode {
            Mode::Update(Some(listed)) => {
                pick(&columns, &listed.value).map_err(|error| error.context(&listed.place))?
            }
            Mode::Update(None) => columns.clone(),
            _ => Vec::new(),
        };
        let changes: Vec<String> = names(&changed).iter().map(|name| format!("{name} = VALUES({name})")).collect();
        let quotes = |column: &TargetColumn| match column.kind {
            Kind::Bits => ("CAST('", "' AS UNSIGNED)"),
            Kind::Bytes => ("_binary'", "'"),
            _ => ("'", "'"),
        };
        Ok(Self {
            load: load.filter(|_| !table.omits_required).map(|verb| load_statement(&table.name, verb, &columns)),
            insert_start: format!("{insert} INTO {} ({}) VALUES ", table.name, names(&columns).join(", ")),
            insert_end: if changes.is_empty() {
                String::new()
            } else {
                format!(" ON DUPLICATE KEY UPDATE {}", changes.join(", "))
            },
            quotes: columns.iter().map(quotes).collect(),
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
    for (place, column) in columns.iter().enumerate() {
        let (name, variable) = (quote::name(&column.name), format!("@drover_{place}"));
        let conversion = match column.kind {
            Kind::Bits => Some(format!("{name} = CAST({variable} AS UNSIGNED)")),
            Kind::Text(_) if column.is_utf8 => None,
            Kind::Text(_) | Kind::Labels | Kind::Other => Some(format!("{name} = CONVERT({variable} USING utf8mb4)")),
            _ => None,
        };
        targets.push(if conversion.is_some() { variable } else { name });
        conversions.extend(conversion);
    }
    let set = if conversions.is_empty() { "" } else { " SET " };
    format!(
        "LOAD DATA LOCAL INFILE 'drover' {verb} INTO TABLE {table} CHARACTER SET binary ({}){set}{}",
        targets.join(", "),
        conversions.join(", ")
    )
}
