//! Asks the data dictionary about the schemas that a migration takes tables from.

use std::collections::BTreeSet;

use drover_common::Result;
use drover_connector_api::database::{Database, Probe};
use drover_connector_api::migration::SourceTable;

use crate::oracle::abilities::OracleSql;

pub struct Dictionary<'a> {
    pub probe: Probe<'a>,
    pub current_schema: String,
    /// As a list in SQL.
    owners: String,
}

/// Of a table that has just been listed.
pub fn owner_of(table: &SourceTable) -> &str {
    &table.name[..table.name.len() - table.schema.name.len() - 1]
}

impl<'a> Dictionary<'a> {
    pub async fn open(mut probe: Probe<'a>, tables: &[SourceTable]) -> Result<Self> {
        let current_schema =
            probe.value("SELECT SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') FROM dual".to_owned()).await?;
        let owners: BTreeSet<String> = tables.iter().map(|table| OracleSql.literal(owner_of(table))).collect();
        Ok(Self {
            probe,
            current_schema: current_schema.unwrap_or_default(),
            owners: Vec::from_iter(owners).join(", "),
        })
    }

    /// `query` starts with its select list. `owner` is its column of schemas, and `rest` follows the condition on that.
    /// NULL is empty.
    pub async fn rows<const N: usize>(&mut self, query: &str, owner: &str, rest: &str) -> Result<Vec<[String; N]>> {
        let rows = self.probe.rows(format!("SELECT {query} WHERE {owner} IN ({}) {rest}", self.owners)).await?;
        Ok(rows.into_iter().map(|mut row| std::array::from_fn(|place| row[place].take().unwrap_or_default())).collect())
    }

    /// What an object is called in a system without schemas.
    pub fn name_elsewhere(&self, owner: &str, name: &str) -> String {
        if owner == self.current_schema { name.to_owned() } else { format!("{owner}_{name}") }
    }
}
