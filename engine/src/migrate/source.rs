//! The source of a migration, whose splits each hold the queries for one or more tables.

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::{Spec, Split};
use drover_connector_api::convert::Rules;
use drover_connector_api::database::RenewingSession;
use drover_connector_api::migration::Converting;
use drover_connector_api::{Plan, PlanRequest, Query, Reader, Reads, Snapshot, Source, SourceSession, Table};

use super::ends::Ends;
use super::plan::Part;
use crate::mask::{self, Hasher};
use crate::rounding;
use crate::snapshot_guard::guarded;

#[async_trait]
impl Source for Ends {
    async fn locate(&self) -> Result<Reads> {
        super::locate::reads(&*self.source.source()?).await
    }

    /// The tables are not known until the snapshot is taken.
    async fn check(&self) -> Result<Vec<Table>> {
        self.source.source()?.check().await.map(|_| Vec::new())
    }

    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan> {
        self.plan_all(request.channels).await
    }

    async fn hold(&self, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        self.schema.hold(&self.migration(), tokens).await
    }

    async fn session(&self, tokens: &[String]) -> Result<Box<dyn SourceSession>> {
        Ok(Box::new(Session {
            queries: self.source.session(tokens)?,
            hasher: self.masks.hasher.clone(),
            rules: Rules::new(&self.source.context.settings.column)?,
        }))
    }

    fn parts(&self, split: &Split) -> Result<Vec<Split>> {
        let part = |part: &Part| {
            Ok(Split { table: 0, label: part.into.table.clone(), estimated_rows: 0, spec: Spec::new(part)? })
        };
        split.spec.decode::<Vec<Part>>()?.iter().map(part).collect()
    }
}

struct Session {
    queries: RenewingSession,
    rules: Rules,
    hasher: Option<Hasher>,
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let Part { sql, guard, conversions, masks, scales, .. } = split.spec.decode()?;
        let session = guarded(&mut self.queries, guard).await?;
        let reader = mask::apply(session.query(0, sql.into()).await?, masks, self.hasher.as_ref())?;
        Ok(Converting::around(rounding::guard(reader, &scales), conversions, self.rules.clone()))
    }

    async fn query<'a>(&'a mut self, table: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        self.queries.query(table, query).await
    }
}
