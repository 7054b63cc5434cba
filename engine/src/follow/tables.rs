//! The tables that a log has described, each with the changes that have yet to go to the target.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use drover_common::{Error, ErrorKind, Result};
use drover_connector_api::changes::{
    Applier, Cascading, Cell, ChangedRows, ChangedTable, LoggedTable, Row, RowBuilder, TableChanges, TableId, Updates,
};
use drover_connector_api::database::{Access, Probe};
use drover_connector_api::schema::{Column, Type};
use drover_connector_api::{Reader, Rejects, convert, sizing};
use tokio::sync::OnceCell;

use super::compaction::{Compactor, RowShape, UpdateKind};
use super::json_keys;
use crate::mask::{self, Hasher, Masks};
use crate::migrate::Ends;
use crate::rounding::{self, Scales};

/// Every target has a decimal type with so many.
const DECIMALS_KEPT_EVERYWHERE: i8 = 30;

#[derive(Default)]
pub struct Tables {
    known: HashMap<TableId, Table>,
    /// Those that may have pending changes.
    changed: Vec<TableId>,
}

struct Table {
    logged: Arc<LoggedTable>,
    target: ChangedTable,
    /// The target's name for each of the log's columns.
    names: Vec<String>,
    shape: RowShape,
    masks: Masks,
    hasher: Option<Hasher>,
    pending: Option<Compactor>,
    /// Set if the target is another system, whose types were chosen to suit the rows of the first copy.
    other_system: Option<Access>,
    /// Its columns there, by the log's names. They are asked for only if a value may need that.
    target_columns: OnceCell<HashMap<String, Column>>,
}

impl Tables {
    pub fn has_pending(&self, id: TableId) -> bool {
        self.known.get(&id).is_some_and(|table| table.pending.is_some())
    }

    pub fn all_pending_have_keys(&self) -> bool {
        self.changed.iter().filter_map(|id| self.known.get(id)).all(|table| !table.shape.key.is_empty())
    }

    /// The table must have no pending changes.
    pub fn describe(&mut self, ends: &Ends, id: TableId, logged: Arc<LoggedTable>) -> Result<()> {
        let (table, columns) = (&logged.table, &logged.table.schema.columns);
        let place = |name: &String| {
            let place = columns.iter().position(|column| column.name == *name);
            place.ok_or_else(|| Error::internal(format!("the log of {} lacks the column {name}", table.name)))
        };
        let shape = RowShape {
            columns: ends.copied(table).map(|column| place(&column.name)).collect::<Result<_>>()?,
            key: table.schema.key.iter().map(place).collect::<Result<_>>()?,
            width: columns.len(),
        };
        let names: Vec<String> = columns.iter().map(|column| ends.target_column(table, column)).collect();
        let key = shape.key.iter().map(|place| names[*place].clone()).collect();
        let target = ChangedTable { sql: ends.target_table(table), key };
        let (masks, hasher) = (ends.masks.of_columns(table, columns.iter()), ends.masks.hasher.clone());
        let other_system = ends.target_database().filter(|_| !ends.is_within_one_system()).cloned();
        let (pending, target_columns) = (None, OnceCell::new());
        self.known
            .insert(id, Table { logged, target, names, shape, masks, hasher, pending, other_system, target_columns });
        Ok(())
    }

    pub fn change(&mut self, id: TableId, change: impl FnOnce(&mut Compactor, &RowShape) -> Result<()>) -> Result<()> {
        let table = self.known.get_mut(&id).ok_or_else(undescribed)?;
        if table.pending.is_none() {
            self.changed.push(id);
        }
        change(table.pending.get_or_insert_default(), &table.shape)
            .map_err(|error| error.context(&table.logged.table.name))
    }

    /// Several tables of a log may go to one of the target, as partitions do. All are emptied together.
    pub async fn truncate(&mut self, id: TableId, applier: &mut dyn Applier) -> Result<()> {
        let target = self.known.get(&id).ok_or_else(undescribed)?.target.clone();
        for id in &self.changed {
            if let Some(table) = self.known.get_mut(id).filter(|table| table.target.sql == target.sql) {
                table.pending = None;
            }
        }
        applier.truncate(&target).await.map_err(|error| error.context(format!("emptying {}", target.sql)))
    }

    /// No table may have pending changes. Returns the number of rows.
    pub async fn cascade(&mut self, id: TableId, changes: Cascading, applier: &mut dyn Applier) -> Result<u64> {
        let table = self.known.get(&id).ok_or_else(undescribed)?;
        let (RowShape { columns, key, .. }, mut builder) = (&table.shape, RowBuilder::default());
        let (places, rows) = match &changes {
            Cascading::Deletes(rows) => (key.clone(), rows.iter().map(|old| builder.row(picked(old, key))).collect()),
            Cascading::Update { old, new } => {
                ([&key[..], &columns[..]].concat(), vec![builder.row(picked(old, key).chain(picked(new, columns)))])
            }
        };
        let Some(rows) = table.decode(&places, rows).await? else { return Ok(0) };
        let count = rows.count as u64;
        let applied = applier.cascade(&table.target, rows, &mut table.rejects()).await;
        applied.map(|()| count).map_err(|error| table.placed(error))
    }

    pub async fn flush(&mut self, applier: &mut dyn Applier) -> Result<()> {
        for id in std::mem::take(&mut self.changed) {
            let Some(table) = self.known.get_mut(&id) else { continue };
            let Some(pending) = table.pending.take() else { continue };
            let applied = table.apply(pending, applier).await;
            applied.map_err(|error| table.placed(error))?;
        }
        Ok(())
    }
}

impl Table {
    async fn apply(&self, pending: Compactor, applier: &mut dyn Applier) -> Result<()> {
        let RowShape { columns, key, .. } = &self.shape;
        let prefers_updates = !key.is_empty() && applier.prefers_updates(&self.target).await?;
        let effect = pending.finish(&self.shape, prefers_updates);
        let mut changes = TableChanges {
            deleted: self.decode(if key.is_empty() { columns } else { key }, effect.deleted).await?,
            inserted: self.decode(columns, effect.inserted).await?,
            updated: Vec::new(),
        };
        for (UpdateKind { set, moves_keys }, rows) in effect.updated {
            let rows = self.decode(&[&key[..], &set[..]].concat(), rows).await?;
            changes.updated.extend(rows.map(|rows| Updates { rows, moves_keys }));
        }
        if changes.deleted.is_none() && changes.inserted.is_none() && changes.updated.is_empty() {
            return Ok(());
        }
        let mut rejects = self.rejects();
        applier.apply(&self.target, changes, &mut rejects).await?;
        for (what, count) in rejects.tallies() {
            tracing::warn!("{}: {what}: {count}", self.logged.table.name);
        }
        Ok(())
    }

    fn rejects(&self) -> Rejects {
        Rejects::strict(&self.logged.table.name)
    }

    fn placed(&self, error: Error) -> Error {
        with_advice(error).context(format!("applying changes to {}", self.target.sql))
    }

    async fn decode(&self, places: &[usize], rows: Vec<Row>) -> Result<Option<ChangedRows>> {
        if rows.is_empty() {
            return Ok(None);
        }
        let (columns, count) = (places.iter().map(|place| self.names[*place].clone()).collect(), rows.len());
        let reader = self.logged.decoder.reader(places, rows).await?;
        // A mask depends on nothing but the value, so a masked key finds the row that the copy wrote.
        let masks = mask::resolve(&self.masks, &reader.layout().schema, &self.logged.table.schema.key)?;
        let reader = self.refuse_losses(mask::apply(reader, masks, self.hasher.as_ref())?).await?;
        Ok(Some(ChangedRows { columns, count, reader }))
    }

    /// A later number may have more decimals than any that the first copy saw, and later JSON may repeat a key.
    async fn refuse_losses(&self, reader: Box<dyn Reader>) -> Result<Box<dyn Reader>> {
        let Some(target) = &self.other_system else { return Ok(reader) };
        let (schema, mut scales, mut json) = (reader.layout().schema, Scales::new(), Vec::new());
        let is_long_text = |field: &FieldRef| {
            self.logged.table.schema.column(field.name()).is_some_and(|own| own.declared == "longtext")
        };
        for (place, field) in schema.fields().iter().enumerate() {
            // MariaDB's JSON is such text.
            let may_be_json = convert::holds_json(field) || is_long_text(field);
            if !may_be_rounded(field) && !may_be_json {
                continue;
            }
            let theirs = self.target_columns.get_or_try_init(|| self.describe_target(target)).await?;
            match theirs.get(field.name()).map(|column| &column.type_) {
                Some(Type::Decimal(Some((_, scale)))) if !may_be_json => {
                    scales.insert(field.name().clone(), *scale);
                }
                Some(Type::Json) => json.push(place),
                _ => {}
            }
        }
        Ok(json_keys::guard(rounding::guard(reader, &scales), json))
    }

    async fn describe_target(&self, target: &Access) -> Result<HashMap<String, Column>> {
        let theirs = columns_of(target, &mut Probe::new(&mut target.session(&[])?, 0), &self.target.sql).await?;
        let counterpart = |(logged, name): (&Column, &String)| {
            let found = theirs.iter().find(|column| target.database.is_same_column(&column.name, name))?;
            Some((logged.name.clone(), found.clone()))
        };
        Ok(self.logged.table.schema.columns.iter().zip(&self.names).filter_map(counterpart).collect())
    }
}

/// None if the target has no such table. `table` is SQL.
pub async fn columns_of(target: &Access, probe: &mut Probe<'_>, table: &str) -> Result<Vec<Column>> {
    let catalog = target.connector.catalog.ok_or_else(|| Error::internal("a target without a catalog"))?;
    Ok(catalog.describe(probe, table).await?.columns)
}

fn may_be_rounded(field: &FieldRef) -> bool {
    match *field.data_type() {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => scale > DECIMALS_KEPT_EVERYWHERE,
        _ => sizing::is_unsized(field),
    }
}

fn picked<'a>(row: &'a Row, places: &'a [usize]) -> impl Iterator<Item = Cell<'a>> {
    let cells: Vec<Cell> = row.cells().collect();
    places.iter().map(move |place| cells[*place])
}

fn undescribed() -> Error {
    Error::internal("the log has a change to a table that it has not described")
}

/// No error limit can set a change aside, so the usual advice on dirty rows would mislead.
fn with_advice(error: Error) -> Error {
    match error.kind() {
        ErrorKind::TooManyDirtyRows => Error::user(format!(
            "{error}. The position is kept: alter the target so that it takes the row, and run the same command again"
        )),
        _ => error,
    }
}
