//! Reduces a table's changes to their net effect, in which each row of the target is touched once.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use drover_common::{Error, Result};
use drover_connector_api::changes::{Cell, Row, RowBuilder};

/// Places in a logged row.
pub struct RowShape {
    /// The columns that the target takes.
    pub columns: Vec<usize>,
    /// Empty if rows are found by all their values.
    pub key: Vec<usize>,
    pub width: usize,
}

/// See `TableChanges`. Inserted rows, and deleted ones without a key, have the cells of [`RowShape::columns`].
#[derive(Default)]
pub struct NetEffect {
    pub deleted: Vec<Row>,
    /// Each row has its old key, and then the columns that it sets.
    pub updated: BTreeMap<UpdateKind, Vec<Row>>,
    pub inserted: Vec<Row>,
}

/// What the updates that go to the target together have in common.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UpdateKind {
    /// The places of the columns that they set.
    pub set: Vec<usize>,
    pub moves_keys: bool,
}

struct LiveRow {
    /// The key under which the target has it. `None` if it is new.
    origin: Option<Row>,
    key: Row,
    values: Row,
}

#[derive(Default)]
pub struct Compactor {
    /// By key, or by the whole row if there is no key: the place in `live` or in `copies`.
    places: HashMap<Row, usize>,
    /// In the order of their first change, which tends to be that of the target's pages.
    live: Vec<Option<LiveRow>>,
    deleted: Vec<Row>,
    /// Without a key: how many copies of each row the table gains.
    copies: Vec<(Row, i64)>,
    builder: RowBuilder,
}

impl Compactor {
    pub fn insert(&mut self, shape: &RowShape, values: Row) -> Result<()> {
        if shape.key.is_empty() {
            return self.count(shape, values, 1);
        }
        let key = self.key_of(shape, &values)?;
        self.add(LiveRow { origin: None, key, values })
    }

    pub fn delete(&mut self, shape: &RowShape, old: Row) -> Result<()> {
        if shape.key.is_empty() {
            return self.count(shape, old, -1);
        }
        let key = self.key_of(shape, &old)?;
        let origin = self.remove(&key).map_or(Some(key), |row| row.origin);
        self.deleted.extend(origin);
        Ok(())
    }

    pub fn update(&mut self, shape: &RowShape, old: Option<Row>, mut values: Row) -> Result<()> {
        if let Some(old) = &old {
            values = self.filled(values, old, |place| shape.key.is_empty() || shape.key.contains(&place));
        }
        if shape.key.is_empty() {
            let old = old.ok_or_else(|| Error::internal("an update without a key lacks its old row"))?;
            return self.count(shape, old, -1).and_then(|()| self.count(shape, values, 1));
        }
        let key = self.key_of(shape, &values)?;
        let old_key = old.map_or_else(|| Ok(key.clone()), |old| self.key_of(shape, &old))?;
        let row = match self.remove(&old_key) {
            Some(earlier) => {
                LiveRow { origin: earlier.origin, key, values: self.filled(values, &earlier.values, |_| true) }
            }
            None => LiveRow { origin: Some(old_key), key, values },
        };
        self.add(row)
    }

    /// With `prefers_updates`, a whole row that keeps its key is updated, and not deleted and inserted.
    pub fn finish(mut self, shape: &RowShape, prefers_updates: bool) -> NetEffect {
        let mut effect = NetEffect { deleted: std::mem::take(&mut self.deleted), ..NetEffect::default() };
        for (row, gained) in std::mem::take(&mut self.copies) {
            let rows = if gained < 0 { &mut effect.deleted } else { &mut effect.inserted };
            rows.extend(std::iter::repeat_n(row, gained.unsigned_abs() as usize));
        }
        let (live, mut cells) = (std::mem::take(&mut self.live), Vec::new());
        let mut kind = UpdateKind::default();
        for LiveRow { origin, key, values } in live.iter().flatten() {
            let Some(origin) = origin else {
                effect.inserted.push(self.taken_columns(shape, values));
                continue;
            };
            cells.clear();
            cells.extend(values.cells());
            let (is_whole, moves_key) = (!cells.contains(&Cell::Unchanged), origin != key);
            if is_whole && (moves_key || !prefers_updates) {
                effect.deleted.push(origin.clone());
                effect.inserted.push(self.taken_columns(shape, values));
                continue;
            }
            let is_set =
                |place: &&usize| cells[**place] != Cell::Unchanged && (moves_key || !shape.key.contains(place));
            kind.set.clear();
            kind.set.extend(shape.columns.iter().filter(is_set));
            kind.moves_keys = moves_key;
            if kind.set.is_empty() {
                continue;
            }
            let row = self.builder.row(origin.cells().chain(kind.set.iter().map(|place| cells[*place])));
            match effect.updated.get_mut(&kind) {
                Some(rows) => rows.push(row),
                None => drop(effect.updated.insert(kind.clone(), vec![row])),
            }
        }
        effect
    }

    fn add(&mut self, row: LiveRow) -> Result<()> {
        if self.places.insert(row.key.clone(), self.live.len()).is_some() {
            return Err(Error::system("the log has two rows with one key"));
        }
        self.live.push(Some(row));
        Ok(())
    }

    fn remove(&mut self, key: &Row) -> Option<LiveRow> {
        self.live[self.places.remove(key)?].take()
    }

    fn count(&mut self, shape: &RowShape, row: Row, gained: i64) -> Result<()> {
        let row = self.taken_columns(shape, &row);
        match self.places.entry(row) {
            Entry::Occupied(place) => self.copies[*place.get()].1 += gained,
            Entry::Vacant(place) if place.key().cells().any(|cell| cell == Cell::Unchanged) => {
                return Err(Error::system("the log lacks a value of a row that has no key"));
            }
            Entry::Vacant(place) => {
                self.copies.push((place.key().clone(), gained));
                place.insert(self.copies.len() - 1);
            }
        }
        Ok(())
    }

    fn key_of(&mut self, shape: &RowShape, row: &Row) -> Result<Row> {
        for place in &shape.key {
            match row.cells().nth(*place) {
                Some(cell @ Cell::Value(_)) => self.builder.push(cell),
                _ => return Err(Error::system("the log has a change without its row's key")),
            }
        }
        Ok(self.builder.finish())
    }

    fn taken_columns(&mut self, shape: &RowShape, row: &Row) -> Row {
        if shape.columns.len() == shape.width {
            return row.clone();
        }
        let taken = row.cells().enumerate().filter(|(place, _)| shape.columns.binary_search(place).is_ok());
        self.builder.row(taken.map(|(_, cell)| cell))
    }

    /// `row`, with the values that it leaves out taken from `earlier`, where that `has` them.
    fn filled(&mut self, row: Row, earlier: &Row, has: impl Fn(usize) -> bool) -> Row {
        if row.cells().all(|cell| cell != Cell::Unchanged) {
            return row;
        }
        let pairs = row.cells().zip(earlier.cells()).enumerate();
        self.builder.row(pairs.map(|(place, (new, old))| if new == Cell::Unchanged && has(place) { old } else { new }))
    }
}
