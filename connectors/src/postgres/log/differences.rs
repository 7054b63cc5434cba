//! Compares the tables as they are known with the catalog, and says what the target needs in order to be right again.

use std::collections::BTreeSet;

use drover_connector_api::changes::AlterationKind;
use tokio_postgres::types::Type;

use super::tables::{Column, Scope, Table, Tables};

#[derive(Default)]
pub struct Differences {
    /// In the order in which they can be made. A dropped table is among the known ones, and any other among the new.
    pub alterations: Vec<(u32, AlterationKind)>,
    /// The owners whose rows in the target are of no more use.
    pub emptied: BTreeSet<u32>,
    /// The tables whose rows cannot be had from the log.
    pub copied: BTreeSet<u32>,
}

impl Differences {
    pub fn is_empty(&self) -> bool {
        self.alterations.is_empty() && !self.needs_snapshot()
    }

    pub fn needs_snapshot(&self) -> bool {
        !self.emptied.is_empty() || !self.copied.is_empty()
    }

    pub fn between(known: &Tables, now: &Tables, scope: &Scope) -> Self {
        let mut found = Self::default();
        let stays = |oid: &u32| known.get(oid).zip(now.get(oid)).is_some_and(|(old, new)| is_in_same_place(old, new));
        // A partition goes before its parent, which would still have its rows.
        for oid in known.keys().rev().filter(|oid| !stays(oid)) {
            match scope.owner(known, *oid) {
                owner if owner == *oid => found.alterations.push((*oid, AlterationKind::DroppedTable)),
                owner => found.emptied.extend(stays(&owner).then_some(owner)),
            }
        }
        // A table that comes back under another name may have renamed a masked column too.
        for (oid, old) in known.iter().filter(|(oid, _)| !stays(oid) && scope.owner(known, **oid) == **oid) {
            let dropped = now.get(oid).into_iter().flat_map(|new| dropped_columns(old, new));
            found.alterations.extend(dropped.map(|kind| (*oid, kind)));
        }
        for (oid, new) in now.iter().filter(|(oid, _)| stays(oid)) {
            let (old, owner) = (&known[oid], scope.owner(now, *oid));
            if owner == *oid {
                found.alterations.extend(column_changes(old, new, scope).into_iter().map(|kind| (*oid, kind)));
            }
            // Where partitions share a table, the log's TRUNCATE of one cannot be applied.
            let is_truncated_part = owner != *oid && old.file != new.file;
            if !new.is_partitioned && (is_truncated_part || has_unlogged_changes(old, new, scope)) {
                found.emptied.insert(owner);
            }
        }
        let mut added: Vec<u32> = now.keys().copied().filter(|oid| !stays(oid)).collect();
        added.sort_by_key(|oid| std::iter::successors(now.get(oid), |table| now.get(&table.parent)).count());
        let new_owners = added.iter().filter(|oid| scope.owner(now, **oid) == **oid);
        found.alterations.extend(new_owners.map(|oid| (*oid, AlterationKind::NewTable)));
        let is_copied = |oid: &u32| {
            let owner = scope.owner(now, *oid);
            !now[oid].is_partitioned && (!stays(oid) || !stays(&owner) || found.emptied.contains(&owner))
        };
        found.copied = now.keys().copied().filter(is_copied).collect();
        found
    }
}

fn is_in_same_place(old: &Table, new: &Table) -> bool {
    (&old.sql, old.parent, &old.bounds) == (&new.sql, new.parent, &new.bounds)
}

fn is_same_column(old: &Column, new: &Column) -> bool {
    (old.number, &old.name, old.is_generated) == (new.number, &new.name, new.is_generated)
}

fn is_spelt_alike(old: &Column, new: &Column) -> bool {
    old.spellings.iter().all(|known| new.spellings.binary_search(known).is_ok())
}

fn dropped_columns(old: &Table, new: &Table) -> Vec<AlterationKind> {
    let dropped = old.columns.iter().filter(|column| !new.columns.iter().any(|other| is_same_column(column, other)));
    let removal = |column: &Column| match renamed_for_another(column, new) {
        Some(renamed) => AlterationKind::ReplacedColumn {
            name: column.name.clone(),
            renamed_to: renamed.name.clone(),
            is_first: new.columns.iter().any(|other| other.name == column.name && other.number > renamed.number),
        },
        None => AlterationKind::DroppedColumn(column.name.clone()),
    };
    dropped.map(removal).collect()
}

/// What a column is now, if it was renamed and another has taken its name.
fn renamed_for_another<'a>(old: &Column, new: &'a Table) -> Option<&'a Column> {
    let is_taken = new.columns.iter().any(|other| other.name == old.name && other.number != old.number);
    new.column(old.number).filter(|_| is_taken)
}

fn column_changes(old: &Table, new: &Table, scope: &Scope) -> Vec<AlterationKind> {
    let mut changes = dropped_columns(old, new);
    // A parent passes its changes on.
    for column in new.columns.iter().filter(|column| !(column.is_inherited && scope.is_same_system)) {
        let type_of = |column: &Column| (column.type_oid, column.modifier, column.collation);
        match old.columns.iter().find(|other| is_same_column(other, column)) {
            None => {
                changes.push(AlterationKind::NewColumn(column.name.clone()));
                // The target's column of that name may still have the type of the one that was renamed.
                let is_namesake =
                    |other: &&Column| other.name == column.name && renamed_for_another(other, new).is_some();
                let differs =
                    old.columns.iter().find(is_namesake).is_some_and(|other| type_of(other) != type_of(column));
                changes.extend(differs.then(|| AlterationKind::WiderColumn(column.name.clone())));
            }
            Some(earlier) if type_of(earlier) != type_of(column) => {
                changes.push(AlterationKind::WiderColumn(column.name.clone()))
            }
            // If the rows were copied first, renaming the labels in the target would then change them.
            Some(earlier) if scope.is_same_system && !is_spelt_alike(earlier, column) => {
                changes.push(AlterationKind::RelabelledColumn(column.name.clone()))
            }
            Some(_) => {}
        }
    }
    changes
}

/// Whether rows may have changed without a word in the log, or its older changes can no longer be read as the table's.
fn has_unlogged_changes(old: &Table, new: &Table, scope: &Scope) -> bool {
    let is_text = |column: &Column| [Type::VARCHAR.oid(), Type::TEXT.oid()].contains(&column.type_oid);
    let is_kept = |column: &Column| {
        let later = new.column(column.number).filter(|later| is_same_column(column, later));
        later
            .filter(|later| is_spelt_alike(column, later))
            .is_some_and(|later| later.type_oid == column.type_oid || is_text(column) && is_text(later))
    };
    let added: Vec<&Column> = new.columns.iter().filter(|column| column.number > old.last_column).collect();
    // `USING` and a volatile default rewrite a table. So do TRUNCATE and VACUUM FULL, but they touch no column.
    let is_rewritten = old.file != new.file && old.stamp != new.stamp;
    is_rewritten
        || old.membership != new.membership
        || old.key != new.key
        || !old.columns.iter().all(is_kept)
        || added.len() != (new.last_column - old.last_column) as usize
        // In another system, a value is converted on its way, and a default is not.
        || !scope.is_same_system && added.iter().any(|column| column.filler.is_some())
}
