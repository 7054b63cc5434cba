//! A plugin's servers and login, from which other plugins for the same servers are made.

use drover_common::job::{Findings, Plugin};
use drover_common::{Error, Params, Result};
use serde_json::{Map, Value, json};

use crate::Context;
use crate::sql::is_table_range;

#[derive(Clone)]
pub struct Servers {
    plugin: Plugin,
    /// Each connection's `jdbcUrl`.
    urls: Vec<Vec<String>>,
    context: Context,
}

impl Servers {
    pub fn of(plugin: &Plugin, context: &Context) -> Self {
        let findings = Findings::default();
        let connections = findings.params("", &plugin.parameter).objects("connection");
        let urls = connections.iter().map(|connection| connection.texts("jdbcUrl")).collect();
        Self { plugin: plugin.clone(), urls, context: context.clone() }
    }

    pub fn first_url(&self) -> Option<&str> {
        Some(self.urls.first()?.first()?)
    }

    /// Reads the plugin's own keys once more. It has reported their problems already.
    pub fn reread<T>(&self, read: impl FnOnce(&Params) -> T) -> T {
        read(&Findings::default().params(&format!("{}.parameter", self.plugin.key), &self.plugin.parameter))
    }

    /// Hands `make` the keys of a reader that has no table.
    pub fn bare<T>(&self, make: impl FnOnce(&Params, &Context) -> Result<T>) -> Result<T> {
        self.make(("querySql", "SELECT 1".into()), None, make)
    }

    /// Hands `make` the keys of a plugin for all columns of these tables.
    pub fn with_tables<T>(
        &self,
        tables: &[&str],
        split_key: Option<&str>,
        make: impl FnOnce(&Params, &Context) -> Result<T>,
    ) -> Result<T> {
        if let Some(table) = tables.iter().find(|table| is_table_range(table)) {
            return Err(Error::user(format!("the name {table} reads as a range of tables; rename or exclude it")));
        }
        self.make(("table", tables.into()), split_key, make)
    }

    fn make<T>(
        &self,
        (key, value): (&str, Value),
        split_key: Option<&str>,
        make: impl FnOnce(&Params, &Context) -> Result<T>,
    ) -> Result<T> {
        let mut parameter: Map<String, Value> = self.plugin.parameter.clone();
        parameter.retain(|key, _| ["username", "password", "session"].contains(&key.as_str()));
        let connections = self.urls.iter().map(|url| json!({"jdbcUrl": url, key: value})).collect();
        parameter.extend([("connection".into(), connections), ("column".into(), "*".into())]);
        parameter.extend(split_key.map(|key| ("splitPk".into(), key.into())));
        let findings = Findings::default();
        let side = self.plugin.key.rsplit('.').next().unwrap_or_default();
        let made = make(&findings.params(side, &parameter), &self.context);
        findings.finish().and(made)
    }
}
