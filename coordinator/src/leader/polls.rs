//! Holds each worker's poll until there is something to tell it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use drover_common::seal::SealingKey;
use drover_common::work::JobId;
use drover_proto::{OpenJob, PollRequest, PollResponse};
use tokio::sync::oneshot;

use super::actions::Actions;
use crate::scheduler::Scheduler;
use crate::scheduler::records::WorkerId;

/// An answer takes no further lease once it has this many.
const ENOUGH_BYTES: usize = 4 << 20;

/// `None` tells a worker that its lease has expired.
pub type Answer = Option<PollResponse>;

#[derive(Default)]
pub struct Polls {
    waiting: HashMap<WorkerId, Waiting>,
}

struct Waiting {
    request: PollRequest,
    reply: oneshot::Sender<Answer>,
    deadline: Instant,
}

impl Polls {
    pub fn hold(&mut self, request: PollRequest) -> oneshot::Receiver<Answer> {
        // Polls carry the progress, which a small cluster can afford to send more often.
        let wait = Duration::from_millis(250 + 2 * self.waiting.len() as u64).min(Duration::from_millis(1500));
        let (reply, answer) = oneshot::channel();
        self.waiting.insert(WorkerId(request.worker_id), Waiting { request, reply, deadline: Instant::now() + wait });
        answer
    }

    pub(super) fn answer(&mut self, scheduler: &mut Scheduler, actions: &Actions, key: &SealingKey) {
        let now = Instant::now();
        let mut candidates = scheduler.take_woken();
        candidates.extend(self.waiting.iter().filter(|(_, waiting)| waiting.deadline <= now).map(|(id, _)| id));
        for id in candidates {
            let Some(waiting) = self.waiting.get(&id) else { continue };
            let answer = respond(&waiting.request, scheduler, actions, key);
            let has_news = !matches!(&answer, Some(response) if *response == PollResponse::default());
            if (has_news || waiting.deadline <= now)
                && let Some(waiting) = self.waiting.remove(&id)
            {
                let _ = waiting.reply.send(answer);
            }
        }
    }
}

fn respond(request: &PollRequest, scheduler: &Scheduler, actions: &Actions, key: &SealingKey) -> Answer {
    let instructions = scheduler.instructions(request)?;
    let mut spares = request.jobs.iter().filter(|open| open.snapshot.is_some());
    let may_leave = request.draining
        && request.leases.is_empty()
        && instructions.start.is_empty()
        && spares.all(|open| actions.token(&JobId(open.job_id.clone()), open.run).is_some());
    let unsealed =
        |id: &JobId| scheduler.definition(id).and_then(|sealed| key.unseal(&sealed.0).ok()).unwrap_or_default();
    let (mut start, mut bytes) = (Vec::new(), 0);
    for (mut lease, work) in instructions.start {
        // The worker polls again at once, and gets the rest.
        if bytes > ENOUGH_BYTES {
            break;
        }
        let id = JobId(lease.lease.as_ref().map(|lease| lease.job_id.clone()).unwrap_or_default());
        let is_this_run = |open: &OpenJob| open.job_id == id.0 && open.run == lease.run;
        if !request.jobs.iter().any(is_this_run) || instructions.close.iter().any(is_this_run) {
            // A job that cannot be unsealed has failed. The worker then reports that it cannot settle the task.
            lease.job = unsealed(&id);
        }
        lease.work = serde_json::to_string(&work).unwrap_or_default();
        if !lease.snapshots.is_empty() {
            lease.snapshots.splice(0..0, actions.token(&id, lease.run));
            lease.snapshots.dedup();
        }
        bytes += lease.job.len() + lease.work.len() + lease.receipts.iter().map(String::len).sum::<usize>();
        start.push(lease);
    }
    let mut invite = instructions.invite;
    for invitation in &mut invite {
        invitation.job = unsealed(&JobId(invitation.job_id.clone()));
    }
    Some(PollResponse { start, stop: instructions.stop, close: instructions.close, may_leave, invite })
}
