//! Resolves the names of a job, and of the runs before it that were stored without a footprint.

use std::time::Duration;

use drover_common::footprint::Footprint;
use drover_common::seal::SealingKey;
use drover_common::work::JobId;
use drover_common::{Error, Job, Result};
use drover_connector_api::{Connectors, FileAccess};
use drover_engine::Route;
use drover_engine::locate::footprint_by_spelling;
use futures::{StreamExt, TryStreamExt, stream};

use crate::leader::LeaderHandle;
use crate::scheduler::Unlocated;
use crate::scheduler::records::Sealed;
use crate::store::{Store, layout};

/// An earlier run's servers may be long gone.
const EARLIER_TIMEOUT: Duration = Duration::from_secs(10);
const EARLIER_AT_ONCE: usize = 16;

/// A job that is about to run, resume, or have its watermark looked up.
pub struct Locator<'a> {
    pub connectors: Connectors,
    pub job: &'a Job,
    pub key: &'a SealingKey,
    pub files: &'a FileAccess,
    pub is_resuming: bool,
}

pub fn unsealed(definition: &Sealed, key: &SealingKey) -> Result<Job> {
    serde_json::from_str(&key.unseal(&definition.0)?).map_err(Error::internal)
}

impl Locator<'_> {
    pub(crate) async fn locate(&self, route: &Route, leader: &LeaderHandle) -> Result<Footprint> {
        let footprint = route.locate().await?;
        if self.is_resuming || footprint.incremental.is_some() {
            let (writer, asked, is_resuming) = (self.job.writer.name.clone(), footprint.clone(), self.is_resuming);
            let unlocated =
                leader.call(move |leader, _| match leader.scheduler.history().may_matter_to(&asked, is_resuming) {
                    true => leader.scheduler.unlocated_runs(&writer),
                    false => Vec::new(),
                });
            let found = self.locate_earlier(&*leader.store, unlocated.await?, footprint).await?;
            leader.call(move |leader, _| leader.scheduler.located_earlier(found)).await?;
        }
        Ok(footprint.clone())
    }

    pub(crate) async fn locate_earlier(
        &self,
        store: &dyn Store,
        runs: Vec<Unlocated>,
        footprint: &Footprint,
    ) -> Result<Vec<(JobId, Footprint)>> {
        let read_and_locate = |run: Unlocated| async move {
            let stored = store.get(&layout::definition_key(&run.id)).await?;
            Ok::<_, Error>(self.locate_one(run, stored, footprint).await)
        };
        let locating: Vec<_> = runs.into_iter().map(read_and_locate).collect();
        let found: Vec<_> = stream::iter(locating).buffer_unordered(EARLIER_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// A run that cannot be placed is left as it is, and tried again for the next job.
    async fn locate_one(
        &self,
        run: Unlocated,
        definition: Option<Vec<u8>>,
        footprint: &Footprint,
    ) -> Option<(JobId, Footprint)> {
        let earlier = unsealed(&layout::decode("of a job", &definition?).ok()?, self.key).ok()?;
        if run.is_worth_a_login
            && earlier.fingerprint() != self.job.fingerprint()
            && let Ok(route) = Route::new(&earlier, self.connectors, self.files.clone())
            && let Ok(Ok(resolved)) = tokio::time::timeout(EARLIER_TIMEOUT, route.locate()).await
        {
            return Some((run.id, resolved.clone()));
        }
        Some((run.id, footprint_by_spelling(self.connectors, &earlier, self.job, footprint)?))
    }
}
