//! What a job reads, writes and erases, once its names are resolved. This is its identity.
//!
//! It is stored, so a later release must still read it: add fields with a default, and rename none.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::SHA256;
use serde::{Deserialize, Serialize};

use crate::location::{Likeness, Location, Server, overlap};

/// Of the tables of each kind, in a job's report.
pub const MOST_SHOWN: usize = 20;
/// The option that holds the check value of the masks' secret.
pub const MASK_SECRET: &str = "the reader's maskKey";

/// A table's columns that have the mask `hash`, in lower case. A text has the length of its hashes.
pub type Hashes = BTreeMap<String, Option<usize>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Footprint {
    pub purpose: Purpose,
    /// One for each table, query or path of the reader, in its order.
    pub sources: Vec<Selection>,
    /// One for each table or folder of the writer, in its order.
    pub targets: Vec<Location>,
    /// The targets, and the partitions and tables that hold their rows. Empty unless the job copies.
    pub written: Vec<Location>,
    /// Where the job removes rows that were there before it, or may.
    pub erased: Vec<Location>,
    /// Whether it does so before its copy, and after it.
    pub erases_early: bool,
    pub erases_late: bool,
    /// What no other job may write meanwhile: `erased`, and perhaps more.
    pub reserved: Vec<Location>,
    /// Whether a second run adds the first one's rows again.
    pub appends: bool,
    /// For people: the first [`MOST_SHOWN`] targets that a second run adds rows to again, be they tables or files.
    pub appended: Vec<Location>,
    /// The same of those in which a new row may replace the one with its key.
    pub merged: Vec<Location>,
    /// Digests of the job's other keys, which a run that is half done must keep.
    pub options: BTreeMap<String, String>,
    pub incremental: Option<Increment>,
    /// For a sync file's job: the places among `targets` of those with hashed columns, in ascending order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hashed: Option<Vec<(usize, Hashes)>>,
    /// The same for those whose source has masked or excluded columns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub concealed: Vec<(usize, Concealment)>,
    /// For a sync file's job: the places among `targets` of the incremental tables that it found empty or gone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub found_empty: Vec<usize>,
    /// For a sync file's other job: the followed tables that the target has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub followed: Vec<Location>,
    /// What earlier releases stored as [`MASK_SECRET`]. A guess is quickly tested against that, so it is only compared.
    #[serde(skip)]
    pub secret_digest: Option<String>,
}

/// The columns of a source table, in lower case.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Concealment {
    /// Masked or excluded, each with its place and its declared type.
    pub hidden: BTreeMap<String, (usize, String)>,
    pub shown: BTreeSet<String>,
}

/// What a job must know of the run that wrote one of its tables last.
#[derive(Debug, Default)]
pub struct LastWrite {
    /// The columns that it hashed otherwise.
    pub rehashed: BTreeSet<String>,
    /// `None` if it hid no column, or read another table.
    pub concealment: Option<Concealment>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    #[default]
    Copy,
    Verify,
    DryRun,
}

/// Some rows of a source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub location: Location,
    /// A digest of what picks them: the filter or the query, and what its names resolve to.
    pub filter: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Increment {
    /// The name that the job gives its watermark, or else the one that a new watermark would get.
    pub name: String,
    pub is_named: bool,
    pub column: String,
    /// What the job calls each source's position in the watermark.
    pub positions: Vec<String>,
    /// The job removes rows from its own target, and that is no staging table.
    pub wipes_target: bool,
}

/// Digests of what a plan's rows look like, which its splits must share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shape {
    /// How many columns the digests cover.
    pub columns: usize,
    pub source: String,
    pub target: String,
    pub settings: String,
}

impl Concealment {
    pub fn has(&self, column: &str) -> bool {
        self.hidden.contains_key(column) || self.shown.contains(column)
    }
}

impl Selection {
    pub fn likeness(&self, other: &Self) -> Likeness {
        Likeness::of(self.filter == other.filter).min(self.location.likeness(&other.location))
    }
}

impl Footprint {
    /// Whether two jobs bring the same rows to the same place.
    pub fn likeness(&self, other: &Self) -> Likeness {
        let column = |footprint: &Self| footprint.incremental.as_ref().map(|increment| increment.column.clone());
        let is_alike = self.purpose == other.purpose
            && (self.sources.len(), self.targets.len()) == (other.sources.len(), other.targets.len())
            && column(self) == column(other)
            // Rows that come from nowhere are known only by the keys that make them.
            && (!self.sources.is_empty() || self.options == other.options);
        let sources = self.sources.iter().zip(&other.sources).map(|(one, other)| one.likeness(other));
        let targets = self.targets.iter().zip(&other.targets).map(|(one, other)| one.likeness(other));
        if is_alike { sources.chain(targets).min().unwrap_or(Likeness::Same) } else { Likeness::Different }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.likeness(other) == Likeness::Same
    }

    /// The keys that differ.
    pub fn changed_options<'a>(&'a self, later: &'a Self) -> Vec<&'a str> {
        let added = later.options.keys().filter(|key| !self.options.contains_key(*key));
        let changed = self.options.keys().filter(|key| self.options.get(*key) != later.options.get(*key));
        changed
            .chain(added)
            .map(String::as_str)
            .filter(|key| *key != MASK_SECRET || !self.has_secret_of(later))
            .collect()
    }

    fn has_secret_of(&self, later: &Self) -> bool {
        let own = self.options.get(MASK_SECRET);
        own == later.options.get(MASK_SECRET) || own.is_some() && own == later.secret_digest.as_ref()
    }

    fn hashes_of(&self, target: usize) -> Option<&Hashes> {
        at_place(self.hashed.as_ref()?, target)
    }

    /// Whether it hashes, masks or excludes a column on its way to this target.
    pub fn conceals_in(&self, target: usize) -> bool {
        self.hashes_of(target).is_some() || at_place(&self.concealed, target).is_some()
    }

    /// How this job wrote one of its targets, for a `later` job. `theirs` is the table's place among that job's targets.
    pub fn write_before(&self, own: usize, later: &Self, theirs: usize) -> LastWrite {
        let sources = self.sources.get(own).zip(later.sources.get(theirs));
        let has_same_source =
            sources.is_some_and(|(one, other)| one.location.likeness(&other.location) != Likeness::Different);
        let concealment = at_place(&self.concealed, own).filter(|_| has_same_source).cloned();
        LastWrite { rehashed: self.rehashed_columns(own, later, theirs), concealment }
    }

    /// Whether it read the same rows for one of its targets, and by the same column, as `other` does for one of its own.
    pub fn reads_alike(&self, own: usize, other: &Self, theirs: usize) -> bool {
        let sources = self.sources.get(own).zip(other.sources.get(theirs));
        sources.is_some_and(|(one, other)| one.likeness(other) != Likeness::Different)
    }

    /// Whether rows that other jobs had put into this target may be gone since this one.
    pub fn has_replaced_rows_of(&self, target: usize) -> bool {
        self.found_empty.contains(&target)
            || overlap(&self.erased, &self.targets[target..=target], Server::is_same).is_some()
    }

    /// A column that a `later` job masks or excludes, and whose values this one may copy as they are.
    pub fn shows_what_is_hidden_by<'a>(&self, later: &'a Self) -> Option<&'a String> {
        later.concealed.iter().find_map(|(theirs, now)| {
            let own =
                self.targets.iter().position(|target| target.likeness(&later.targets[*theirs]) == Likeness::Same)?;
            let then = at_place(&self.concealed, own);
            now.hidden.keys().find(|name| then.is_none_or(|then| then.shown.contains(*name)))
        })
    }

    /// Those whose values the `later` job would hash otherwise, or that only one of the two hashes.
    fn rehashed_columns(&self, own: usize, later: &Self, theirs: usize) -> BTreeSet<String> {
        let none = Hashes::new();
        let now = later.hashes_of(theirs).unwrap_or(&none);
        let then = match &self.hashed {
            Some(_) => self.hashes_of(own).unwrap_or(&none),
            // An earlier release stored only the digest of the secret.
            None if later.secret_digest.is_some() => now,
            None => return BTreeSet::new(),
        };
        let differs = |name: &&String| !self.has_secret_of(later) || then.get(*name) != now.get(*name);
        then.keys().chain(now.keys()).filter(differs).cloned().collect()
    }

    /// What keeps two jobs from running at the same time.
    pub fn contention<'a>(&'a self, other: &'a Self) -> Option<&'a Location> {
        let keeps_out = |one: &'a Self, other: &'a Self| {
            overlap(&one.reserved, other.written.iter().chain(&other.reserved), Server::is_same)
        };
        keeps_out(self, other).or_else(|| keeps_out(other, self)).map(|(reserved, _)| reserved)
    }

    /// Where this job may remove what `other` wrote.
    pub fn erases_work_of<'a>(&'a self, other: &'a Self) -> Option<&'a Location> {
        overlap(&self.erased, &other.written, Server::is_same).map(|(_, written)| written)
    }

    /// What both jobs write, or may.
    pub fn shared_target<'a>(&'a self, other: &'a Self) -> Option<&'a Location> {
        let may_be_same = |one: &Server, other: &Server| one.likeness(other) != Likeness::Different;
        overlap(&self.written, &other.written, may_be_same).map(|(written, _)| written)
    }

    /// One target takes every source; several are paired with as many.
    pub fn target_of(&self, source: usize) -> Option<&Location> {
        self.targets.get(if self.targets.len() == 1 { 0 } else { source })
    }
}

fn at_place<T>(sorted: &[(usize, T)], place: usize) -> Option<&T> {
    sorted.binary_search_by_key(&place, |(place, _)| *place).ok().map(|found| &sorted[found].1)
}

/// Stands for texts that may hold a secret, and may be long.
pub fn digest(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut context = aws_lc_rs::digest::Context::new(&SHA256);
    for text in texts {
        context.update(text.as_ref().as_bytes());
        context.update(&[0]);
    }
    hex::encode(&context.finish().as_ref()[..12])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_that_an_earlier_release_stored_as_a_digest_is_still_known() {
        let with = |stored: &str| Footprint {
            options: [(MASK_SECRET.to_owned(), stored.to_owned())].into(),
            ..Footprint::default()
        };
        let hashed = Some(vec![(0, Hashes::from([("id".to_owned(), None)]))]);
        let later = Footprint { secret_digest: Some("digest".to_owned()), hashed, ..with("check") };
        assert!(with("digest").changed_options(&later).is_empty());
        assert!(with("digest").rehashed_columns(0, &later, 0).is_empty());
        assert_eq!(with("another").changed_options(&later), [MASK_SECRET]);
        assert!(with("another").rehashed_columns(0, &later, 0).contains("id"));
        assert!(!serde_json::to_string(&later).unwrap().contains("digest"));
    }
}
