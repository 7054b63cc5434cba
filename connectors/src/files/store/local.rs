//! The local disk, or a volume that is mounted on every worker.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use drover_common::{Error, Result};
use drover_connector_api::FileAccess;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use tokio::task::JoinHandle;

use super::{Entry, Input, Output, Store, join};

/// The least that is written between two syncs.
const SYNC_BYTES: usize = 4 * 1024 * 1024;

#[derive(Clone)]
pub struct Local {
    pub files: FileAccess,
    /// Whether a finished file is forced to the disk.
    pub sync: bool,
}

impl Local {
    /// Every path that is opened or changed passes through here.
    fn at<T>(&self, path: &str, action: &str, work: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        self.files.permit(Path::new(path))?;
        work(Path::new(path)).map_err(|error| failure(action, path, &error))
    }
}

fn failure(action: &str, path: &str, error: &io::Error) -> Error {
    let message = format!("cannot {action} {path}: {error}");
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::NotADirectory => Error::user(message),
        ErrorKind::StaleNetworkFileHandle | ErrorKind::TimedOut => Error::transient(message),
        _ => Error::system(message),
    }
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn entry(path: String, metadata: &fs::Metadata) -> Entry {
    let modified = metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH);
    Entry { path, is_folder: metadata.is_dir(), size: metadata.len(), modified }
}

/// Makes the name of a file durable.
fn sync_parent(path: &Path) -> io::Result<()> {
    match path.parent().filter(|parent| !parent.as_os_str().is_empty()) {
        Some(parent) => File::open(parent)?.sync_all(),
        None => Ok(()),
    }
}

#[async_trait]
impl Store for Local {
    async fn stat(&self, path: &str) -> Result<Option<Entry>> {
        let metadata = self.at(path, "look at", |path| if_found(path.metadata()))?;
        Ok(metadata.map(|metadata| entry(path.to_owned(), &metadata)))
    }

    async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        self.at(folder, "list", |path| {
            let mut entries = Vec::new();
            for child in if_found(path.read_dir())?.into_iter().flatten() {
                let child = child?;
                // A link counts as what it points to. One that points nowhere fails only if it is opened.
                if let Some(metadata) = if_found(child.path().metadata().or_else(|_| child.metadata()))? {
                    entries.push(entry(join(folder, &child.file_name().to_string_lossy()), &metadata));
                }
            }
            Ok(entries)
        })
    }

    async fn open(&self, file: &Entry) -> Result<Input> {
        self.at(&file.path, "read", |path| {
            // Opening a pipe would wait for its writer, and a retry could not read it again.
            if !path.metadata()?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            Ok(Input::local(File::open(path)?, file.size).named(&file.path))
        })
    }

    async fn make_folder(&self, folder: &str) -> Result<()> {
        self.at(folder, "create", |path| match path.is_dir() {
            true => Ok(()),
            false => fs::create_dir_all(path).and_then(|()| sync_parent(path)),
        })
    }

    async fn put(&self, path: &str, contents: Vec<u8>) -> Result<()> {
        self.at(path, "write", |path| {
            let mut file = File::create(path)?;
            file.write_all(&contents)?;
            file.sync_all().and_then(|()| sync_parent(path))
        })
    }

    async fn stage(&self, hidden: &str, _visible: &str) -> Result<Box<dyn Output>> {
        let file = self.at(hidden, "create", |path| File::create_new(path))?;
        Ok(Box::new(LocalOutput {
            file: file.into(),
            path: hidden.to_owned(),
            sync: self.sync,
            unsynced: 0,
            syncing: None,
        }))
    }

    async fn reveal(&self, hidden: &str, visible: &str) -> Result<()> {
        self.files.permit(Path::new(hidden))?;
        self.at(visible, "publish", |visible| {
            match renameat_with(CWD, hidden, CWD, visible, RenameFlags::NOREPLACE) {
                // NFS lacks the flag. Only this job uses the name, so looking first is enough.
                Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) if !visible.try_exists()? => {
                    fs::rename(hidden, visible)?;
                }
                result => result?,
            }
            sync_parent(visible)
        })
    }

    async fn replace(&self, hidden: &str, visible: &str) -> Result<()> {
        self.files.permit(Path::new(hidden))?;
        self.at(visible, "publish", |visible| {
            // A file that only its owner could read stays so.
            if let Some(old) = if_found(visible.metadata())? {
                fs::set_permissions(hidden, old.permissions())?;
            }
            fs::rename(hidden, visible).and_then(|()| sync_parent(visible))
        })
    }

    async fn remove(&self, path: &str) -> Result<()> {
        self.at(path, "remove", |path| if_found(fs::remove_file(path).and_then(|()| sync_parent(path))).map(drop))
    }

    async fn discard_folder(&self, folder: &str) -> Result<()> {
        self.at(folder, "remove", |path| if_found(fs::remove_dir_all(path)).map(drop))
    }
}

struct LocalOutput {
    file: Arc<File>,
    path: String,
    sync: bool,
    unsynced: usize,
    /// Runs while more is written, which leaves the last sync little to wait for.
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl LocalOutput {
    /// The kernel reports a failed write to one sync only, so none may go unheard.
    async fn await_sync(&mut self) -> Result<()> {
        let Some(syncing) = self.syncing.take() else { return Ok(()) };
        syncing.await.map_err(Error::internal)?.map_err(|error| failure("write", &self.path, &error))
    }
}

#[async_trait]
impl Output for LocalOutput {
    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        (&*self.file).write_all(bytes).map_err(|error| failure("write", &self.path, &error))?;
        self.unsynced += bytes.len();
        if self.sync && self.unsynced >= SYNC_BYTES && self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.await_sync().await?;
            let file = self.file.clone();
            (self.unsynced, self.syncing) = (0, Some(tokio::task::spawn_blocking(move || file.sync_data())));
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        if !self.sync {
            return Ok(());
        }
        self.await_sync().await?;
        let synced = self.file.sync_all().and_then(|()| sync_parent(Path::new(&self.path)));
        synced.map_err(|error| failure("write", &self.path, &error))
    }
}
