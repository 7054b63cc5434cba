//! The temporary tables that changes are copied into. They are kept from batch to batch, since making them anew ten
//! times a second would bloat the catalog.

use std::collections::HashMap;

/// The server empties each of them at every commit.
const MOST_KEPT: usize = 100;

#[derive(Default)]
pub struct Stages {
    /// By the query whose columns it has: its name, and whether it is in use.
    tables: HashMap<String, Vec<(String, Use)>>,
    made: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Empty,
    Current,
    /// It has rows of earlier changes in this batch.
    Spent,
}

impl Stages {
    /// The name of an empty one with the columns of `query`, and the statement that must run before it is used.
    pub fn take(&mut self, query: &str) -> (String, String) {
        let alike = self.tables.entry(query.to_owned()).or_default();
        if let Some((name, state)) = alike.iter_mut().find(|(_, state)| *state != Use::Current) {
            let is_spent = std::mem::replace(state, Use::Current) == Use::Spent;
            return (name.clone(), if is_spent { format!("TRUNCATE {name};") } else { String::new() });
        }
        self.made += 1;
        let name = format!("drover_changes_{}", self.made);
        alike.push((name.clone(), Use::Current));
        let create = format!("CREATE TEMPORARY TABLE {name} ON COMMIT DELETE ROWS AS {query} WITH NO DATA;");
        (name, create)
    }

    /// For when a table's changes are applied. Returns the statement that drops them all, if they are too many.
    pub fn put_back(&mut self) -> Option<String> {
        let all = self.tables.values_mut().flatten();
        all.filter(|(_, state)| *state == Use::Current).for_each(|(_, state)| *state = Use::Spent);
        let is_crowded = self.tables.values().map(Vec::len).sum::<usize>() > MOST_KEPT;
        let names = || self.tables.drain().flat_map(|(_, alike)| alike).map(|(name, _)| name).collect::<Vec<_>>();
        is_crowded.then(names).map(|names| format!("DROP TABLE {}", names.join(", ")))
    }

    pub fn note_commit(&mut self) {
        self.tables.values_mut().flatten().for_each(|(_, state)| *state = Use::Empty);
    }
}
