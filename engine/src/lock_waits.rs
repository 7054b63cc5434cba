//! Asks a job's target who blocks one of its attempts.

use drover_common::Result;
use drover_common::work::Attempt;
use drover_connector_api::database::Probe;

use crate::Route;
use crate::end::Destination;

impl Route {
    /// Empty if nobody does, or the target cannot tell. It logs in to each of the target's servers until one says.
    pub async fn blockers(&self, attempt: &Attempt) -> Result<Vec<String>> {
        let target = match &self.written {
            Destination::Tables(written) => &written.access,
            Destination::Migrated(Some(target)) | Destination::Synced(target) => target,
            Destination::Migrated(None) | Destination::Other => return Ok(Vec::new()),
        };
        let Some(waits) = target.connector.lock_waits else { return Ok(Vec::new()) };
        let mut session = target.session(&[])?;
        for connection in 0..target.keys_for_queries().connections.len() {
            let blockers = waits.blockers(&mut Probe::new(&mut session, connection), attempt).await?;
            if !blockers.is_empty() {
                return Ok(blockers);
            }
        }
        Ok(Vec::new())
    }
}
