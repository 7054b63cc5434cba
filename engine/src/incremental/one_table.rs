//! One incremental table of a job of many, in which each has a reader and options of its own.

use std::sync::Arc;

use drover_common::job::Findings;
use drover_common::{Error, Result};
use drover_connector_api::database::{Access, Url};
use drover_connector_api::sql::ReaderKeys;
use drover_connector_api::{Plan, PlanRequest};
use serde_json::{Map, Value};

use super::window::WindowPlanner;
use super::{Incremental, MOST_TABLES, Options, PausingSession, Position, Relation, Shared};

/// Where one table's run starts, and what it shares with the job's others.
pub struct TableRun<'a> {
    /// The watermark's.
    pub name: &'a str,
    /// `None` to read the table from its start.
    pub position: Option<&'a Position>,
    /// What a user has set in place of the job's `start`.
    pub start: Option<&'a str>,
    pub target_merges: bool,
    /// How many tables share the watermark's room.
    pub tables: usize,
}

impl Incremental {
    /// `keys` have one input. `given` are the table's keys at `place`, and `key` has the names that tell rows apart.
    pub(crate) fn of_table(
        access: &Access,
        keys: ReaderKeys<Url>,
        (place, given): (&str, &Map<String, Value>),
        key: &[String],
    ) -> Result<Self> {
        let cursors = access.connector.cursors.ok_or_else(|| Error::user("the source cannot read only new rows"))?;
        let findings = Findings::default();
        let mut options = Options::read(&findings.params("", given), |_| "unused".to_owned());
        findings.finish().map_err(|error| error.context(place))?;
        let database = access.database;
        (options.column, options.place) = (database.quote(&options.column), place.to_owned());
        options.key = key.iter().map(|name| database.quote(name)).collect();
        let plain = keys.clone().parse(|_| Ok(()))?;
        let relations = plain.inputs.iter().map(|input| Relation::new(&plain, input, cursors)).collect();
        let source = database.source(keys, &access.context)?;
        Ok(Self(Arc::new(Shared { source, options, database, cursors, relations, created_target: None })))
    }

    /// The table's splits and notes, and its position once they are copied. It takes no snapshot.
    pub(crate) async fn plan_table(&self, run: TableRun<'_>, request: &PlanRequest<'_>) -> Result<(Plan, Position)> {
        if run.tables > MOST_TABLES {
            return Err(Error::user(format!("a job takes at most {MOST_TABLES} incremental tables; divide it")));
        }
        let start = run.start.or(self.0.options.start.as_deref());
        let mut session = PausingSession::new(&*self.0.source);
        let planner = self.planner(&mut session, run.name, 0, run.target_merges);
        let mut planner = WindowPlanner { tables: run.tables as u64, ..planner };
        let mut window = planner.window(run.position, start).await?;
        let splits = planner.splits(&mut window, request).await?;
        Ok((Plan { splits, notes: window.notes, ..Plan::default() }, window.position))
    }
}
