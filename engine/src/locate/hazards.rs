//! Refuses a job that would destroy its own source or what its earlier runs have copied, or read a table twice.

use drover_common::footprint::Footprint;
use drover_common::location::{Server, overlap};
use drover_common::{Error, Result};
use drover_connector_api::locate::{Arrival, Erasure, Extent, Reads, Repeat, Timing, Writes};

pub fn spare_source(reads: &Reads, writes: &Writes) -> Result<()> {
    if writes.arrival != Arrival::Merged
        && let Some((source, _)) = overlap(&reads.copied, writes.written(), Server::follows)
    {
        let (what, other_way) = match writes.arrival {
            Arrival::Appended => ("table", ". To add rows to the table that they come from, read them with querySql"),
            _ => ("database or files", ""),
        };
        return Err(Error::user(format!(
            "the source is the target: both are the same {what}, {source}. Check the addresses and names of both \
             ends{other_way}"
        )));
    }
    for erasure in &writes.erasures {
        let is_of_target = writes.erases_own_target(erasure);
        let queried = if erasure.extent == Extent::Unknown { &[][..] } else { &reads.queried };
        let is_intended = match erasure.timing {
            Timing::BeforeCopy | Timing::OnPublishing => false,
            Timing::BeforeRefill => !is_of_target,
            // Rows that are copied and then deleted are moved.
            Timing::AfterCopy => !is_of_target || erasure.extent != Extent::Whole,
        };
        if !is_intended
            && let Some((source, _)) = overlap(reads.copied.iter().chain(queried), &erasure.locations, Server::follows)
        {
            let verb = if erasure.extent == Extent::Unknown { "may remove" } else { "would remove" };
            return Err(Error::user(format!(
                "this {verb} rows of the job's own source, {source}. Check that the reader and the writer name the \
                 servers and tables that you mean"
            ))
            .context(&erasure.place));
        }
    }
    Ok(())
}

pub fn read_once(reads: &Reads, writes: &Writes) -> Result<()> {
    let has_target_each = writes.targets.len() == reads.selections.len();
    let shares_target = |[one, other]: [usize; 2]| !has_target_each || writes.targets[one] == writes.targets[other];
    match reads.repeats.iter().find(|repeat| shares_target(repeat.places)) {
        Some(Repeat { table, places: [one, other] }) if writes.arrival != Arrival::Merged => Err(Error::user(format!(
            "the reader's tables number {} and {} both give the rows of {table}, which would be copied twice. List one \
             of them",
            one + 1,
            other + 1
        ))),
        _ => Ok(()),
    }
}

/// What removes the rows that earlier runs left in the target.
pub fn wipe_of_target(writes: &Writes) -> Option<&Erasure> {
    let wipes = |erasure: &&Erasure| match (erasure.extent, erasure.timing) {
        // A `postSql` that deletes some rows is how a target keeps only recent ones.
        (Extent::Unknown, _) | (Extent::Part, Timing::AfterCopy) => false,
        _ => writes.erases_own_target(erasure),
    };
    writes.erasures.iter().find(wipes).filter(|_| !writes.is_staging)
}

/// A named watermark may lead to a new target in each run, which only the watermark itself can tell.
pub fn spare_earlier_runs(footprint: &Footprint, wipe: Option<&Erasure>) -> Result<()> {
    match (&footprint.incremental, wipe) {
        (Some(increment), Some(wipe)) if !increment.is_named => Err(Error::user(
            "an incremental run copies only new rows, and this would remove those of the earlier runs. Append or merge \
             instead, or load a staging table that postSql merges. If each run has a target of its own, set \
             incremental.name",
        )
        .context(&wipe.place)),
        _ => Ok(()),
    }
}
