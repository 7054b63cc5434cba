//! Lists the rows that a run remembers one by one: those above the new edge, and those without a value.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use drover_common::{Error, Result};
use drover_connector_api::database::texts;

use super::column::any;
use super::sieve::{Identity, Occurrences};
use super::watermark::{Fingerprints, Nulls};
use super::window::{Window, WindowPlanner};

pub struct Row {
    pub fingerprint: u64,
    /// Empty for NULL.
    pub value: String,
}

impl WindowPlanner<'_, '_> {
    /// Decides how the rows without a value are read. `rows` is their number, if the job looks back.
    pub async fn place_nulls(&mut self, window: &mut Window<'_>, rows: Option<u64>, has_start: bool) -> Result<()> {
        let (is_null, old) = (window.column.is_null(), window.position.nulls);
        let Some(rows) = rows else {
            window.counted.extend(window.is_first.then_some(is_null));
            window.position.nulls = Nulls::Unknown;
            return Ok(());
        };
        let are_many = old == Nulls::Counted || rows > self.usual_room();
        window.position.nulls = if are_many { Nulls::Counted } else { Nulls::Remembered };
        if rows == 0 {
            return Ok(());
        }
        let found = format!("{rows} rows of {} have no {}", self.relation.name, window.column.sql);
        if old == Nulls::Remembered && !window.seen.0.is_empty() {
            window.revisited.push(is_null.clone());
        }
        let counts_as_copied = old == Nulls::Unknown && !window.is_first && (has_start || !self.target_merges);
        if counts_as_copied {
            window.notes.push(format!("{found}, and the watermark takes them as copied; new ones will be copied"));
        }
        if !are_many {
            if counts_as_copied {
                let mut fingerprints = Vec::new();
                self.each_row(&window.identity, &is_null, |row| fingerprints.push(row.fingerprint)).await?;
                window.seen.0.extend(fingerprints);
            }
            window.listed.push(is_null);
        } else if !counts_as_copied && (old != Nulls::Counted || self.target_merges) {
            window.counted.push(is_null);
            if self.target_merges {
                window.notes.push(format!("{found}; each run copies them all, since they are too many to remember"));
            }
        }
        Ok(())
    }

    /// Finds the rows that are wanted, and completes the new position.
    pub async fn list(&mut self, window: &mut Window<'_>) -> Result<()> {
        self.check_for_changed_rows(window).await?;
        let (column, room) = (window.column, self.most_room() as usize);
        // Rows of now have room beyond what rows that are dated ahead may take.
        let room_for_now = room + 2 * self.usual_room() as usize;
        let mut seen = Occurrences::new(&window.seen);
        let (mut listed, mut due, mut ahead, mut unseen) = (Vec::new(), Vec::new(), Vec::new(), 0);
        let sort = |row: Row| {
            if seen.take(row.fingerprint) {
                return listed.push(row);
            }
            let is_ahead = column.measured(&row.value).is_some_and(|value| window.is_ahead(value));
            let rows = if is_ahead { &mut ahead } else { &mut due };
            rows.extend((rows.len() < room_for_now).then_some(row));
            unseen += 1;
        };
        self.each_row(&window.identity, &any(&window.listed), sort).await?;
        due.truncate(room_for_now.saturating_sub(listed.len()));
        ahead.truncate(room.saturating_sub(listed.len() + due.len()));
        let wanted: Vec<Row> = due.into_iter().chain(ahead).collect();
        if unseen > wanted.len() && !self.target_merges {
            window.notes.push(format!(
                "{} rows of {} are left for a later run, since their {} is not yet past",
                unseen - wanted.len(),
                self.relation.name,
                column.sql
            ));
        }
        let closed_edge = window.new_edge.filter(|edge| edge.closed).map(|edge| edge.value);
        let highest = wanted.iter().filter_map(|row| column.measured(&row.value)).max();
        window.wanted = Fingerprints(wanted.iter().map(|row| row.fingerprint).collect());
        listed.extend(wanted);

        let mut ties = BTreeMap::new();
        if self.mistakes_changes(window) {
            listed.iter().for_each(|row| *ties.entry(row.value.clone()).or_default() += 1);
        }
        let position = &mut window.position;
        position.ties = ties.into_iter().take(self.usual_room() as usize + 1).collect();
        position.seen = Fingerprints(listed.iter().map(|row| row.fingerprint).collect());
        position.highest = highest.max(window.highest_seen).max(closed_edge).map(|value| column.kind.show(value));
        position.settled = window.new_edge.map(|edge| column.kind.show(edge.value));
        position.closed = closed_edge.is_some();
        position.closed_rows = position.closed_rows.filter(|_| position.closed);
        position.far = window.far.map(|far| column.kind.show(far));
        Ok(())
    }

    /// Without a key, a row that has changed looks like one that has left and another that has come with its value.
    async fn check_for_changed_rows(&mut self, window: &Window<'_>) -> Result<()> {
        if !self.mistakes_changes(window) || window.position.ties.is_empty() {
            return Ok(());
        }
        let mut seen = Occurrences::new(&window.seen);
        // For each value: how many remembered rows are gone, and whether an unknown row has it.
        let mut values: BTreeMap<&str, (u32, bool)> =
            window.position.ties.iter().map(|(value, rows)| (value.as_str(), (*rows, false))).collect();
        let compare = |row: Row| match values.get_mut(row.value.as_str()) {
            Some((gone, _)) if seen.take(row.fingerprint) => *gone = gone.saturating_sub(1),
            Some((_, has_unknown)) => *has_unknown = true,
            None => {}
        };
        self.each_row(&window.identity, &any(&window.revisited), compare).await?;
        let Some((value, _)) = values.iter().find(|(_, (gone, has_unknown))| *gone > 0 && *has_unknown) else {
            return Ok(());
        };
        Err(Error::user(format!(
            "a row whose {} is {} has changed or been replaced since it was copied, and without a key nothing tells \
             which. Name the columns that identify a row in incremental.key. The latest rows are then unknown; {}",
            window.column.measure(),
            if value.is_empty() { "NULL" } else { value },
            self.how_to_go_on(window)
        )))
    }

    pub async fn each_row(&mut self, identity: &Identity, condition: &str, mut take: impl FnMut(Row)) -> Result<()> {
        let take_batch = |schema: &_, batch: &RecordBatch| {
            let end = batch.num_columns();
            let values = texts(schema, batch, end - identity.extras.len())?;
            let fingerprints = identity.fingerprints(schema, batch, end, 0..batch.num_rows())?;
            for (fingerprint, value) in fingerprints.into_iter().zip(values) {
                take(Row { fingerprint, value: value.unwrap_or_default() });
            }
            Ok(())
        };
        self.probe.scan(self.relation.rows(&identity.extras, condition), take_batch).await.map(drop)
    }
}
