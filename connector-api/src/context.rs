//! What a connector knows besides its own parameters.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use drover_common::job::Settings;
use drover_common::{Error, Result};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;

#[derive(Clone, Debug, Default)]
pub struct Context {
    pub settings: Settings,
    pub files: FileAccess,
    /// The reader takes its columns as they come, so a writer that lists none either matches them by name.
    pub reader_lists_no_columns: bool,
}

/// This process checks, plans and runs one job. So a connector may open connections ahead, and pass them on.
#[derive(Clone)]
pub struct SingleRun {
    runtime: Handle,
    end: watch::Receiver<()>,
}

static SINGLE_RUN: Mutex<Option<SingleRun>> = Mutex::new(None);

impl SingleRun {
    /// It lasts until what this returns is dropped.
    pub fn begin() -> impl Send {
        let (life, end) = watch::channel(());
        *SINGLE_RUN.lock().unwrap_or_else(PoisonError::into_inner) = Some(Self { runtime: Handle::current(), end });
        life
    }

    pub fn current() -> Option<Self> {
        SINGLE_RUN.lock().unwrap_or_else(PoisonError::into_inner).clone().filter(|run| run.end.has_changed().is_ok())
    }

    /// Runs a task apart from any slot's thread. It gives `None` if the run ends first.
    pub fn spawn<T: Send + 'static>(self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<Option<T>> {
        let Self { runtime, mut end } = self;
        runtime.spawn(async move {
            tokio::select! {
                value = task => Some(value),
                _ = end.changed() => None,
            }
        })
    }
}

/// The local files that a job may touch.
#[derive(Clone, Debug, Default)]
pub enum FileAccess {
    /// `drover run`: the job has its user's rights.
    #[default]
    Anywhere,
    /// A cluster: only below the workers' `--allow-path` folders.
    Below(Vec<PathBuf>),
}

impl FileAccess {
    /// Refuses a path outside the allowed folders, links and `..` followed. The path need not exist.
    /// Call it for every local path that a job names, and for every file found below one.
    pub fn permit(&self, path: &Path) -> Result<()> {
        let Self::Below(folders) = self else { return Ok(()) };
        let allowed = resolve(path).is_some_and(|real| {
            folders.iter().filter_map(|folder| resolve(folder)).any(|folder| real.starts_with(folder))
        });
        if allowed {
            return Ok(());
        }
        Err(Error::user(format!(
            "{} is not an absolute path below a folder that the workers allow; start them with --allow-path",
            path.display()
        )))
    }
}

/// The real place of an absolute path whose last parts may not exist yet.
pub fn resolve(path: &Path) -> Option<PathBuf> {
    if path.is_relative() {
        return None;
    }
    // A dangling link counts as existing, and then fails to resolve.
    if path.symlink_metadata().is_ok() {
        return path.canonicalize().ok();
    }
    Some(resolve(path.parent()?)?.join(path.file_name()?))
}
