//! Reads the parts of a sync file's job, and masks them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Error, Result};
use drover_connector_api::database::{Access, RenewingSession};
use drover_connector_api::{
    Batch, Layout, Plan, PlanRequest, Query, ReadRequest, Reader, Reads, Snapshot, Source, SourceSession, Table, joined,
};

use super::ends::Origin;
use super::part::{Part, Rows, Selection};
use super::reading::{selection, source_of};
use super::{Shared, SyncJob};
use crate::incremental::Incremental;
use crate::snapshot_guard::guarded;
use crate::{mask, rounding};

#[async_trait]
impl Source for SyncJob {
    async fn locate(&self) -> Result<Reads> {
        self.0.noting_failure(self.0.reads().await)
    }

    /// Only a job of one table has columns to show.
    async fn check(&self) -> Result<Vec<Table>> {
        Ok(match self.0.noting_failure(self.0.read_tables().await)? {
            [only] if self.0.origin.is_files() => vec![only.table.clone()],
            _ => Vec::new(),
        })
    }

    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan> {
        Ok(self.0.plan(request, None).await?.0)
    }

    async fn hold(&self, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        self.0.hold(tokens).await
    }

    async fn session(&self, tokens: &[String]) -> Result<Box<dyn SourceSession>> {
        Ok(Box::new(Session { job: self.0.clone(), tokens: tokens.to_vec(), shared: None, own: None, part: None }))
    }

    async fn unplanned(&self, planned: &[&Split]) -> Result<Option<String>> {
        let Origin::Files(source) = &self.0.origin else { return Ok(None) };
        let mut splits = Vec::new();
        for split in planned.iter().flat_map(|split| joined::members(split)) {
            for part in split.spec.decode::<Vec<Part>>()? {
                if let Rows::File { split, .. } = part.rows {
                    splits.push(split);
                }
            }
        }
        source.unplanned(&splits.iter().collect::<Vec<_>>()).await
    }

    fn parts(&self, split: &Split) -> Result<Vec<Split>> {
        split.spec.decode::<Vec<Part>>()?.iter().map(Part::as_split).collect()
    }
}

impl Shared {
    fn noting_failure<T>(&self, result: Result<T>) -> Result<T> {
        self.source_failed.store(result.is_err(), Ordering::Relaxed);
        result
    }

    /// A reader of all the job's tables, for locating and locking them.
    pub async fn whole_source(&self, source: &Access) -> Result<Box<dyn Source>> {
        let choices = self.choices().await?.iter();
        source_of(source, choices.map(|choice| (choice, selection(source, choice, &[]).relation())))
    }

    pub async fn hold(&self, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        match &self.origin {
            Origin::Database(source) => self.whole_source(source).await?.hold(tokens).await,
            Origin::Files(_) => Ok(None),
        }
    }
}

/// Its rows unless they are files, and whether it is incremental.
type OwnReader = (Option<Selection>, bool);

struct Session {
    job: Arc<Shared>,
    tokens: Vec<String>,
    /// For queries.
    shared: Option<RenewingSession>,
    /// For the last table that has a reader to itself.
    own: Option<(OwnReader, Box<dyn SourceSession>)>,
    /// The split that such a reader is reading.
    part: Option<Split>,
}

impl Session {
    fn shared(&mut self) -> Result<&mut RenewingSession> {
        let session = self.shared.take().map_or_else(|| self.job.origin.database()?.session(&self.tokens), Ok)?;
        Ok(self.shared.insert(session))
    }

    async fn read<'a>(&'a mut self, name: &str, rows: Rows) -> Result<Box<dyn Reader + 'a>> {
        let (selection, options, split) = match rows {
            Rows::Query { head, tail, guard } => {
                let session = guarded(self.shared()?, guard).await?;
                return session.query(0, Query { head, tail: Some(tail) }).await;
            }
            Rows::Planned { selection, split } => (Some(selection), None, split),
            Rows::New { selection, split, options } => (Some(selection), Some(options), split),
            Rows::File { split, .. } => (None, None, split),
        };
        let wanted = (selection, options.is_some());
        let session = match (self.own.take().filter(|(last, _)| *last == wanted), &self.job.origin, &wanted.0) {
            (Some((_, session)), ..) => session,
            (None, Origin::Files(source), _) => source.session(&self.tokens).await?,
            (None, Origin::Database(source), Some(selection)) => {
                let keys = selection.keys(source, name);
                let reader: Box<dyn Source> = match &options {
                    Some(options) => Box::new(Incremental::of_table(source, keys, (name, options), &[])?),
                    None => source.database.source(keys, &source.context)?,
                };
                reader.session(&self.tokens).await?
            }
            (None, Origin::Database(_), None) => return Err(Error::internal("the plan is another job's")),
        };
        self.own.insert((wanted, session)).1.open(self.part.insert(split)).await
    }
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let Part { source, rows, masks, mut scales, .. } = split.spec.decode()?;
        let (hasher, has_masks, mut kept) = (self.job.hasher.clone(), !masks.is_empty(), None);
        if let Rows::File { columns, scales: earlier, .. } = &rows {
            kept = Some(columns.clone());
            scales.extend(earlier.clone());
        }
        let reader = self.read(&source, rows).await;
        let mut reader = reader.map_err(|error| if has_masks { mask::without_values(error) } else { error })?;
        if let Some(columns) = kept {
            reader = Projected::wrap(reader, &columns)?;
        }
        Ok(rounding::guard(mask::apply(reader, masks, hasher.as_ref())?, &scales))
    }

    async fn query<'a>(&'a mut self, table: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        self.shared()?.query(table, query).await
    }
}

/// Gives some of a reader's columns.
struct Projected<'a> {
    inner: Box<dyn Reader + 'a>,
    layout: Layout,
    places: Vec<usize>,
}

impl<'a> Projected<'a> {
    fn wrap(inner: Box<dyn Reader + 'a>, columns: &[String]) -> Result<Box<dyn Reader + 'a>> {
        let schema = inner.layout().schema;
        if schema.fields().iter().map(|field| field.name()).eq(columns) {
            return Ok(inner);
        }
        let place = |name: &String| schema.index_of(name).map_err(|_| Error::user(format!("a file lacks {name}")));
        let places = columns.iter().map(place).collect::<Result<Vec<_>>>()?;
        let layout = Layout { schema: schema.project(&places).map_err(Error::internal)?.into(), native: Vec::new() };
        Ok(Box::new(Self { inner, layout, places }))
    }
}

#[async_trait]
impl Reader for Projected<'_> {
    fn layout(&self) -> Layout {
        self.layout.clone()
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        match self.inner.next(request).await? {
            Some(Batch::Arrow(batch)) => Ok(Some(Batch::Arrow(batch.project(&self.places).map_err(Error::internal)?))),
            other => Ok(other),
        }
    }
}
