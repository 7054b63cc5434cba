//! A sync file's job: many tables under one snapshot, each with a mode of its own.
//!
//! 1. `choice` finds the tables that the entries name, and `reading` what is read of each.
//! 2. `naming` finds their targets. `survey` compares the two, and `changes` makes or alters the targets, before the plan.
//! 3. `plan` takes the snapshot and makes the `splits`. Each `part` of one says all that a worker needs for one table.

mod changes;
mod choice;
mod comparisons;
mod continuation;
mod ends;
mod files;
mod hidden_columns;
mod increments;
mod locate;
mod naming;
mod numbers;
mod order;
mod part;
mod plan;
mod reading;
mod rehashing;
mod sink;
mod source;
mod splits;
mod survey;
mod times;
mod twins;
mod validation;
mod widening;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use drover_common::checkpoint::CheckpointClaim;
use drover_common::footprint::LastWrite;
use drover_common::job::sync::{Mode, OtherPartitions, SyncTables};
use drover_common::job::{Findings, Verify};
use drover_common::{Error, Job, Result};
use drover_connector_api::{Connectors, Context};
use tokio::sync::OnceCell;

use self::choice::Choice;
use self::ends::{Origin, Receiver};
use self::naming::Names;
pub(crate) use self::part::{table_line, target_tables};
use self::reading::ReadTable;
use self::survey::Pair;
pub(crate) use self::survey::with_rows;
use crate::Route;
use crate::assembly::Parts;
use crate::end::Destination;
use crate::mask::Hasher;
use crate::verify::{Verifier, Written};

/// The job's source. What it learns of both ends is kept for the route's life, in which neither is changed.
#[derive(Clone)]
pub(crate) struct SyncJob(Arc<Shared>);

struct Shared {
    tables: SyncTables,
    /// Where each entry stands in the job's file.
    places: Vec<String>,
    origin: Origin,
    receiver: Receiver,
    hasher: Option<Hasher>,
    verify: Verify,
    channels: u32,
    /// If any table is incremental.
    claim: Option<CheckpointClaim>,
    choices: OnceCell<Vec<Choice>>,
    /// The tables of the file's other job. They are set with `choices`.
    followed: OnceLock<Vec<Choice>>,
    read_tables: OnceCell<Vec<ReadTable>>,
    names: OnceCell<Names>,
    pairs: OnceCell<Vec<Pair>>,
    /// Whether each folder or collection has rows, by its address, as far as the target's check has seen.
    filled_files: OnceLock<HashMap<String, bool>>,
    /// The source has failed its check, and says so itself.
    source_failed: AtomicBool,
    /// Set if the stages that make and alter the target's tables have run.
    is_prepared: OnceLock<()>,
}

impl Route {
    /// Refuses what only the runs before show to be harmful. `last_writes` is by the places of the job's targets.
    pub async fn check_against(&self, last_writes: &BTreeMap<usize, LastWrite>) -> Result<()> {
        let writes = !self.settings.dry_run && self.settings.verify != Verify::Only;
        let Some(sync) = self.sync.as_ref().filter(|_| writes) else { return Ok(()) };
        sync.0.refuse_renamed_columns(last_writes).await?;
        sync.refuse_rehashed_keys(last_writes).await
    }
}

/// Problems with single keys are noted in `findings`.
pub(crate) fn assemble(
    job: &Job,
    tables: &SyncTables,
    connectors: Connectors,
    context: &Context,
    findings: &Findings,
) -> Result<Parts> {
    let (writer, mut reading) = (findings.params(&job.writer.key, &job.writer.parameter), job.reader.parameter.clone());
    if reading.contains_key("path") && ends::collection_sink(&writer, connectors).is_some() {
        // A collection has no columns that would give a file's text its types.
        reading.entry("inferTypes").or_insert(true.into());
    }
    let mut tables = tables.clone();
    if reading.contains_key("path") {
        // Files are seldom a whole table.
        tables.defaults.other_partitions.get_or_insert(OtherPartitions::Keep);
    }
    let (reader, tables) = (findings.params(&job.reader.key, &reading), &tables);
    let hasher = Hasher::read(&reader, tables.has_hashes()).filter(|_| tables.has_hashes());
    let origin = Origin::read(&reader, connectors, context);
    let receiver = Receiver::read(&job.writer, &writer, tables, connectors, context);
    Error::join(origin.as_ref().err().into_iter().chain(receiver.as_ref().err()).cloned())?;
    let (origin, receiver, verify) = (origin?, receiver?, job.settings.verify);
    let places: Vec<String> =
        tables.entries.iter().map(|entry| findings.place(&format!("tables.{}", entry.name))).collect();
    validation::check_entries(tables, &places, &origin, &receiver)?;
    let verifier = match &receiver {
        _ if verify == Verify::No => None,
        Receiver::Database(target) => Some(Verifier::of_migration(Written::Database(target.access.clone(), None))),
        Receiver::Files(end) if end.has_collections() => {
            return Err(Error::user("a copy to collections cannot be verified; one from them to a database can"));
        }
        Receiver::Files(_) => {
            return Err(Error::user("a copy to files cannot be verified here; `drover migrate --verify` can"));
        }
    };
    let is_incremental = tables.all_options().any(|options| options.mode() == Mode::Incremental);
    let claim = (is_incremental && verify != Verify::Only).then(|| increments::claim(job, tables)).transpose()?;
    let sync = SyncJob(Arc::new(Shared {
        tables: tables.clone(),
        places,
        origin,
        receiver,
        hasher,
        verify,
        channels: job.settings.channels,
        claim,
        choices: OnceCell::new(),
        followed: OnceLock::new(),
        read_tables: OnceCell::new(),
        names: OnceCell::new(),
        pairs: OnceCell::new(),
        filled_files: OnceLock::new(),
        source_failed: AtomicBool::new(false),
        is_prepared: OnceLock::new(),
    }));
    let parts = Parts::new(Box::new(sync.clone()), Box::new(sink::SyncSink(sync.0.clone())));
    let written =
        sync.0.receiver.database().map_or(Destination::Other, |target| Destination::Synced(target.access.clone()));
    Ok(Parts { verifier, written, sync: Some(sync), ..parts })
}
