//! The state files of `drover run`.

use std::fs;
use std::path::{Path, PathBuf};

use drover_common::{Error, Result, state};
use drover_coordinator::scheduler::Policy;
use drover_coordinator::store::LocalStore;

/// Runs of one job share a file. One that starts while another is under way takes the next that is free.
pub fn open(fingerprint: &str, resume: bool) -> Result<LocalStore> {
    let folder = state::folder("runs")?;
    remove_expired(&folder);
    for lane in 0.. {
        match LocalStore::open(&folder.join(format!("{fingerprint}-{lane}.redb")))? {
            Some(store) => return Ok(store),
            None if resume => break,
            None => {}
        }
    }
    Err(Error::user("this job is still running in another process, so it cannot be resumed"))
}

/// A job with a date among its variables is a new job every day, and their files must not pile up.
fn remove_expired(folder: &Path) {
    let retention = Policy::default().retention.unsigned_abs();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > retention)
            && let Ok(Some(_unused)) = LocalStore::open(&entry.path())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// A link to the state file of a run under way. If it outlives its process, a later run finds the file by it.
pub struct Mark(PathBuf);

impl Mark {
    pub fn set(writer: &str, store: &LocalStore) -> Result<Self> {
        let name = store.path().file_name().unwrap_or_default().display();
        let link = state::folder("unfinished")?.join(format!("{}{name}", prefix(writer)));
        let _ = fs::remove_file(&link);
        let target = std::path::absolute(store.path()).and_then(|target| std::os::unix::fs::symlink(target, &link));
        target.map_err(|error| Error::system(format!("cannot create {}: {error}", link.display())))?;
        Ok(Self(link))
    }

    /// The files of killed runs with this kind of writer, which may have left something open in the same target.
    pub fn of_killed_runs(writer: &str) -> Result<Vec<(Self, LocalStore)>> {
        let links = fs::read_dir(state::folder("unfinished")?).into_iter().flatten().flatten();
        let links = links.filter(|link| link.file_name().to_string_lossy().starts_with(&prefix(writer)));
        let killed = |link: PathBuf| {
            let store = LocalStore::open(&link.canonicalize().ok()?).ok()??;
            Some((Self(link), store))
        };
        Ok(links.filter_map(|link| killed(link.path())).collect())
    }

    pub fn clear(self) {
        let _ = fs::remove_file(self.0);
    }
}

/// The name is the user's text, and not yet known to be a plugin's.
fn prefix(writer: &str) -> String {
    writer.chars().filter(char::is_ascii_alphanumeric).take(40).chain(['-']).collect()
}
