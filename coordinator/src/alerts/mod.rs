//! Alerts, which wait in the store until each of the operator's webhooks has taken them.
//!
//! A job's error may quote a row, so an alert holds only names, times and counts.

mod delivery;
mod formats;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_common::Result;
use drover_common::work::JobId;
use drover_proto::Job;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::delivery::deliver;
pub use self::settings::AlertSettings;
use crate::store::{Write, layout};

pub const ALERTS: &str = "alerts/";
/// An alert is given up once it is this old, or once so many newer ones wait.
const MAX_AGE: SignedDuration = SignedDuration::from_hours(24);
const MOST_WAITING: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    Failed,
    Recovered,
    Late,
    Lagging,
}

/// This is stored, and sent as it is: add fields with a default, and rename none.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Alert {
    /// The same if the alert is sent twice.
    pub id: String,
    pub event: Event,
    pub at: Timestamp,
    pub name: String,
    pub job_id: Option<String>,
    pub schedule: Option<String>,
    pub scheduled_for: Option<Timestamp>,
    pub stage: Option<String>,
    pub rows_written: Option<u64>,
    pub rows_dirty: Option<u64>,
    pub lag_seconds: Option<u64>,
}

impl Alert {
    /// `occasion` tells it from the job's other alerts of this kind.
    pub fn of_job(event: Event, job: &Job, occasion: i64, now: Timestamp) -> Self {
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        Self {
            id: format!("{}-{event:?}-{occasion}", job.job_id).to_lowercase(),
            event,
            at: now,
            name: job.name.clone(),
            job_id: Some(job.job_id.clone()),
            schedule: given(&job.schedule),
            scheduled_for: job.scheduled_for.and_then(|time| Timestamp::from_second(time.seconds).ok()),
            stage: given(&job.stage),
            rows_written: job.counts.as_ref().map(|counts| counts.rows_written),
            rows_dirty: job.counts.as_ref().map(|counts| counts.rows_dirty),
            lag_seconds: job.following.as_ref().map(|following| following.lag_seconds as u64),
        }
    }

    pub fn of_late_run(schedule: String, time: Timestamp, job: Option<JobId>, now: Timestamp) -> Self {
        Self {
            id: format!("{schedule}-late-{}", time.as_second()),
            job_id: job.map(|job| job.0),
            name: schedule.clone(),
            schedule: Some(schedule),
            scheduled_for: Some(time),
            ..Self::of_job(Event::Late, &Job::default(), 0, now)
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Waiting {
    alert: Alert,
    /// The ids of the webhooks that have yet to take it.
    webhooks: BTreeSet<String>,
}

pub struct Alerts {
    settings: Arc<AlertSettings>,
    /// By id.
    waiting: BTreeMap<String, Waiting>,
    /// The followers of which the operator has been told. A new leader tells again.
    lagging: BTreeSet<String>,
    writes: Vec<Write>,
}

impl Alerts {
    /// Reads back all that is listed under [`ALERTS`].
    pub fn stored(listing: &[(String, Vec<u8>)], settings: Arc<AlertSettings>) -> Result<Self> {
        let mut alerts = Self { settings, waiting: BTreeMap::new(), lagging: BTreeSet::new(), writes: Vec::new() };
        for (key, value) in listing {
            match layout::damage_apart(layout::decode::<Waiting>(key, value))? {
                Ok(waiting) => drop(alerts.waiting.insert(waiting.alert.id.clone(), waiting)),
                Err(_) => alerts.writes.push(Write::DeletePrefix(key.clone())),
            }
        }
        Ok(alerts)
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.writes)
    }

    pub fn are_wanted(&self) -> bool {
        !self.settings.webhooks.is_empty()
    }

    pub fn count(&self) -> usize {
        self.waiting.len()
    }

    pub fn raise(&mut self, alert: Alert) -> Result<()> {
        let wanting = self.settings.webhooks.iter().filter(|webhook| webhook.wants(alert.event));
        let waiting = Waiting { webhooks: wanting.map(|webhook| webhook.id()).collect(), alert };
        let (id, now) = (waiting.alert.id.clone(), waiting.alert.at);
        if !waiting.webhooks.is_empty() {
            self.waiting.insert(id.clone(), waiting);
            self.save(&id)?;
        }
        self.give_up(now)
    }

    /// A follower is reported once, until its lag has fallen to half the limit.
    pub fn watch_followers(&mut self, jobs: &[Job], now: Timestamp) -> Result<()> {
        let (limit, told) = (self.settings.follower_lag.as_secs_f64(), std::mem::take(&mut self.lagging));
        for job in jobs {
            let lag = job.following.as_ref().map_or(0.0, |following| following.lag_seconds);
            let was_told = told.contains(&job.job_id);
            if lag > if was_told { limit / 2.0 } else { limit } {
                self.lagging.insert(job.job_id.clone());
                if !was_told {
                    self.raise(Alert::of_job(Event::Lagging, job, now.as_second(), now))?;
                }
            }
        }
        Ok(())
    }

    /// The oldest that a webhook has yet to take.
    fn next_for(&mut self, webhook: &str, now: Timestamp) -> Result<Option<Alert>> {
        self.give_up(now)?;
        let wanted = self.waiting.values().filter(|waiting| waiting.webhooks.contains(webhook));
        Ok(wanted.map(|waiting| &waiting.alert).min_by_key(|alert| alert.at).cloned())
    }

    fn delivered(&mut self, id: &str, webhook: &str) -> Result<()> {
        self.waiting.get_mut(id).map(|waiting| waiting.webhooks.remove(webhook));
        self.save(id)
    }

    fn give_up(&mut self, now: Timestamp) -> Result<()> {
        while let Some(oldest) = self.waiting.values().map(|waiting| &waiting.alert).min_by_key(|alert| alert.at)
            && (self.waiting.len() > MOST_WAITING || now.duration_since(oldest.at) > MAX_AGE)
        {
            let id = oldest.id.clone();
            tracing::error!(alert = id, "an alert is given up, since a webhook has not taken it");
            self.waiting.remove(&id);
            self.save(&id)?;
        }
        Ok(())
    }

    fn save(&mut self, id: &str) -> Result<()> {
        let key = format!("{ALERTS}{id}/");
        match self.waiting.get(id).filter(|waiting| !waiting.webhooks.is_empty()) {
            Some(waiting) => self.writes.push(Write::Put(key, layout::encode(waiting)?)),
            None => {
                self.waiting.remove(id);
                self.writes.push(Write::DeletePrefix(key));
            }
        }
        Ok(())
    }
}
