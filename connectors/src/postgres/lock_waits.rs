//! Finds who blocks an attempt, whose session has its name. Any role may see this much of another's session.

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::Attempt;
use drover_connector_api::database::{LockWaits, Probe};

use super::{Dialect, literal};

const BLOCKERS: &str = "SELECT unnest(pg_blocking_pids(w.pid)) AS pid FROM pg_stat_activity w";
/// GaussDB lacks that function, so these are all who hold a lock on the same thing.
const GAUSS_BLOCKERS: &str = "SELECT held.pid FROM pg_stat_activity w \
    JOIN pg_locks wanted ON wanted.pid = w.pid AND NOT wanted.granted \
    JOIN pg_locks held ON held.locktag = wanted.locktag AND held.granted AND coalesce(held.pid, 0) <> w.pid";

#[async_trait]
impl LockWaits for Dialect {
    async fn blockers(&self, probe: &mut Probe<'_>, attempt: &Attempt) -> Result<Vec<String>> {
        let blockers = if *self == Self::Gauss { GAUSS_BLOCKERS } else { BLOCKERS };
        let sql = format!(
            "SELECT DISTINCT CAST(nullif(b.pid, 0) AS text), 'user ' || a.usename, nullif(a.application_name, ''), \
             a.state, to_char(a.xact_start AT TIME ZONE 'UTC', '\"begun\" YYYY-MM-DD HH24:MI:SS \"UTC\"') \
             FROM ({blockers} WHERE w.application_name = {}) b LEFT JOIN pg_stat_activity a ON a.pid = b.pid ORDER BY 1",
            literal(&attempt.to_string())
        );
        let describe = |row: Vec<Option<String>>| match &row[..] {
            [Some(pid), facts @ ..] => {
                match facts.iter().flatten().map(String::as_str).collect::<Vec<_>>().join(", ") {
                    facts if facts.is_empty() => format!("process {pid}"),
                    facts => format!("process {pid} ({facts})"),
                }
            }
            _ => "a prepared transaction".to_owned(),
        };
        Ok(probe.rows(sql).await?.into_iter().map(describe).collect())
    }
}
