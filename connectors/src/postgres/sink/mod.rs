//! `postgresqlwriter` and `gaussdbwriter`.

mod changes;
mod checks;
mod commit;
mod copy;
mod destination;
mod keys;
mod merge;
mod mode;
mod one_by_one;
mod postponed;
mod refusal;
mod script;
mod segments;
mod staging;
mod steps;
mod stream;
mod table;
mod writer;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use drover_common::job::ErrorLimit;
use drover_common::work::{Attempt, Outcome, Receipt};
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::database::Url;
use drover_connector_api::sql::{Located, Login, Syntax, TargetTable, WriterKeys};
use drover_connector_api::staging::Staging;
use drover_connector_api::{Context, Moment, Sink, SinkSession, Table, Target, Writes};

use self::destination::Destination;
use self::mode::Mode;
pub use self::steps::crash_check;
use self::table::TableFacts;
use super::Dialect;
use super::net::{Address, Connection, Fault, Server};

/// With what `look_ahead` has found, until `check` takes it.
pub struct PostgresSink(Arc<Destination>, Mutex<Option<Result<Inspected>>>);

/// Each table's place in the job, and its facts or why it would refuse every row.
type Inspected = Vec<(usize, Result<TableFacts, Fault>)>;

impl PostgresSink {
    pub fn read(dialect: Dialect, params: &Params, context: &Context) -> Result<Self> {
        let parse = |url: &str| Ok(Address::parse(url, dialect, &context.files)?.for_writing());
        let keys = WriterKeys::read(params, Syntax::Postgres, Login::read(params), parse);
        // The target's own types decide.
        params.accept(&["pgType"]);
        Self::new(dialect, keys, Mode::read(params), context)
    }

    pub fn inserting(dialect: Dialect, keys: WriterKeys<Url>, context: &Context) -> Result<Self> {
        let keys = keys.parse(|url| Ok(Address::parse(url, dialect, &context.files)?.for_writing()))?;
        let mode = keys.merges_on.clone().map(Mode::updating).unwrap_or_default();
        Self::new(dialect, keys, mode, context)
    }

    fn new(dialect: Dialect, keys: WriterKeys<Address>, mode: Mode, context: &Context) -> Result<Self> {
        let server = |url: &Located<Address>| Server::new(std::slice::from_ref(&url.value), &keys.login, &url.place);
        Ok(Self(
            Arc::new(Destination {
                dialect,
                servers: keys.connections.iter().map(server).collect(),
                mode,
                rules: Rules::new(&context.settings.column)?,
                tolerates_dirty_rows: context.settings.error_limit != ErrorLimit::Records(0),
                reader_lists_no_columns: context.reader_lists_no_columns,
                keys,
            }),
            Mutex::default(),
        ))
    }
}

#[async_trait]
impl Sink for PostgresSink {
    async fn locate(&self) -> Result<Writes> {
        self.0.keys.locate(&super::locate::Servers(&self.0.servers), !self.0.mode.is_insert()).await
    }

    async fn look_ahead(&self) {
        let inspected = self.inspect().await;
        *self.inspected() = Some(inspected);
    }

    async fn check(&self, tables: &[Table], moment: Moment) -> Result<Target> {
        let (keys, inspected) = (&self.0.keys, self.inspected().take());
        keys.check_pairing(tables.len())?;
        let mut target = Target { before: keys.pre_stages()?, ..Target::default() };
        target.merges_rows = !self.0.mode.is_insert();
        let (mut problems, mut is_unlogged) = (Vec::new(), false);
        let inspected = match inspected {
            Some(inspected) => inspected?,
            None => self.inspect().await?,
        };
        for (place, facts) in inspected {
            let table = &keys.tables[place];
            let sources = if keys.tables.len() == 1 { tables } else { tables.get(place..=place).unwrap_or_default() };
            match facts.and_then(|facts| self.check_table(facts, sources, &mut target)) {
                Ok(facts) => is_unlogged |= facts.is_unlogged,
                // The table is checked again after `preSql`, and only then are the stages after the copy chosen.
                Err(fault) if fault.is_missing_table() && keys.may_be_created(table, moment) => {}
                Err(fault) if !fault.is_missing_table() && keys.may_be_altered(table, moment) => {}
                Err(fault) => problems.push(fault.into()),
            }
        }
        Error::join(problems)?;
        target.after = is_unlogged.then(steps::crash_check).into_iter().collect::<Result<_>>()?;
        target.after.extend(keys.post_stages()?);
        target.notes.dedup();
        Ok(target)
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        Ok(Box::new(writer::Session::open(self.0.clone()).await?))
    }

    fn staging(&self) -> Option<&dyn Staging> {
        Some(self)
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        commit::resolve(&self.0.servers, attempt, receipt).await
    }
}

impl PostgresSink {
    fn inspected(&self) -> MutexGuard<'_, Option<Result<Inspected>>> {
        self.1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The part of the check that needs the servers, and not the source's columns.
    async fn inspect(&self) -> Result<Inspected> {
        let mut inspected = Vec::new();
        for (index, server) in self.0.servers.iter().enumerate() {
            let mut connection = server.connect().await?;
            let on_server = self.0.keys.tables.iter().enumerate().filter(|(_, table)| table.connection == index);
            for (place, table) in on_server {
                connection.begin_writing();
                match self.inspect_table(&mut connection, table).await {
                    Err(fault) if fault.is_retryable() => return Err(fault.into()),
                    facts => inspected.push((place, facts)),
                }
                connection.roll_back();
            }
            // A pooler closes a backend whose client leaves in a transaction.
            if connection.endpoint().is_known_to_be_pooled() {
                connection.answers().await?;
            }
            server.release(connection);
        }
        Ok(inspected)
    }

    async fn inspect_table(&self, connection: &mut Connection, table: &TargetTable) -> Result<TableFacts, Fault> {
        connection.send(&self.0.settings().for_copying().sql(true));
        if self.0.keys.columns.value.is_some() {
            connection.send(&checks::defaults_query(&table.name, connection));
        }
        let (facts, defaults) = self.0.read_table(connection, table, &self.0.keys.columns).await?;
        checks::rights(&facts, &self.0.mode).map_err(|error| error.context(&table.place))?;
        checks::view_takes_rows(&facts, connection).await.map_err(|error| error.context(&table.place))?;
        checks::left_out_columns(&facts, &defaults).map_err(|error| error.context(&self.0.keys.columns.place))?;
        Ok(facts)
    }

    fn check_table(&self, facts: TableFacts, sources: &[Table], target: &mut Target) -> Result<TableFacts, Fault> {
        for source in sources {
            let columns =
                facts.columns_for(&source.schema).map_err(|error| error.context(&self.0.keys.columns.place))?;
            if target.columns.is_empty() {
                target.columns = vec![("(left out)".to_owned(), "generated".to_owned()); source.schema.fields().len()];
                columns
                    .iter()
                    .for_each(|(place, column)| target.columns[*place] = (column.name.clone(), column.type_name()));
                target.fields = columns.iter().map(|(_, column)| column.field(&facts.locale)).collect();
            }
        }
        self.0.mode.matching(&facts)?;
        target.keep_order |= facts.refers_to_itself;
        if facts.stores_empty_text_as_null {
            target.notes.push("the target is in GaussDB's A mode, where empty text is NULL".to_owned());
        }
        Ok(facts)
    }
}
