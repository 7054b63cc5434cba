//! The order in which foreign keys in the target need its tables written.

use std::collections::HashMap;

use drover_common::job::sync::Mode;
use drover_common::{Error, Result};

use super::reading::ReadTable;
use super::survey::Pair;

pub struct Order {
    /// Whether a table that is written directly refers to another.
    pub is_needed: bool,
    /// The places of all tables, each after those that it refers to.
    pub places: Vec<usize>,
}

/// Its rows wait in a staging table until the job's last step.
pub fn is_staged(table: &ReadTable) -> bool {
    matches!(table.choice.mode(), Mode::Overwrite | Mode::Mirror)
}

pub fn refers_to_itself(pair: &Pair) -> bool {
    pair.found.as_ref().zip(pair.target.listed.as_ref()).is_some_and(|(found, own)| found.parents.contains(&own.id))
}

impl Order {
    pub fn of(pairs: &[(&ReadTable, &Pair)]) -> Result<Self> {
        let ids = pairs
            .iter()
            .zip(0_usize..)
            .filter_map(|((_, pair), place)| Some((&pair.target.listed.as_ref()?.id, place)));
        let places: HashMap<&String, usize> = ids.collect();
        let (mut children, mut waits) = (vec![Vec::new(); pairs.len()], vec![0_usize; pairs.len()]);
        for (place, (table, pair)) in pairs.iter().enumerate().filter(|(_, (table, _))| !is_staged(table)) {
            let parents = pair.found.iter().flat_map(|found| &found.parents).filter_map(|id| places.get(id).copied());
            for parent in parents.filter(|parent| *parent != place) {
                let (other, of_other) = pairs[parent];
                if is_staged(other) {
                    let (child, parent) = (&pair.target.shown, &of_other.target.shown);
                    return Err(Error::user(format!(
                        "{child} has a foreign key to {parent}, whose new rows would come after its own. Give {child} \
                         the mode mirror too, or {parent} the mode upsert"
                    ))
                    .context(&table.choice.place));
                }
                children[parent].push(place);
                waits[place] += 1;
            }
        }
        let is_needed = waits.iter().any(|count| *count > 0);
        let (mut places, mut done): (Vec<usize>, _) =
            ((0..pairs.len()).filter(|place| waits[*place] == 0).collect(), 0);
        while let Some(&parent) = places.get(done) {
            for &child in &children[parent] {
                waits[child] -= 1;
                places.extend((waits[child] == 0).then_some(child));
            }
            done += 1;
        }
        // Tables that refer to each other have no order. A row whose parent has not come makes a dirty row.
        places.extend((0..pairs.len()).filter(|place| waits[*place] > 0));
        Ok(Self { is_needed, places })
    }
}
