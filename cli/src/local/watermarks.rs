//! The watermarks of `drover run`. Each has a state file of its own, which also holds its runs.

use drover_common::job::{Datasources, ParseOptions};
use drover_common::{Error, Job, Result};
use drover_connector_api::FileAccess;
use drover_connectors::ALL;
use drover_coordinator::Locator;
use drover_coordinator::store::{LocalStore, OpenError};
use drover_engine::Route;
use drover_proto::JobText;

use super::cluster::{LocalCluster, sealing_key};
use super::ledger::{self, Ledger};
use super::turn::{Applicant, damaged_watermark, watermark_in_use};
use crate::client::Api;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Show,
    Set,
    Reset,
    /// Sets or resets one of its tables.
    MoveTable,
}

pub async fn names() -> Result<Vec<String>> {
    Ok(Ledger::open().await?.files.iter().filter(|file| file.is_watermark()).map(|file| file.name()).collect())
}

/// Asks the job's servers, since a watermark is found by what the job's names resolve to.
pub async fn name_of(text: &JobText, datasources: &Datasources) -> Result<String> {
    let options = ParseOptions { variables: text.params.clone(), datasources: datasources.clone() };
    let (job, files, key) = (Job::parse(&text.text, &options)?.job, FileAccess::Anywhere, sealing_key()?);
    let route = Route::new(&job, ALL, files.clone())?;
    if let Some(name) = route.stated_watermark()? {
        return Ok(name);
    }
    let footprint = route.locate().await?;
    let locator = Locator { connectors: ALL, job: &job, key: &key, files: &files, is_resuming: false };
    let ledger = Applicant { locator, footprint, name: "", visited: Default::default() }.ledger().await?;
    ledger
        .history(None)
        .checkpoint_for(footprint)?
        .ok_or_else(|| Error::internal("an incremental job has no watermark"))
}

/// Runs a coordinator on the watermark's file. `None` if there is no such watermark, or only a damaged one to reset.
pub async fn with_file<T>(
    name: &str,
    intent: Intent,
    datasources: Datasources,
    act: impl AsyncFnOnce(&Api) -> Result<T>,
) -> Result<Option<T>> {
    let ledger = Ledger::open().await?;
    let path = ledger.path_of_watermark(name)?;
    if intent != Intent::Set && !path.exists() {
        return Err(Error::user(format!("there is no watermark {name}")));
    }
    let store = match LocalStore::try_open(&path) {
        Ok(store) => store,
        Err(OpenError::InUse) => return Err(watermark_in_use(name)),
        Err(OpenError::Other(error)) => return Err(error),
        Err(OpenError::Damaged(error)) if matches!(intent, Intent::Show | Intent::MoveTable) => {
            return Err(damaged_watermark(&error));
        }
        Err(OpenError::Damaged(_)) => {
            ledger::remove(&path)?;
            if intent == Intent::Reset {
                return Ok(None);
            }
            LocalStore::open(&path)?.ok_or_else(|| watermark_in_use(name))?
        }
    };
    let elsewhere = ledger.history(Some(&path));
    drop(ledger);
    let cluster = LocalCluster::new(store, datasources)?;
    let answer = cluster.coordinate(async |coordinator, api| {
        coordinator.know_of(elsewhere).await?;
        act(api).await
    });
    answer.await.map(Some)
}
