//! Gives as inserts the rows of tables that the log cannot account for, from a snapshot at a known place in the log.

use std::collections::BTreeSet;

use drover_common::{Error, Result};
use drover_connector_api::BatchLimit;
use drover_connector_api::changes::{Cell, Event, RowBuilder};

use super::differences::Differences;
use super::position::Lsn;
use super::routing::Router;
use crate::postgres::codec::{Format, text_values};
use crate::postgres::identifiers;
use crate::postgres::source::Whole;

pub struct Copies {
    whole: Whole,
    /// The snapshot has the transactions that were committed before it.
    pub splice: Lsn,
    emptied: BTreeSet<u32>,
    /// Those that have yet to be read.
    pub tables: BTreeSet<u32>,
    current: Option<u32>,
    builder: RowBuilder,
}

impl Copies {
    pub fn new(whole: Whole, splice: Lsn, Differences { emptied, copied, .. }: Differences) -> Self {
        Self { whole, splice, emptied, tables: copied, current: None, builder: RowBuilder::default() }
    }

    /// `None` once all are given.
    pub async fn next(&mut self, router: &mut Router) -> Result<Option<Vec<Event>>> {
        let (connection, mut events) = (self.whole.connection(), Vec::new());
        for oid in std::mem::take(&mut self.emptied) {
            router.describe(oid, &mut events);
            events.push(Event::Truncate(oid.into()));
        }
        let oid = match self.current {
            Some(oid) => oid,
            None => {
                let Some(oid) = self.tables.pop_first() else { return Ok(Some(events).filter(|all| !all.is_empty())) };
                let table = &router.tables[&oid];
                tracing::info!("copying {}, which is new or was rewritten", table.name);
                let columns = identifiers(table.logged_columns().map(|column| &column.name));
                connection.send_copy_out(&format!("COPY {} ({columns}) TO STDOUT", table.sql), Format::Text);
                router.describe(oid, &mut events);
                *self.current.insert(oid)
            }
        };
        let failed = |error: Error| error.context(format!("copying {}", router.tables[&oid].name));
        let Some(rows) = connection.rows(BatchLimit::default()).await.map_err(|fault| failed(fault.into()))? else {
            connection.answer().await.map_err(|fault| failed(fault.into()))?;
            self.current = None;
            return Ok(Some(events));
        };
        for (start, end) in [0].iter().chain(&rows.ends).zip(&rows.ends) {
            for value in text_values(&rows.bytes[*start..*end]) {
                self.builder.push(value.as_deref().map_or(Cell::Null, Cell::Value));
            }
            events.push(Event::Insert(oid.into(), self.builder.finish()));
        }
        Ok(Some(events))
    }
}
