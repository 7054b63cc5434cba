//! Keeps a session that reads many tables from reading one that was emptied or rewritten since the snapshot.

use drover_common::{Error, ErrorKind, Result};
use drover_connector_api::SourceSession;
use drover_connector_api::database::{Probe, RenewingSession};

/// The session in which to read one part of a split. `guard` locks the split's tables, and lists those whose rows
/// the snapshot no longer sees.
pub async fn guarded(queries: &mut RenewingSession, guard: Option<String>) -> Result<&mut dyn SourceSession> {
    // A split's later parts need the locks that its first one took.
    let session = queries.session(guard.is_some()).await?;
    if let Some(guard) = guard
        && let Some(table) = Probe::new(session, 0).value(guard).await?
    {
        let message = format!("{table} was truncated or changed after the snapshot was taken");
        return Err(Error::new(ErrorKind::SnapshotLost, message));
    }
    Ok(session)
}
