//! The state files of `drover run`, and what each holds.
//!
//! One process at a time may open a state file. So each has a summary beside it, which the others read. A summary that
//! is missing, unreadable or left by a dead process is made again from its file.

use std::cell::LazyCell;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use drover_common::footprint::Footprint;
use drover_common::work::JobId;
use drover_common::{Error, Result, state};
use drover_coordinator::IdleStore;
use drover_coordinator::scheduler::{History, Policy};
use drover_coordinator::store::{LocalStore, OpenError, layout};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const STATE: &str = "redb";
const SUMMARY: &str = "json";
const LOCK_POLL: Duration = Duration::from_millis(2);
/// A file holds the runs of one job, of which only the latest matter to others.
const MOST_SUMMARIZED_RUNS: usize = 50;
const MOST_NAMED_RUNS: usize = 200;

/// All state files. While it lives, no other process opens one.
pub struct Ledger {
    pub files: Vec<StateFile>,
    _lock: File,
}

pub struct StateFile {
    pub path: PathBuf,
    pub summary: Summary,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub history: History,
    pub holder: Option<Holder>,
    /// Those of its latest runs, of which `history` has only some.
    pub run_ids: Vec<JobId>,
}

/// A process that runs a job on a state file. The summary's history does not have that run yet.
#[derive(Clone, Serialize, Deserialize)]
pub struct Holder {
    pub process: u32,
    /// The job file's name.
    pub name: String,
    pub footprint: Arc<Footprint>,
    /// It has died, and its file has been damaged since.
    #[serde(skip)]
    pub is_dead: bool,
}

impl Ledger {
    pub async fn open() -> Result<Self> {
        let path = state::folder("")?.join("lock");
        let lock = File::create(&path).map_err(|error| failure(&path, error))?;
        while let Err(refusal) = lock.try_lock() {
            match refusal {
                TryLockError::WouldBlock => tokio::time::sleep(LOCK_POLL).await,
                TryLockError::Error(error) => return Err(failure(&path, error)),
            }
        }
        let runs = state::folder("runs")?;
        let watermarks = listing(&state::folder("watermarks")?)?;
        remove_expired(&runs, &watermarks)?;
        let mut files = Vec::new();
        for path in [listing(&runs)?, watermarks].concat() {
            if path.extension().is_some_and(|extension| extension == STATE) {
                files.push(StateFile::read(path).await?);
            }
        }
        Ok(Self { files, _lock: lock })
    }

    /// The history of all files but `excepted`, without the runs that have expired.
    pub fn history(&self, excepted: Option<&Path>) -> History {
        let mut history = History::default();
        let others = self.files.iter().filter(|file| Some(&*file.path) != excepted);
        others.for_each(|file| history.extend(&file.summary.history));
        let now = Timestamp::now();
        let (oldest, last_to_conceal) = (now - Policy::default().retention, history.last_to_conceal(now));
        history
            .runs
            .retain(|run| run.last_active() > oldest || run.holds_position || last_to_conceal.contains(&run.id));
        history
    }

    pub fn has_run(&self, id: &str) -> bool {
        self.files.iter().flat_map(|file| &file.summary.run_ids).any(|run| run.0 == id)
    }

    pub fn get(&self, path: &Path) -> Option<&StateFile> {
        self.files.iter().find(|file| file.path == path)
    }

    pub fn path_of_watermark(&self, name: &str) -> Result<PathBuf> {
        match self.files.iter().find(|file| file.summary.history.checkpoints.contains_key(name)) {
            Some(file) => Ok(file.path.clone()),
            None => Ok(state::folder("watermarks")?.join(format!("{name}.{STATE}"))),
        }
    }

    pub fn unused_path(&self, fingerprint: &str) -> Result<PathBuf> {
        let folder = state::folder("runs")?;
        let mut paths = (0..).map(|lane| folder.join(format!("{fingerprint}-{lane}.{STATE}")));
        paths.find(|path| self.get(path).is_none()).ok_or_else(|| Error::internal("no name is free"))
    }
}

impl StateFile {
    async fn read(path: PathBuf) -> Result<Self> {
        let stored = Summary::read(&path);
        let is_current = stored.as_ref().is_some_and(|summary| summary.holder.is_none());
        let mut summary = stored.unwrap_or_default();
        if !is_current {
            match LocalStore::try_open(&path) {
                Ok(store) => summary = summarize(&store).await?,
                Err(OpenError::InUse) => {}
                // That is for the job that needs the file to report.
                Err(_) => summary.holder.iter_mut().for_each(|holder| holder.is_dead = true),
            }
        }
        Ok(Self { path, summary })
    }

    pub fn runner(&self) -> Option<&Holder> {
        self.summary.holder.as_ref().filter(|holder| !holder.is_dead)
    }

    /// Whether it holds runs of this job, or may.
    pub fn is_of(&self, footprint: &Footprint, fingerprint: &str) -> bool {
        let Summary { history, holder, .. } = &self.summary;
        match holder {
            Some(holder) => holder.footprint.is_same(footprint),
            None if history.runs.is_empty() => self.name().starts_with(fingerprint),
            None => history.runs.iter().any(|run| run.is_run_of(footprint)),
        }
    }

    pub fn is_watermark(&self) -> bool {
        self.path.parent().is_some_and(|folder| folder.ends_with("watermarks"))
    }

    pub fn name(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// Writes the summary of a file whose run is over.
pub async fn summarize(store: &LocalStore) -> Result<Summary> {
    let mut history = IdleStore::load(store).await?.history();
    history.runs.sort_by_key(|run| std::cmp::Reverse(run.last_active()));
    let run_ids = history.runs.iter().take(MOST_NAMED_RUNS).map(|run| run.id.clone()).collect();
    let mut seen = std::collections::BTreeSet::new();
    history.runs.retain(|run| {
        let found_empty = run.footprint.as_ref().map(|footprint| footprint.found_empty.clone());
        seen.insert((
            run.fingerprint.clone(),
            run.has_written,
            run.must_start_over,
            run.erased_at.is_some(),
            found_empty,
        ))
    });
    history.runs.truncate(MOST_SUMMARIZED_RUNS);
    let summary = Summary { history, holder: None, run_ids };
    summary.save(store.path())?;
    Ok(summary)
}

/// For a file whose run goes on.
pub fn update_history(state_file: &Path, history: History) -> Result<()> {
    let held = Summary::read(state_file).filter(|summary| summary.holder.is_some());
    held.map_or(Ok(()), |summary| Summary { history, ..summary }.save(state_file))
}

impl Summary {
    fn read(state_file: &Path) -> Option<Self> {
        layout::decode("", &fs::read(state_file.with_extension(SUMMARY)).ok()?).ok()
    }

    pub fn save(&self, state_file: &Path) -> Result<()> {
        let (path, bytes) = (state_file.with_extension(SUMMARY), layout::encode(self)?);
        let folder = path.parent().unwrap_or(&path);
        let save = || {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&bytes)?;
            file.persist(&path)?;
            // After a power cut, the summary from before the run must not pass for current.
            if self.holder.is_some() { File::open(folder)?.sync_all() } else { Ok(()) }
        };
        save().map_err(|error| failure(&path, error))
    }
}

pub fn remove(state_file: &Path) -> Result<()> {
    let _ = fs::remove_file(state_file.with_extension(SUMMARY));
    fs::remove_file(state_file).map_err(|error| failure(state_file, error))
}

/// A job with a date among its variables is a new job every day, and their files must not pile up.
fn remove_expired(folder: &Path, watermarks: &[PathBuf]) -> Result<()> {
    let (retention, paths) = (Policy::default().retention.unsigned_abs(), listing(folder)?);
    let last_to_conceal = LazyCell::new(|| {
        let mut history = History::default();
        let files = paths.iter().chain(watermarks).filter(|path| path.extension().is_some_and(|end| end == STATE));
        files.filter_map(|path| Summary::read(path)).for_each(|summary| history.extend(&summary.history));
        history.last_to_conceal(Timestamp::now())
    });
    let knows_masks = |path: &Path| {
        let runs = Summary::read(path).unwrap_or_default().history.runs;
        runs.iter().any(|run| run.has_concealed() && last_to_conceal.contains(&run.id))
    };
    for path in &paths {
        let age = path.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
        let is_needed = || match path.extension().and_then(|extension| extension.to_str()) {
            Some(STATE) => {
                may_hold_position(path)
                    || knows_masks(path)
                    || matches!(LocalStore::try_open(path), Err(OpenError::InUse))
            }
            _ => path.with_extension(STATE).exists(),
        };
        if age.is_some_and(|age| age > retention) && !is_needed() {
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

/// The summary of a run that was killed does not say, until it is made again.
fn may_hold_position(state_file: &Path) -> bool {
    Summary::read(state_file).is_some_and(|Summary { history, holder, .. }| {
        holder.is_some() || history.unfinished().any(|run| run.holds_position)
    })
}

fn listing(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(|error| failure(folder, error))?;
    paths.sort();
    Ok(paths)
}

fn failure(path: &Path, error: io::Error) -> Error {
    Error::system(format!("cannot use {}: {error}", path.display()))
}
