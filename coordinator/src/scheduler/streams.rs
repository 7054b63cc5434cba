//! Streams: tasks that commit batch after batch under one lease, and may never end.
//!
//! Each batch takes a grant, which stores its receipt with the *position* that holds once it is committed. The next
//! request tells that it was. If none comes, the task is settled like any other, and goes on from whichever position
//! then holds. A position is text that the scheduler never looks into.

use drover_common::work::{JobId, Receipt, Work};
use drover_common::{Error, Result};
use drover_proto::{Batch, Counts, Following};

use super::job::Job;
use super::leasing::is_wanted;
use super::records::{Grant, Sealed, Status, TaskRecord, TaskState};
use super::{Scheduler, Submission};

impl TaskRecord {
    /// Takes note that the attempt which had `grant` has committed.
    pub(super) fn commit(&mut self, grant: Grant) {
        self.state = match self.stream.pending.take() {
            Some(position) => {
                self.stream.position = Some(position);
                self.stream.rows += grant.counts.rows_written;
                TaskState::Waiting
            }
            None => TaskState::Done(grant),
        };
    }
}

impl Job {
    pub(super) fn is_stream(&self, number: u32) -> bool {
        self.tasks.get(number as usize).is_some_and(|task| matches!(*task.work, Work::Stream(_)))
    }

    /// Whether its task is a stream. Such a job takes neither a slot nor a place among the running ones.
    pub(super) fn is_streaming(&self) -> bool {
        self.is_stream(self.frontier())
    }

    /// The position that a stream starts from: its own, or else that of the stream before it.
    pub(super) fn position(&self, number: u32) -> Option<String> {
        self.streams.range(..=number).rev().find_map(|stream| self.task(*stream).record.stream.position.clone())
    }

    /// Whether a stream is tried again however often it fails, since nobody waits for its end.
    pub(super) fn never_gives_up(&self, number: u32) -> bool {
        self.record.limits.is_endless && self.record.status == Status::Running && self.is_stream(number)
    }

    /// Its streams start where its snapshot ends, so what it has yet to read cannot be read under another.
    pub(super) fn has_lost_its_start(&self) -> bool {
        !self.streams.is_empty() && !self.has_read()
    }

    pub(super) fn refuse_if_start_is_lost(&self) -> Result<()> {
        match self.has_lost_its_start() {
            true => Err(Error::user(format!(
                "job {} cannot resume: it stopped during its copy, and the snapshot at which its log starts is gone. \
                 Run the command that started it again, which makes a new copy",
                self.record.id
            ))),
            false => Ok(()),
        }
    }

    pub(super) fn following(&self) -> Option<Following> {
        let task = self.task(*self.streams.first()?);
        let changes = task.record.stream.rows;
        (task.record.lease > 0).then(|| Following { changes, ..task.lag.unwrap_or_default() })
    }
}

impl Scheduler {
    /// Whether a stream may commit a batch. An empty receipt says that there is nothing to commit.
    pub(super) fn grant_batch(
        &mut self,
        id: &JobId,
        number: u32,
        batch: Batch,
        receipt: String,
        counts: Counts,
    ) -> bool {
        let job = &self.jobs[id];
        let record = &job.task(number).record;
        let (TaskState::Running { worker, .. } | TaskState::Granted { worker, .. }) = record.state else {
            return false;
        };
        if batch.number == record.stream.batch {
            // As for any task, a repeat is stored again.
            self.update_task(id, number, |_| {});
            return true;
        }
        if batch.number < record.stream.batch || !is_wanted(job, number) {
            return false;
        }
        self.job_mut(id).task_mut(number).retries.failed_attempts = 0;
        self.update_task(id, number, |task| {
            if let Some(earlier) = task.state.grant().cloned() {
                task.commit(earlier);
            }
            (task.stream.batch, task.worker_losses, task.error) = (batch.number, 0, None);
            if receipt.is_empty() {
                task.stream.position = Some(batch.position);
                task.state = TaskState::Running { worker, run: task.stream.run };
            } else {
                task.stream.pending = Some(batch.position);
                task.state = TaskState::Granted { worker, grant: Grant { receipt: Receipt(receipt), counts } };
            }
        });
        true
    }

    /// A stream has come as far as it was to. Its job stops, and can be resumed.
    pub(super) fn pause(&mut self, id: &JobId, number: u32) {
        let job = self.job_mut(id);
        if !matches!(job.task(number).record.state, TaskState::Running { .. }) {
            return;
        }
        if is_wanted(job, number) {
            (job.record.status, job.record.is_paused) = (Status::Cancelling, true);
            self.save_job(id);
        }
        self.update_task(id, number, |task| task.state = TaskState::Waiting);
    }

    /// Gives a job that is under way a new definition. Its stream starts anew under that, from where it is.
    pub(super) fn redirect(&mut self, id: &JobId, Submission { definition, limits, .. }: Submission) -> Result<()> {
        let job = self.jobs.get(id).filter(|job| !job.record.status.has_ended());
        let Some(footprint) = job.and_then(|job| job.footprint.clone()) else {
            return Err(Error::user(format!(
                "job {id} has already made its cutover, and its log is gone. To migrate again from the start, run \
                 this command with --release, and then with --overwrite"
            )));
        };
        self.redefine(id, definition, footprint, limits);
        let job = self.job_mut(id);
        if job.is_streaming() {
            job.record.run += 1;
        }
        self.save_job(id);
        Ok(())
    }

    /// For a stopped job that has lost its start: the definition of the new job that takes its place.
    pub(super) fn replacing_definition(&self, id: &JobId, submission: &Submission) -> Option<Sealed> {
        let job = self.jobs.get(id).filter(|job| job.record.status.has_ended() && job.has_lost_its_start())?;
        let replacing = submission.starting_over.clone().filter(|_| job.summary().as_run().has_written);
        Some(replacing.unwrap_or_else(|| submission.definition.clone()))
    }

    /// The jobs that count towards the policy's limit.
    pub(super) fn running_jobs(&self) -> usize {
        self.active.iter().filter(|id| !self.jobs[*id].is_streaming()).count()
    }
}
