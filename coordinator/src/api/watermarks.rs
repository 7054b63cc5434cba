//! The calls that show and change watermarks, which the scheduler keeps as checkpoints.

use drover_common::Error;
use drover_common::checkpoint::Checkpoint;
use drover_common::footprint::Footprint;
use drover_engine::Route;
use drover_engine::incremental::{self, Position};
use drover_proto::{JobText, TableWatermark, Watermark};
use tonic::Status;

use super::{invalid, status};
use crate::Coordinator;
use crate::scheduler::records::CheckpointRecord;
use crate::scheduler::{InUse, timestamp};
use crate::source::JobSource;

impl Coordinator {
    /// All of them if `name` is empty.
    pub(super) async fn watermarks(&self, name: String) -> Result<Vec<Watermark>, Status> {
        self.on_leader(move |leader, _| {
            let wanted = leader.scheduler.checkpoints().iter().filter(|(known, _)| name.is_empty() || **known == name);
            wanted.map(|(name, record)| view(name, record)).collect()
        })
        .await
    }

    /// The watermark's name, and the footprint of the job if it was found by that.
    pub(super) async fn find_watermark(
        &self,
        name: String,
        job: Option<JobText>,
    ) -> Result<(String, Option<Footprint>), Status> {
        let Some(JobText { text, params, .. }) = job else { return Ok((name, None)) };
        let source = JobSource { text, params, ..JobSource::default() };
        let job = source.parse(&self.config.datasources).map_err(invalid)?.job;
        let stated = Route::new(&job, self.config.connectors, self.config.unchecked_files())
            .and_then(|route| route.stated_watermark());
        if let Some(name) = stated.map_err(invalid)? {
            return Ok((name, None));
        }
        let footprint = self.locate(&job, false).await?;
        let found =
            self.on_leader(move |leader, _| Ok((leader.scheduler.history().checkpoint_for(&footprint)?, footprint)));
        let (name, footprint) = found.await?.map_err(status)?;
        Ok((name.unwrap_or_default(), Some(footprint)))
    }

    /// Without a value, removes it. Only `table` is moved, unless that is empty.
    pub(super) async fn replace_watermark(
        &self,
        name: String,
        job: Option<JobText>,
        table: String,
        value: Option<String>,
    ) -> Result<Watermark, Status> {
        let watermark = value.as_deref().map(incremental::Watermark::starting_after).transpose();
        let watermark = watermark.map_err(invalid)?;
        let whole = watermark.as_ref().map(Checkpoint::new).transpose().map_err(status)?;
        let (name, footprint) = self.find_watermark(name, job).await?;
        let replaced = name.clone();
        self.on_leader(move |leader, now| {
            let scheduler = &mut leader.scheduler;
            let next = match scheduler.checkpoints().get(&replaced) {
                Some(record) if !table.is_empty() => {
                    let moved = with_table_moved(record, &table, value.as_deref());
                    Some(moved.map_err(|error| error.context(format!("the watermark {replaced}")))?)
                }
                Some(record) => match (&value, record.current.decode::<incremental::Watermark>()) {
                    (Some(value), Ok(watermark)) => Some(Checkpoint::new(&watermark.moved_to(value)?)?),
                    _ => whole,
                },
                None if incremental::is_name(&replaced) && whole.is_some() && table.is_empty() => whole,
                None => return Err(Error::user(format!("there is no watermark {replaced}"))),
            };
            scheduler.set_checkpoint(&replaced, next, footprint.as_ref(), now).map_err(|InUse(id)| {
                Error::user(format!("job {id} is using the watermark {replaced}; wait for it, or cancel it"))
            })
        })
        .await?
        .map_err(status)?;
        Ok(self.watermarks(name.clone()).await?.pop().unwrap_or(Watermark { name, ..Watermark::default() }))
    }
}

fn with_table_moved(record: &CheckpointRecord, table: &str, value: Option<&str>) -> Result<Checkpoint, Error> {
    // Giving that run up would have the other tables copy some of its rows again.
    if let Some((id, _)) = &record.pending {
        return Err(Error::user(format!("its run {id} is unfinished; run the job again before you move one table")));
    }
    let watermark = record.current.decode::<incremental::Watermark>().ok().filter(|_| record.damage.is_none());
    let mut watermark = watermark.ok_or_else(|| Error::user("it is damaged; set or reset all of it"))?;
    watermark.restart_table(table, value)?;
    Checkpoint::new(&watermark)
}

fn view(name: &str, record: &CheckpointRecord) -> Watermark {
    let table = |(table, position): (&String, &Position)| TableWatermark {
        table: table.clone(),
        column: position.column.clone(),
        value: position.highest.clone().unwrap_or_default(),
    };
    // An unreadable one is listed all the same, so that it can be set or reset. Its jobs fail with the cause.
    let current: incremental::Watermark = record.current.decode().unwrap_or_default();
    let tables: Vec<TableWatermark> = current.tables.iter().map(table).collect();
    let value = match &tables[..] {
        [] => current.start.unwrap_or_default(),
        [only] => only.value.clone(),
        _ => String::new(),
    };
    Watermark {
        name: name.to_owned(),
        value,
        tables,
        moved_at: record.moved_at.map(timestamp),
        moved_by_job_id: record.moved_by.as_ref().map(|id| id.0.clone()).unwrap_or_default(),
        unfinished_job_id: record.pending.as_ref().map(|(id, _)| id.0.clone()).unwrap_or_default(),
    }
}
