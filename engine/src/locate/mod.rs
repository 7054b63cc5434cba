//! Makes a job's footprint from what its names resolve to, and refuses a job that would destroy what it needs.

mod hazards;
mod options;
mod spelling;

use drover_common::footprint::{Footprint, Increment, MASK_SECRET, MOST_SHOWN, Purpose, Selection, digest};
use drover_common::job::Verify;
use drover_common::{Job, Result};
use drover_connector_api::locate::{Arrival, Extent, Reads, Timing, Writes};

pub use self::spelling::footprint_by_spelling;
use crate::mask::Hasher;

/// What a job's text says of its footprint, before any server is asked.
pub struct Outline {
    footprint: Footprint,
    /// See [`options::row_choosers`].
    row_choosers: Vec<String>,
    hasher: Option<Hasher>,
}

/// A job whose names are resolved.
pub struct Located {
    pub footprint: Footprint,
    /// Fails if the job would destroy its source, or the rows of its own earlier runs.
    pub safety: Result<()>,
}

impl Outline {
    pub fn of(job: &Job, incremental: Option<Increment>) -> Self {
        let purpose = match job.settings.verify {
            _ if job.settings.dry_run => Purpose::DryRun,
            Verify::Only => Purpose::Verify,
            Verify::No | Verify::AfterCopying => Purpose::Copy,
        };
        let footprint = Footprint { purpose, options: options::of(job), incremental, ..Footprint::default() };
        Self { footprint, row_choosers: options::row_choosers(&job.reader), hasher: Hasher::of_job(job) }
    }

    pub fn resolved(&self, reads: Reads, writes: Writes) -> Located {
        let Self { footprint: outline, row_choosers, hasher } = self;
        let mut footprint = Footprint { targets: writes.targets.clone(), ..outline.clone() };
        footprint.secret_digest = footprint.options.remove(MASK_SECRET);
        footprint.options.extend(hasher.iter().map(|hasher| (MASK_SECRET.to_owned(), hasher.check_value().to_owned())));
        let wipe = hazards::wipe_of_target(&writes);
        footprint.incremental.iter_mut().for_each(|increment| increment.wipes_target = wipe.is_some());
        let safety = match footprint.purpose {
            Purpose::Verify => Ok(()),
            Purpose::Copy | Purpose::DryRun => hazards::spare_source(&reads, &writes)
                .and(hazards::spare_earlier_runs(&footprint, wipe))
                .and(hazards::read_once(&reads, &writes)),
        };
        let narrowed = |Selection { location, filter }| Selection {
            location,
            filter: digest([&filter].into_iter().chain(row_choosers)),
        };
        footprint.sources = reads.selections.into_iter().map(narrowed).collect();
        if footprint.purpose == Purpose::Copy {
            add_effects(&mut footprint, &writes);
        }
        Located { footprint, safety }
    }
}

fn add_effects(footprint: &mut Footprint, writes: &Writes) {
    footprint.written = writes.written().cloned().collect();
    // Otherwise the job removes what an earlier run has added.
    let mut keeps_old_rows = true;
    if writes.is_exclusive {
        footprint.reserved.clone_from(&footprint.written);
    }
    for erasure in &writes.erasures {
        footprint.reserved.extend_from_slice(&erasure.locations);
        let is_late = matches!(erasure.timing, Timing::OnPublishing | Timing::AfterCopy);
        // Most procedures that follow a copy only gather statistics, or merge its rows onward.
        if !(is_late && erasure.extent == Extent::Unknown) {
            footprint.erased.extend_from_slice(&erasure.locations);
            footprint.erases_early |= !is_late;
            footprint.erases_late |= is_late;
        }
        keeps_old_rows &= is_late || erasure.extent == Extent::Unknown || !writes.erases_own_target(erasure);
    }
    footprint.appends = writes.arrival == Arrival::Appended && keeps_old_rows;
    if keeps_old_rows && footprint.incremental.is_none() {
        footprint.appended = writes.appended().iter().take(MOST_SHOWN).cloned().collect();
    }
    footprint.merged = writes.merged().iter().take(MOST_SHOWN).cloned().collect();
}
