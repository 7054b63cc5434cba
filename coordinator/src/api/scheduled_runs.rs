//! What the runs of a schedule would be, before they are asked for.

use std::time::{Duration, Instant};

use drover_common::footprint::{Footprint, MOST_SHOWN};
use drover_common::location::Location;
use drover_common::{Error, Result};
use drover_engine::Route;
use drover_proto::{PlannedRun, RunScheduleResponse};
use tonic::Status;

use super::{parse_time, status};
use crate::Coordinator;
use crate::schedules::dates;
use crate::schedules::records::Definition;
use crate::source::JobSource;

/// Each run takes a login to both servers, so the rest of a long range is left undescribed.
const MOST_DESCRIBED: usize = 100;
const TIME_LIMIT: Duration = Duration::from_secs(20);

/// A schedule's job with the dates of its run for `time`.
pub(super) fn run_at(time: &str, definition: &Definition, source: &JobSource) -> Result<JobSource> {
    dates::fill(source, &parse_time(time)?.in_tz(&definition.zone).map_err(Error::user)?)
}

impl Coordinator {
    pub(super) async fn scheduled_job(&self, name: String) -> Result<(Definition, JobSource), Status> {
        let missing = Status::not_found(format!("there is no schedule {name}"));
        let definition =
            self.on_leader(move |leader, _| leader.schedules.definition(&name).cloned()).await?.ok_or(missing)?;
        let source = JobSource::unseal(&definition.source, &self.config.key).map_err(status)?;
        Ok((definition, source))
    }

    /// A date may be part of a table's name, so each run is resolved by itself.
    pub(super) async fn describe_runs(
        &self,
        name: String,
        runs: Vec<PlannedRun>,
    ) -> Result<RunScheduleResponse, Status> {
        let (definition, source) = self.scheduled_job(name).await?;
        let (mut reply, begun) = (RunScheduleResponse::default(), Instant::now());
        for run in runs.iter().take(MOST_DESCRIBED) {
            let source = run_at(&run.time, &definition, &source).map_err(status)?;
            match self.footprint_of(source).await {
                Ok(footprint) => add(&mut reply, &footprint),
                Err(refusal) => reply.problem = refusal.message().to_owned(),
            }
            if !reply.problem.is_empty() || begun.elapsed() > TIME_LIMIT {
                break;
            }
        }
        Ok(RunScheduleResponse { runs, ..reply })
    }

    async fn footprint_of(&self, source: JobSource) -> Result<Footprint, Status> {
        let located = self.author(async |author| {
            let job = source.parse(&self.config.datasources)?.job;
            let route = Route::new(&job, self.config.connectors, author.files)?;
            route.locate().await.cloned()
        });
        Ok(located.await?.into_inner())
    }
}

fn add(reply: &mut RunScheduleResponse, footprint: &Footprint) {
    reply.described_runs += 1;
    for (names, tables) in [
        (&mut reply.writes, &footprint.targets),
        (&mut reply.erases, &footprint.erased),
        (&mut reply.appends_to, &footprint.appended),
        (&mut reply.merges_into, &footprint.merged),
    ] {
        for name in tables.iter().map(Location::short_name) {
            if names.len() < MOST_SHOWN && !names.contains(&name) {
                names.push(name);
            }
        }
    }
}
