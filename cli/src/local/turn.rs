//! Chooses the state file of a run on this machine, and waits until no other run is in its way.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_common::checkpoint::tracking::tracked_by;
use drover_common::footprint::Footprint;
use drover_common::{Error, Result};
use drover_coordinator::scheduler::{History, Run};
use drover_coordinator::store::{LocalStore, OpenError};
use drover_coordinator::{IdleStore, Locator};

use super::cluster::LocalCluster;
use super::ledger::{self, Holder, Ledger, StateFile};

const POLL: Duration = Duration::from_millis(100);

/// A job that wants to run, or to reach its watermark.
pub struct Applicant<'a> {
    pub locator: Locator<'a>,
    pub footprint: &'a Footprint,
    /// The job file's name.
    pub name: &'a str,
    /// The files whose earlier runs have been settled and located.
    pub visited: BTreeSet<PathBuf>,
}

pub struct Turn {
    pub store: LocalStore,
    /// The history of the other state files.
    pub elsewhere: History,
    pub has_waited: bool,
}

enum Admission<T> {
    Done(T),
    /// Completes "waiting for …".
    Waiting(String),
}

impl Applicant<'_> {
    pub async fn take_turn(mut self) -> Result<Turn> {
        let mut told = String::new();
        loop {
            match self.try_to_start().await? {
                Admission::Done(turn) => {
                    return Ok(Turn { has_waited: !told.is_empty() || !self.visited.is_empty(), ..turn });
                }
                Admission::Waiting(cause) if cause != told => {
                    eprintln!("queued: waiting for {cause}");
                    told = cause;
                }
                Admission::Waiting(_) => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// Opens the ledger. First it settles killed runs, and resolves the names of earlier runs that may matter to this job.
    pub async fn ledger(&mut self) -> Result<Ledger> {
        loop {
            let ledger = Ledger::open().await?;
            let must_locate = ledger.history(None).may_matter_to(self.footprint, self.locator.is_resuming);
            let is_due = |run: &Run| {
                run.writer == self.locator.job.writer.name
                    && (!run.status.has_ended() || must_locate && run.footprint.is_none())
            };
            let files =
                ledger.files.iter().filter(|file| file.runner().is_none() && !self.visited.contains(&file.path));
            let mut due = files.filter(|file| file.summary.history.runs.iter().any(is_due));
            let Some((file, store)) = due.find_map(|file| Some((file, LocalStore::try_open(&file.path).ok()?))) else {
                return Ok(ledger);
            };
            let was_killed = file.summary.history.runs.iter().any(|run| !run.status.has_ended());
            drop(ledger);
            self.visited.insert(store.path().to_owned());
            if must_locate {
                IdleStore::load(&store).await?.locate_earlier(&self.locator, self.footprint).await?;
            }
            if !was_killed {
                ledger::summarize(&store).await?;
            } else if let Err(error) = LocalCluster::new(store, Default::default())?.run(async |_, _| Ok(())).await {
                eprintln!("warning: an earlier run that was killed cannot be settled: {error}");
            }
        }
    }

    async fn try_to_start(&mut self) -> Result<Admission<Turn>> {
        let ledger = self.ledger().await?;
        let (history, fingerprint) = (ledger.history(None), self.locator.job.fingerprint());
        let own: Vec<&StateFile> =
            ledger.files.iter().filter(|file| file.is_of(self.footprint, &fingerprint)).collect();
        let watermark = history.checkpoint_for(self.footprint)?;
        let watermark_file = watermark.as_deref().map(|name| ledger.path_of_watermark(name)).transpose()?;
        if self.locator.is_resuming && own.iter().any(|file| file.runner().is_some()) {
            return Err(Error::user(
                "this job is still running in another process, so it cannot be resumed; stop that one first",
            ));
        }
        if let Some(file) =
            watermark_file.as_deref().and_then(|path| ledger.get(path)).filter(|file| file.runner().is_some())
        {
            return Err(watermark_in_use(&file.name()));
        }
        if let Some(cause) = ledger.files.iter().find_map(|file| self.obstacle(file)) {
            return Ok(Admission::Waiting(cause));
        }
        let mut path = watermark_file;
        if self.locator.is_resuming {
            for file in &own {
                if self.open(&file.path)?.is_none() {
                    return Ok(in_use(&file.path));
                }
            }
            let resumed = history.to_resume(self.footprint)?.map(|run| &run.id);
            let has_it = |file: &&&StateFile| file.summary.history.runs.iter().any(|run| Some(&run.id) == resumed);
            path = own.iter().find(has_it).map(|file| file.path.clone()).or(path);
        }
        let idle =
            own.iter().find(|file| file.runner().is_none() && !file.is_watermark()).map(|file| file.path.clone());
        let path = path.or(idle).map_or_else(|| ledger.unused_path(&fingerprint), Ok)?;
        let Some(store) = self.open(&path)? else { return Ok(in_use(&path)) };

        let mut summary = ledger.get(&path).map(|file| file.summary.clone()).unwrap_or_default();
        let footprint = self.footprint.clone().into();
        summary.holder =
            Some(Holder { process: std::process::id(), name: self.name.to_owned(), footprint, is_dead: false });
        if let Some(name) = watermark {
            // Takes the name, before the plan that stores the watermark.
            summary.history.checkpoints.entry(name).or_insert_with(|| tracked_by(self.footprint).into());
        }
        summary.save(&path)?;
        Ok(Admission::Done(Turn { store, elsewhere: ledger.history(Some(&path)), has_waited: false }))
    }

    fn obstacle(&self, file: &StateFile) -> Option<String> {
        if let Some(Holder { process, name, footprint, .. }) = file.runner() {
            let target = self.footprint.contention(footprint)?;
            return Some(format!(
                "{name} in process {process}, which also writes {target}, and one of the two empties or replaces it"
            ));
        }
        let mut killed = file.summary.history.runs.iter().filter(|run| !run.status.has_ended());
        let run = killed
            .find(|run| run.footprint.as_ref().is_some_and(|theirs| theirs.shared_target(self.footprint).is_some()))?;
        let is_being_settled = matches!(LocalStore::try_open(&file.path), Err(OpenError::InUse));
        is_being_settled.then(|| format!("another process to settle job {}, which was killed", run.id))
    }

    /// `None` while another process has it open.
    fn open(&self, path: &Path) -> Result<Option<LocalStore>> {
        match LocalStore::try_open(path) {
            Ok(store) => Ok(Some(store)),
            Err(OpenError::InUse) => Ok(None),
            Err(OpenError::Other(error)) => Err(error),
            Err(OpenError::Damaged(error)) if self.footprint.incremental.is_some() => Err(damaged_watermark(&error)),
            Err(OpenError::Damaged(error)) if self.locator.is_resuming => Err(Error::system(format!(
                "{error}. So it is unknown what the last run has copied: remove its rows from the target, and run \
                 the job without --resume"
            ))),
            Err(OpenError::Damaged(error)) => {
                eprintln!("warning: {error}. It is replaced, and the run that it held can no longer be resumed");
                ledger::remove(path)?;
                self.open(path)
            }
        }
    }
}

fn in_use<T>(path: &Path) -> Admission<T> {
    Admission::Waiting(format!("another process to close {}", path.display()))
}

pub fn watermark_in_use(name: &str) -> Error {
    Error::user(format!("another run with the watermark {name} is under way"))
}

pub fn damaged_watermark(error: &Error) -> Error {
    Error::system(format!(
        "{error}. So it is unknown how far the job has come. Look in the target for the highest value copied, and use \
         `drover watermark set JOB VALUE`; or use `drover watermark reset JOB` to copy everything again"
    ))
}
