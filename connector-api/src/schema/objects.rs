//! The parts of a schema that hold SQL or belong to no table. SQL stays the source's until a target translates it.

use super::translation::Language;

/// What a migration between two systems carries beside its tables.
#[derive(Clone, Default)]
pub struct Objects {
    /// That of all SQL in the tables and views. `None` if Drover does not read it.
    pub language: Option<&'static Language>,
    pub views: Vec<View>,
    pub sequences: Vec<Sequence>,
    /// Whether the columns of views get their names in lower case.
    pub is_lowercase: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Check {
    pub name: String,
    /// Empty if the source does not tell it.
    pub condition: String,
}

/// An index on expressions, or on some of the rows.
#[derive(Clone, Debug, Default)]
pub struct ExpressionIndex {
    pub name: String,
    pub is_unique: bool,
    /// Each is SQL, and comes with whether it is descending.
    pub parts: Vec<(String, bool)>,
    pub condition: Option<String>,
    pub original: String,
}

#[derive(Clone, Debug, Default)]
pub struct View {
    /// For the target.
    pub name: String,
    /// As other views refer to it.
    pub source_name: String,
    /// The names of its columns, if its query does not give them.
    pub columns: Vec<String>,
    pub query: String,
    /// In standard SQL, with a space before it: ` WITH LOCAL CHECK OPTION`.
    pub check_option: String,
    pub original: String,
}

#[derive(Clone, Debug, Default)]
pub struct Sequence {
    /// For the target.
    pub name: String,
    /// As defaults refer to it.
    pub source_name: String,
    /// No number before this one is still to be given.
    pub next: i64,
    pub step: i64,
    pub least: i64,
    pub most: i64,
    pub cycles: bool,
}

#[derive(Clone, Debug)]
pub struct Partitioning {
    pub kind: PartitioningKind,
    pub columns: Vec<String>,
    /// The name and the values of each. Those of a range are the first that lie above it, with `None` for no limit.
    /// In a list, `None` is NULL. Instants are in UTC.
    pub partitions: Vec<(String, Vec<Option<String>>)>,
    pub original: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitioningKind {
    /// The ranges follow each other without a gap. The first has no lower limit, and takes NULL.
    Range,
    List,
    Hash,
}
