//! Applies batches of changes, each as one XA transaction.
//!
//! A changed row is deleted and loaded again, or loaded over the old one, since the server does those in bulk. Foreign
//! keys are not checked, so tables may come in any order, and nothing cascades but the changes that ask for it.

mod deletes;
mod in_place;
mod literals;
mod updates;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::{Attempt, Receipt, Stage, StageKind};
use drover_common::{Error, Result};
use drover_connector_api::changes::{Applier, ChangeTarget, ChangedRows, ChangedTable, TableChanges};
use drover_connector_api::database::Access;
use drover_connector_api::schema::Column;
use drover_connector_api::sql::{Located, TargetTable};
use drover_connector_api::{Batch, BatchLimit, ReadRequest, Rejects, Writer};

use self::literals::Literals;
use super::commit::{self, Transaction};
use super::link::Link;
use super::mode::Mode;
use super::table::{self, Table};
use super::writer::{Part, SplitWriter};
use super::{Shared, shared};
use crate::mysql::address::Address;
use crate::mysql::database::alter;
use crate::mysql::wire::optional;
use crate::mysql::{Mysql, quote};

/// Without the last two, a server would read the whole table for a long list of keys.
const SETTINGS: [&str; 3] = [
    "SET foreign_key_checks = 0, sql_safe_updates = 0",
    "SET range_optimizer_max_mem_size = 0",
    "SET in_predicate_conversion_threshold = 0",
];

#[async_trait]
impl ChangeTarget for Mysql {
    async fn hold_back(&self, target: &Access, after: &mut Vec<Stage>) -> Result<Vec<Stage>> {
        let mut link = Link::open(&sink_of(target, Mode::Insert)?.servers[0]).await?;
        let probe = format!("drover-{}", uuid::Uuid::new_v4());
        if !link.keeps_prepared || optional(commit::try_name(link.client(), &probe).await)?.is_none() {
            return Err(Error::user(
                "the target keeps no XA transactions, by which each change is applied once; that takes MySQL 5.7.7 or \
                 MariaDB 10.5.2, without Galera",
            ));
        }
        Ok(after.extract_if(.., |stage| stage.kind == StageKind::Triggers).collect())
    }

    async fn alter_column(&self, target: &Access, table: &str, column: &Column, is_new: bool) -> Result<Vec<String>> {
        Ok(vec![if is_new {
            alter::add_column(table, column)
        } else {
            alter::widen_column(target, table, column).await?
        }])
    }

    fn advance_counter(&self, table: &str, column: &str, next: i128) -> Vec<String> {
        vec![match column {
            // One of MariaDB's sequences, which MySQL was not given.
            "" => format!("DO 0 /*M!100300 , SETVAL({table}, {next}, 0) */"),
            _ => format!("ALTER TABLE {table} AUTO_INCREMENT = {}", next.max(1)),
        }]
    }

    async fn applier(&self, target: &Access) -> Result<Box<dyn Applier>> {
        let (sink, replacing) = (sink_of(target, Mode::Insert)?, sink_of(target, Mode::Replace)?);
        let mut link = Link::open(&sink.servers[0]).await?;
        link.client().execute(SETTINGS[0]).await?;
        for setting in &SETTINGS[1..] {
            optional(link.client().execute(setting).await)?;
        }
        let (link, (tables, replaced)) = (Some(link), Default::default());
        Ok(Box::new(Batches { sink, replacing, link, transaction: None, is_tagged: false, tables, replaced }))
    }
}

fn sink_of(target: &Access, mode: Mode) -> Result<Arc<Shared>> {
    shared(target.writer_keys()?.parse(|url| Address::parse(url, &target.context.files))?, mode, &target.context)
}

struct Batches {
    sink: Arc<Shared>,
    replacing: Arc<Shared>,
    /// These two are lent to the writer of a table's new rows.
    link: Option<Link>,
    transaction: Option<Transaction>,
    is_tagged: bool,
    tables: HashMap<String, Arc<Table>>,
    /// Each table as `replacing` sees it, if its rows are replaced in place.
    replaced: HashMap<ChangedTable, Option<Arc<Table>>>,
}

impl Batches {
    fn link(&mut self) -> Result<&mut Link> {
        self.link.as_mut().ok_or_else(|| Error::internal("an applier was used after an error"))
    }

    fn take_transaction(&mut self) -> Result<Transaction> {
        self.transaction.take().ok_or_else(|| Error::internal("no batch has begun"))
    }

    async fn table(&mut self, sql: &str) -> Result<Arc<Table>> {
        if let Some(table) = self.tables.get(sql) {
            return Ok(table.clone());
        }
        let table = Table::describe(self.link()?.client(), &named(sql), &Located::default(), &Mode::Insert).await?;
        if !table.transactional {
            return Err(Error::user(format!("{sql} has no transactions in the target; make it an InnoDB table")));
        }
        Ok(self.tables.entry(sql.to_owned()).or_insert(table.into()).clone())
    }

    async fn replaced(&mut self, changed: &ChangedTable) -> Result<Option<Arc<Table>>> {
        if let Some(known) = self.replaced.get(changed) {
            return Ok(known.clone());
        }
        let (table, sink) = (self.table(&changed.sql).await?, self.replacing.clone());
        let link = self.link()?;
        let table = match !changed.key.is_empty() && in_place::suits(link.client(), &table, &changed.key).await? {
            true => Some(Arc::new(sink.describe(link, &named(&changed.sql), &Located::default()).await?)),
            false => None,
        };
        self.replaced.insert(changed.clone(), table.clone());
        Ok(table)
    }

    /// It has the link and the transaction until [`Self::finish`].
    fn writer<'a>(&mut self, part: Part, kept: &'a mut Option<Link>) -> Result<SplitWriter<'a>> {
        let link = self.link.take().ok_or_else(|| Error::internal("an applier was used after an error"))?;
        Ok(SplitWriter::new(part, link, self.take_transaction()?, kept))
    }

    async fn finish(&mut self, mut writer: SplitWriter<'_>, rejects: &mut Rejects) -> Result<()> {
        writer.flush(rejects).await?;
        (self.link, self.transaction) = (Some(writer.link), Some(writer.transaction));
        Ok(())
    }

    async fn replace(&mut self, table: &Table, key: usize, rows: ChangedRows, rejects: &mut Rejects) -> Result<()> {
        let (sink, mut kept, mut batches) = (self.replacing.clone(), None, Vec::new());
        let mut literals = Literals::open(&sink, self.link()?, table, rows).await?;
        while let Some(batch) = literals.next_batch(rejects).await? {
            let keys = literals.constants(batch.clone(), key, rejects)?;
            in_place::refuse_missing(self.link()?.client(), table, &literals.columns[..key], &keys).await?;
            batches.push(batch);
        }
        let mut writer = self.writer(literals.part, &mut kept)?;
        for batch in batches {
            writer.write(Batch::Arrow(batch), rejects).await?;
        }
        self.finish(writer, rejects).await
    }

    async fn insert(&mut self, table: &Table, mut rows: ChangedRows, rejects: &mut Rejects) -> Result<()> {
        let (sink, mut kept) = (self.sink.clone(), None);
        let pairs = table::pairs(named_columns(table, &rows.columns)?);
        let part = sink.part(self.link()?, table, pairs, &rows.reader.layout()).await?;
        let mut writer = self.writer(part, &mut kept)?;
        let (native, limit) = (writer.native(), BatchLimit::default());
        while let Some(batch) = rows.reader.next(ReadRequest { native, limit, rejects }).await? {
            writer.write(batch, rejects).await?;
        }
        self.finish(writer, rejects).await
    }
}

fn named(sql: &str) -> TargetTable {
    TargetTable { connection: 0, name: sql.to_owned(), place: "the target".to_owned() }
}

/// Invisible ones too.
fn named_columns(table: &Table, names: &[String]) -> Result<Vec<super::column::TargetColumn>> {
    let quoted: Vec<String> = names.iter().map(|name| quote::name(name)).collect();
    table::pick(&[table.columns(), &table.omitted[..]].concat(), &quoted).map_err(|error| error.context(&table.name))
}

fn missing_rows(table: &Table) -> Error {
    Error::user(format!(
        "{} in the target lacks a row that the source has changed, so something else has written there. Copy the tables again: use --release, and then --overwrite",
        table.name
    ))
}

#[async_trait]
impl Applier for Batches {
    async fn begin(&mut self, attempt: &Attempt, batch: u64) -> Result<()> {
        // The tag stays between batches, so that a frozen worker's session is ended before it prepares another.
        if !std::mem::replace(&mut self.is_tagged, true) {
            self.link()?.connection.tag(&attempt.to_string()).await?;
        }
        self.transaction = Some(Transaction::begin_batch(self.link()?, attempt, batch).await?);
        Ok(())
    }

    async fn prefers_updates(&mut self, table: &ChangedTable) -> Result<bool> {
        Ok(self.replaced(table).await?.is_some())
    }

    async fn truncate(&mut self, table: &ChangedTable) -> Result<()> {
        // `TRUNCATE` would commit.
        let emptied = self.link()?.client().execute(&format!("DELETE FROM {}", table.sql)).await;
        emptied.map(drop).map_err(|failure| failure.at(&table.sql))
    }

    async fn apply(&mut self, changed: &ChangedTable, mut changes: TableChanges, rejects: &mut Rejects) -> Result<()> {
        let (table, sink) = (self.table(&changed.sql).await?, self.sink.clone());
        if let Some(rows) = changes.deleted {
            deletes::run(&sink, self.link()?, &table, !changed.key.is_empty(), rows, rejects).await?;
        }
        let whole = changes.updated.iter().position(|updates| in_place::are_whole(updates, &table));
        if let Some((replaced, place)) = self.replaced(changed).await?.zip(whole) {
            self.replace(&replaced, changed.key.len(), changes.updated.remove(place).rows, rejects).await?;
        }
        updates::run(&sink, self.link()?, &table, changed.key.len(), changes.updated, rejects).await?;
        match changes.inserted {
            Some(rows) => self.insert(&table, rows, rejects).await,
            None => Ok(()),
        }
    }

    async fn cascade(&mut self, changed: &ChangedTable, rows: ChangedRows, rejects: &mut Rejects) -> Result<()> {
        let (table, sink) = (self.table(&changed.sql).await?, self.sink.clone());
        let link = self.link()?;
        link.client().execute("SET foreign_key_checks = 1").await?;
        updates::in_order(&sink, link, &table, changed.key.len(), rows, rejects).await?;
        Ok(link.client().execute("SET foreign_key_checks = 0").await.map(drop)?)
    }

    async fn prepare(&mut self) -> Result<Receipt> {
        let transaction = self.take_transaction()?;
        transaction.prepare(self.link()?.client()).await?;
        self.transaction.insert(transaction).receipt()
    }

    async fn commit(&mut self) -> Result<()> {
        let transaction = self.take_transaction()?;
        Ok(transaction.commit_batch(self.link()?.client()).await?)
    }
}
