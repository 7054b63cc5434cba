//! The source and the sink of a job that refreshes its tables, around its own.

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::{Attempt, Outcome, Receipt, Spec, Split};
use drover_connector_api::database::Probe;
use drover_connector_api::locate::{Arrival, Timing};
use drover_connector_api::sql::Relation;
use drover_connector_api::{
    Moment, Plan, PlanRequest, Query, Reader, Reads, Sink, SinkSession, Snapshot, Source, SourceSession, Table, Target,
    Writes,
};

use super::job::{Rows, Shared, StagedSplit, staged};
use super::{Mode, RefreshedTable};
use crate::end::ReadDatabase;

#[derive(Clone)]
pub(super) struct Refresh(pub Arc<Shared>);

#[async_trait]
impl Source for Refresh {
    async fn locate(&self) -> Result<Reads> {
        self.0.source.locate().await
    }

    async fn check(&self) -> Result<Vec<Table>> {
        self.0.source.check().await
    }

    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan> {
        let plan = self.0.source.plan(request).await?;
        if self.0.asked.mode == Mode::Deletes { Ok(plan) } else { self.0.stage(plan, request).await }
    }

    async fn add_snapshot(&self, plan: &mut Plan) -> Result<()> {
        if plan.snapshot.is_some() { Ok(()) } else { self.0.source.add_snapshot(plan).await }
    }

    async fn unplanned(&self, planned: &[&Split]) -> Result<Option<String>> {
        if self.0.asked.mode == Mode::Deletes {
            return self.0.source.unplanned(planned).await;
        }
        let mut own = Vec::new();
        for split in planned {
            let Rows::Split(split) = split.spec.decode::<StagedSplit>()?.rows else { return Ok(None) };
            own.push(split);
        }
        self.0.source.unplanned(&Vec::from_iter(&own)).await
    }

    async fn hold(&self, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        self.0.source.hold(tokens).await
    }

    async fn session(&self, tokens: &[String]) -> Result<Box<dyn SourceSession>> {
        let inner = self.0.source.session(tokens).await?;
        Ok(if self.0.asked.mode == Mode::Deletes { inner } else { Box::new(Session { inner, split: None }) })
    }

    fn parts(&self, split: &Split) -> Result<Vec<Split>> {
        if self.0.asked.mode == Mode::Deletes {
            return self.0.source.parts(split);
        }
        let StagedSplit { into, rows: Rows::Split(own), .. } = split.spec.decode()? else {
            return Ok(vec![split.clone()]);
        };
        self.0.source.parts(&own)?.into_iter().map(|part| staged(part, into.clone())).collect()
    }
}

struct Session {
    inner: Box<dyn SourceSession>,
    /// The one that `inner` is reading.
    split: Option<Split>,
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        match split.spec.decode::<StagedSplit>()?.rows {
            Rows::Split(own) => self.inner.open(self.split.insert(own)).await,
            Rows::Query(sql) => self.inner.query(split.table, Query::for_rows(sql)).await,
        }
    }

    async fn query<'a>(&'a mut self, table: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        self.inner.query(table, query).await
    }
}

#[async_trait]
impl Sink for Refresh {
    async fn locate(&self) -> Result<Writes> {
        let writes = Writes { is_exclusive: true, ..self.0.sink.locate().await? };
        Ok(match self.0.asked.mode {
            Mode::Deletes => writes,
            _ => Writes { arrival: Arrival::Published, ..writes }.emptied(Timing::OnPublishing, &self.0.asked.place),
        })
    }

    async fn check(&self, tables: &[Table], moment: Moment) -> Result<Target> {
        let shared = &*self.0;
        let (keys, mut target) = (&shared.written.keys, shared.sink.check(tables, moment).await?);
        if keys.tables.iter().any(|table| keys.may_be_altered(table, moment)) && shared.asked.mode != Mode::Deletes {
            return Ok(target);
        }
        let channels = shared.written.access.context.settings.channels;
        // An incremental run is planned from its watermark, so its deletes are stages of the target.
        let splits = match &shared.read {
            Some(read) if shared.asked.mode == Mode::Deletes && !tables.is_empty() => sizes(read).await?,
            _ => Vec::new(),
        };
        let tables: Vec<RefreshedTable> =
            shared.find(tables, &splits).await?.into_iter().map(|one| one.table).collect();
        let request = shared.request(&tables, &[], channels);
        if shared.asked.mode != Mode::Deletes {
            super::check(&request).await.map_err(|error| error.context(&shared.asked.place))?;
            return Ok(target);
        }
        let mut planned = super::plan(&request).await.map_err(|error| error.context("incremental.deletes"))?;
        // What precedes the copy is planned at the first moment, and what follows it at the last. So each stands alone.
        if planned.after.is_empty() {
            target.before.append(&mut planned.before);
        }
        target.after.splice(..0, planned.before.into_iter().chain(planned.after));
        Ok(target)
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        self.0.sink.session().await
    }

    async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        self.0.sink.resolve(attempt, receipt).await
    }
}

/// A split for each of the reader's tables that says only how many rows it has.
async fn sizes(read: &ReadDatabase) -> Result<Vec<Split>> {
    let (mut session, mut splits) = (read.access.session(&[])?, Vec::new());
    for (table, input) in read.keys.inputs.iter().enumerate() {
        let Relation::Table(name) = &input.relation else { continue };
        let count = Probe::new(&mut session, input.connection).value(format!("SELECT count(*) FROM {name}")).await?;
        let estimated_rows = count.and_then(|count| count.parse().ok()).unwrap_or_default();
        splits.push(Split { table, label: String::new(), estimated_rows, spec: Spec::new(&())? });
    }
    Ok(splits)
}
