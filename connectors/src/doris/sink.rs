//! `doriswriter` and `starrockswriter`. A split is one load, which stays hidden until its commit.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use drover_common::work::{Attempt, Outcome, Receipt, Step};
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::sql::{
    Login, Name, Resolution, Resolver, Syntax, TargetTable, WriterKeys, split_write_mode, unquote,
};
use drover_connector_api::{
    Batch, Context, Gate, Moment, Prepared, Rejects, Sink, SinkSession, Table, Target, WriteRequest, Writer, Writes,
    columns,
};

use super::address::Address;
use super::commit::{Commit, Loads};
use super::definition::Definition;
use super::encode::Encoder;
use super::front::FrontEnd;
use super::keys::LoadOptions;
use super::load::Load;
use super::{System, locate, steps};
use crate::mysql::wire::Client;

struct LoadSink(Arc<Shared>);

struct Shared {
    keys: WriterKeys<Address>,
    address: Address,
    options: LoadOptions,
    rules: Rules,
    matches_by_name: bool,
}

pub fn sink(system: System, params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    let listed = params.texts("loadUrl");
    let parse = |url: &str| Address::parse(system, url, &context.files);
    let mut keys = WriterKeys::read(params, Syntax::Mysql, Login::read(params), parse);
    let options = LoadOptions::read(params);
    if !keys.empty_as_null {
        params.refuse("emptyAsNull", "cannot be false for this writer");
    }
    if let Some(mode) = &keys.write_mode {
        let (verb, key) = split_write_mode(&mode.value);
        match verb.as_str() {
            "insert" => {}
            "update" | "upsert" | "replace" => keys.merges_on = Some(key.map(unquote).collect()),
            _ => params.refuse("writeMode", "must be insert or update; empty a table with TRUNCATE TABLE in preSql"),
        }
    }
    match &mut keys.connections[..] {
        [] => return Err(params.error("connection", "needs a jdbcUrl, by which Drover reads the table's types")),
        [_] if listed.is_empty() => {}
        [only] => only.value = only.value.clone().loading_at(&listed).map_err(|why| params.error("loadUrl", why))?,
        _ => return Err(params.error("connection", "takes one entry")),
    }
    sink_of(keys, options, context)
}

pub fn sink_of(keys: WriterKeys<Address>, options: LoadOptions, context: &Context) -> Result<Box<dyn Sink>> {
    let address = keys.connections.first().ok_or_else(|| Error::internal("a writer has no URL"))?.value.clone();
    // A new table has its key first, and so may have another order than the source.
    let matches_by_name = context.reader_lists_no_columns || keys.create_table;
    let rules = Rules::new(&context.settings.column)?;
    Ok(Box::new(LoadSink(Arc::new(Shared { keys, address, options, rules, matches_by_name }))))
}

impl Shared {
    async fn connect(&self) -> Result<Client> {
        self.address.connect(&self.keys.login).await.map_err(|error| error.context(&self.keys.connections[0].place))
    }

    async fn describe(&self, client: &mut Client, table: &TargetTable) -> Result<Definition> {
        let name = self.address.table(&table.name).map_err(|error| error.context(&table.place))?;
        Definition::read(self.address.system, client, name).await
    }

    /// The column that takes each of the source's.
    fn names(&self, table: &Definition, listed: Option<&Vec<String>>, source: &SchemaRef) -> Result<Vec<String>> {
        if let Some(listed) = listed {
            return Ok(listed.iter().map(|name| unquote(name)).collect());
        }
        let all: Vec<&str> =
            table.columns.iter().filter(|one| !one.is_generated).map(|one| one.name.as_str()).collect();
        let order = match all.len() == source.fields().len() {
            true => columns::order(self.matches_by_name, source, &all)?,
            false => (0..all.len()).collect(),
        };
        Ok(order.into_iter().map(|place| all[place].to_owned()).collect())
    }

    fn check_key(&self, table: &Definition) -> Result<()> {
        let (name, own) = (&table.name, table.key().join(", "));
        match &self.keys.merges_on {
            Some(_) if own.is_empty() => {
                Err(Error::user(format!("{name} has no UNIQUE KEY or PRIMARY KEY, so its rows cannot be replaced")))
            }
            Some(key) if !key.is_empty() && !table.has_key(key) => {
                Err(Error::user(format!("{name} replaces rows by its key ({own}), and not by ({})", key.join(", "))))
            }
            Some(_) if !self.options.names_sequence() => table.refuse_sequence(
                "If you want that, use the mode append, or name the column in loadProps as function_column.sequence_col",
            ),
            _ => Ok(()),
        }
    }

    /// A load replaces whole rows. A job that asks for an update expects the other columns to keep their values.
    fn check_whole_rows(&self, table: &Definition, names: &[String]) -> Result<()> {
        let places = table.places_for_load(names)?;
        let mut left =
            table.columns.iter().enumerate().filter(|(place, one)| !one.is_generated && !places.contains(place));
        match left.next() {
            Some((_, column)) if self.keys.merges_on.is_some() && !self.options.is_partial() => {
                Err(Error::user(format!(
                    "a load replaces whole rows, and would erase {}.{}, which is not written",
                    table.name, column.name
                )))
            }
            _ => Ok(()),
        }
    }

    fn check_table(&self, table: &Definition, sources: &[&Table], found: &mut Target) -> Result<()> {
        self.check_key(table)?;
        let listed = &self.keys.columns;
        for source in sources {
            let names = self.names(table, listed.value.as_ref(), &source.schema)?;
            Encoder::new(table, &names, &source.schema, &self.rules).map_err(|error| error.context(&listed.place))?;
            self.check_whole_rows(table, &names)?;
            if found.columns.is_empty() {
                for column in table.places_for_load(&names)?.into_iter().map(|place| &table.columns[place]) {
                    found.columns.push((column.name.clone(), column.declared.clone()));
                    found.fields.push(column.field());
                }
            }
        }
        let (name, key) = (&table.name, table.key().join(", "));
        found.merges_rows &= !key.is_empty();
        if table.is_aggregate {
            found.notes.push(format!("{name} is an aggregate table, which combines the rows that have one key"));
        } else if table.has_sequence {
            found.notes.push(format!("of the rows with one key ({key}), {name} keeps that with the highest sequence"));
        } else if !key.is_empty() && self.keys.merges_on.is_none() {
            found.notes.push(format!("in {name}, a row replaces the whole of any other with its key ({key})"));
        }
        Ok(())
    }

    /// Those in which an attempt may have begun a load.
    fn databases(&self) -> BTreeSet<String> {
        let of_tables = self.keys.tables.iter().filter_map(|table| Some(self.address.table(&table.name).ok()?.0));
        of_tables.chain(self.address.sql.database.clone()).collect()
    }
}

#[async_trait]
impl Resolver for Shared {
    fn syntax(&self) -> Syntax {
        Syntax::Mysql
    }

    async fn resolve(&self, _: usize, names: &[Name]) -> Result<Resolution> {
        locate::resolve(&self.address, self.connect().await?, names).await
    }
}

#[async_trait]
impl Sink for LoadSink {
    async fn locate(&self) -> Result<Writes> {
        let (shared, mut merges_rows) = (&*self.0, true);
        if shared.keys.merges_on.is_none() {
            let mut client = shared.connect().await?;
            for table in &shared.keys.tables {
                merges_rows &= !shared.describe(&mut client, table).await?.key().is_empty();
            }
        }
        shared.keys.locate(shared, merges_rows).await
    }

    async fn check(&self, tables: &[Table], moment: Moment) -> Result<Target> {
        let (shared, keys) = (&*self.0, &self.0.keys);
        keys.check_pairing(tables.len())?;
        let mut client = shared.connect().await?;
        let (before, after) = (keys.pre_stages()?, keys.post_stages()?);
        let mut found = Target { before, after, merges_rows: true, ..Target::default() };
        for (place, table) in keys.tables.iter().enumerate() {
            let definition = shared.describe(&mut client, table).await?;
            // `*` stands for the tables that the splits name.
            if table.name == "*" || definition.columns.is_empty() && keys.may_be_created(table, moment) {
                continue;
            }
            let sources = tables.iter().enumerate().filter(|(source, _)| keys.target_of(*source) == place);
            let sources: Vec<&Table> = sources.map(|(_, source)| source).collect();
            let checked = definition.existing().and_then(|table| shared.check_table(&table, &sources, &mut found));
            if !keys.may_be_altered(table, moment) {
                checked.map_err(|error| error.context(&table.place))?;
            }
        }
        let front = FrontEnd::new(&shared.address, &keys.login)?;
        for database in shared.databases() {
            front.check(&database).await?;
        }
        Ok(found)
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        let front = FrontEnd::new(&self.0.address, &self.0.keys.login)?;
        Ok(Box::new(Session { shared: self.0.clone(), front, client: None }))
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        let shared = &*self.0;
        let front = FrontEnd::new(&shared.address, &shared.keys.login)?;
        let loads_of = |database: &str, batch| Loads::new(database, &shared.options.label_prefix, attempt, batch);
        match receipt.map(Commit::of).transpose()? {
            Some(Commit::Loads(loads)) => {
                loads_of(&loads.database, loads.batch + 1).abort_all(&front).await?;
                loads.settle(&front).await
            }
            Some(Commit::Repeatable) => Ok(Outcome::Aborted),
            Some(Commit::Statements) => Ok(Outcome::Unknown),
            None => {
                for database in shared.databases() {
                    loads_of(&database, 0).abort_all(&front).await?;
                }
                Ok(Outcome::Aborted)
            }
        }
    }
}

struct Session {
    shared: Arc<Shared>,
    front: FrontEnd,
    client: Option<Client>,
}

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        let shared = &*self.shared;
        let client = match &mut self.client {
            Some(client) => client,
            none => none.insert(shared.connect().await?),
        };
        let (target, listed) = shared.keys.target_for(request.split)?;
        let table = shared.describe(client, &target).await?.existing()?;
        let names = shared.names(&table, listed.value.as_ref(), &request.layout.schema)?;
        shared.check_key(&table)?;
        shared.check_whole_rows(&table, &names)?;
        let encoder = Encoder::new(&table, &names, &request.layout.schema, &shared.rules)?;
        let loads = Loads::new(&table.database, &shared.options.label_prefix, request.attempt, 0);
        let load = Load::new(&self.front, &table, &encoder.names(), loads.label(0), &shared.options.headers)?;
        Ok(Box::new(SplitWriter { front: &self.front, encoder, load, loads }))
    }

    async fn step(&mut self, _: &Attempt, step: &Step, _: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        steps::run(&self.shared.keys, &self.shared.address, self.shared.connect().await?, step, gate).await
    }
}

struct SplitWriter<'a> {
    front: &'a FrontEnd,
    encoder: Encoder,
    load: Load,
    loads: Loads,
}

#[async_trait]
impl Writer for SplitWriter<'_> {
    fn native(&self) -> Option<&'static str> {
        None
    }

    fn receipt_in_advance(&self) -> Option<Receipt> {
        None
    }

    async fn write(&mut self, batch: Batch, rejects: &mut Rejects) -> Result<()> {
        let batch = batch.into_arrow()?;
        self.encoder.encode(&batch, rejects, |row| self.load.push(row.members, b""))?;
        self.load.send_if_full().await
    }

    async fn prepare(&mut self, _: &mut Rejects) -> Result<Prepared> {
        let rows = self.load.prepare().await?;
        self.loads.prepared.extend((rows > 0).then_some(0));
        Ok(Prepared { receipt: Commit::Loads(self.loads.clone()).receipt()?, rows })
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.loads.commit(self.front).await
    }
}
