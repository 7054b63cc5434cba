//! `--overwrite`: the new tables are loaded beside the old ones, and one transaction puts them in place.

use drover_common::{Error, Result};
use drover_connector_api::migration::SourceTable;
use drover_connector_api::sql::unquote;

use super::target::SchemaWork;
use crate::sqlite::{SYNTAX, quote};

const PREFIX: &str = "drover_new_";

fn staged_name(table: &str) -> String {
    format!("{PREFIX}{}", unquote(table))
}

impl SchemaWork {
    /// The same work under other names, of which `finish` begins with the swap.
    pub(super) fn staged(self, tables: &mut [SourceTable]) -> Result<Self> {
        if let Some(table) = self.tables.iter().find(|table| unquote(table).starts_with(PREFIX)) {
            return Err(Error::user(format!("{table} has a name that --overwrite needs; drop it, or use --exclude")));
        }
        let staged = |table: &str| quote::name(&staged_name(table));
        for table in tables {
            table.staged_as = Some(staged(&quote::name(&table.schema.name)));
        }
        let create = |sql: &String| {
            let name = SYNTAX.tokens(sql).get(2).copied().ok_or_else(|| Error::internal("a table has no name"))?;
            Ok(format!("CREATE TABLE {}{}", staged(name.text.trim_matches('\'')), &sql[name.end()..]))
        };
        let swap = |table: &String| {
            [format!("DROP TABLE IF EXISTS {table}"), format!("ALTER TABLE {} RENAME TO {table}", staged(table))]
        };
        // Without it, a view on a table that has just been dropped is an error.
        let opening = ["PRAGMA legacy_alter_table = ON".to_owned()].into_iter();
        Ok(Self {
            tables: self.tables.iter().map(|table| staged(table)).collect(),
            create: self.create.iter().map(create).collect::<Result<_>>()?,
            counters: self.counters.iter().map(|(table, last)| (staged_name(&quote::name(table)), *last)).collect(),
            finish: opening.chain(self.tables.iter().flat_map(swap)).chain(self.finish).collect(),
        })
    }
}
