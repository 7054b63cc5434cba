//! Applies each batch in one transaction: new rows by COPY, and the others by a join with a temporary table.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::{Attempt, Receipt};
use drover_common::{Error, Result};
use drover_connector_api::changes::{Applier, ChangedRows, ChangedTable, TableChanges, Updates};
use drover_connector_api::{Batch, BatchLimit, ReadRequest, Rejects};

use super::stages::Stages;
use super::statements::{Changed, Staged};
use crate::postgres::codec::Format;
use crate::postgres::identifiers;
use crate::postgres::net::{Connection, Fault};
use crate::postgres::sink::commit::{self, Witness};
use crate::postgres::sink::destination::Destination;
use crate::postgres::sink::refusal;
use crate::postgres::sink::writer::encoding;

const REPLICA_ROLE: &str = "SET LOCAL session_replication_role = replica";

pub struct PostgresApplier {
    destination: Arc<Destination>,
    connection: Connection,
    witness: Witness,
    /// The account may take the replica role.
    pub is_replica: bool,
    tables: HashMap<ChangedTable, Arc<Changed>>,
    stages: Stages,
    /// For each answer that is still owed: how many rows its statement must have found.
    expected: Vec<Option<usize>>,
}

impl PostgresApplier {
    pub async fn open(destination: Arc<Destination>) -> Result<Self> {
        let mut connection = destination.servers[0].connect().await?;
        connection.begin_writing();
        let may_stage = connection.query("SELECT has_database_privilege(current_database(), 'temporary')").await?;
        if !may_stage.last()?.flag(0) {
            return Err(Error::user(
                "changes reach the target through temporary tables; grant its user TEMPORARY on the database",
            ));
        }
        let is_replica = match connection.query(REPLICA_ROLE).await {
            Err(fault) if fault.is_retryable() => return Err(fault.into()),
            taken => taken.is_ok(),
        };
        connection.roll_back();
        // Behind a pooler, the stages must stay with this connection.
        connection.pin().await?;
        let (witness, (tables, stages, expected)) = (Witness::of(&connection), Default::default());
        Ok(Self { destination, connection, witness, is_replica, tables, stages, expected })
    }

    fn send(&mut self, sql: &str, rows: Option<usize>) {
        self.connection.send(sql);
        self.expected.push(rows);
    }

    /// Waits for all that was sent.
    async fn settle(&mut self) -> Result<(), Fault> {
        let expected = std::mem::take(&mut self.expected);
        for (answer, expected) in self.connection.answers().await?.into_iter().zip(expected) {
            let found = answer?.counts.last().copied().unwrap_or_default();
            if let Some(expected) = expected.filter(|expected| *expected as u64 != found) {
                return Err(Error::user(format!(
                    "the target has {found} of {expected} rows that the source has changed, so something else has \
                     written to it. Put the rows back and run the same command again; or use --release, and migrate \
                     again with --overwrite"
                ))
                .into());
            }
        }
        Ok(())
    }

    async fn table(&mut self, table: &ChangedTable) -> Result<Arc<Changed>> {
        if let Some(changed) = self.tables.get(table) {
            return Ok(changed.clone());
        }
        self.settle().await?;
        let changed = Arc::new(Changed::read(&self.destination, &mut self.connection, table, self.is_replica).await?);
        self.tables.insert(table.clone(), changed.clone());
        Ok(changed)
    }

    /// `into` is a stage with the statement that makes it ready, or else the rows go to the table itself.
    async fn copy(
        &mut self,
        table: &Changed,
        into: Option<(&str, &str)>,
        mut rows: ChangedRows,
        rejects: &mut Rejects,
    ) -> Result<()> {
        let mut columns = Vec::new();
        for (place, name) in rows.columns.iter().enumerate() {
            let column = table.column(name)?;
            columns.extend((into.is_some() || !column.attribute.is_generated).then(|| (place, column.column.clone())));
        }
        let layout = rows.reader.layout();
        let (format, native, mut encoder) =
            encoding(&self.destination, &self.connection, &table.facts, &layout, &columns);
        let (before, into) = match into {
            Some((stage, before)) => (before, stage.to_owned()),
            None => {
                ("", format!("{} ({})", table.facts.name, identifiers(columns.iter().map(|(_, column)| &column.name))))
            }
        };
        self.connection.send_copy_in(&format!("{before}COPY {into} FROM STDIN{}", format.clause()), format);
        self.expected.push(Some(rows.count));
        while let Some(batch) = rows.reader.next(ReadRequest { native, limit: BatchLimit::default(), rejects }).await? {
            self.connection.send_rows(match (batch, native.and_then(Format::named)) {
                (Batch::Native { bytes, .. }, Some(_)) => bytes,
                (Batch::Arrow(batch), None) => encoder.encode(&batch, rejects)?.0,
                _ => return Err(Error::internal("a batch is not in the encoding that the writer chose")),
            });
            self.connection.flush().await?;
        }
        self.connection.send_copy_end(format);
        Ok(())
    }

    async fn stage(&mut self, table: &Changed, rows: ChangedRows, rejects: &mut Rejects) -> Result<String> {
        rows.columns.iter().try_for_each(|name| table.column(name).map(drop))?;
        let (stage, before) = self.stages.take(&table.stage_query(&rows.columns));
        self.copy(table, Some((&stage, &before)), rows, rejects).await?;
        Ok(stage)
    }

    async fn update(
        &mut self,
        table: &Changed,
        key: usize,
        updated: Vec<Updates>,
        rejects: &mut Rejects,
    ) -> Result<(), Fault> {
        let (mut in_place, mut rebuilt) = (Vec::new(), Vec::new());
        for Updates { rows, moves_keys } in updated {
            let (columns, count) = (rows.columns[key..].to_vec(), rows.count);
            let group = if moves_keys || !table.takes_updates_of(&columns) { &mut rebuilt } else { &mut in_place };
            group.push(Staged { name: self.stage(table, rows, rejects).await?, columns, count });
        }
        let may_fail = table.may_conflict && !in_place.is_empty();
        if may_fail {
            self.settle().await?;
            self.send("SAVEPOINT drover", None);
        }
        for staged in &in_place {
            table.update(staged).into_iter().for_each(|sql| self.send(&sql, Some(staged.count)));
        }
        if may_fail {
            match self.settle().await {
                // Rows have traded values of a unique key, which works only if all of them leave before any comes back.
                Err(fault) if fault.is_conflict() => {
                    self.send("ROLLBACK TO SAVEPOINT drover", None);
                    rebuilt.append(&mut in_place);
                }
                settled => settled?,
            }
            self.send("RELEASE SAVEPOINT drover", None);
        }
        if !rebuilt.is_empty() {
            let (whole, before) = self.stages.take(&table.stage_query(&table.written_names()));
            self.send(&before, None);
            rebuilt.iter().for_each(|staged| self.send(&table.complete(staged, &whole), Some(staged.count)));
            rebuilt.iter().for_each(|staged| self.send(&table.delete_keys(&staged.name), Some(staged.count)));
            self.send(&table.insert_whole(&whole), Some(rebuilt.iter().map(|staged| staged.count).sum()));
        }
        Ok(())
    }

    async fn apply_to(
        &mut self,
        table: &Changed,
        key: usize,
        changes: TableChanges,
        rejects: &mut Rejects,
    ) -> Result<(), Fault> {
        let TableChanges { deleted, updated, inserted } = changes;
        // A stage has no statistics, so the planner would often read the whole table for a few rows.
        let scans = if table.has_key_index { "off" } else { "on" };
        self.send(&format!("SET LOCAL enable_hashjoin = {scans}; SET LOCAL enable_mergejoin = {scans}"), None);
        if let Some(rows) = deleted {
            let (columns, count) = (rows.columns.clone(), rows.count);
            let stage = self.stage(table, rows, rejects).await?;
            match key {
                0 => self.send(
                    &format!("SET LOCAL enable_nestloop = off; {}", table.delete_rows(&stage, &columns)),
                    Some(count),
                ),
                _ => self.send(&table.delete_keys(&stage), Some(count)),
            }
            self.send("SET LOCAL enable_nestloop = on", None);
        }
        self.update(table, key, updated, rejects).await?;
        if let Some(rows) = inserted {
            self.copy(table, None, rows, rejects).await?;
        }
        self.stages.put_back().into_iter().for_each(|sql| self.send(&sql, None));
        self.settle().await
    }
}

#[async_trait]
impl Applier for PostgresApplier {
    async fn begin(&mut self, attempt: &Attempt, _: u64) -> Result<()> {
        // Under row security, a statement then fails where it would miss rows.
        let settings = self.destination.settings().for_copying().with("jit", "off").with("row_security", "off");
        commit::begin(&mut self.connection, settings.with("lock_timeout", 0), attempt);
        self.expected.push(None);
        self.send(if self.is_replica { REPLICA_ROLE } else { "SET CONSTRAINTS ALL DEFERRED" }, None);
        Ok(())
    }

    async fn prefers_updates(&mut self, table: &ChangedTable) -> Result<bool> {
        Ok(self.table(table).await?.prefers_updates())
    }

    async fn truncate(&mut self, table: &ChangedTable) -> Result<()> {
        let sql = self.table(table).await?.truncate();
        self.send(&sql, None);
        Ok(self.settle().await?)
    }

    async fn apply(&mut self, table: &ChangedTable, changes: TableChanges, rejects: &mut Rejects) -> Result<()> {
        let changed = self.table(table).await?;
        let applied = self.apply_to(&changed, table.key.len(), changes, rejects).await;
        applied.map_err(|fault| if fault.is_about_rows() { refusal::without_row(&fault) } else { fault.into() })
    }

    async fn prepare(&mut self) -> Result<Receipt> {
        self.settle().await?;
        commit::prepare(&mut self.connection, &mut self.witness, 0).await?.receipt()
    }

    async fn commit(&mut self) -> Result<()> {
        self.connection.commit().await?;
        self.stages.note_commit();
        Ok(())
    }
}
