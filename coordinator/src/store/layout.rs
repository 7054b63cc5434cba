//! The keys and values in the store.
//!
//! | Key | Record |
//! |---|---|
//! | `jobs/ID/definition` | the sealed job |
//! | `jobs/ID/preparation/PAGE`, `jobs/ID/plan/PAGE` | the tasks' work |
//! | `jobs/ID/record` | `JobRecord` |
//! | `jobs/ID/tasks/NUMBER` | `TaskRecord` |
//! | `dirty/ID/NUMBER` | the first dirty rows of a split |
//! | `watermarks/NAME/record` | `WatermarkRecord` |
//!
//! Every value is `{"version": 1, "record": ...}`.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_common::work::{JobId, Work};
use drover_common::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Write;
use crate::scheduler::WatermarkRecord;
use crate::scheduler::records::{Change, JobRecord, Section, StageRecord, StoredJob};

const VERSION: u32 = 1;
pub const JOBS: &str = "jobs/";
pub const WATERMARKS: &str = "watermarks/";
const PAGE_BYTES: usize = 256 * 1024;
/// etcd takes 1.5 MiB in a request by default.
pub const MOST_VALUE_BYTES: usize = 1400 * 1024;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    record: T,
}

pub fn encode(record: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&Versioned { version: VERSION, record }).map_err(Error::internal)
}

pub fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T> {
    let unreadable = |error| Error::system(format!("the stored record {key} is unreadable: {error}"));
    let Versioned::<&RawValue> { version, record } = serde_json::from_slice(value).map_err(unreadable)?;
    if version > VERSION {
        return Err(Error::system(format!("the stored record {key} has version {version}: a later Drover wrote it")));
    }
    serde_json::from_str(record.get()).map_err(unreadable)
}

pub fn dirty_key(id: &JobId, task: u32) -> String {
    format!("dirty/{id}/{task:010}")
}

pub fn writes(changes: Vec<Change>) -> Result<Vec<Write>> {
    let mut writes = Vec::with_capacity(changes.len());
    for change in changes {
        match change {
            Change::Definition(id, sealed) => {
                writes.push(Write::Put(format!("{JOBS}{id}/definition"), encode(&sealed)?))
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
                for (number, page) in pages(&work)?.iter().enumerate() {
                    writes.push(Write::Put(format!("{JOBS}{id}/{}/{number:06}", section_name(section)), encode(page)?));
                }
            }
            Change::Watermark(name, Some(record)) => {
                writes.push(Write::Put(format!("{WATERMARKS}{name}/record"), encode(&record)?))
            }
            Change::Watermark(name, None) => writes.push(Write::DeletePrefix(format!("{WATERMARKS}{name}/"))),
            Change::Forget(id) => {
                writes.extend([format!("dirty/{id}/"), format!("{JOBS}{id}/")].map(Write::DeletePrefix))
            }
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

fn pages(work: &[Arc<Work>]) -> Result<Vec<Vec<Box<RawValue>>>> {
    let mut pages: Vec<Vec<Box<RawValue>>> = Vec::new();
    let mut room = 0;
    for work in work {
        let work = serde_json::value::to_raw_value(work).map_err(Error::internal)?;
        let size = work.get().len();
        match pages.last_mut() {
            Some(page) if size <= room => page.push(work),
            _ => {
                room = PAGE_BYTES;
                pages.push(vec![work]);
            }
        }
        room = room.saturating_sub(size);
    }
    Ok(pages)
}

/// Reads back all that is listed under [`WATERMARKS`].
pub fn stored_watermarks(listing: &[(String, Vec<u8>)]) -> Result<Vec<(String, WatermarkRecord)>> {
    let name = |key: &str| key.split('/').nth(1).unwrap_or_default().to_owned();
    listing.iter().map(|(key, value)| Ok((name(key), decode(key, value)?))).collect()
}

/// Reads back all that is listed under [`JOBS`], and names the jobs whose submission was cut off.
pub fn stored_jobs(listing: &[(String, Vec<u8>)]) -> Result<(Vec<StoredJob>, Vec<JobId>)> {
    let mut by_job: BTreeMap<&str, BTreeMap<&str, &(String, Vec<u8>)>> = BTreeMap::new();
    for entry in listing {
        if let Some((id, part)) = entry.0.strip_prefix(JOBS).and_then(|key| key.split_once('/')) {
            by_job.entry(id).or_default().insert(part, entry);
        }
    }
    let (mut jobs, mut leftovers) = (Vec::new(), Vec::new());
    for (id, parts) in by_job {
        let (Some(record), Some(definition)) = (parts.get("record"), parts.get("definition")) else {
            leftovers.push(JobId(id.to_owned()));
            continue;
        };
        let record: JobRecord = decode(&record.0, &record.1)?;
        let below = |folder: &'static str| {
            parts.iter().filter_map(move |(part, entry)| Some((part.strip_prefix(folder)?.strip_prefix('/')?, *entry)))
        };
        let mut work = Vec::new();
        for (section, stages) in [(Section::Preparation, &record.preparation), (Section::Plan, &record.plan)] {
            let end =
                work.len() + stages.iter().flatten().map(|stage: &StageRecord| stage.tasks as usize).sum::<usize>();
            for (_, (key, page)) in below(section_name(section)) {
                work.extend(decode::<Vec<Arc<Work>>>(key, page)?);
            }
            if work.len() < end {
                return Err(Error::system(format!("the stored plan of job {id} is incomplete")));
            }
            // A leader that died while it stored a longer plan leaves pages past the end.
            work.truncate(end);
        }
        let task = |(number, (key, value)): (&str, &(String, Vec<u8>))| {
            let number = number.parse().ok().filter(|&number: &u32| (number as usize) < work.len());
            Ok((
                number.ok_or_else(|| Error::system(format!("the stored record {key} is in no plan")))?,
                decode(key, value)?,
            ))
        };
        let tasks = below("tasks").map(task).collect::<Result<_>>()?;
        jobs.push(StoredJob { definition: decode(&definition.0, &definition.1)?, record, work, tasks });
    }
    Ok((jobs, leftovers))
}
