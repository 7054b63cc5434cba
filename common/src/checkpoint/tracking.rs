//! Which checkpoint belongs to a job, and which of its positions to each of the job's tables.
//!
//! A checkpoint is found by what it tracks, and not by its name: so a job keeps it under another spelling of its server
//! or table, and when it gains a table.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::footprint::{Footprint, Selection};
use crate::location::{Likeness, Location};
use crate::{Error, Result};

/// One position of a checkpoint: some rows of one table, on their way to one target.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tracked {
    pub position: String,
    pub source: Selection,
    pub column: String,
    pub target: Option<Location>,
}

impl Tracked {
    pub fn likeness(&self, other: &Self) -> Likeness {
        let targets = match (&self.target, &other.target) {
            (Some(one), Some(other)) => one.likeness(other),
            (one, other) => Likeness::of(one == other),
        };
        Likeness::of(self.column == other.column).min(self.source.likeness(&other.source)).min(targets)
    }
}

/// What a job copies, under its own names for the positions. Empty unless it is incremental.
pub fn tracked_by(footprint: &Footprint) -> Vec<Tracked> {
    let Some(increment) = &footprint.incremental else { return Vec::new() };
    let tracked = |(place, (source, position)): (usize, (&Selection, &String))| Tracked {
        position: position.clone(),
        source: source.clone(),
        column: increment.column.clone(),
        target: footprint.target_of(place).cloned(),
    };
    footprint.sources.iter().zip(&increment.positions).enumerate().map(tracked).collect()
}

/// The best likeness between any of ours and any of theirs.
pub fn likeness(ours: &[Tracked], theirs: &[Tracked]) -> Likeness {
    let pairs = ours.iter().flat_map(|one| theirs.iter().map(|other| one.likeness(other)));
    pairs.max().unwrap_or(Likeness::Different)
}

/// The name of the checkpoint that a job runs from: one of those `known`, or a new one. `None` if it needs none.
pub fn name_for(footprint: &Footprint, known: BTreeMap<&String, &[Tracked]>) -> Result<Option<String>> {
    let Some(increment) = &footprint.incremental else { return Ok(None) };
    if increment.is_named {
        return Ok(Some(increment.name.clone()));
    }
    let ours = tracked_by(footprint);
    let names_with = |wanted: Likeness| -> Vec<&String> {
        known.iter().filter(|(_, theirs)| likeness(&ours, theirs) == wanted).map(|(name, _)| *name).collect()
    };
    let advice = "Set incremental.name to the watermark to go on from, or to a new name to start from the beginning";
    match &names_with(Likeness::Same)[..] {
        [name] if is_shared(known[name]) => Err(Error::user(format!(
            "the watermark {name} was shared by jobs that copy different tables, so it is unknown how far each has \
             come. Give each job its own incremental.name, and use `drover watermark set` for each that has copied rows"
        ))),
        [name] => Ok(Some((*name).clone())),
        [one, other, ..] => {
            Err(Error::user(format!("both the watermarks {one} and {other} track this job's rows. {advice}")))
        }
        // It was stored without what it tracks, or set by name before its first run.
        [] if known.get(&increment.name).is_some_and(|tracked| tracked.is_empty()) => Ok(Some(increment.name.clone())),
        [] => match names_with(Likeness::Doubtful).first() {
            Some(name) => Err(Error::user(format!(
                "the watermark {name} tracks these tables, on a server that may or may not be this one: one was moved \
                 or upgraded, or is a copy of the other. {advice}"
            ))),
            None => Ok(Some(unused(&increment.name, |name| known.contains_key(name)))),
        },
    }
}

fn is_shared(tracked: &[Tracked]) -> bool {
    tracked.iter().map(|one| &one.position).collect::<BTreeSet<_>>().len() < tracked.len()
}

fn unused(name: &str, is_taken: impl Fn(&String) -> bool) -> String {
    let mut candidates = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}-{number}")));
    candidates.find(|name| !is_taken(name)).unwrap_or_default()
}

/// What a job copies, under the names that its checkpoint has for the positions.
fn as_stored(footprint: &Footprint, stored: &[Tracked]) -> Vec<Tracked> {
    let is_named = footprint.incremental.as_ref().is_some_and(|increment| increment.is_named);
    let mut ours = tracked_by(footprint);
    // A job that names its checkpoint keeps a table's position even if its filter or target has changed.
    // So does a sync file, for each of its targets.
    let is_sync_file = footprint.hashed.is_some();
    let known_as = |one: &Tracked| {
        let is_it = |other: &&Tracked| one.likeness(other) == Likeness::Same;
        let has_its_target = |other: &Tracked| {
            one.target.iter().zip(&other.target).any(|(one, other)| one.likeness(other) == Likeness::Same)
        };
        let is_its_table = |other: &&Tracked| {
            (is_named || is_sync_file && has_its_target(other))
                && one.source.location.likeness(&other.source.location) == Likeness::Same
        };
        let mut tables = stored.iter().filter(is_its_table);
        let only_one = tables.next().filter(|_| tables.next().is_none());
        stored.iter().find(is_it).or(only_one).map(|other| other.position.clone())
    };
    let known: Vec<Option<String>> = ours.iter().map(known_as).collect();
    let mut taken: BTreeSet<String> = known.iter().flatten().cloned().collect();
    taken.extend(stored.iter().filter(|_| !is_named).map(|other| other.position.clone()));
    let mut used = BTreeSet::new();
    for (one, known) in ours.iter_mut().zip(known) {
        let known = known.filter(|position| used.insert(position.clone()));
        one.position = known.unwrap_or_else(|| unused(&one.position, |position| taken.contains(position)));
        taken.insert(one.position.clone());
    }
    ours
}

/// What a checkpoint tracks once the job has used it: the job's own positions, and the stored ones that it leaves alone.
pub fn merged(footprint: &Footprint, stored: &[Tracked]) -> Vec<Tracked> {
    let ours = as_stored(footprint, stored);
    let others = stored.iter().filter(|other| ours.iter().all(|one| one.position != other.position));
    others.chain(&ours).cloned().collect()
}

/// For each of the job's own names for its positions, the name that the checkpoint has for it.
pub fn stored_names(footprint: &Footprint, stored: &[Tracked]) -> Option<BTreeMap<String, String>> {
    let names = as_stored(footprint, stored).into_iter().map(|tracked| tracked.position);
    Some(footprint.incremental.as_ref()?.positions.iter().cloned().zip(names).collect())
}
