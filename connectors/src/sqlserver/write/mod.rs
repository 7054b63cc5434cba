//! `sqlserverwriter`. Each split or step is one transaction, on a connection of its own.

mod cells;
mod charset;
mod commits;
mod destination;
mod load;
mod statements;
mod steps;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::{Attempt, Outcome, Receipt};
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::database::Url;
use drover_connector_api::sql::{Login, Name, Resolution, Resolver, Syntax, WriterKeys, split_write_mode, unquote};
use drover_connector_api::{Context, Moment, Sink, SinkSession, Table, Target, Writes};

use self::destination::{Destination, Request, missing_table};
pub use self::steps::rehearse;
use super::address::Address;
use super::connection::Connection;
use super::dictionary::Definition;
use super::{SYNTAX, locate};

pub fn sink(params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    let mut keys = WriterKeys::read(params, SYNTAX, Login::read(params), |url| Address::parse(url, &context.files));
    let mode = keys.write_mode.as_ref().map_or("insert", |mode| &mode.value);
    let (verb, key) = split_write_mode(mode);
    let key: Vec<String> = key.map(unquote).collect();
    keys.merges_on = match verb.as_str() {
        "insert" => None,
        "update" => Some(key),
        _ => {
            params.refuse("writeMode", format!("{mode:?} is not one of insert, update and update (key, …)"));
            None
        }
    };
    sink_of(keys, context)
}

pub fn sink_for_features(keys: WriterKeys<Url>, context: &Context) -> Result<Box<dyn Sink>> {
    sink_of(keys.parse(|url| Address::parse(url, &context.files))?, context)
}

fn sink_of(keys: WriterKeys<Address>, context: &Context) -> Result<Box<dyn Sink>> {
    let (rules, reader_lists_no_columns) = (Rules::new(&context.settings.column)?, context.reader_lists_no_columns);
    Ok(Box::new(SqlServerSink(Arc::new(Shared { keys, rules, reader_lists_no_columns }))))
}

struct SqlServerSink(Arc<Shared>);

struct Shared {
    keys: WriterKeys<Address>,
    rules: Rules,
    reader_lists_no_columns: bool,
}

impl Shared {
    /// An attempt's connection bears its name.
    async fn connect(&self, place: usize, attempt: Option<&Attempt>) -> Result<Connection> {
        let address = self.keys.connections.get(place).ok_or_else(|| Error::internal("the task is another job's"))?;
        let name = attempt.map(Attempt::to_string);
        let opened = Connection::for_writing(&address.value, &self.keys.login, name.as_deref()).await;
        opened.map_err(|error| error.context(&address.place))
    }

    fn request<'a>(&'a self, table: &'a str, columns: &'a Option<Vec<String>>) -> Request<'a> {
        let (by_name, merges_on) = (self.reader_lists_no_columns, self.keys.merges_on.as_deref());
        Request { table, names: columns.as_deref(), by_name, merges_on, exact_texts: &self.keys.exact_texts }
    }

    async fn check_table(
        &self,
        connection: &mut Connection,
        place: usize,
        (sources, moment): (&[Table], Moment),
        found: &mut Target,
    ) -> Result<()> {
        let target = &self.keys.tables[place];
        let definition = match Definition::read(&mut connection.probe(), &target.name).await? {
            None if self.keys.may_be_created(target, moment) => return Ok(()),
            None => return Err(missing_table(&target.name)),
            Some(_) if self.keys.may_be_altered(target, moment) => return Ok(()),
            Some(definition) => definition,
        };
        for source in if self.keys.tables.len() == 1 { sources } else { sources.get(place..=place).unwrap_or(&[]) } {
            let request = self.request(&target.name, &self.keys.columns.value);
            let destination = Destination::new(&definition, &request, &source.schema)?;
            destination.check_rights(connection).await?;
            if found.columns.is_empty() {
                let listed = || destination.listed.iter();
                found.fields = listed().map(|column| column.type_.field(&column.name, &column.declared)).collect();
                found.columns = listed().map(|column| (column.name.clone(), column.declared.clone())).collect();
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Resolver for Shared {
    fn syntax(&self) -> Syntax {
        SYNTAX
    }

    async fn resolve(&self, place: usize, names: &[Name]) -> Result<Resolution> {
        let mut connection = self.connect(place, None).await?;
        locate::resolve(std::slice::from_ref(&self.keys.connections[place].value), connection.probe(), names).await
    }
}

#[async_trait]
impl Sink for SqlServerSink {
    async fn locate(&self) -> Result<Writes> {
        self.0.keys.locate(&*self.0, self.0.keys.merges_on.is_some()).await
    }

    async fn check(&self, tables: &[Table], moment: Moment) -> Result<Target> {
        let (keys, merges_rows) = (&self.0.keys, self.0.keys.merges_on.is_some());
        keys.check_pairing(tables.len())?;
        if let Some((table, place)) = keys.dropped_for_good() {
            return Err(Error::user(format!("it drops {}, and does not make it again", table.name)).context(place));
        }
        let mut found = Target {
            before: keys.pre_stages()?,
            after: keys.post_stages()?,
            merges_rows,
            // Merges lock ranges of keys until they commit, so two of them soon deadlock.
            max_channels: merges_rows.then_some(1),
            ..Target::default()
        };
        for server in 0..keys.connections.len() {
            let mut connection = self.0.connect(server, None).await?;
            for (place, table) in keys.tables.iter().enumerate().filter(|(_, table)| table.connection == server) {
                let checked = self.0.check_table(&mut connection, place, (tables, moment), &mut found).await;
                checked.map_err(|error| error.context(&table.place))?;
            }
        }
        Ok(found)
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        Ok(Box::new(writer::Session(self.0.clone())))
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        commits::resolve(&self.0, attempt, receipt).await
    }
}
