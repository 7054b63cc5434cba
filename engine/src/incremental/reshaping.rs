//! A row without a key is remembered by all its values, so a new, dropped or retyped column changes every fingerprint.

use std::collections::BTreeMap;

use drover_common::{Error, Result};

use super::watermark::Fingerprints;
use super::window::{Window, WindowPlanner};

impl WindowPlanner<'_, '_> {
    /// Finds the remembered rows again by how many have each value of the column. Fails if any such count has changed.
    pub async fn renew_fingerprints(&mut self, window: &mut Window<'_>) -> Result<()> {
        let remembered = &window.position.ties;
        let (mut found, mut fingerprints) = (BTreeMap::<String, u32>::new(), Vec::new());
        self.each_row(&window.identity, &window.remembered(), |row| {
            if remembered.contains_key(&row.value) {
                fingerprints.push(row.fingerprint);
                *found.entry(row.value).or_default() += 1;
            }
        })
        .await?;
        if found != *remembered || fingerprints.len() != window.seen.0.len() {
            return Err(Error::user(format!(
                "the columns that tell rows apart have changed, so the latest rows cannot be told from new ones. Copy \
                 any that the target lacks with a job of their own; {}",
                self.how_to_go_on(window)
            )));
        }
        window.seen = Fingerprints(fingerprints);
        Ok(())
    }
}
