//! `drover.v1.Schedules`, on the leader.

use drover_common::{Error, Result};
use drover_proto::schedules_server::Schedules;
use drover_proto::{
    AddScheduleRequest, ListSchedulesRequest, ListSchedulesResponse, RunScheduleRequest, RunScheduleResponse, Schedule,
    ScheduleName,
};
use tonic::{Request, Response};

use super::submission::Prepared;
use super::{Reply, invalid, status};
use crate::Coordinator;
use crate::schedules::definitions::Proposal;

impl Coordinator {
    async fn set_paused(&self, name: String, is_paused: bool) -> Reply<Schedule> {
        let paused = self.on_leader(move |leader, now| {
            leader.schedules.pause(&name, is_paused, now)?;
            leader.schedules.view(&name, now)
        });
        paused.await?.map(Response::new).map_err(status)
    }
}

#[tonic::async_trait]
impl Schedules for Coordinator {
    async fn add_schedule(&self, request: Request<AddScheduleRequest>) -> Reply<Schedule> {
        let (replaces, config) = (request.get_ref().replace, self.config.clone());
        let proposal = Proposal::new(request.into_inner(), &config.key).map_err(invalid)?;
        let warnings = Prepared::read(&proposal.first_run, &config).map_err(invalid)?.0.submission.warnings;
        let added = self.on_leader(move |leader, now| {
            let (schedules, name) = (&mut leader.schedules, proposal.name.clone());
            match schedules.definition(&name) {
                Some(stored) if stored.is_from_file => return Err(belongs_to_file(&name)),
                Some(stored) if !replaces && !proposal.is_same_as(stored, &config.key) => {
                    return Err(Error::user(format!("there is another schedule {name}; to change it, add --replace")));
                }
                _ => schedules.check_after(&name, &proposal.definition.after)?,
            }
            schedules.put(&name, proposal.definition, rand::random(), now)?;
            schedules.view(&name, now)
        });
        Ok(Response::new(Schedule { warnings, ..added.await?.map_err(status)? }))
    }

    async fn list_schedules(&self, _: Request<ListSchedulesRequest>) -> Reply<ListSchedulesResponse> {
        let schedules = self.on_leader(|leader, now| leader.schedules.views(now)).await?;
        Ok(Response::new(ListSchedulesResponse { schedules }))
    }

    async fn pause_schedule(&self, request: Request<ScheduleName>) -> Reply<Schedule> {
        self.set_paused(request.into_inner().name, true).await
    }

    async fn resume_schedule(&self, request: Request<ScheduleName>) -> Reply<Schedule> {
        self.set_paused(request.into_inner().name, false).await
    }

    async fn run_schedule(&self, request: Request<RunScheduleRequest>) -> Reply<RunScheduleResponse> {
        let request = request.into_inner();
        super::submission::check_name(&request.request_id).map_err(invalid)?;
        let described = (request.dry_run && request.describe).then(|| request.name.clone());
        let runs = self.on_leader(move |leader, now| leader.schedules.ask_for_runs(&request, now)).await?;
        let runs = runs.map_err(status)?;
        Ok(Response::new(match described {
            Some(name) => self.describe_runs(name, runs).await?,
            None => RunScheduleResponse { runs, ..RunScheduleResponse::default() },
        }))
    }

    async fn remove_schedule(&self, request: Request<ScheduleName>) -> Reply<Schedule> {
        let name = request.into_inner().name;
        let removed = self.on_leader(move |leader, now| -> Result<Schedule> {
            let schedule = leader.schedules.view(&name, now)?;
            if schedule.is_from_file {
                return Err(belongs_to_file(&name));
            }
            leader.schedules.check_removal(&name)?;
            leader.schedules.remove(&name);
            Ok(schedule)
        });
        removed.await?.map(Response::new).map_err(status)
    }
}

fn belongs_to_file(name: &str) -> Error {
    Error::user(format!("the schedule {name} comes from the coordinator's --schedules; change it there, or pause it"))
}
