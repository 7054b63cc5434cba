//! The keys and values in the store.
//!
//! | Key | Record |
//! |---|---|
//! | `jobs/ID/definition` | the sealed job |
//! | `jobs/ID/footprint` | what its names resolve to, once they have been |
//! | `jobs/ID/preparation/PAGE`, `jobs/ID/plan/PAGE` | the tasks' work, which this release writes as one page |
//! | `jobs/ID/record` | `JobRecord` |
//! | `jobs/ID/tasks/NUMBER` | `TaskRecord` |
//! | `dirty/ID/NUMBER` | the first dirty rows of a split |
//! | `watermarks/NAME/record` | `CheckpointRecord` |
//! | `history/runs/ID/`, `history/sources/ID/` | `PastRun`, and the sealed `JobSource` |
//! | `schedules/NAME/definition`, `schedules/NAME/state` | a schedule's `Definition` and `State` |
//! | `alerts/ID/` | an alert that some webhook has yet to take |
//!
//! Every value is `{"version": 1, "record": ...}`. In etcd a large one is kept in pieces, behind a head of version 2.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_common::job::Settings;
use drover_common::work::{JobId, Work};
use drover_common::{Error, ErrorKind, Result};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Write;
use crate::scheduler::records::{
    Change, CheckpointRecord, Identity, JobRecord, Sealed, Section, StageRecord, Status, StoredJob,
};

const VERSION: u32 = 1;
pub const JOBS: &str = "jobs/";
/// Named for the first kind of checkpoint.
pub const CHECKPOINTS: &str = "watermarks/";
/// Of a job's definition, which every worker is sent.
pub const MOST_VALUE_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    record: T,
}

pub fn encode(record: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&Versioned { version: VERSION, record }).map_err(Error::internal)
}

/// A `User` error means that this release is too old for the store, and any other that the record is damaged.
pub fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T> {
    let unreadable = |error| Error::system(format!("the stored record {key} is unreadable: {error}"));
    let Versioned::<&RawValue> { version, record } = serde_json::from_slice(value).map_err(unreadable)?;
    if version > VERSION {
        return Err(Error::user(format!("the stored record {key} has version {version}: a later Drover wrote it")));
    }
    serde_json::from_str(record.get()).map_err(unreadable)
}

pub fn job_prefix(id: &JobId) -> String {
    format!("{JOBS}{id}/")
}

pub fn definition_key(id: &JobId) -> String {
    format!("{JOBS}{id}/definition")
}

pub fn dirty_key(id: &JobId, task: u32) -> String {
    format!("dirty/{id}/{task:010}")
}

pub fn writes(changes: Vec<Change>) -> Result<Vec<Write>> {
    let mut writes = Vec::with_capacity(changes.len());
    for change in changes {
        match change {
            Change::Definition(id, sealed) => writes.push(Write::Put(definition_key(&id), encode(&sealed)?)),
            Change::Footprint(id, footprint) => {
                writes.push(Write::Put(format!("{JOBS}{id}/footprint"), encode(&footprint)?))
            }
            Change::Job(record) => writes.push(Write::Put(format!("{JOBS}{}/record", record.id), encode(&record)?)),
            Change::Task(id, number, task) => {
                writes.push(Write::Put(format!("{JOBS}{id}/tasks/{number:010}"), encode(&task)?))
            }
            Change::DirtyRows(id, number, rows) => {
                // Kept as objects, since escaping them as text could double their size.
                let rows: Vec<_> = rows.into_iter().filter_map(|row| RawValue::from_string(row).ok()).collect();
                writes.push(Write::Put(dirty_key(&id, number), encode(&rows)?));
            }
            Change::Work(id, section, work) => {
                writes.push(Write::Put(format!("{JOBS}{id}/{}/000000", section_name(section)), encode(&work)?))
            }
            Change::Checkpoint(name, Some(record)) => {
                writes.push(Write::Put(format!("{CHECKPOINTS}{name}/record"), encode(&record)?))
            }
            Change::Checkpoint(name, None) => writes.push(Write::DeletePrefix(format!("{CHECKPOINTS}{name}/"))),
            Change::Forget(id) => writes.extend([format!("dirty/{id}/"), job_prefix(&id)].map(Write::DeletePrefix)),
        }
    }
    Ok(writes)
}

fn section_name(section: Section) -> &'static str {
    match section {
        Section::Preparation => "preparation",
        Section::Plan => "plan",
    }
}

/// The inner error is damage to one record, which must stop only what depends on that record.
pub fn damage_apart<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::User => Err(error),
        other => Ok(other),
    }
}

/// Reads back all that is listed under [`CHECKPOINTS`].
pub fn stored_checkpoints(listing: &[(String, Vec<u8>)]) -> Result<Vec<(String, CheckpointRecord)>> {
    let name = |key: &str| key.split('/').nth(1).unwrap_or_default().to_owned();
    let damaged = |error: Error| CheckpointRecord { damage: Some(error.to_string()), ..CheckpointRecord::default() };
    listing
        .iter()
        .map(|(key, value)| Ok((name(key), damage_apart(decode(key, value))?.unwrap_or_else(damaged))))
        .collect()
}

/// A job's keys and values, by what follows `jobs/ID/`.
type Parts = BTreeMap<String, (String, Vec<u8>)>;

fn parts_by_job(listing: Vec<(String, Vec<u8>)>) -> BTreeMap<JobId, Parts> {
    let mut by_job: BTreeMap<JobId, Parts> = BTreeMap::new();
    for entry in listing {
        if let Some((id, part)) = entry.0.strip_prefix(JOBS).and_then(|key| key.split_once('/')) {
            let (id, part) = (JobId(id.to_owned()), part.to_owned());
            by_job.entry(id).or_default().insert(part, entry);
        }
    }
    by_job
}

/// Gives `take` each job that is listed under [`JOBS`], one at a time, and names the jobs whose submission was cut off.
/// A job that cannot be read comes back as one that has failed for good.
pub fn stored_jobs(listing: Vec<(String, Vec<u8>)>, mut take: impl FnMut(StoredJob)) -> Result<Vec<JobId>> {
    let (mut next_number, mut leftovers, mut without_record) = (0, Vec::new(), Vec::new());
    for (id, parts) in parts_by_job(listing) {
        if !parts.contains_key("record") && below(&parts, "tasks").next().is_none() {
            leftovers.push(id);
            continue;
        }
        match damage_apart(part::<JobRecord>(&id, &parts, "record"))? {
            Ok(record) => {
                next_number = next_number.max(record.number + 1);
                let job = damage_apart(stored_job(record.clone(), &parts))?;
                take(job.unwrap_or_else(|error| damaged_job(record, &parts, &error)));
            }
            Err(error) => without_record.push((id, parts, error)),
        }
    }
    for ((id, parts, error), number) in without_record.into_iter().zip(next_number..) {
        let record =
            JobRecord::queued(id, number, Identity::default(), (&Settings::default()).into(), Timestamp::now());
        take(StoredJob { footprint: None, ..damaged_job(record, &parts, &error) });
    }
    Ok(leftovers)
}

/// Reads back an ended job from what is listed under its [`job_prefix`]. The leader has kept its record.
pub fn ended_job(record: JobRecord, listing: Vec<(String, Vec<u8>)>) -> StoredJob {
    let parts = parts_by_job(listing).remove(&record.id).unwrap_or_default();
    if record.is_damaged {
        return without_tasks(record, &parts);
    }
    stored_job(record.clone(), &parts).unwrap_or_else(|error| damaged_job(record, &parts, &error))
}

fn part<T: DeserializeOwned>(id: &JobId, parts: &Parts, name: &str) -> Result<T> {
    let missing = || Error::system(format!("the stored record {JOBS}{id}/{name} is missing"));
    let (key, value) = parts.get(name).ok_or_else(missing)?;
    decode(key, value)
}

fn below<'a>(parts: &'a Parts, folder: &'a str) -> impl Iterator<Item = (&'a str, &'a (String, Vec<u8>))> {
    parts.iter().filter_map(move |(part, entry)| Some((part.strip_prefix(folder)?.strip_prefix('/')?, entry)))
}

fn stored_job(record: JobRecord, parts: &Parts) -> Result<StoredJob> {
    let mut work = Vec::new();
    for (section, stages) in [(Section::Preparation, &record.preparation), (Section::Plan, &record.plan)] {
        let end = work.len() + stages.iter().flatten().map(|stage: &StageRecord| stage.tasks as usize).sum::<usize>();
        // A leader that died while it stored another plan leaves pages past the end.
        let mut pages = below(parts, section_name(section));
        while work.len() < end {
            let (_, (key, page)) = pages.next().ok_or_else(|| Error::system("its stored plan is incomplete"))?;
            work.extend(decode::<Vec<Arc<Work>>>(key, page)?);
        }
        work.truncate(end);
    }
    let task = |(number, (key, value)): (&str, &(String, Vec<u8>))| {
        let number = number.parse().ok().filter(|&number: &u32| (number as usize) < work.len());
        Ok((
            number.ok_or_else(|| Error::system(format!("the stored record {key} is in no plan")))?,
            decode(key, value)?,
        ))
    };
    let tasks = below(parts, "tasks").map(task).collect::<Result<_>>()?;
    let footprint = parts.contains_key("footprint").then(|| part(&record.id, parts, "footprint")).transpose()?;
    Ok(StoredJob { definition: part(&record.id, parts, "definition")?, footprint, record, work, tasks })
}

/// Nothing of this is stored, so a release that can read the job finds it as it was.
fn damaged_job(mut record: JobRecord, parts: &Parts, error: &Error) -> StoredJob {
    (record.preparation, record.plan) = (None, None);
    if record.status != Status::Succeeded {
        (record.status, record.is_damaged) = (Status::Failed, true);
        record.ended_at.get_or_insert_with(Timestamp::now);
        record.error = Some(format!(
            "{error}. So it is unknown what the job has committed: remove its rows from the target, and submit it \
             again without --resume"
        ));
    }
    without_tasks(record, parts)
}

fn without_tasks(record: JobRecord, parts: &Parts) -> StoredJob {
    let definition = part(&record.id, parts, "definition").unwrap_or_else(|_| Sealed("".into()));
    let footprint = part(&record.id, parts, "footprint").ok();
    StoredJob { record, definition, footprint, work: Vec::new(), tasks: Vec::new() }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn rewritten<T: Serialize + DeserializeOwned>(stored: &Value) -> Value {
        let record: T = decode("key", &encode(stored).unwrap()).unwrap();
        decode("key", &encode(&record).unwrap()).unwrap()
    }

    #[test]
    fn records_keep_the_field_names_of_earlier_releases() {
        let record = JobRecord::queued(
            JobId("a".into()),
            0,
            Identity::default(),
            (&Settings::default()).into(),
            Timestamp::UNIX_EPOCH,
        );
        let mut job = serde_json::to_value(record).unwrap();
        (job["errandTries"], job["identity"]["watermark"]) = (json!(2), json!({"name": "w", "test": true}));
        assert_eq!(rewritten::<JobRecord>(&job), job);

        let value = json!({"start": "7", "tables": {"t": {"highest": "9"}}});
        let checkpoint = json!({
            "current": value, "movedAt": null, "movedBy": "a", "pending": ["b", value], "tracked": [], "filled": [],
        });
        assert_eq!(rewritten::<CheckpointRecord>(&checkpoint), checkpoint);

        let history = json!({"runs": [], "watermarks": {"w": []}});
        assert_eq!(rewritten::<crate::scheduler::History>(&history), history);
    }
}
