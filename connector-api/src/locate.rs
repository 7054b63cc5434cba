//! What the names of a job's ends resolve to: what is read, what is written, and what is erased on the way.

use drover_common::footprint::Selection;
use drover_common::location::{Location, Server, overlap};

/// What a source's names resolve to.
#[derive(Clone, Debug, Default)]
pub struct Reads {
    /// One for each table, query or path, in the job's order.
    pub selections: Vec<Selection>,
    /// The tables and files that are copied as they are, with their partitions.
    pub copied: Vec<Location>,
    /// The tables that queries, views and their functions take their rows from.
    pub queried: Vec<Location>,
    pub repeats: Vec<Repeat>,
}

/// A table whose rows two of the job's tables both give: under two names, or as a partition and through its parent.
#[derive(Clone, Debug)]
pub struct Repeat {
    pub table: Location,
    /// Among the selections.
    pub places: [usize; 2],
}

/// What a sink's names resolve to.
#[derive(Clone, Debug, Default)]
pub struct Writes {
    /// One for each table or folder, in the job's order.
    pub targets: Vec<Location>,
    /// The partitions and other tables that hold the targets' rows.
    pub storage: Vec<Location>,
    pub erasures: Vec<Erasure>,
    pub arrival: Arrival,
    /// See the methods of these names. They are set where `arrival` does not tell.
    pub appended: Option<Vec<Location>>,
    pub merged: Option<Vec<Location>>,
    /// No other job may write the targets meanwhile, even if this one erases nothing.
    pub is_exclusive: bool,
    /// The targets only hold the rows until `postSql` takes them elsewhere.
    pub is_staging: bool,
}

/// How rows reach a target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arrival {
    #[default]
    Appended,
    /// A row replaces the one with its key.
    Merged,
    /// All at once, after the last split.
    Published,
}

#[derive(Clone, Debug)]
pub struct Erasure {
    pub locations: Vec<Location>,
    pub extent: Extent,
    pub timing: Timing,
    /// The job's key that asks for it.
    pub place: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Whole,
    Part,
    /// A procedure is called, which may do anything.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    BeforeCopy,
    /// Before the copy too, but the same statements then fill the table for the reader.
    BeforeRefill,
    /// The copy takes the place of what was there.
    OnPublishing,
    AfterCopy,
}

impl Writes {
    /// A target that is written and nothing more.
    pub fn to(target: Location, arrival: Arrival) -> Self {
        Self { targets: vec![target], arrival, ..Self::default() }
    }

    /// The same targets, emptied as the key at `place` asks.
    pub fn emptied(mut self, timing: Timing, place: &str) -> Self {
        let locations = self.targets.clone();
        self.erasures.push(Erasure { locations, extent: Extent::Whole, timing, place: place.to_owned() });
        self
    }

    /// The targets to which a second run adds the same rows again.
    pub fn appended(&self) -> &[Location] {
        self.appended.as_deref().unwrap_or(if self.arrival == Arrival::Appended { &self.targets } else { &[] })
    }

    /// The targets in which a new row may replace the one with its key.
    pub fn merged(&self) -> &[Location] {
        self.merged.as_deref().unwrap_or(if self.arrival == Arrival::Merged { &self.targets } else { &[] })
    }

    pub fn written(&self) -> impl Iterator<Item = &Location> {
        self.targets.iter().chain(&self.storage)
    }

    pub fn erases_own_target(&self, erasure: &Erasure) -> bool {
        overlap(self.written(), &erasure.locations, Server::is_same).is_some()
    }
}
