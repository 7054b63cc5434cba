//! Makes a schedule's definition of a request, or of the operator's file.

use std::collections::BTreeMap;
use std::path::Path;

use drover_common::job::read_file;
use drover_common::seal::SealingKey;
use drover_common::{Error, Result};
use drover_proto::{AddScheduleRequest, VerifyMode};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::records::Definition;
use super::timetable::Timetable;
use super::{Schedules, dates};
use crate::source::JobSource;

const LONGEST_NAME: usize = 128;

/// A schedule that is yet to be added.
pub struct Proposal {
    pub name: String,
    pub definition: Definition,
    source: JobSource,
    /// The job as its first run would have it.
    pub first_run: JobSource,
}

impl Proposal {
    pub fn new(request: AddScheduleRequest, key: &SealingKey) -> Result<Self> {
        let AddScheduleRequest { name, cron, zone, job_text: text, params, .. } = request;
        let is_allowed = |letter: char| letter.is_alphanumeric() || "._-".contains(letter);
        if !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(is_allowed) {
            return Err(Error::user(format!(
                "a schedule's name takes up to {LONGEST_NAME} letters, digits, dots, - and _"
            )));
        }
        let zone = if zone.is_empty() { "UTC".to_owned() } else { zone };
        let timetable = Timetable::new(&cron, &zone)?;
        let first =
            timetable.after(Timestamp::now()).ok_or_else(|| Error::user(format!("{cron:?} has no time to come")))?;
        let verify = if request.verify { VerifyMode::AfterCopying } else { VerifyMode::Unspecified };
        let source = JobSource { text, params, verify: verify.into() };
        let definition = Definition {
            cron,
            zone,
            source: source.seal(key)?,
            dates: dates::dates_in(&source, &timetable.zoned(first))?,
            skips_missed: request.skip_missed,
            after: request.after,
            late_after_seconds: Some(request.late_after_seconds).filter(|seconds| *seconds > 0),
            starts_paused: request.paused,
            is_from_file: false,
        };
        Ok(Self { name, definition, first_run: dates::fill(&source, &timetable.zoned(first))?, source })
    }

    /// Sealing gives another text each time, so the jobs are compared as they were written.
    pub fn is_same_as(&self, stored: &Definition, key: &SealingKey) -> bool {
        let resealed = Definition { source: self.definition.source.clone(), ..stored.clone() };
        serde_json::json!(resealed) == serde_json::json!(self.definition)
            && JobSource::unseal(&stored.source, key).is_ok_and(|stored| stored == self.source)
    }
}

/// One of `--schedules`, with the keys of the Helm chart's `schedules`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Entry {
    schedule: String,
    /// An object, or a job file's text.
    job: Value,
    #[serde(default)]
    time_zone: String,
    #[serde(default)]
    suspend: bool,
    #[serde(default)]
    params: BTreeMap<String, Value>,
    #[serde(default)]
    verify: bool,
    #[serde(default)]
    skip_missed: bool,
    #[serde(default)]
    after: Vec<String>,
    late_after: Option<SignedDuration>,
}

/// The jobs are not checked: one that is wrong fails when it is due, and stops no other.
pub fn read_schedules(path: &Path, key: &SealingKey) -> Result<Vec<Proposal>> {
    let in_file = |error: Error| error.context(path.display());
    let entries: BTreeMap<String, Entry> =
        serde_json::from_str(&read_file(path)?).map_err(Error::user).map_err(in_file)?;
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut proposals = Vec::new();
    for (name, entry) in entries {
        let request = AddScheduleRequest {
            name: name.clone(),
            cron: entry.schedule,
            zone: entry.time_zone,
            job_text: text(entry.job),
            params: entry.params.into_iter().map(|(name, value)| (name, text(value))).collect(),
            verify: entry.verify,
            skip_missed: entry.skip_missed,
            after: entry.after,
            late_after_seconds: entry.late_after.map_or(0, |span| span.as_secs().clamp(1, u32::MAX.into()) as u32),
            paused: entry.suspend,
            replace: true,
        };
        let mut proposal = Proposal::new(request, key).map_err(|error| in_file(error.context(name)))?;
        proposal.definition.is_from_file = true;
        proposals.push(proposal);
    }
    let mut alone = Schedules::default();
    alone.take_from_file(&proposals, key, Timestamp::now())?;
    proposals.iter().try_for_each(|one| alone.check_after(&one.name, &one.definition.after).map_err(in_file))?;
    Ok(proposals)
}

impl Schedules {
    /// Makes the schedules that come from the operator's file those that it has now.
    pub fn take_from_file(&mut self, proposals: &[Proposal], key: &SealingKey, now: Timestamp) -> Result<()> {
        for name in self.names_from_file() {
            if proposals.iter().all(|proposal| proposal.name != name) {
                self.remove(&name);
            }
        }
        for proposal in proposals {
            if self.definition(&proposal.name).is_none_or(|stored| !proposal.is_same_as(stored, key)) {
                self.put(&proposal.name, proposal.definition.clone(), rand::random(), now)?;
            }
        }
        Ok(())
    }
}
