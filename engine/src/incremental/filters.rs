//! A named watermark outlives its job's filter. This tells a filter that was reworded from one that picks other rows,
//! such as another day's or another tenant's.

use drover_common::{Error, Result};

use super::sieve::Occurrences;
use super::watermark::Position;
use super::window::{Window, WindowPlanner};

/// Of all tables of a job.
const MOST_EARLIER_FILTERS: u64 = 1000;

impl WindowPlanner<'_, '_> {
    /// Sets `has_other_rows`. Fails if rows that an earlier run copied would be added again.
    pub async fn compare_filters(&mut self, window: &mut Window<'_>, old: &Position) -> Result<()> {
        let selection = &self.relation.selection;
        if old.selection.is_empty() || old.selection == *selection || self.options.has_moved {
            return Ok(());
        }
        let earlier = &mut window.position.earlier_selections;
        let has_returned = earlier.contains(selection);
        earlier.retain(|earlier| earlier != selection);
        earlier.insert(0, old.selection.clone());
        earlier.truncate((MOST_EARLIER_FILTERS / self.tables) as usize);
        if self.finds_a_remembered_row(window).await? {
            return Ok(());
        }
        window.has_other_rows = !old.seen.0.is_empty();
        if has_returned && !self.target_merges {
            return Err(Error::user(
                "an earlier run had this filter, and the watermark has followed other rows since, so these would be \
                 copied again. Put the filter's variables into incremental.name too. If all these filters pick the \
                 same rows, run the job once with incremental.moved set to true",
            ));
        }
        Ok(())
    }

    async fn finds_a_remembered_row(&mut self, window: &Window<'_>) -> Result<bool> {
        let (mut seen, mut is_found) = (Occurrences::new(&window.seen), false);
        self.each_row(&window.identity, &window.remembered(), |row| is_found |= seen.take(row.fingerprint)).await?;
        Ok(is_found)
    }
}
