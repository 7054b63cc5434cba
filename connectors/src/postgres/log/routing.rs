//! Turns the log's changes into those of the tables as they are known.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use drover_common::{Error, Result};
use drover_connector_api::changes::{Cell, Event, LoggedTable, Row, RowBuilder};

use super::decoder::{Decoder, SourceCaster};
use super::pgoutput::{Change, Relation, malformed};
use super::position::Lsn;
use super::slot::START_OVER;
use super::tables::{Scope, Table, Tables};

/// Whether the known tables can account for a change.
#[derive(PartialEq, Eq)]
#[must_use]
pub enum Fit {
    Known,
    Altered,
}

pub struct Router {
    pub tables: Tables,
    pub scope: Scope,
    /// See `Resync::checked_at`.
    checked_at: Lsn,
    /// Their changes from before `checked_at` are in their copies.
    copied: BTreeSet<u32>,
    caster: Arc<SourceCaster>,
    routes: HashMap<u32, Route>,
    described: HashSet<u32>,
    /// A row that is kept would pin the memory of those around it that are not.
    has_left_out_rows: bool,
    builder: RowBuilder,
}

struct Route {
    relation: Relation,
    /// The cells of the columns that the table has gained since. `None` until the relation has been checked.
    padding: Option<Row>,
}

impl Router {
    pub fn new(
        tables: Tables,
        scope: Scope,
        checked_at: Lsn,
        copied: BTreeSet<u32>,
        caster: Arc<SourceCaster>,
    ) -> Self {
        let (routes, described, builder) = Default::default();
        Self { tables, scope, checked_at, copied, caster, routes, described, has_left_out_rows: false, builder }
    }

    pub fn note_relation(&mut self, oid: u32, relation: Relation) {
        self.routes.insert(oid, Route { relation, padding: None });
    }

    /// Tells the engine of a known table, unless it has heard of it.
    pub fn describe(&mut self, oid: u32, events: &mut Vec<Event>) {
        if self.described.insert(oid) {
            let (table, owner) = (&self.tables[&oid], &self.tables[&self.scope.owner(&self.tables, oid)]);
            let decoder = Box::new(Decoder::new(table, self.caster.clone()));
            events.push(Event::Table(oid.into(), Arc::new(LoggedTable { table: table.as_part_of(owner), decoder })));
        }
    }

    fn is_followed(&self, oid: u32, commit: Lsn) -> bool {
        self.tables.contains_key(&oid) && !(commit < self.checked_at && self.copied.contains(&oid))
    }

    /// `commit` is that of the transaction.
    pub fn truncate(&mut self, oid: u32, commit: Lsn, events: &mut Vec<Event>) -> Fit {
        if !self.is_followed(oid, commit) {
            return Fit::Known;
        }
        if self.scope.owner(&self.tables, oid) != oid {
            return Fit::Altered;
        }
        self.describe(oid, events);
        events.push(Event::Truncate(oid.into()));
        Fit::Known
    }

    pub fn change(&mut self, oid: u32, change: Change, commit: Lsn, events: &mut Vec<Event>) -> Result<Fit> {
        if !self.is_followed(oid, commit) {
            self.has_left_out_rows = true;
            return Ok(Fit::Known);
        }
        let route = self.routes.get_mut(&oid).ok_or_else(|| malformed("a change comes before its table"))?;
        let padding = match &route.padding {
            Some(padding) => padding.clone(),
            None => {
                let table = &self.tables[&oid];
                if commit >= self.checked_at && !is_exact(&route.relation, table) {
                    return Ok(Fit::Altered);
                }
                let padding = route.padding.insert(padding(&route.relation, table)?).clone();
                self.describe(oid, events);
                padding
            }
        };
        let is_as_it_came = padding.size() == 0 && !self.has_left_out_rows;
        let mut whole =
            |row: Row| if is_as_it_came { row } else { self.builder.row(row.cells().chain(padding.cells())) };
        events.push(match change {
            Change::Insert(new) => Event::Insert(oid.into(), whole(new)),
            Change::Update(old, new) => Event::Update { table: oid.into(), old: old.map(&mut whole), new: whole(new) },
            Change::Delete(old) => Event::Delete(oid.into(), whole(old)),
        });
        Ok(Fit::Known)
    }
}

fn is_exact(relation: &Relation, table: &Table) -> bool {
    let logged = relation.columns.iter().map(|column| (&column.name, column.type_oid, column.modifier));
    logged.eq(table.logged_columns().map(|column| (&column.name, column.type_oid, column.modifier)))
        && gives_key(relation, table)
}

fn gives_key(relation: &Relation, table: &Table) -> bool {
    let logged_key = relation.columns.iter().zip(table.logged_columns()).filter(|(logged, _)| logged.is_key);
    let logged_key: BTreeSet<i16> = logged_key.map(|(_, column)| column.number).collect();
    relation.is_full || !logged_key.is_empty() && logged_key == table.key.iter().copied().collect()
}

/// A table that is not copied again has only gained columns, at its end. So older changes have its first columns.
fn padding(relation: &Relation, table: &Table) -> Result<Row> {
    if relation.columns.len() > table.logged_columns().count() || !gives_key(relation, table) {
        return Err(Error::user(format!(
            "{} had another replica identity for a while, and the changes of that time do not name their rows. {START_OVER}",
            table.name
        )));
    }
    let gained = table.logged_columns().skip(relation.columns.len());
    let cells: Vec<Cell> =
        gained.map(|column| column.filler.as_ref().map_or(Cell::Null, |text| Cell::Value(text.as_bytes()))).collect();
    Ok(RowBuilder::default().row(cells))
}
