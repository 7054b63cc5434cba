//! A database as a whole, for the work that spans both ends of a job: migrating, verifying and creating tables.
//!
//! All of it moves rows through the ordinary readers and writers, which [`Access`] makes as it needs them.

mod columns;
mod probe;
mod script;

use drover_common::job::{Findings, Plugin};
use drover_common::{Params, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::columns::{ColumnFacts, key_of};
pub use self::probe::Probe;
pub use self::script::Script;
use crate::postgres::{self, Dialect};
use crate::sql::{NAMED_BY_SPLITS, ReaderKeys, name_parts, unquote};
use crate::{Context, Sink, Source, mysql};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Family {
    Postgres,
    Mysql,
}

impl Family {
    pub fn of_url(url: &str) -> Option<Self> {
        match url.trim().to_ascii_lowercase().trim_start_matches("jdbc:").split_once(':')?.0 {
            "postgresql" | "postgres" => Some(Self::Postgres),
            "mysql" | "mariadb" => Some(Self::Mysql),
            _ => None,
        }
    }

    pub fn quote(self, name: &str) -> String {
        match self {
            Self::Postgres => postgres::identifier(name),
            Self::Mysql => mysql::quote::name(name),
        }
    }

    pub fn quote_all(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        names.into_iter().map(|name| self.quote(name.as_ref())).collect::<Vec<_>>().join(", ")
    }

    pub fn literal(self, text: &str) -> String {
        match self {
            Self::Postgres => postgres::literal(text),
            Self::Mysql => mysql::quote::text(text),
        }
    }

    /// SQL for a table that a writer names.
    pub fn table(self, written: &str) -> String {
        match self {
            Self::Postgres => written.to_owned(),
            Self::Mysql => mysql::quote::written_name(written).unwrap_or_else(|| written.to_owned()),
        }
    }

    /// The name of a column that a writer lists.
    pub fn column(self, written: &str) -> String {
        match self {
            Self::Postgres => postgres::column_name(written),
            Self::Mysql => unquote(written),
        }
    }

    pub fn is_same_column(self, one: &str, other: &str) -> bool {
        one == other || self == Self::Mysql && one.to_lowercase() == other.to_lowercase()
    }
}

/// The way into a plugin's databases.
#[derive(Clone)]
pub struct Access {
    pub family: Family,
    plugin: Plugin,
    /// Each connection's `jdbcUrl`.
    urls: Vec<Value>,
    context: Context,
}

impl Access {
    /// `None` unless the plugin is for PostgreSQL or MySQL.
    pub fn of(plugin: &Plugin, context: &Context) -> Option<Self> {
        let findings = Findings::default();
        let connections = findings.params("", &plugin.parameter).objects("connection");
        let urls: Vec<Vec<String>> = connections.iter().map(|connection| connection.texts("jdbcUrl")).collect();
        let family = Family::of_url(urls.first()?.first()?).filter(|_| !plugin.name.starts_with("gaussdb"))?;
        let urls = urls.into_iter().map(Value::from).collect();
        Some(Self { family, plugin: plugin.clone(), urls, context: context.clone() })
    }

    /// Reads the plugin's own keys once more. It has reported their problems already.
    pub fn reread<T>(&self, read: impl FnOnce(&Params) -> T) -> T {
        read(&Findings::default().params(&format!("{}.parameter", self.plugin.key), &self.plugin.parameter))
    }

    pub fn reader_keys(&self) -> ReaderKeys<()> {
        self.reread(|params| ReaderKeys::read(params, |_| Ok(())))
    }

    /// Makes a plugin with this login, whose connections each have `value` at `key`.
    fn make<T>(&self, key: &str, value: Value, make: impl FnOnce(&Params, &Context) -> Result<T>) -> Result<T> {
        let is_login = |key: &String| ["username", "password", "session"].contains(&key.as_str());
        let mut parameter: Map<String, Value> = self
            .plugin
            .parameter
            .iter()
            .filter(|(key, _)| is_login(key))
            .map(|(k, v)| (k.clone(), v.clone()))
            .collect();
        let connections = self.urls.iter().map(|url| json!({"jdbcUrl": url, key: value})).collect();
        parameter.extend([("connection".into(), connections), ("column".into(), "*".into())]);
        if self.family == Family::Mysql {
            // Without a snapshot, a reader splits only on request.
            parameter.insert("splitPk".into(), "auto".into());
        }
        let findings = Findings::default();
        let side = self.plugin.key.rsplit('.').next().unwrap_or_default();
        let made = make(&findings.params(side, &parameter), &self.context);
        findings.finish().and(made)
    }

    /// Hands `make` the keys of a reader that has no table.
    pub fn bare<T>(&self, make: impl FnOnce(&Params, &Context) -> Result<T>) -> Result<T> {
        self.make("querySql", "SELECT 1".into(), make)
    }

    /// A source for any query. Its tables are the connections.
    pub fn source(&self) -> Result<Box<dyn Source>> {
        self.bare(|params, context| self.reader(params, context))
    }

    /// A source that splits these tables as it finds best.
    pub fn source_of(&self, tables: &[&str]) -> Result<Box<dyn Source>> {
        self.make("table", tables.into(), |params, context| self.reader(params, context))
    }

    /// A sink whose splits each name their table.
    pub fn sink(&self) -> Result<Box<dyn Sink>> {
        self.make("table", NAMED_BY_SPLITS.into(), |params, context| match self.family {
            Family::Postgres => Dialect::Postgres.sink(params, context),
            Family::Mysql => mysql::sink(params, context),
        })
    }

    fn reader(&self, params: &Params, context: &Context) -> Result<Box<dyn Source>> {
        match self.family {
            Family::Postgres => Dialect::Postgres.source(params, context),
            Family::Mysql => mysql::source(params, context),
        }
    }
}

/// Whether what follows `FROM` is a table's name, and not other SQL.
pub fn is_name(table: &str) -> bool {
    name_parts(table).is_some()
}
