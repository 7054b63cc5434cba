//! A plugin's servers and login, from which readers and writers for the same servers are made.

use std::sync::Arc;

use drover_common::{Error, Params, Result, Secret};

use super::{Database, RenewingSession};
use crate::migration::SchemaTarget;
use crate::sql::{self, Input, Located, Login, ReaderKeys, Relation, SplitKey, WriterKeys};
use crate::{Connector, Context, Sink, Source};

/// A `jdbcUrl` as the job has it. It may hold a password.
pub type Url = Secret;

#[derive(Clone)]
pub struct Access {
    pub connector: &'static Connector,
    pub database: &'static dyn Database,
    pub context: Arc<Context>,
    login: Login,
    /// Each connection's alternative addresses.
    connections: Vec<Located<Vec<Url>>>,
}

impl Access {
    /// `None` unless the connector is a database.
    pub fn read(connector: &'static Connector, params: &Params, context: &Context) -> Option<Self> {
        let database = connector.database?;
        let urls = |connection: &Params| sql::addresses(connection, &|url| Ok(Url::new(url)));
        let connections = params.objects("connection").iter().map(urls).collect();
        Some(Self {
            connector,
            database,
            context: Arc::new(context.clone()),
            login: Login::of(database, params),
            connections,
        })
    }

    pub fn is_same_system(&self, other: &Self) -> bool {
        self.connector.name == other.connector.name
    }

    /// The keys of a reader that is only asked queries. Its tables are the connections.
    pub fn keys_for_queries(&self) -> ReaderKeys<Url> {
        let input = |(connection, urls): (usize, &Located<Vec<Url>>)| Input {
            connection,
            relation: Relation::Query("SELECT 1".to_owned()),
            name: "a query".to_owned(),
            place: urls.place.clone(),
        };
        self.reader_keys(self.connections.iter().enumerate().map(input).collect())
    }

    fn reader_keys(&self, inputs: Vec<Input>) -> ReaderKeys<Url> {
        ReaderKeys::for_all_columns(self.login.clone(), self.connections.clone(), inputs, self.database.syntax())
    }

    /// A source for any query. Its tables are the connections.
    pub fn source(&self) -> Result<Box<dyn Source>> {
        self.database.source(self.keys_for_queries(), &self.context)
    }

    /// A session for any number of queries, under the snapshot of any of `tokens`. Its tables are the connections.
    pub fn session(&self, tokens: &[String]) -> Result<RenewingSession> {
        Ok(RenewingSession::new(self.source()?, tokens))
    }

    /// A source that splits these tables of the first connection as it finds best. Each is SQL.
    pub fn source_of<'a>(&self, tables: impl IntoIterator<Item = &'a String>) -> Result<Box<dyn Source>> {
        self.database.source(self.keys_for_tables(tables), &self.context)
    }

    /// The keys of that source.
    pub fn keys_for_tables<'a>(&self, tables: impl IntoIterator<Item = &'a String>) -> ReaderKeys<Url> {
        let input = |table: &String| Input {
            connection: 0,
            relation: Relation::Table(table.clone()),
            name: table.clone(),
            place: "the source".to_owned(),
        };
        let mut keys = self.reader_keys(tables.into_iter().map(input).collect());
        // Without a snapshot, a reader splits only on request.
        if !self.database.shares_snapshots() {
            keys.split_key.value = SplitKey::Auto;
        }
        keys
    }

    /// A sink that runs scripts, and whose splits each name their table.
    pub fn sink(&self) -> Result<Box<dyn Sink>> {
        self.schema_target()?.sink(self.writer_keys()?, &self.context)
    }

    /// The keys of that sink.
    pub fn writer_keys(&self) -> Result<WriterKeys<Url>> {
        let only_url = |Located { value, place }: &Located<Vec<Url>>| match &value[..] {
            [url] => Ok(Located { value: url.clone(), place: place.clone() }),
            _ => Err(Error::user("a writer takes one URL for each connection").context(place)),
        };
        let connections = self.connections.iter().map(only_url).collect::<Result<_>>()?;
        Ok(WriterKeys::named_by_splits(self.login.clone(), connections, self.database.syntax()))
    }

    pub fn schema_target(&self) -> Result<&'static dyn SchemaTarget> {
        self.connector.schema_target.ok_or_else(|| Error::internal("a target that makes no tables"))
    }
}
