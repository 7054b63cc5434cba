//! The call that shows a job by its stages and tables.

use std::collections::HashMap;

use drover_common::work::{JobId, Split, Work};
use drover_common::{Error, Result};
use drover_connector_api::joined;
use drover_engine::Route;
use drover_proto::{Breakdown, GetBreakdownRequest, TableCounts, TableProgress};
use tonic::Status;

use super::status;
use crate::locating::unsealed;
use crate::scheduler::{TableIndex, Unindexed};
use crate::{Config, Coordinator};

impl Coordinator {
    pub(super) async fn breakdown(&self, request: GetBreakdownRequest) -> Result<Breakdown, Status> {
        let (id, search) = (JobId(request.job_id), request.table);
        if let Some(job) = self.view_tasks(id.clone(), |scheduler, id| Some(scheduler.unindexed(id))).await? {
            let config = self.config.clone();
            // A plan may be large, and the leader must not wait while it is read.
            let indexing = tokio::task::spawn_blocking(move || {
                job.index.get_or_init(|| {
                    let log = |error: &Error| tracing::warn!("cannot list a job's tables: {error}");
                    index_tables(&job, &config).inspect_err(log).unwrap_or_default()
                });
            });
            indexing.await.map_err(|error| status(Error::internal(error)))?;
        }
        self.view_tasks(id, move |scheduler, id| scheduler.breakdown(id, &search)).await
    }
}

fn index_tables(job: &Unindexed, config: &Config) -> Result<TableIndex> {
    let route = Route::new(&unsealed(&job.definition, &config.key)?, config.connectors, config.unchecked_files())?;
    let (mut index, mut places, mut has_lines) = (TableIndex::default(), HashMap::new(), false);
    for work in &job.splits {
        let Work::Split(split) = &**work else { return Err(Error::internal("a step among the splits")) };
        let mut tables = lines(&route, split)?;
        has_lines |= !tables.is_empty();
        if tables.is_empty() {
            // The bounds that follow the table's name in a label are values of its key.
            let name = split.label.split(',').next().unwrap_or_default();
            tables.push((Key::Place(split.table), TableProgress { name: name.to_owned(), ..TableProgress::default() }));
        }
        let place = |(key, table): (Key, TableProgress)| {
            *places.entry(key).or_insert_with(|| {
                index.tables.push(table);
                index.tables.len() - 1
            })
        };
        let mut own: Vec<usize> = tables.into_iter().map(place).collect();
        own.dedup();
        index.of_splits.push(own);
    }
    // A job of one table says it all in its totals, and one of files has no name for them.
    Ok(if has_lines || index.tables.len() > 1 { index } else { TableIndex::default() })
}

/// What tells a table from the others.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Name(String),
    /// Among the reader's tables, which may have the same name on several servers.
    Place(usize),
}

/// Empty unless the job's splits name their own tables.
fn lines(route: &Route, split: &Split) -> Result<Vec<(Key, TableProgress)>> {
    let mut lines = Vec::new();
    for part in joined::parts(&*route.source, split)? {
        if let Some((name, TableCounts { source, mode, .. })) = route.table_line(&part)? {
            lines.push((Key::Name(name.clone()), TableProgress { name, source, mode, ..TableProgress::default() }));
        }
    }
    Ok(lines)
}
