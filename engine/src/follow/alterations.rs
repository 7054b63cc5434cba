//! Makes in the target the tables and columns that the source has gained.
//!
//! Some systems commit DDL by itself, so it is in no batch and has no receipt. It is safe to do again instead.

use drover_common::work::Attempt;
use drover_common::{Error, Result, failpoint};
use drover_connector_api::changes::{Alteration, AlterationKind};
use drover_connector_api::database::{Probe, Script};
use drover_connector_api::migration::{Inventory, SourceTable};
use drover_connector_api::schema::Column;

use super::tables::columns_of;
use super::{Follower, Run};
use crate::ungated::Ungated;

impl Run<'_> {
    pub(super) async fn alter(self, alteration: Alteration) -> Result<()> {
        let what = match (&alteration.kind, &alteration.table.name) {
            (AlterationKind::NewTable, table) => format!("making the new table {table}"),
            (AlterationKind::NewColumn(column), table) => format!("adding the column {column} to {table}"),
            (AlterationKind::WiderColumn(column) | AlterationKind::PaddedColumn(column, _), table) => {
                format!("widening the column {column} of {table}")
            }
            (AlterationKind::RelabelledColumn(column), table) => {
                format!("the source has altered the type of the column {column} of {table}")
            }
            (AlterationKind::DroppedTable, table) => {
                format!("the source has dropped, renamed or moved the table {table}")
            }
            (AlterationKind::DroppedColumn(column) | AlterationKind::ReplacedColumn { name: column, .. }, table) => {
                format!("the source has dropped or renamed the column {column} of {table}")
            }
        };
        let ends = &self.follower.ends;
        ends.masks.check_alteration(&alteration).map_err(|error| error.context(&what))?;
        if matches!(alteration.kind, AlterationKind::NewTable | AlterationKind::NewColumn(_)) {
            let tables = std::slice::from_ref(&alteration.table);
            ends.masks.check_children(&ends.source, tables).await.map_err(|error| error.context(&what))?;
        }
        let altered = async { self.follower.run_scripts(self.attempt, self.scripts_for(alteration).await?).await };
        altered.await.map_err(|error| {
            let advice = "The position is kept: mend that, and run the same command again";
            if error.is_retryable() {
                error.context(&what)
            } else {
                Error::new(error.kind(), format!("{what}: {error}. {advice}"))
            }
        })?;
        failpoint::reach("after-alteration");
        tracing::info!("followed a change of the schema: {what}");
        Ok(())
    }

    async fn scripts_for(self, Alteration { table, kind, statements }: Alteration) -> Result<Vec<Script>> {
        let (ends, target) = (&self.follower.ends, &self.follower.target);
        let (sql, mut session) = (ends.target_table(&table), target.session(&[])?);
        let mut probe = Probe::new(&mut session, 0);
        let present = columns_of(target, &mut probe, &sql).await?;
        let place_of = |name: &String| {
            let name = ends.target_column(&table, &Column { name: name.clone(), ..Column::default() });
            present.iter().position(|column| target.database.is_same_column(&column.name, &name))
        };
        let has_column = |name: &String| place_of(name).is_some();
        let is_whole_table = matches!(kind, AlterationKind::NewTable | AlterationKind::DroppedTable);
        let first_row = target.database.syntax().first_rows(&format!("SELECT 1 FROM {sql}"), 1);
        let has_rows = is_whole_table && !present.is_empty() && probe.value(first_row).await?.is_some();
        // Its locks would be in the way.
        session.close();
        let (name, is_new) = match &kind {
            AlterationKind::NewColumn(name) if has_column(name) => return Ok(Vec::new()),
            AlterationKind::NewColumn(name) => (name, true),
            AlterationKind::WiderColumn(name) | AlterationKind::PaddedColumn(name, _) => (name, false),
            AlterationKind::DroppedColumn(name) if has_column(name) => {
                return Err(Error::user(
                    "the target still has it; drop or rename it there too, and leave adding any new one of that name to Drover",
                ));
            }
            AlterationKind::RelabelledColumn(_) => return Ok(vec![Script::new(statements)]),
            AlterationKind::ReplacedColumn { name, renamed_to, is_first }
                if place_of(name)
                    .is_some_and(|other| place_of(renamed_to).is_none_or(|own| (own < other) != *is_first)) =>
            {
                return Err(Error::user(format!(
                    "the target still has it; rename it to {renamed_to} there too, or drop it"
                )));
            }
            AlterationKind::DroppedColumn(_) | AlterationKind::ReplacedColumn { .. } => return Ok(Vec::new()),
            AlterationKind::DroppedTable if has_rows => {
                return Err(Error::user(
                    "the target still has it; drop it there, or give it a name that the source does not use",
                ));
            }
            AlterationKind::DroppedTable if present.is_empty() => return Ok(Vec::new()),
            AlterationKind::DroppedTable => return Ok(vec![Script::new(vec![format!("DROP TABLE {sql}")])]),
            AlterationKind::NewTable if has_rows => {
                return Err(Error::user("the target has a table of that name, and it holds rows"));
            }
            AlterationKind::NewTable if !ends.is_within_one_system() => return self.translated(table).await,
            AlterationKind::NewTable if present.is_empty() => return Ok(vec![Script::new(statements)]),
            AlterationKind::NewTable => return Ok(Vec::new()),
        };
        let column = table.schema.column(name).ok_or_else(|| Error::internal("the table lacks the altered column"))?;
        let column = Column { name: ends.target_column(&table, column), ..column.clone() };
        if ends.is_within_one_system() {
            return Ok(vec![Script::new(statements)]);
        }
        let mut statements = self.follower.change_target.alter_column(target, &sql, &column, is_new).await?;
        if let AlterationKind::PaddedColumn(_, length) = kind {
            statements.push(self.follower.change_target.pad_bytes(&sql, &column.name, length)?);
        }
        Ok(vec![Script::new(statements)])
    }

    /// What a migration of only this table would run. It replaces a table that is empty.
    async fn translated(self, table: SourceTable) -> Result<Vec<Script>> {
        let (follower, mut inventory) =
            (self.follower, Inventory { tables: vec![table], is_followed: true, ..Inventory::default() });
        follower.ends.reshaping.apply(&mut inventory, follower.ends.schema_target())?;
        follower.target.schema_target()?.add_stages(&follower.target, false, &mut inventory).await?;
        inventory.losses.notes().for_each(|note| tracing::warn!("{note}"));
        let tasks = inventory.before.iter().chain(&inventory.after).flat_map(|stage| &stage.tasks);
        tasks.filter_map(|work| Script::of(work.as_step()?).transpose()).collect()
    }
}

impl Follower {
    /// `table` is SQL.
    pub(super) async fn target_has(&self, probe: &mut Probe<'_>, table: &str) -> Result<bool> {
        Ok(!columns_of(&self.target, probe, table).await?.is_empty())
    }

    pub(super) async fn run_scripts(&self, attempt: &Attempt, mut scripts: Vec<Script>) -> Result<()> {
        scripts.retain(|script| !script.statements.is_empty());
        if scripts.is_empty() {
            return Ok(());
        }
        let mut session = self.target.sink()?.session().await?;
        for script in scripts {
            session.step(attempt, &script.step("follow".to_owned())?, &[], &mut Ungated).await?;
        }
        Ok(())
    }
}
