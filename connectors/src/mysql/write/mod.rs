//! `mysqlwriter`.

mod changes;
mod chunk;
pub(super) mod column;
mod commit;
mod encode;
mod instants;
mod json;
mod keys;
mod labels;
mod link;
mod mode;
mod raw_text;
mod script;
mod staging;
mod statements;
mod steps;
mod table;
mod triggers;
mod writer;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_common::job::ErrorLimit;
use drover_common::work::{Attempt, Outcome, Receipt, Step};
use drover_common::{Error, ErrorKind, Params, Result};
use drover_connector_api::batch::{WITH_RAW_TEXT, WITH_ZERO_DATES};
use drover_connector_api::convert::Rules;
use drover_connector_api::database::{Script, Url};
use drover_connector_api::sql::{Located, Login, Syntax, TargetTable, WriterKeys};
use drover_connector_api::staging::Staging;
use drover_connector_api::{
    Context, Gate, Layout, Moment, Sink, SinkSession, Table, Target, WriteRequest, Writer, Writes,
};
use tokio::sync::OnceCell;

use super::address::Address;
use super::server::Server;
use super::wire::optional;
use super::zone;
use crate::mysql::quote;
use column::TargetColumn;
use commit::{CommitReceipt, Transaction};
use encode::Encoder;
use instants::Instants;
use keys::Identity;
use link::Link;
use mode::Mode;
use raw_text::{RawText, has_same_charset};
use statements::Statements;
use table::{Pair, Table as Described};
use writer::{Part, SplitWriter};

/// Building an index in `postSql` may take this long without a word from the server.
const STATEMENT_TIME: Duration = Duration::from_secs(7 * 24 * 3600);

struct MysqlSink(Arc<Shared>);

struct Shared {
    keys: WriterKeys<Address>,
    /// One for each of the keys' connections.
    servers: Vec<Arc<Server>>,
    /// For each server, the names of the tables that foreign keys refer to, in lower case.
    parents: Vec<OnceCell<HashSet<String>>>,
    mode: Mode,
    rules: Rules,
    reader_lists_no_columns: bool,
    error_limit: ErrorLimit,
}

pub fn sink(params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    let keys = WriterKeys::read(params, Syntax::Mysql, Login::read(params), |url| Address::parse(url, &context.files));
    let mode = Mode::read(params, keys.write_mode.as_ref());
    sink_of(keys, mode, context)
}

pub fn inserting_sink(keys: WriterKeys<Url>, context: &Context) -> Result<Box<dyn Sink>> {
    let mode = if keys.merges_on.is_some() { Mode::Update(None) } else { Mode::Insert };
    sink_of(keys.parse(|url| Address::parse(url, &context.files))?, mode, context)
}

fn sink_of(keys: WriterKeys<Address>, mode: Mode, context: &Context) -> Result<Box<dyn Sink>> {
    Ok(Box::new(MysqlSink(shared(keys, mode, context)?)))
}

fn shared(keys: WriterKeys<Address>, mode: Mode, context: &Context) -> Result<Arc<Shared>> {
    let rules = Rules::new(&context.settings.column)?;
    // A URL's later hosts are replicas, and a job must not be spread over them.
    let server = |Located { value, place }: &Located<Address>| {
        Server::new(
            Located { value: value.for_each_host().take(1).collect(), place: place.clone() },
            &keys.login,
            rules.stated_zone(),
        )
    };
    let servers = keys.connections.iter().map(server).collect();
    let parents = keys.connections.iter().map(|_| OnceCell::new()).collect();
    let (reader_lists_no_columns, error_limit) = (context.reader_lists_no_columns, context.settings.error_limit);
    Ok(Arc::new(Shared { keys, servers, parents, mode, rules, reader_lists_no_columns, error_limit }))
}

impl Shared {
    async fn describe(
        &self,
        link: &mut Link,
        target: &TargetTable,
        listed: &Located<Option<Vec<String>>>,
    ) -> Result<Described> {
        let mut table = Described::describe(link.client(), target, listed, &self.mode).await?;
        if let (Mode::Replace, Some((_, name))) = (&self.mode, quote::schema_and_name(&target.name)) {
            let targets =
                if self.keys.tables.is_empty() { std::slice::from_ref(target) } else { &self.keys.tables[..] };
            let read = table::parents(link.client(), targets);
            table.has_children =
                self.parents[target.connection].get_or_try_init(|| read).await?.contains(&name.to_lowercase());
        }
        Ok(table)
    }

    /// The key that rows are matched by; none under `insert`.
    fn identity(&self, table: &Described) -> Result<Identity> {
        let written: Vec<&TargetColumn> = table.columns().iter().collect();
        if let Some(key) = &self.keys.merges_on {
            let key: Vec<String> = key.iter().map(|name| super::quote::name(name)).collect();
            return Identity::choose(&table.keys, &written, &key, &self.keys.exact_texts)
                .map_err(|error| error.context(&table.name));
        }
        let Some(text) = self.keys.write_mode.as_ref().filter(|_| self.mode != Mode::Insert) else {
            return Ok(Identity::default());
        };
        let identity = Identity::choose(&table.keys, &written, &mode::key_columns(&text.value), &[]);
        identity.map_err(|error| error.context(&table.name).context(&text.place))
    }

    /// How rows of this layout are written into a table.
    async fn part(&self, link: &mut Link, table: &Described, pairs: Vec<Pair>, layout: &Layout) -> Result<Part> {
        let identity = self.identity(table)?;
        let raw_text = RawText::agree(layout, &pairs, &mut link.connection).await?;
        let is_raw =
            |(source, column): &Pair| raw_text.is_some() && has_same_charset(layout.schema.field(*source), column);
        let statements = Statements::new(table, &pairs, is_raw, &self.mode, &identity)?;
        let native = match raw_text {
            Some(_) => Some(WITH_RAW_TEXT),
            None => layout.native.contains(&WITH_ZERO_DATES).then_some(WITH_ZERO_DATES),
        };
        let encoder = Encoder {
            instants: Instants::of(&pairs, &self.rules, &mut link.connection).await?,
            schema: layout.schema.clone(),
            rules: self.rules.clone(),
            empty_as_null: self.keys.empty_as_null,
            keeps_point_zero: link.keeps_point_zero,
            lacks_triggers: None,
            pairs,
            raw_text,
            identity,
        };
        let name = format!("writing {} at {}", table.name, link.connection.address);
        Ok(Part { encoder, statements, native, mode: self.mode.clone(), table: table.name.clone(), name })
    }

    async fn check_table(
        &self,
        link: &mut Link,
        table: &TargetTable,
        sources: &[Table],
        target: &mut Target,
    ) -> Result<()> {
        let described = self.describe(link, table, &self.keys.columns).await?;
        let target_columns = |source: &Table| described.target_columns(&source.schema, self.reader_lists_no_columns);
        let first_columns = sources.iter().map(target_columns).collect::<Result<Vec<_>>>()?.into_iter().next();
        described.check_required(link.client()).await?;
        let identity = self.identity(&described)?;
        if let Some(target_columns) = &first_columns {
            let statements =
                Statements::new(&described, &table::pairs(target_columns.clone()), |_| false, &self.mode, &identity)?;
            link.client().describe(&statements.sample()).await.map_err(|failure| failure.at(&table.place))?;
        }
        if target.columns.is_empty() {
            let columns = first_columns.as_deref().unwrap_or(described.columns());
            target.columns = columns.iter().map(|column| (column.name.clone(), column.declared.clone())).collect();
            target.fields = columns.iter().map(TargetColumn::field).collect();
        }
        if described.refers_to_itself {
            // A row's parent must be committed, or in its own transaction.
            (target.keep_order, target.max_channels) = (true, Some(1));
        }
        let probe = format!("drover-{}", uuid::Uuid::new_v4());
        let has_xa = link.keeps_prepared && optional(commit::try_name(link.client(), &probe).await)?.is_some();
        let if_cut_off = if self.mode != Mode::Insert { "is written again" } else { "stops the job" };
        let has_counter = described.columns().iter().any(|column| column.auto_increment);
        let notes = [
            (link.can_load && link.loads_in_turn && has_counter).then(|| {
                "loads take turns on AUTO_INCREMENT; with innodb_autoinc_lock_mode=2 channels would write at once".into()
            }),
            (!described.transactional).then(|| {
                format!("a target is a view or has no transactions: rows go one at a time, and a split that is cut off {if_cut_off}")
            }),
            (!has_xa).then(|| format!("the target server keeps no XA transactions: a commit that is cut off {if_cut_off}")),
            link.durability_note.map(str::to_owned),
            (!link.can_load).then(|| "rows are written by INSERT; with local_infile on, LOAD DATA would be faster".into()),
        ];
        target.notes.extend(notes.into_iter().flatten());
        Ok(())
    }

    /// Whether a table's fault may be gone once `createTable` and `preSql` have run.
    async fn may_be_mended(&self, link: &mut Link, table: &TargetTable, moment: Moment) -> Result<bool> {
        Ok(self.keys.may_be_altered(table, moment)
            || self.keys.may_be_created(table, moment) && table::is_missing(link.client(), table).await?)
    }
}

#[async_trait]
impl Sink for MysqlSink {
    async fn locate(&self) -> Result<Writes> {
        self.0.keys.locate(&super::locate::Servers(&self.0.servers), self.0.mode != Mode::Insert).await
    }

    async fn check(&self, tables: &[Table], moment: Moment) -> Result<Target> {
        let Shared { keys, servers, .. } = &*self.0;
        keys.check_pairing(tables.len())?;
        let mut target = Target { before: keys.pre_stages()?, after: keys.post_stages()?, ..Target::default() };
        target.merges_rows = !matches!(self.0.mode, Mode::Insert);
        let mut kept = None;
        for (place, table) in keys.tables.iter().enumerate() {
            let link = Link::reuse(&servers[table.connection], &mut kept).await?;
            let link = kept.insert(link);
            for list in [keys.pre_sql(table), keys.post_sql(table)] {
                steps::check(&list)?;
                zone::refuse_inexact_sql(&mut link.connection, &table.name, &list.iter().collect::<Vec<_>>()).await?;
            }
            let sources = if keys.tables.len() == 1 { tables } else { tables.get(place..=place).unwrap_or_default() };
            if let Err(error) = self.0.check_table(link, table, sources, &mut target).await
                && !(error.kind() == ErrorKind::User && self.0.may_be_mended(link, table, moment).await?)
            {
                return Err(error);
            }
        }
        target.notes = std::mem::take(&mut target.notes).into_iter().collect::<BTreeSet<_>>().into_iter().collect();
        Ok(target)
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        Ok(Box::new(Session { sink: self.0.clone(), kept: None, described: None }))
    }

    fn staging(&self) -> Option<&dyn Staging> {
        Some(self)
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        let Some(pending) = receipt.map(Receipt::decode::<CommitReceipt>).transpose()? else {
            // Nothing tells where the attempt was writing.
            for server in &self.0.servers {
                commit::resolve(&mut Link::open(server).await?, attempt, None).await?;
            }
            return Ok(Outcome::Aborted);
        };
        let server =
            self.0.servers.get(pending.connection).ok_or_else(|| Error::internal("a receipt has no connection"))?;
        commit::resolve(&mut Link::open(server).await?, attempt, Some((&pending, receipt.map_or(0, commit::batch_of))))
            .await
    }
}

type Written = (usize, String, Option<Vec<String>>);

struct Session {
    sink: Arc<Shared>,
    kept: Option<Link>,
    /// The last table written, by its connection, its name and the columns listed.
    described: Option<(Written, Described)>,
}

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        let Shared { keys, servers, mode, reader_lists_no_columns, .. } = &*self.sink;
        let (target, listed) = &keys.target_for(request.split)?;
        let place = (target.connection, target.name.clone(), listed.value.clone());
        let mut link = Link::reuse(&servers[target.connection], &mut self.kept).await?;
        let table = match self.described.take() {
            Some((known, table)) if known == place => table,
            _ => self.sink.describe(&mut link, target, listed).await?,
        };
        let table = &self.described.insert((place, table)).1;
        let pairs = table::pairs(table.target_columns(&request.layout.schema, *reader_lists_no_columns)?);
        let part = self.sink.part(&mut link, table, pairs, request.layout).await?;
        let pending =
            CommitReceipt { connection: target.connection, prepared_on: None, repeatable: *mode != Mode::Insert };
        let transaction = Transaction::begin(&mut link, request.attempt, table.transactional, pending).await;
        let transaction = transaction.map_err(|failure| failure.at(&part.name))?;
        Ok(Box::new(SplitWriter {
            sink: Some(&self.sink),
            ..SplitWriter::new(part, link, transaction, &mut self.kept)
        }))
    }

    async fn step(&mut self, attempt: &Attempt, step: &Step, _: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        self.described = None;
        if let Some(script) = Script::of(step)? {
            return script::run(&self.sink, attempt, &script, gate).await;
        }
        steps::run(&self.sink, attempt, &self.sink.keys.statement(step)?, gate).await
    }
}
