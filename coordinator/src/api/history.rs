//! The calls that search past jobs, show their text and run them again.

use drover_common::job::{self, Redacted};
use drover_common::work::JobId;
use drover_common::{Error, Result};
use drover_proto::{
    GetJobTextRequest, JobText, ListJobsRequest, ListJobsResponse, RerunJobRequest, SubmitJobResponse, VerifyMode,
};
use jiff::Timestamp;
use tonic::Status;

use super::jobs::{not_found, page_size};
use super::scheduled_runs::run_at;
use super::submission::{Prepared, check_name};
use super::{invalid, parse_time, status};
use crate::Coordinator;
use crate::archive::{Place, source_key};
use crate::leader::Search;
use crate::scheduler::records::Origin;
use crate::schedules::dates;
use crate::source::JobSource;
use crate::store::layout;

pub(super) struct Submitted {
    name: String,
    origin: Origin,
    pub source: JobSource,
}

impl Coordinator {
    pub(super) async fn search_jobs(&self, request: ListJobsRequest) -> Result<ListJobsResponse, Status> {
        let time =
            |text: &str, unbounded| if text.is_empty() { Ok(unbounded) } else { parse_time(text).map_err(invalid) };
        let mut before = (time(&request.until, Timestamp::MAX)?, 0);
        if !request.page_token.is_empty() {
            let place = place_of(&request.page_token).ok_or_else(|| Status::invalid_argument("unknown page token"))?;
            before = before.min(place);
        }
        let search = Search::new(&request, time(&request.since, Timestamp::MIN)?, before);
        let count = page_size(request.page_size, 100, 1000);
        let (jobs, next) = self.on_leader(move |leader, _| leader.jobs(&search, count)).await?;
        let next_page_token =
            next.map(|(time, number)| format!("{}-{number}", time.as_nanosecond())).unwrap_or_default();
        Ok(ListJobsResponse { jobs, next_page_token })
    }

    pub(super) async fn submitted_as(&self, id: &JobId) -> Result<Submitted, Status> {
        let (asked, key) = (id.clone(), source_key(id));
        let (name, origin) =
            self.on_leader(move |leader, _| leader.origin(&asked)).await?.ok_or_else(|| not_found(id))?;
        let stored = self.config.store.get(&key).await.map_err(status)?.ok_or_else(|| {
            Status::failed_precondition(format!("the text of job {id} was not kept; submit its file again"))
        })?;
        let source = layout::decode(&key, &stored).and_then(|sealed| JobSource::unseal(&sealed, &self.config.key));
        Ok(Submitted { name, origin, source: source.map_err(status)? })
    }

    pub(super) async fn job_text(&self, request: GetJobTextRequest) -> Result<JobText, Status> {
        let shown = |source: &JobSource| -> Result<JobText> {
            let Redacted { text, params } = job::redacted(&source.text, &source.params)?;
            Ok(JobText { text, params, verify: source.verify_mode() == VerifyMode::AfterCopying })
        };
        if request.schedule.is_empty() {
            return shown(&self.submitted_as(&JobId(request.job_id)).await?.source).map_err(status);
        }
        let (definition, source) = self.scheduled_job(request.schedule).await?;
        if !request.time.is_empty() {
            return run_at(&request.time, &definition, &source).and_then(|run| shown(&run)).map_err(status);
        }
        let text = dates::rewrite_keeping_dates(&definition.dates, &source, |numbered| Ok(shown(numbered)?.text));
        let verify = source.verify_mode() == VerifyMode::AfterCopying;
        Ok(JobText { text: text.map_err(status)?, verify, ..JobText::default() })
    }

    pub(super) async fn rerun(&self, request: RerunJobRequest) -> Result<SubmitJobResponse, Status> {
        let (earlier, request_id) = (JobId(request.job_id), request.request_id);
        check_name(&request_id).map_err(invalid)?;
        let Submitted { name, origin, source } = self.submitted_as(&earlier).await?;
        let (mut prepared, _) = Prepared::read(&source, &self.config).map_err(invalid)?;
        prepared.identify(name, request_id.clone(), Origin { rerun_of: Some(earlier.clone()), ..origin.clone() });
        let warnings = prepared.submission.warnings.clone();
        let submitted = self.on_leader(move |leader, now| -> Result<JobId> {
            if leader.scheduler.job_of_request(&request_id).is_some() {
                return leader.submit(prepared, now);
            }
            if leader.scheduler.record(&earlier).is_some_and(|record| !record.status.has_ended()) {
                return Err(Error::user(format!("job {earlier} has not ended; wait for it, or cancel it")));
            }
            let scheduled = origin.schedule.zip(origin.time);
            leader.follow_scheduled_jobs();
            if let Some((schedule, _)) = &scheduled {
                leader.schedules.check_idle(schedule)?;
            }
            let id = leader.submit(prepared, now)?;
            if let Some((schedule, time)) = &scheduled {
                leader.schedules.adopt(schedule, *time, id.clone());
            }
            Ok(id)
        });
        Ok(SubmitJobResponse { job_id: submitted.await?.map_err(status)?.0, warnings, had_succeeded: false })
    }
}

fn place_of(page_token: &str) -> Option<Place> {
    let (nanoseconds, number) = page_token.rsplit_once('-')?;
    Some((Timestamp::from_nanosecond(nanoseconds.parse().ok()?).ok()?, number.parse().ok()?))
}
