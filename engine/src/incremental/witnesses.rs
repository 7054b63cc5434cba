//! Notices a table that was emptied and filled again with the same ids, which no count can tell.
//!
//! Each run notes what the rows with the lowest and the highest ids hold. Updates change some of them; a refill, all.

use std::collections::BTreeMap;

use drover_common::footprint::digest;
use drover_common::{Error, Result};
use drover_connector_api::database::cursor::{Kind, Value};

use super::column::{ALWAYS, any};
use super::sieve::Identity;
use super::watermark::{Witnesses, watermark_arguments};
use super::window::{Window, WindowPlanner};

/// At each end of a table.
const MOST_IDS: u64 = 16;
const FEWEST_IDS: u64 = 3;
/// At each end of all tables of a job.
const MOST_IDS_IN_ALL: u64 = 500;
/// Fewer rows than this may well all be updated between two runs.
const FEWEST_TO_JUDGE: usize = 5;

impl WindowPlanner<'_, '_> {
    /// Fails if the last run's witnesses have all been replaced. Otherwise notes those for the next.
    pub async fn check_witnesses(&mut self, window: &mut Window<'_>) -> Result<()> {
        let old = window.position.witnesses.take();
        if !self.options.looks_back || self.relation.why_unsteady.is_some() || !self.follows_primary_key(window) {
            return Ok(());
        }
        let (column, shape) = (window.column, digest(self.shape().await?));
        let old = old.filter(|old| old.shape == shape);
        let ends = self.relation.select(&format!("MIN({0}), MAX({0})", column.sql), ALWAYS);
        let ends = self.probe.rows(ends).await?.pop().unwrap_or_default();
        let ends: Vec<Value> = ends.iter().flatten().filter_map(|id| Kind::Number.parse(id)).collect();
        let [lowest, highest] = ends[..] else {
            // An empty table may be about to be refilled.
            window.position.witnesses = old;
            return Ok(());
        };

        let span = Value::from((MOST_IDS_IN_ALL / self.tables).clamp(FEWEST_IDS, MOST_IDS)) - 1;
        let (low_end, high_end) = (highest.min(lowest + span), lowest.max(highest - span));
        let mut conditions =
            vec![column.is("<=", low_end), format!("{} AND {}", column.is(">=", high_end), column.is("<=", highest))];
        for id in old.iter().flat_map(|old| old.fingerprints.keys()) {
            conditions.push(column.is("=", column.parse(id)?));
        }
        let identity = Identity { extras: vec![column.measure()], whole_row: true };
        let mut fingerprints = BTreeMap::new();
        self.each_row(&identity, &any(&conditions), |row| {
            fingerprints.extend(Kind::Number.parse(&row.value).map(|id| (id.to_string(), row.fingerprint)));
        })
        .await?;

        let old_fingerprints = old.iter().flat_map(|old| &old.fingerprints);
        let unchanged: Vec<bool> =
            old_fingerprints.filter_map(|(id, fingerprint)| Some(fingerprints.get(id)? == fingerprint)).collect();
        let has_fallen = window.highest_seen.is_some_and(|seen| highest < seen);
        if unchanged.len() >= (if has_fallen { 2 } else { FEWEST_TO_JUDGE }) && !unchanged.contains(&true) {
            return Err(Error::user(format!(
                "all {} rows that were sampled at the lowest and highest {} have changed since the last run. If the \
                 table was emptied and filled again, its new rows would be passed over; to copy them, run: drover \
                 watermark reset {}. If the rows were only updated, run this job once with incremental.lookBack set \
                 to false",
                unchanged.len(),
                column.sql,
                watermark_arguments(self.name, Some(&window.position))
            )));
        }
        fingerprints.retain(|id, _| Kind::Number.parse(id).is_some_and(|id| id <= low_end || id >= high_end));
        window.position.witnesses = Some(Witnesses { shape, fingerprints });
        Ok(())
    }

    /// Whether the column is a number, and the table's whole primary key.
    fn follows_primary_key(&self, window: &Window) -> bool {
        let unquoted = |name: &str| name.trim_matches(['"', '`']).to_lowercase();
        self.options.key.is_empty()
            && window.column.kind == Kind::Number
            && matches!(&window.identity.extras[..], [_, key] if unquoted(key) == unquoted(window.column.sql))
    }
}
