//! What a target may hold when a run says that it has succeeded.

use std::collections::{BTreeMap, BTreeSet};

use crate::matrix::site::Row;

const ID: usize = 0;
const VERSION: usize = 1;

/// A table's rows by their id. A table without a key may have several for one.
pub type Contents = BTreeMap<u32, Vec<Row>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Truncates, then loads.
    Reload,
    Append,
    Upsert,
    IncrementalAppend,
    IncrementalUpsert,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Reload, Self::Append, Self::Upsert, Self::IncrementalAppend, Self::IncrementalUpsert];

    pub fn merges(self) -> bool {
        matches!(self, Self::Upsert | Self::IncrementalUpsert)
    }

    pub fn is_incremental(self) -> bool {
        matches!(self, Self::IncrementalAppend | Self::IncrementalUpsert)
    }

    /// The target after one whole run.
    fn copy(self, source: &Contents, target: &Contents) -> Contents {
        let mut after = if self == Self::Reload { Contents::new() } else { target.clone() };
        for (id, new) in source {
            let rows = after.entry(*id).or_default();
            if self.merges() {
                rows.clear();
            }
            if self != Self::IncrementalAppend || rows.is_empty() {
                rows.extend_from_slice(new);
                rows.sort();
            }
        }
        after
    }
}

/// A run that has not succeeded yet, over all the commands that have worked on it.
pub struct Run {
    pub kind: Kind,
    /// The target at its start. If a killed run's last commits were in doubt then, what they may make of it follows.
    pub targets: Vec<Contents>,
    /// The source at each command.
    pub sources: Vec<Contents>,
    /// Whether rows of an earlier run that never finished were in the target.
    pub follows_half_done_run: bool,
    /// Whether a table's columns may have changed since its start.
    pub saw_alteration: bool,
}

impl Run {
    /// The targets that it could leave, had it read the source at one moment.
    pub fn outcomes(&self) -> Vec<Contents> {
        let into = |target| self.sources.iter().map(move |source| self.kind.copy(source, target));
        self.targets.iter().flat_map(into).collect()
    }

    /// Whether `target` shows the source as it was at one command. An incremental run keeps the bound of its plan.
    pub fn shows_one_moment(&self, target: &Contents) -> bool {
        let mark = |rows: &Vec<Row>| match self.kind {
            Kind::IncrementalAppend => rows[0][ID].parse().unwrap(),
            Kind::IncrementalUpsert => rows[0][VERSION].parse().unwrap(),
            _ => 0_u32,
        };
        let bounds: BTreeSet<u32> = self.sources.iter().filter_map(|source| source.values().map(mark).max()).collect();
        let up_to =
            |source: &Contents, bound| source.clone().into_iter().filter(|(_, rows)| mark(rows) <= bound).collect();
        let sources = self.sources.iter().flat_map(|source| bounds.iter().map(|bound| up_to(source, *bound))).collect();
        Self { sources, targets: self.targets.clone(), ..*self }.outcomes().contains(target)
    }

    pub fn saw_changes(&self) -> bool {
        self.sources.iter().any(|source| *source != self.sources[0])
    }

    /// Describes the first id whose rows in `target` no moment of the source explains.
    pub fn fault_in(&self, target: &Contents, was_resumed: bool) -> Option<String> {
        let (outcomes, latest) = (self.outcomes(), self.sources.last().unwrap());
        let ids: BTreeSet<&u32> = outcomes.iter().chain([target]).flat_map(Contents::keys).collect();
        ids.into_iter().find_map(|id| {
            let mut allowed: Vec<_> = outcomes.iter().map(|outcome| outcome.get(id)).collect();
            let has_changed = self.sources.iter().any(|source| source.get(id) != latest.get(id));
            match (self.kind, latest.get(id)) {
                // A new incremental run finishes the one before it, and then catches up.
                (Kind::IncrementalUpsert, Some(rows)) if !was_resumed => allowed = vec![Some(rows)],
                (Kind::IncrementalAppend, Some(_)) if !was_resumed => allowed.retain(Option::is_some),
                // A row that has moved past the bounds of a resumed run is left for the next.
                (Kind::IncrementalUpsert, _) if has_changed => allowed.push(self.targets[0].get(id)),
                _ => {}
            }
            let found = target.get(id);
            (!allowed.contains(&found)).then(|| format!("id {id} has {found:?}, and not one of {allowed:?}"))
        })
    }
}
