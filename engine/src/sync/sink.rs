//! Checks the target of a sync file's job, and hands each part to a writer for its mode.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use drover_common::job::sync::Mode;
use drover_common::work::{Attempt, Outcome, Receipt, Step};
use drover_common::{Error, Result};
use drover_connector_api::database::Access;
use drover_connector_api::schema::Type;
use drover_connector_api::sql::TargetTable;
use drover_connector_api::{Gate, Moment, Sink, SinkSession, Table, Target, WriteRequest, Writer, Writes};
use serde::Deserialize;

use super::Shared;
use super::changes::needs_key;
use super::ends::{Receiver, TargetDatabase};
use super::files::FileEnd;
use super::hidden_columns::hides_columns;
use super::order::Order;
use super::reading::ReadTable;
use super::rehashing::merging_key;
use super::survey::{Pair, refuse_to_erase};
use super::widening::{Verdict, compare};
use crate::inspection::type_of;
use crate::refresh::{self, Request};
use crate::table_sinks::joint_stages;

const MOST_NAMED: usize = 10;

pub struct SyncSink(pub Arc<Shared>);

/// `Some` if a table's rows replace those with their key: see `WriterKeys::merges_on`.
pub fn merges_on(table: &ReadTable, pair: &Pair) -> Option<Vec<String>> {
    let is_named = !table.choice.options.key.is_empty();
    let key = if is_named { pair.written_as(&table.schema().key) } else { Vec::new() };
    (needs_key(table) && table.choice.mode() != Mode::Mirror).then_some(key)
}

/// See `WriterKeys::exact_texts`. A job that names the key accepts how the target compares it.
pub fn exact_texts(table: &ReadTable, pair: &Pair) -> Vec<String> {
    let is_exact = |name: &String| {
        let column = table.schema().column(name);
        column.is_some_and(|column| matches!(column.type_, Type::Text(_)) && !column.ignores_case && !column.is_padded)
    };
    if merges_on(table, pair) != Some(Vec::new()) {
        return Vec::new();
    }
    let key = merging_key(table, pair).into_iter().filter(|name| is_exact(name));
    pair.written_as(&key.cloned().collect::<Vec<_>>())
}

/// A writer of these tables, or else of those that its splits name.
pub fn writer(target: &Access, writing: Writing, tables: Option<Vec<TargetTable>>) -> Result<Box<dyn Sink>> {
    let mut keys = target.writer_keys()?;
    (keys.merges_on, keys.exact_texts) = (writing.merges_on, writing.exact_texts);
    if let Some(tables) = tables {
        // The target may be a file that is yet to be made.
        (keys.tables, keys.create_table) = (tables, true);
    }
    target.schema_target()?.sink(keys, &target.context)
}

/// Without a mode, no row that a table has is added to or replaced.
pub fn refuse_filled(pairs: &[(&ReadTable, &Pair)]) -> Result<()> {
    let filled = pairs.iter().filter(|(table, pair)| table.choice.mode() == Mode::None && pair.has_rows == Some(true));
    let names: Vec<&str> = filled.map(|(_, pair)| pair.target.shown.as_str()).collect();
    if names.is_empty() {
        return Ok(());
    }
    let more = if names.len() > MOST_NAMED { format!(" and {} more", names.len() - MOST_NAMED) } else { String::new() };
    Err(Error::user(format!(
        "the target already has rows in {}{more}. Give a mode, such as append, upsert, overwrite or mirror, or use \
         --resume to go on with a run that stopped",
        names[..names.len().min(MOST_NAMED)].join(", ")
    )))
}

pub fn refuse_problems(pairs: &[(&ReadTable, &Pair)]) -> Result<()> {
    let mut problems = Vec::new();
    for (table, pair) in pairs {
        let placed = |problem: &String| Error::user(problem).context(&pair.target.shown).context(&table.choice.place);
        problems.extend(pair.problems.iter().map(placed));
    }
    Error::join(problems)
}

impl Shared {
    /// `None` unless the survey or the check has found out.
    pub fn has_rows(&self, pair: &Pair) -> Option<bool> {
        pair.has_rows.or_else(|| self.filled_files.get()?.get(&pair.target.address).copied())
    }

    fn refreshing(&self, target: &Access) -> Result<Box<dyn Sink>> {
        Ok(refresh::sink(target.sink()?, self.origin.database().ok().cloned(), target.clone()))
    }

    async fn check_database(&self, target: &TargetDatabase, moment: Moment) -> Result<Target> {
        let (pairs, access, is_first) = (self.pairs().await?, &target.access, moment == Moment::BeforePreparing);
        if is_first {
            Error::join([refuse_problems(&pairs), refuse_filled(&pairs)].into_iter().filter_map(Result::err))?;
            self.refuse_to_uncover(&pairs)?;
            refuse_to_erase(access, &pairs).await?;
        }
        // The writers look at each table in turn, which a plain one can be spared.
        let trusts_catalog = !is_first || access.schema_target()?.takes_tables_together();
        let mut groups = BTreeMap::from([(None, Vec::new())]);
        for (table, pair) in pairs.iter().filter(|(_, pair)| pair.found.is_some()) {
            let key = merges_on(table, pair);
            if !(pair.is_plain() && trusts_catalog && (key.is_none() || !is_first)) {
                let (name, place) = (pair.target.address.clone(), table.choice.place.clone());
                groups.entry(key).or_default().push(TargetTable { connection: 0, name, place });
            }
        }
        let mut found = Target::default();
        for (merges_on, tables) in groups {
            let writing = Writing { merges_on, ..Writing::default() };
            let Target { after, max_channels, notes, .. } =
                writer(access, writing, Some(tables))?.check(&[], moment).await?;
            let is_new = |stage: &&drover_common::work::Stage| found.after.iter().all(|known| known.kind != stage.kind);
            let after: Vec<_> = after.iter().filter(is_new).cloned().collect();
            found.after.extend(after);
            found.max_channels = found.max_channels.into_iter().chain(max_channels).min();
            found.notes.extend(notes);
        }
        if Order::of(&pairs)?.is_needed {
            found.max_channels = Some(1);
            found.notes.push("tables are written one at a time, as foreign keys in the target link them".to_owned());
        }
        if is_first {
            let tables: Vec<_> = pairs.iter().filter_map(|(table, pair)| self.refreshed(table, pair)).collect();
            if !tables.is_empty() {
                // Such a job starts over after finishing the other tables of a run that stopped.
                let appended = pairs.iter().find(|(table, _)| table.choice.mode() == Mode::Append);
                if let Some((table, _)) = appended.filter(|_| self.claim.is_some()) {
                    let problem = "beside both incremental tables and overwrite, mirror or deletes, a resumed run \
                                   would append its rows twice. Move it to a file of its own";
                    return Err(Error::user(problem).context(&table.choice.place));
                }
                let source = self.origin.database().ok();
                refresh::check(&Request {
                    source,
                    tokens: &[],
                    target: access,
                    tables: &tables,
                    channels: self.channels,
                })
                .await?;
            }
            self.add_changes(target, &pairs, &mut found).await?;
        }
        Ok(found)
    }

    /// Files that have types of their own, as a Delta table does, cannot be widened.
    fn refuse_narrower(&self, table: &ReadTable, target: &Target) -> Result<()> {
        Error::join(table.table.schema.fields().iter().zip(&target.columns).filter_map(|(field, (name, declared))| {
            let theirs = Type::of_field(target.fields.iter().find(|other| other.name() == name)?);
            let ours = Some(Type::of_field(field))
                .filter(|ours| !(self.origin.is_files() && matches!(ours, Type::Text(_))))?;
            (compare(&ours, &theirs, false) != Verdict::Holds).then(|| {
                let problem = format!(
                    "{name} is {} in the source, which {declared} in the target cannot hold unchanged. Write the table \
                     anew, to an empty folder, or list the column in exclude",
                    type_of(field)
                );
                Error::user(problem).context(&table.choice.name)
            })
        }))
    }

    async fn check_files(&self, files: &FileEnd, moment: Moment) -> Result<Target> {
        let pairs = self.pairs().await?;
        let may_uncover = moment == Moment::BeforePreparing
            && self.tables.entries.len() > 1
            && pairs.iter().any(|(table, _)| hides_columns(table));
        let (mut targets, mut filled) = (Vec::new(), HashMap::new());
        for (table, pair) in &pairs {
            let (sink, read) = (files.sink(&pair.target.address)?, std::slice::from_ref(&table.table));
            let target = sink.check(read, moment).await.map_err(|error| error.context(&table.choice.name))?;
            self.refuse_narrower(table, &target)?;
            let has_rows = match target.has_rows {
                None if table.choice.mode() == Mode::Incremental || may_uncover => sink.has_rows().await?,
                seen => seen,
            };
            filled.extend(has_rows.map(|has_rows| (pair.target.address.clone(), has_rows)));
            targets.push((&pair.target.address, target));
        }
        self.filled_files.get_or_init(|| filled);
        if may_uncover {
            self.refuse_to_uncover(&pairs)?;
        }
        if let Some(sink) = files.only_sink()? {
            return match targets.pop() {
                Some((_, target)) => Ok(target),
                // The source's files are all empty, so it has no table.
                None => sink.check(&[], moment).await,
            };
        }
        Ok(Target {
            before: joint_stages(targets.iter().map(|(address, target)| (*address, &target.before)))?,
            after: joint_stages(targets.iter().map(|(address, target)| (*address, &target.after)))?,
            keep_order: targets.iter().any(|(_, target)| target.keep_order),
            max_channels: targets.iter().filter_map(|(_, target)| target.max_channels).min(),
            notes: targets.into_iter().flat_map(|(_, target)| target.notes).collect(),
            ..Target::default()
        })
    }
}

#[async_trait]
impl Sink for SyncSink {
    async fn locate(&self) -> Result<Writes> {
        // The source says itself why it has no tables.
        if self.0.choices().await.is_err() { Ok(Writes::default()) } else { self.0.writes().await }
    }

    async fn check(&self, _: &[Table], moment: Moment) -> Result<Target> {
        if moment == Moment::AfterPreparing {
            self.0.is_prepared.get_or_init(|| ());
        }
        match (&self.0.receiver, self.0.source_failed.load(Ordering::Relaxed)) {
            (Receiver::Database(target), false) => self.0.check_database(target, moment).await,
            (Receiver::Files(files), false) => self.0.check_files(files, moment).await,
            (Receiver::Database(target), true) => {
                target.list().await.map(|_| Target::default()).map_err(|error| error.context("the target"))
            }
            (Receiver::Files(_), true) => Ok(Target::default()),
        }
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        match &self.0.receiver {
            Receiver::Database(target) => {
                Ok(Box::new(Session { job: self.0.clone(), target: target.access.clone(), open: None }))
            }
            Receiver::Files(files) => match files.only_sink()? {
                Some(sink) => sink.session().await,
                None => Ok(files.sinks().session()),
            },
        }
    }

    /// A writer's receipts mean the same in every mode.
    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        match &self.0.receiver {
            Receiver::Database(target) => self.0.refreshing(&target.access)?.resolve(attempt, receipt).await,
            Receiver::Files(files) => match files.only_sink()? {
                Some(sink) => sink.resolve(attempt, receipt).await,
                None => files.sinks().resolve(attempt, receipt).await,
            },
        }
    }
}

/// What a writer needs of a part, besides its target.
#[derive(Clone, Default, Deserialize, PartialEq, Eq)]
#[serde(default, rename_all = "camelCase")]
pub struct Writing {
    merges_on: Option<Vec<String>>,
    exact_texts: Vec<String>,
}

struct Session {
    job: Arc<Shared>,
    target: Access,
    /// That of the last task.
    open: Option<(Writing, Box<dyn SinkSession>)>,
}

impl Session {
    async fn session(&mut self, writing: Writing) -> Result<&mut Box<dyn SinkSession>> {
        let session = match (self.open.take().filter(|(last, _)| *last == writing), &writing.merges_on) {
            (Some((_, session)), _) => session,
            (None, None) => self.job.refreshing(&self.target)?.session().await?,
            (None, Some(_)) => writer(&self.target, writing.clone(), None)?.session().await?,
        };
        Ok(&mut self.open.insert((writing, session)).1)
    }
}

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        self.session(request.split.spec.decode()?).await?.begin(request).await
    }

    async fn step(&mut self, attempt: &Attempt, step: &Step, receipts: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        self.session(Writing::default()).await?.step(attempt, step, receipts, gate).await
    }
}
