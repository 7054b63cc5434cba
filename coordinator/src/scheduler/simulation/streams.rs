//! A model of a stream, which applies a log of numbered places to the target. Every third place has no change.
//!
//! In every history, each change is applied once and in order, and the position that a new attempt is given is never
//! before one that the source was told of.

use std::collections::BTreeMap;

use drover_common::work::Outcome;
use drover_common::{Error, ErrorKind};
use drover_proto::report_request::Result as Reported;
use drover_proto::{Ack, AskToCommitRequest, Assumption, Batch, Counts};
use rand::RngExt;

use super::jobs::Transaction;
use super::{Held, Message, Phase, World, place};

const LOG_END: u64 = 12;

#[derive(Default)]
pub struct StreamModel {
    pub task: u32,
    /// The places whose changes the target has.
    applied: Vec<u64>,
    /// The source has dropped its log up to here.
    confirmed: u64,
    /// By attempt and batch.
    transactions: BTreeMap<(u32, u64), Transaction>,
}

/// An attempt's batch, which takes it from `position` to the next place.
#[derive(Clone, Copy)]
pub struct InBatch {
    number: u64,
    position: u64,
    is_granted: bool,
}

fn has_change(position: u64) -> bool {
    position % 3 != 2
}

impl World {
    /// As `work`, for a stream that is not reporting.
    pub(super) fn stream(&mut self, held: &Held) -> Phase {
        let lease = held.lease.lease.clone().unwrap();
        let (fails, pauses, stands) = (self.fault(), self.rng.random_bool(0.1), self.scheduler.stands(&lease));
        let job = place(&lease.job_id);
        let stream = self.jobs[job].stream.as_mut().unwrap();
        let report = |result| Phase::Reporting(result, Counts::default());
        let failure = |kind| report(Reported::Failed(Error::new(kind, "").into()));
        let begin = |stream: &mut StreamModel, number, position| {
            stream.transactions.extend(has_change(position).then_some(((lease.number, number), Transaction::Open)));
            Phase::Streaming(InBatch { number, position, is_granted: false })
        };
        let InBatch { number, position, is_granted } = match (&held.phase, &held.lease.settle) {
            _ if fails => return failure(ErrorKind::Transient),
            (_, Some(settlement)) => {
                let own = stream.transactions.range_mut((settlement.attempt, 0)..(settlement.attempt + 1, 0));
                own.filter(|(_, state)| **state == Transaction::Open)
                    .for_each(|(_, open)| *open = Transaction::Aborted);
                let asked = settlement
                    .receipt
                    .as_ref()
                    .map(|batch| stream.transactions[&(settlement.attempt, batch.parse().unwrap())]);
                let outcome = if asked == Some(Transaction::Committed) { Outcome::Committed } else { Outcome::Aborted };
                return report(Reported::Settled(outcome.into()));
            }
            _ if held.told_to_stop => return failure(ErrorKind::Stopped),
            (Phase::Streaming(batch), _) => *batch,
            _ => {
                let position = held.lease.position.as_ref().map_or(0, |text| text.parse().unwrap());
                assert!(!stands || position >= stream.confirmed, "the log that is needed was dropped");
                return if position == LOG_END { report(Reported::Done(Ack {})) } else { begin(stream, 1, position) };
            }
        };
        if !is_granted {
            let receipt = if has_change(position) { number.to_string() } else { String::new() };
            let counts = Some(Counts { rows_written: has_change(position).into(), ..Counts::default() });
            let batch = Some(Batch { number, position: (position + 1).to_string() });
            let ask = AskToCommitRequest { lease: Some(lease), receipt, counts, batch, dirty_rows: Vec::new() };
            return match self.send(Message::Ask(ask)) {
                Some(false) => failure(ErrorKind::Stopped),
                granted => Phase::Streaming(InBatch { number, position, is_granted: granted.is_some() }),
            };
        }
        if has_change(position) {
            if stream.transactions.insert((lease.number, number), Transaction::Committed) == Some(Transaction::Aborted)
            {
                stream.transactions.insert((lease.number, number), Transaction::Aborted);
                return failure(ErrorKind::Transient);
            }
            stream.applied.push(position);
            assert!(
                stream.applied.iter().copied().eq((0..=position).filter(|at| has_change(*at))),
                "{:?}",
                stream.applied
            );
        }
        stream.confirmed = stream.confirmed.max(position + 1);
        match position + 1 {
            LOG_END => report(Reported::Done(Ack {})),
            _ if pauses && !has_change(position) => report(Reported::Paused(Ack {})),
            next => begin(stream, number + 1, next),
        }
    }

    /// The user gives the command again, as for a cutover, while the job runs.
    pub(super) fn redirect(&mut self, job: usize) {
        let (submission, footprint) = (self.jobs[job].submission(), self.jobs[job].footprint());
        self.call(|scheduler, now| {
            scheduler.resume_or_submit(submission, footprint, Assumption::Unspecified, now).unwrap()
        });
    }
}

#[test]
fn in_three_thousand_histories_a_stream_applies_every_change_once_and_in_order() {
    let mut finished = 0;
    for seed in 0..3000 {
        let history = std::panic::catch_unwind(|| {
            let mut world = World::new(seed, 1);
            world.jobs[0].add_stream();
            world.run();
            if world.given_up.is_empty() {
                let changes = (0..LOG_END).filter(|at| has_change(*at)).count();
                assert_eq!(world.jobs[0].stream.as_ref().unwrap().applied.len(), changes);
                assert_eq!(world.scheduler.job(&world.jobs[0].id).unwrap().following.unwrap().changes, changes as u64);
            }
            world.given_up.is_empty()
        });
        finished += u32::from(history.unwrap_or_else(|_| panic!("the history with seed {seed} failed")));
    }
    assert!(finished > 1500, "only {finished} jobs got past their copy");
}
