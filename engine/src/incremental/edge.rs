//! Moves a window's edge up as far as no row can commit below it any more, and sets apart the rows that lie far ahead.

use std::time::Duration;

use drover_common::{Error, Result};
use drover_connector_api::database::Probe;
use drover_connector_api::database::cursor::{DAY, Kind, SECOND, Value};

use super::column::{Column, Edge, NEVER};
use super::transactions::wait_out;
use super::watermark::{Position, watermark_arguments};
use super::window::{Window, WindowPlanner, number};

const DEFAULT_LAG: Duration = Duration::from_secs(60);
/// Rows that lie this far ahead cannot be left until their time has come.
const FAR_AHEAD: Value = 366 * DAY;
/// 9999-12-01, which every database can hold.
const LAST_FAR: Value = 2_932_866 * DAY;

impl WindowPlanner<'_, '_> {
    /// Ties that were too many to remember must not have become more. Where there is a census, that sees to it.
    pub async fn check_closed_rows(&mut self, window: &mut Window<'_>) -> Result<()> {
        let (Some(edge), Some(copied)) = (window.old_edge, window.position.closed_rows) else { return Ok(()) };
        let rows = self.count(&window.column.is("=", edge.value)).await?;
        if rows > copied && self.target_merges {
            window.old_edge = Some(Edge::open(edge.value));
            window.new_edge = window.old_edge;
            window.position.closed_rows = None;
        } else if rows > copied {
            let value = window.column.kind.show(edge.value);
            return Err(Error::user(format!(
                "{rows} rows have the value {value}, of which {copied} were copied: too many to tell which are new. \
                 Copy the others with a job of their own, then run: drover watermark set {} '{value}'",
                watermark_arguments(self.name, Some(&window.position))
            )));
        }
        Ok(())
    }

    /// Copies and counts the rows that are dated far ahead, once they are too many to remember.
    pub async fn set_far_rows_apart(&mut self, window: &mut Window<'_>) -> Result<()> {
        let column = window.column;
        if let Some(far) = window.far.filter(|far| *far <= window.now + DAY) {
            return Err(Error::user(format!(
                "the rows from {} on were copied while they lay far ahead, and cannot be told from new ones now; {}",
                column.kind.show(far),
                self.how_to_go_on(window)
            )));
        }
        if column.kind == Kind::Number {
            return Ok(());
        }
        let beyond = window.near(window.old_edge.max(Some(Edge::open(column.kind.floor(window.now + FAR_AHEAD)))));
        let sql = self.relation.select(&format!("COUNT(*), MIN({})", column.measure()), &beyond);
        let row = self.probe.rows(sql).await?.pop().unwrap_or_default();
        let [rows, lowest] = &row[..] else { return Err(Error::internal("a count without a row")) };
        if number(rows)? > self.usual_room() {
            let lowest = lowest.as_deref().and_then(|lowest| column.measured(lowest));
            let far = lowest.unwrap_or(LAST_FAR).min(LAST_FAR);
            let added = format!("{} IS NOT NULL AND {}", column.sql, window.near(Some(Edge::open(far))));
            if !window.seen.0.is_empty() {
                window.revisited.push(added.clone());
            }
            window.counted.push(added);
            window.far = Some(far);
        }
        Ok(())
    }

    pub async fn move_edge(&mut self, window: &mut Window<'_>) -> Result<()> {
        let (column, kind, now, old_edge) = (window.column, window.column.kind, window.now, window.old_edge);
        // A row that is dated ahead must not take the edge past rows that are still to come.
        let highest = self.relation.select(&format!("MAX({})", column.measure()), &window.so_far(old_edge));
        let Some(top) = self.probe.value(highest).await? else { return Ok(()) };
        // Zero dates and -infinity lie below every edge.
        let Some(top) = (if kind == Kind::Number { Some(column.parse(&top)?) } else { column.measured(&top) }) else {
            return Ok(());
        };

        let mut sees_every_writer = false;
        let probe = &mut Probe::new(self.probe.session, self.probe.table);
        if let Some(transactions) = self.cursors.open_transactions(probe).await? {
            // With no newer row, the edge can stay, and then no transaction need be waited for.
            if window.highest_seen == Some(top) && self.can_remember(&window.so_far(old_edge)).await? {
                return Ok(());
            }
            if Some(Edge::open(top)) > old_edge {
                wait_out(&transactions, &mut self.probe, self.options.max_wait).await?;
            }
            sees_every_writer = transactions.are_all;
        }
        let needed = self.options.lag.unwrap_or(if sees_every_writer { Duration::ZERO } else { DEFAULT_LAG });
        // An application may read its clock before it begins, so some lag is allowed anyway where that costs nothing.
        // The rows within it are not split, and without a key they must not change.
        let lag_costs = self.mistakes_changes(window) || self.relation.keys.split_factor.is_some();
        let allowed = if lag_costs { needed } else { self.options.lag.unwrap_or(DEFAULT_LAG) };
        let [needed, allowed] = [needed, allowed].map(|lag| lag.as_nanos() as Value);
        let settled = match kind {
            Kind::Number if allowed > 0 => settled_mark(&column, &mut window.position, top, now, allowed)?,
            Kind::Number => Some(top),
            Kind::Date => Some(top.min(kind.floor(now - allowed))),
            Kind::WallClock | Kind::Instant => Some(top - allowed),
        };
        // A small table is remembered whole, which finds any new row in it.
        let may_stay_whole = old_edge.is_none() && self.options.looks_back && !lag_costs;
        if may_stay_whole && self.can_remember(&window.so_far(None)).await? {
            return Ok(());
        }
        window.new_edge = settled.map(Edge::open).max(old_edge);
        if self.can_remember(&format!("{} AND {}", column.above(window.new_edge), column.is("<=", top))).await? {
            return Ok(());
        }

        let ahead = if kind == Kind::Number { NEVER.to_owned() } else { column.is(">", kind.floor(now)) };
        let ahead = self.count(&format!("{} AND {ahead}", window.near(old_edge))).await?;
        let is_crowded =
            self.count(&column.is("=", top)).await? > self.most_room().saturating_sub(ahead).max(self.usual_room());
        // A column may hold whole seconds, and gets rows of one value for as long.
        let quiet_at =
            if kind == Kind::Number { now + needed } else { top + needed + if is_crowded { SECOND } else { 0 } };
        if quiet_at > now {
            let pause = Duration::from_nanos((quiet_at - now) as u64);
            if pause > self.options.max_wait {
                return Err(Error::user(
                    "too many rows lie within incremental.lag; raise incremental.maxWait above it",
                ));
            }
            tracing::info!("waiting {pause:.0?} for late rows, since too many lie within incremental.lag");
            self.probe.session.pause(pause).await;
        }
        let closed = is_crowded && (kind != Kind::Date || top + DAY + needed <= now);
        if closed {
            window.position.closed_rows = Some(self.count(&column.is("=", top)).await?);
        }
        window.new_edge = Some(Edge { value: top, closed });
        Ok(())
    }

    async fn can_remember(&mut self, condition: &str) -> Result<bool> {
        Ok(self.count(condition).await? <= self.usual_room())
    }

    async fn count(&mut self, condition: &str) -> Result<u64> {
        number(&self.probe.value(self.relation.select("COUNT(*)", condition)).await?)
    }
}

/// The id that was the highest a lag ago, if a run noted one. `top` is noted in its place.
fn settled_mark(column: &Column, position: &mut Position, top: Value, now: Value, lag: Value) -> Result<Option<Value>> {
    if position.mark.as_ref().is_some_and(|(_, seconds)| Value::from(*seconds) * SECOND + lag > now) {
        return Ok(None);
    }
    let settled = position.mark.replace((top.to_string(), (now / SECOND + 1) as i64));
    settled.map(|(id, _)| column.parse(&id)).transpose()
}
