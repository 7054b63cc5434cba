//! The history of a cluster's jobs. It keeps each one's report and text long after its tasks have expired.

use std::collections::{BTreeMap, HashMap};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_common::Result;
use drover_common::footprint::Footprint;
use drover_common::location::Location;
use drover_common::work::JobId;
use drover_proto as api;
use jiff::{SignedDuration, Timestamp};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::scheduler::records::{JobRecord, Origin, Sealed, Status};
use crate::store::{Write, layout};

pub const PAST_RUNS: &str = "history/runs/";
/// Past either limit, the oldest runs go early.
const MOST_RUNS: usize = 200_000;
const MOST_BYTES: usize = 512 << 20;
/// In one write, so that a history that has expired all at once holds nothing up.
const MOST_EXPIRED_AT_ONCE: usize = 100;
const MOST_TABLE_BYTES: usize = 256 << 10;

/// A job's place in lists: when it was submitted, and its number.
pub type Place = (Timestamp, u64);

/// This is stored: add fields with a default, and rename none.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PastRun {
    pub id: JobId,
    pub place: Place,
    pub ended_at: Timestamp,
    pub status: Status,
    pub name: String,
    pub fingerprint: String,
    pub origin: Origin,
    /// As [`searchable_tables`] gives them.
    pub tables: String,
    /// The API's `Job`, in Protocol Buffers and Base64.
    report: String,
}

impl PastRun {
    pub fn new(record: &JobRecord, footprint: Option<&Footprint>, report: &api::Job) -> Self {
        Self {
            id: record.id.clone(),
            place: (record.submitted_at, record.number),
            ended_at: record.ended_at.unwrap_or(record.submitted_at),
            status: record.shown_status(),
            name: record.identity.name.clone(),
            fingerprint: record.identity.fingerprint.clone(),
            origin: record.identity.origin.clone(),
            tables: searchable_tables(record, footprint),
            report: BASE64_STANDARD.encode(report.encode_to_vec()),
        }
    }

    pub fn report(&self) -> api::Job {
        let bytes = BASE64_STANDARD.decode(&self.report).unwrap_or_default();
        let report = api::Job::decode(&bytes[..]).unwrap_or_default();
        api::Job { job_id: self.id.0.clone(), has_expired: true, ..report }
    }

    fn bytes(&self) -> usize {
        self.report.len() + self.tables.len() + self.origin.source_bytes
    }

    /// Whether they are runs of one schedule, or else of one job.
    fn is_in_series_with(&self, other: &Self) -> bool {
        self.origin.schedule == other.origin.schedule
            && (self.origin.schedule.is_some() || self.fingerprint == other.fingerprint)
    }
}

/// What a job reads, and what it writes.
pub fn tables_of(footprint: Option<&Footprint>) -> [Vec<&Location>; 2] {
    let sources = footprint.iter().flat_map(|footprint| &footprint.sources).map(|source| &source.location);
    [sources.collect(), footprint.iter().flat_map(|footprint| &footprint.targets).collect()]
}

/// A line for each, in lower case, without quotes and with `/` for each dot.
pub fn searchable_tables(record: &JobRecord, footprint: Option<&Footprint>) -> String {
    let mut lines: String = tables_of(footprint).iter().flatten().map(|table| table.path.join("/") + "\n").collect();
    lines += &record.planned_tables;
    lines.truncate(lines.floor_char_boundary(MOST_TABLE_BYTES));
    searchable(&lines)
}

pub fn searchable(table: &str) -> String {
    table.to_lowercase().replace('.', "/").replace(['"', '`'], "")
}

pub fn source_key(id: &JobId) -> String {
    format!("history/sources/{id}/")
}

fn run_key(id: &JobId) -> String {
    format!("{PAST_RUNS}{id}/")
}

#[derive(Default)]
pub struct Archive {
    runs: BTreeMap<Place, PastRun>,
    places: HashMap<JobId, Place>,
    bytes: usize,
    writes: Vec<Write>,
}

impl Archive {
    /// Reads back all that is listed under [`PAST_RUNS`]. A record that is damaged is only missing from the lists.
    pub fn stored(listing: &[(String, Vec<u8>)]) -> Result<Self> {
        let mut archive = Self::default();
        for (key, value) in listing {
            match layout::damage_apart(layout::decode(key, value))? {
                Ok(run) => archive.insert(run),
                Err(error) => tracing::error!("{error}"),
            }
        }
        Ok(archive)
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.writes)
    }

    pub fn keep_source(&mut self, id: &JobId, source: &Sealed) -> Result<()> {
        self.writes.push(Write::Put(source_key(id), layout::encode(source)?));
        Ok(())
    }

    /// A job that was resumed takes the place of its earlier end.
    pub fn add(&mut self, run: PastRun) -> Result<()> {
        self.writes.push(Write::Put(run_key(&run.id), layout::encode(&run)?));
        self.insert(run);
        Ok(())
    }

    fn insert(&mut self, run: PastRun) {
        self.bytes += run.bytes();
        self.places.insert(run.id.clone(), run.place);
        self.bytes -= self.runs.insert(run.place, run).map_or(0, |earlier| earlier.bytes());
    }

    pub fn get(&self, id: &JobId) -> Option<&PastRun> {
        self.runs.get(self.places.get(id)?)
    }

    /// Newest first.
    pub fn before(&self, place: Place) -> impl Iterator<Item = &PastRun> {
        self.runs.range(..place).rev().map(|(_, run)| run)
    }

    /// Whether a run that has succeeded does the last work that its series had failed at. Runs do the same work if
    /// they have the same `dates`, and of those the last to end counts. A cancel decides nothing.
    pub fn mends_last_failure<D: Ord>(&self, run: &PastRun, dates: impl Fn(&PastRun) -> D) -> bool {
        let series =
            || self.runs.values().filter(|other| other.status != Status::Cancelled && other.is_in_series_with(run));
        let own = dates(run);
        // Most runs need not work out the dates of all the others.
        if !series().any(|other| other.status == Status::Failed && dates(other) == own) {
            return false;
        }
        let mut ends: Vec<&PastRun> = series().collect();
        ends.sort_by_key(|other| other.ended_at);
        let mut has_failed = BTreeMap::new();
        for other in ends {
            has_failed.insert(dates(other), other.status == Status::Failed);
        }
        has_failed.remove(&own) == Some(true) && !has_failed.values().any(|has_failed| *has_failed)
    }

    /// `is_in_use` says whether the scheduler still has a job.
    pub fn expire(&mut self, retention: SignedDuration, now: Timestamp, is_in_use: impl Fn(&JobId) -> bool) {
        let (mut runs, mut bytes, mut expired) = (self.runs.len(), self.bytes, Vec::new());
        for run in self.runs.values() {
            let is_crowded = runs > MOST_RUNS || bytes > MOST_BYTES;
            if !is_crowded && now.duration_since(run.place.0) <= retention || expired.len() == MOST_EXPIRED_AT_ONCE {
                break;
            }
            if !is_in_use(&run.id) && (is_crowded || now.duration_since(run.ended_at) > retention) {
                (runs, bytes) = (runs - 1, bytes - run.bytes());
                expired.push(run.place);
            }
        }
        self.bytes = bytes;
        for run in expired.iter().filter_map(|place| self.runs.remove(place)) {
            self.places.remove(&run.id);
            self.writes.extend([source_key(&run.id), run_key(&run.id)].map(Write::DeletePrefix));
        }
    }
}
