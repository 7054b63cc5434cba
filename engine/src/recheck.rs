//! Whether a stopped run's plan still holds: its tables may have been altered or emptied since.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use drover_common::footprint::{Shape, digest};
use drover_common::work::Split;
use drover_common::{Error, Result};
use drover_connector_api::database::{Access, Probe};
use drover_connector_api::locate::Arrival;
use drover_connector_api::migration::bundle_label;
use drover_connector_api::{Moment, joined};

use crate::end::{Destination, WrittenDatabase};
use crate::{Checked, Route, migrate, sync};

impl Route {
    /// `None` for a migration, which keeps its schema as it was planned.
    pub fn shape(&self, checked: &Checked) -> Option<Shape> {
        (!matches!(self.written, Destination::Migrated(_))).then(|| self.shape_of_first(checked, usize::MAX))
    }

    fn shape_of_first(&self, checked: &Checked, columns: usize) -> Shape {
        let tables = || checked.tables.iter().map(|table| table.schema.fields());
        let read = tables().flat_map(|fields| fields.iter().take(columns));
        let read = read.flat_map(|field| [field.name().clone(), kind(field.data_type())]);
        let written = checked.target.columns.iter().take(columns).map(|(name, _)| name.clone());
        let settings = serde_json::json!(self.settings.column).to_string();
        Shape {
            columns: tables().map(|fields| fields.len()).max().unwrap_or(0).min(columns),
            source: digest(read),
            target: digest(written),
            settings: digest([settings]),
        }
    }

    /// Fails unless the splits that are left would be written as the finished ones were.
    pub async fn recheck_shape(&self, planned: &Shape) -> Result<()> {
        let checked = self.check(Moment::AfterPreparing).await?;
        // A table may gain columns at its end, but one job's files must all have the same.
        let columns = if let Destination::Tables(_) = self.written { planned.columns } else { usize::MAX };
        let now = self.shape_of_first(&checked, columns);
        let change = if now.source != planned.source {
            "the names, order or types of the source's columns have"
        } else if now.target != planned.target {
            "the names or order of the target's columns have"
        } else if now.settings != planned.settings {
            "the time zone, patterns or encoding in common.column have"
        } else {
            return Ok(());
        };
        Err(Error::user(format!(
            "the run cannot resume: {change} changed since it was planned. Change that back, or {}",
            self.way_to_start_over()
        )))
    }

    /// Fails if the source has come to hold what the `planned` splits leave out. Once all of them are copied, that is
    /// only noted for the report, as the run no longer needs its source.
    pub async fn recheck_source(&self, planned: &[&Split], has_copied: bool) -> Result<Vec<String>> {
        let planned: Vec<Split> = planned.iter().flat_map(|split| joined::members(split)).collect();
        let unplanned = self.source.unplanned(&planned.iter().collect::<Vec<_>>()).await;
        if has_copied {
            return Ok(Vec::from_iter(unplanned.ok().flatten().map(|what| format!("Not copied: {what}."))));
        }
        match unplanned? {
            None => Ok(Vec::new()),
            Some(what) => Err(Error::user(format!(
                "the run cannot resume: {what}. Put the source back as it was, resume, and copy the rest in another \
                 job; or {}",
                self.way_to_start_over()
            ))),
        }
    }

    /// Fails if a target table has fewer rows than the run put there. `committed` has the finished splits, each with
    /// its rows. Returns notes for the report.
    pub async fn recheck_rows(&self, committed: &[(&Split, u64)], has_copied: bool) -> Result<Vec<String>> {
        let committed: Vec<_> = committed.iter().filter(|(_, rows)| *rows > 0).collect();
        // By connection and tables. Small tables of a migration share a split, and so are counted together.
        let mut expected = BTreeMap::<(usize, Vec<String>), u64>::new();
        let (access, has_every_row) = match &self.written {
            _ if committed.is_empty() => return Ok(Vec::new()),
            // Its rows are in staging tables, without which it fails by itself.
            Destination::Tables(_) if self.sink.locate().await?.arrival == Arrival::Published => return Ok(Vec::new()),
            Destination::Tables(written) => {
                let WrittenDatabase { access, keys } = &**written;
                for (split, rows) in committed {
                    let Some(table) = keys.tables.get(keys.target_of(split.table)) else { continue };
                    *expected.entry((table.connection, vec![table.name.clone()])).or_default() += rows;
                }
                // Rows that are merged may all have had one key. A user may delete the rows on which `postSql` failed.
                (access, !has_copied && self.sink.locate().await?.arrival == Arrival::Appended)
            }
            Destination::Migrated(Some(access)) => {
                for (split, rows) in committed {
                    *expected.entry((0, migrate::target_tables(split)?)).or_default() += rows;
                }
                (access, true)
            }
            Destination::Synced(access) => {
                for (split, rows) in committed {
                    let tables = sync::target_tables(split)?;
                    if !tables.is_empty() {
                        *expected.entry((0, tables)).or_default() += rows;
                    }
                }
                (access, true)
            }
            Destination::Migrated(None) | Destination::Other => return Ok(Vec::new()),
        };
        let (mut session, mut notes) = (access.session(&[])?, Vec::new());
        for ((connection, tables), written) in expected {
            let least = if has_every_row { written } else { 1 };
            let name = bundle_label(&tables);
            match count_up_to(access, &mut Probe::new(&mut session, connection), &tables, least + 1).await {
                Ok(found) if found < least => {
                    return Err(Error::user(format!(
                        "the run cannot resume: it had put {written} rows into {name}, which now has {found}. To copy them \
                         again, {}. If they were moved on purpose, resume with `--assume committed`",
                        self.way_to_start_over()
                    )));
                }
                Ok(found) if found > least || least < written => notes.push(format!(
                    "a count cannot show whether {name} still has all {written} rows that the run wrote before it stopped"
                )),
                Ok(_) => {}
                Err(error) if error.is_retryable() => return Err(error),
                // A writer needs no right to read its target.
                Err(error) => {
                    notes.push(format!("could not see whether {name} still has the run's rows: {error}"));
                    session = access.session(&[])?;
                }
            }
        }
        Ok(notes)
    }

    fn way_to_start_over(&self) -> &'static str {
        match self.watermark_claim() {
            Some(_) => "remove the rows it wrote and give its plan up with `drover watermark set` or `reset`",
            None => "remove the rows it wrote and run the job from the start",
        }
    }
}

async fn count_up_to(access: &Access, probe: &mut Probe<'_>, tables: &[String], most: u64) -> Result<u64> {
    let mut found = 0;
    for table in tables {
        let rows = format!("SELECT 1 AS one FROM {}", access.database.table_sql(table));
        let sql = format!("SELECT count(*) FROM ({}) counted", access.database.syntax().first_rows(&rows, most));
        found += probe.value(sql).await?.unwrap_or_default().parse::<u64>().map_err(Error::internal)?;
    }
    Ok(found)
}

/// A wider number is ordered and written as before.
fn kind(data_type: &DataType) -> String {
    match data_type {
        DataType::Decimal128(..) | DataType::Decimal256(..) => "number".to_owned(),
        _ if data_type.is_integer() => "number".to_owned(),
        _ => data_type.to_string(),
    }
}
