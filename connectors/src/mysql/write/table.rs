//! A target table: which column takes which.

use std::collections::{BTreeSet, HashSet};

use arrow::datatypes::SchemaRef;
use drover_common::{Error, Result};
use drover_connector_api::columns;
use drover_connector_api::convert::{Caster, Rules};
use drover_connector_api::sql::{Located, Syntax, TargetTable};

use super::column::TargetColumn;
use super::keys::UniqueKey;
use super::mode::Mode;
use super::triggers;
use crate::mysql::quote;
use crate::mysql::wire::{Client, optional};

pub struct Table {
    /// Quoted.
    pub name: String,
    /// Those that the job lists, in its order.
    columns: Vec<TargetColumn>,
    columns_place: String,
    lists_all: bool,
    /// Those that it does not.
    pub omitted: Vec<TargetColumn>,
    /// Whether writes can be rolled back. Nothing tells that of a view.
    pub transactional: bool,
    pub refers_to_itself: bool,
    /// Read only for a mode that matches rows.
    pub keys: Vec<UniqueKey>,
    /// Whether foreign keys refer to it. Read only for `replace`.
    pub has_children: bool,
}

/// A target column with the place of the source column that fills it.
pub type Pair = (usize, TargetColumn);

impl Table {
    pub async fn describe(
        client: &mut Client,
        target: &TargetTable,
        listed: &Located<Option<Vec<String>>>,
        mode: &Mode,
    ) -> Result<Self> {
        let name = quoted(target);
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
        let options = definition.split_once("\n) ENGINE").map(|(_, options)| options.trim_start_matches([' ', '=']));
        let engine = options.and_then(|options| options.split_whitespace().next());
        let transactional = match engine {
            Some("InnoDB") => true,
            Some(engine) => {
                let sql =
                    format!("SELECT SAVEPOINTS FROM information_schema.ENGINES WHERE ENGINE = {}", quote::text(engine));
                optional(client.query(&sql).await)?.and_then(|reply| reply.value::<String>()).as_deref() == Some("YES")
            }
            // OceanBase has one engine, and names none.
            None => definition.contains(" TABLET_SIZE = "),
        };
        let own_name = quote::name(created.get(0, "Table").unwrap_or_default());
        let keys = match mode {
            Mode::Insert => Vec::new(),
            _ => UniqueKey::all_of(client, &name, &all, definition).await?,
        };
        Ok(Self {
            keys,
            has_children: false,
            refers_to_itself: definition.contains(&format!(" REFERENCES {own_name} (")),
            columns_place: listed.place.clone(),
            omitted: all.into_iter().filter(|column| columns.iter().all(|other| other.name != column.name)).collect(),
            lists_all: listed.value.is_none(),
            transactional,
            columns,
            name,
        })
    }

    pub fn generated_columns(&self) -> impl Iterator<Item = &TargetColumn> {
        self.columns.iter().chain(&self.omitted).filter(|column| column.generated)
    }

    /// The column that takes each of the source's. `*` may have values for generated columns, or not.
    pub fn target_columns(&self, source: &SchemaRef, reader_lists_no_columns: bool) -> Result<Vec<TargetColumn>> {
        let skips_generated = self.lists_all && source.fields().len() != self.columns.len();
        let mut taken: Vec<_> = self.columns.iter().filter(|column| !(skips_generated && column.generated)).collect();
        let placed = |error: Error| error.context(&self.name).context(&self.columns_place);
        if taken.len() == source.fields().len() {
            let names: Vec<&str> = taken.iter().map(|column| column.name.as_str()).collect();
            let order = columns::order(self.lists_all && reader_lists_no_columns, source, &names).map_err(placed)?;
            taken = order.into_iter().map(|place| taken[place]).collect();
        }
        let types: Vec<_> = taken.iter().map(|column| column.kind.data_type()).collect();
        Caster::new(source, &types, &Rules::default()).map_err(placed)?;
        Ok(taken.into_iter().cloned().collect())
    }

    pub fn columns(&self) -> &[TargetColumn] {
        &self.columns
    }

    /// Refuses a job that leaves out a column without which the server takes no row.
    pub async fn check_required(&self, client: &mut Client) -> Result<()> {
        let mut missing: Vec<&TargetColumn> = self.omitted.iter().filter(|column| column.lacks_default()).collect();
        let mut has_triggers = false;
        if !missing.is_empty() {
            for body in &triggers::before_insert(client, &self.name).await?.unwrap_or_default() {
                has_triggers = true;
                let tokens = Syntax::Mysql.tokens(body);
                missing.retain(|column| !tokens.iter().any(|token| column.is_named(token.text)));
            }
        }
        // Under a trigger, MariaDB gives an `ENUM` no label by itself.
        missing.retain(|column| column.is_required() || has_triggers && client.is_mariadb());
        if missing.is_empty() {
            return Ok(());
        }
        let names: Vec<String> = missing.iter().map(|column| format!("'{}'", column.name)).collect();
        Err(Error::user(format!(
            "{} needs a value for {}, which is NOT NULL and has no default; add it to the columns. \
             If a trigger fills it, write NULL there, or grant TRIGGER so that Drover can see that",
            self.name,
            names.join(", ")
        ))
        .context(&self.columns_place))
    }
}

fn quoted(target: &TargetTable) -> String {
    quote::written_name(&target.name).unwrap_or_else(|| target.name.clone())
}

pub async fn is_missing(client: &mut Client, target: &TargetTable) -> Result<bool> {
    const NO_SUCH_TABLE_OR_DATABASE: [u16; 2] = [1146, 1049];
    let shown = client.query(&format!("SHOW COLUMNS FROM {}", quoted(target))).await;
    let code = shown.as_ref().err().and_then(|failure| failure.code());
    optional(shown)?;
    Ok(code.is_some_and(|code| NO_SUCH_TABLE_OR_DATABASE.contains(&code)))
}

/// The tables that the foreign keys in the targets' databases refer to, in lower case.
pub async fn parents(client: &mut Client, targets: &[TargetTable]) -> Result<HashSet<String>> {
    let schemas: BTreeSet<String> =
        targets.iter().filter_map(|target| Some(quote::schema_and_name(&target.name)?.0)).collect();
    let mut parents = HashSet::new();
    for schema in schemas {
        let sql = "SELECT REFERENCED_TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA =";
        let reply = optional(client.query(&format!("{sql} {schema}")).await)?.unwrap_or_default();
        parents.extend(reply.into_values().map(|name| name.to_lowercase()));
    }
    Ok(parents)
}

/// The server computes a generated column itself, so its source is left out.
pub fn pairs(target_columns: Vec<TargetColumn>) -> Vec<Pair> {
    target_columns.into_iter().enumerate().filter(|(_, column)| !column.generated).collect()
}

pub fn pick(all: &[TargetColumn], names: &[String]) -> Result<Vec<TargetColumn>> {
    let find = |written: &String| {
        all.iter().find(|column| column.is_named(written)).cloned().ok_or_else(|| {
            let known: Vec<&str> = all.iter().map(|column| column.name.as_str()).collect();
            Error::user(format!("{written} is not one of the columns {}", known.join(", ")))
        })
    };
    names.iter().map(find).collect()
}
