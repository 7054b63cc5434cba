//! `clickhousewriter`. See [`commit`] for how a split is hidden, and shown once.

mod changes;
mod commit;
mod insertion;
mod mode;
mod overwrite;
mod stale;
mod steps;
mod writer;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::{Attempt, Outcome, Receipt, Step};
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::database::Url;
use drover_connector_api::sql::{Login, Name, Resolution, Resolver, Syntax, WriterKeys};
use drover_connector_api::staging::Staging;
use drover_connector_api::{Context, Gate, Moment, Sink, SinkSession, Table, Target, WriteRequest, Writer, Writes};

use self::insertion::{Conversion, Insertion};
use self::mode::Mode;
use self::stale::StaleRows;
pub use self::steps::refuse_filled;
use self::writer::SplitWriter;
use super::address::Address;
use super::definition::Definition;
use super::link::Link;
use super::settings::Purpose;
use super::{SYNTAX, locate};

pub fn sink(params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    let login = Login::read(params);
    let keys = WriterKeys::read(params, SYNTAX, login.clone(), |url| Address::parse(url, &login, &context.files));
    if params.flag("dryRun") == Some(true) {
        params.refuse("dryRun", "use `drover check` for a run that changes nothing");
    }
    let mode = Mode::read(params, keys.write_mode.as_ref());
    ClickHouseSink::boxed(keys, mode, params.flag("nullAsDefault").unwrap_or(false), context)
}

pub fn sink_for_features(keys: WriterKeys<Url>, context: &Context) -> Result<Box<dyn Sink>> {
    let (login, mode) = (keys.login.clone(), keys.merges_on.clone().map_or(Mode::Insert, Mode::Replace));
    ClickHouseSink::boxed(keys.parse(|url| Address::parse(url, &login, &context.files))?, mode, false, context)
}

struct ClickHouseSink(Arc<Shared>);

struct Shared {
    keys: WriterKeys<Address>,
    mode: Mode,
    conversion: Conversion,
    reader_lists_no_columns: bool,
}

impl ClickHouseSink {
    fn boxed(keys: WriterKeys<Address>, mode: Mode, null_as_default: bool, context: &Context) -> Result<Box<dyn Sink>> {
        let rules = Rules::new(&context.settings.column)?;
        let conversion = Conversion { rules, null_as_default, empty_as_null: keys.empty_as_null };
        let reader_lists_no_columns = context.reader_lists_no_columns;
        Ok(Box::new(Self(Arc::new(Shared { keys, mode, conversion, reader_lists_no_columns }))))
    }

    fn new_session(&self) -> Session {
        Session { sink: self.0.clone(), links: HashMap::new() }
    }
}

impl Shared {
    async fn open(&self, connection: usize) -> Result<Link> {
        let address = self.keys.connections.get(connection).ok_or_else(|| Error::internal("no such connection"))?;
        Link::open(&address.value, Purpose::Write).await.map_err(|error| error.context(&address.place))
    }

    fn stale_rows(&self, table: &Definition) -> Option<StaleRows> {
        StaleRows::of(table).filter(|_| self.mode.merges_rows())
    }

    /// `names` are those that the writer lists.
    fn insertion(
        &self,
        link: &Link,
        table: &Definition,
        names: Option<&[String]>,
        source: &Table,
    ) -> Result<Insertion> {
        let columns = insertion::choose_columns(table, names, &source.schema, self.reader_lists_no_columns)?;
        self.mode.check(table, &columns)?;
        Insertion::new(columns, &source.schema, &link.server, &self.conversion)
    }
}

fn missing(table: &str) -> Error {
    Error::user(format!("there is no table {table}, or the account has no right on it"))
}

struct Session {
    sink: Arc<Shared>,
    /// By their places among the connections.
    links: HashMap<usize, Link>,
}

impl Session {
    async fn link(&mut self, connection: usize) -> Result<&mut Link> {
        Ok(match self.links.entry(connection) {
            Entry::Occupied(link) => link.into_mut(),
            Entry::Vacant(room) => room.insert(self.sink.open(connection).await?),
        })
    }

    async fn check_table(&mut self, place: usize, sources: &[Table], moment: Moment, found: &mut Target) -> Result<()> {
        let sink = self.sink.clone();
        let (keys, target) = (&sink.keys, &sink.keys.tables[place]);
        let link = self.link(target.connection).await?;
        steps::check(link, keys.pre_sql(target).iter().chain(&keys.post_sql(target))).await?;
        let at_table = |error: Error| error.context(&target.place);
        let table = match Definition::read(&mut link.probe(), &target.name).await.map_err(at_table)? {
            None if keys.may_be_created(target, moment) => return Ok(()),
            None => return Err(at_table(missing(&target.name))),
            Some(_) if keys.may_be_altered(target, moment) => return Ok(()),
            Some(table) => table,
        };
        // A sync file's check has no sources, and its mode must still suit the table.
        let all: Vec<_> = table.columns.iter().map(|column| column.typed.clone()).collect();
        sink.mode.check(&table, &all).map_err(at_table)?;
        for source in if keys.tables.len() == 1 { sources } else { sources.get(place..=place).unwrap_or(&[]) } {
            let insertion = sink.insertion(link, &table, keys.columns.value.as_deref(), source).map_err(at_table)?;
            if moment == Moment::BeforePreparing && (table.stores_rows() || table.engine == "Distributed") {
                // An insert of no rows proves the account's right. Other engines might make an empty file of it.
                link.execute(&insertion.statement(&table.name)).await.map_err(at_table)?;
            }
            if found.columns.is_empty() {
                found.fields = insertion.columns().map(|column| column.field(&link.server.zone)).collect();
                found.columns = insertion.columns().map(|one| (one.name.clone(), one.declared.clone())).collect();
            }
        }
        found.notes.extend(table.why_not_staged().map(|why| {
            format!("each split is inserted into {} at its end, with no staging table, since {why}", target.name)
        }));
        if !sink.mode.merges_rows() && table.combines_rows() {
            found.notes.push(format!("{} is a {}, so rows with one sorting key become one", target.name, table.engine));
        } else if sink.stale_rows(&table).is_some() {
            if moment == Moment::BeforePreparing {
                stale::rehearse(link, &table).await.map_err(at_table)?;
            }
            if !table.keeps_keys_together() {
                // Two splits that commit at once could each put one key in a partition of its own.
                found.max_channels = Some(1);
                found.notes.push(format!("one channel writes {}, since its keys may change partitions", target.name));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        let sink = self.sink.clone();
        let (target, columns) = sink.keys.target_for(request.split)?;
        let link = self.link(target.connection).await?;
        let table = Definition::read(&mut link.probe(), &target.name).await?.ok_or_else(|| missing(&target.name))?;
        let source = Table { name: String::new(), schema: request.layout.schema.clone() };
        let insertion = sink.insertion(link, &table, columns.value.as_deref(), &source);
        let insertion = insertion.map_err(|error| error.context(&target.place))?;
        let stale_rows = sink.stale_rows(&table);
        Ok(Box::new(SplitWriter::new((&*link, target.connection), table, insertion, stale_rows, &request)))
    }

    async fn step(&mut self, attempt: &Attempt, step: &Step, _: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        steps::run(self, attempt, step, gate).await
    }
}

#[async_trait]
impl Resolver for Shared {
    fn syntax(&self) -> Syntax {
        SYNTAX
    }

    async fn resolve(&self, connection: usize, names: &[Name]) -> Result<Resolution> {
        locate::resolve(&self.open(connection).await?, names).await
    }
}

#[async_trait]
impl Sink for ClickHouseSink {
    async fn locate(&self) -> Result<Writes> {
        self.0.keys.locate(&*self.0, self.0.mode.merges_rows()).await
    }

    async fn check(&self, tables: &[Table], moment: Moment) -> Result<Target> {
        let (keys, mut session) = (&self.0.keys, self.new_session());
        keys.check_pairing(tables.len())?;
        let mut target = Target {
            before: keys.pre_stages()?,
            after: keys.post_stages()?,
            merges_rows: self.0.mode.merges_rows(),
            ..Target::default()
        };
        for place in 0..keys.tables.len() {
            session.check_table(place, tables, moment, &mut target).await?;
        }
        Ok(target)
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        Ok(Box::new(self.new_session()))
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        commit::resolve(&self.0, attempt, receipt).await
    }

    fn staging(&self) -> Option<&dyn Staging> {
        Some(self)
    }
}
