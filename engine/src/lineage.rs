//! Which of a database's tables show another's rows as their own, since it is their partition or inherits from them;
//! and which may be another under a new name.

use std::collections::{HashMap, HashSet};

use drover_connector_api::database::tables::{ListedTable, Listing};

pub struct Lineage<'a> {
    listing: &'a Listing,
    by_id: HashMap<&'a String, &'a ListedTable>,
}

impl<'a> Lineage<'a> {
    pub fn of(listing: &'a Listing) -> Self {
        Self { listing, by_id: listing.tables.iter().map(|table| (&table.id, table)).collect() }
    }

    /// The table itself, and then its ancestors.
    pub fn upwards_from(&self, table: &'a ListedTable) -> Vec<&'a ListedTable> {
        let (mut found, mut next) = (vec![table], 0);
        while let Some(child) = found.get(next).copied() {
            for id in self.listing.parents.get(&child.id).into_iter().flatten() {
                if found.iter().all(|known| known.id != *id) {
                    found.extend(self.by_id.get(id).copied());
                }
            }
            next += 1;
        }
        found
    }
}

/// Whether a table has more than half of the columns of `model`, in any case. Nothing else tells of a table that was
/// renamed, or copied in order to be swapped in.
pub fn resembles<'a>(columns: impl IntoIterator<Item = &'a String>, model: &[String]) -> bool {
    let own: HashSet<String> = columns.into_iter().map(|name| name.to_lowercase()).collect();
    2 * model.iter().filter(|name| own.contains(&name.to_lowercase())).count() > model.len()
}
