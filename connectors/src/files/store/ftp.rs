//! FTP. A connection carries one transfer at a time, so each open file has its own, and other calls share one.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use drover_common::{Error, Result};
use suppaftp::tokio::{AsyncRustlsStream, TransferStream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::account::{Account, folders_to};
use super::ftp_session::{FtpSettings, Listed, Session, failure, if_available};
use super::input::RemoteFile;
use super::{Entry, Input, Output, Store};

/// Servers limit the connections from one address.
const MOST_OPEN_FILES: usize = 2;
/// After that, the server may have hung up.
const LONGEST_IDLE: Duration = Duration::from_secs(10);
/// What must get through within the job's timeout.
const PIECE_BYTES: usize = 256 * 1024;

type Transfer = TransferStream<AsyncRustlsStream>;

#[derive(Clone)]
pub struct Ftp(Arc<Shared>);

struct Shared {
    settings: FtpSettings,
    idle: Mutex<Vec<(Session, Instant)>>,
    turn: tokio::sync::Mutex<()>,
    open_files: Arc<Semaphore>,
}

/// Runs commands on a connection. One that has failed is in an unknown state, and is not used again.
macro_rules! with_session {
    ($store:expr, $action:expr, $path:expr, |$session:ident| $commands:expr) => {{
        let _turn = $store.0.turn.lock().await;
        let mut $session = $store.take().await?;
        let answer = $store.account().call($action, $path, async { $commands }).await;
        if answer.is_ok() {
            $store.give_back($session);
        }
        answer
    }};
}

impl Ftp {
    pub fn new(settings: &FtpSettings) -> Self {
        let open_files = Arc::new(Semaphore::new(MOST_OPEN_FILES));
        Self(Arc::new(Shared {
            settings: settings.clone(),
            idle: Mutex::default(),
            turn: Default::default(),
            open_files,
        }))
    }

    fn account(&self) -> &Account {
        &self.0.settings.account
    }

    async fn take(&self) -> Result<Session> {
        let idle = self.0.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        match idle.filter(|(_, since)| since.elapsed() < LONGEST_IDLE) {
            Some((session, _)) => Ok(session),
            None => self.account().call("log in to", "", self.0.settings.log_in()).await,
        }
    }

    fn give_back(&self, session: Session) {
        self.0.idle.lock().unwrap_or_else(PoisonError::into_inner).push((session, Instant::now()));
    }

    async fn listing(&self, folder: &str) -> Result<Option<Vec<Listed>>> {
        with_session!(self, "list", folder, |session| session.list(folder).await)
    }

    async fn rename(&self, hidden: &str, visible: &str) -> Result<()> {
        with_session!(self, "publish", visible, |session| session
            .control
            .rename(hidden, visible)
            .await
            .map_err(failure))
    }
}

#[async_trait]
impl Store for Ftp {
    async fn stat(&self, path: &str) -> Result<Option<Entry>> {
        with_session!(self, "look at", path, |session| session.stat(path).await)
    }

    async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let Some(listing) = self.listing(folder).await? else {
            // The server answers alike for a missing folder and a forbidden one, whose files would be left out.
            let parent = &folder[..folder.rfind('/').unwrap_or_default().max(1).min(folder.len())];
            let siblings = self.listing(parent).await?.unwrap_or_default();
            return match siblings.iter().any(|listed| listed.entry.path == folder && listed.entry.is_folder) {
                true => Err(Error::user(format!("cannot list {}{folder}: permission denied", self.account().origin))),
                false => Ok(Vec::new()),
            };
        };
        let mut entries = Vec::new();
        for Listed { entry, is_complete } in listing {
            // A link to a file counts as that file. One to a folder could make a loop, and fails if it is opened.
            let exact = if is_complete { None } else { self.stat(&entry.path).await? };
            entries.push(exact.filter(|exact| !exact.is_folder).unwrap_or(entry));
        }
        Ok(entries)
    }

    async fn open(&self, file: &Entry) -> Result<Input> {
        let download = Download { store: self.clone(), file: file.clone(), running: Default::default() };
        Ok(Input::remote(download, file))
    }

    async fn make_folder(&self, folder: &str) -> Result<()> {
        if self.stat(folder).await?.is_some() {
            return Ok(());
        }
        let mut made = Ok(());
        // Those that exist fail, whoever has just made them. Only the outcome counts.
        for folder in folders_to(folder) {
            made = with_session!(self, "create", folder, |session| Ok(session.control.mkdir(folder).await))?;
        }
        let made =
            made.map_err(|error| failure(error).context(format!("cannot create {}{folder}", self.account().origin)));
        if self.stat(folder).await?.is_some() { Ok(()) } else { made }
    }

    async fn put(&self, path: &str, contents: Vec<u8>) -> Result<()> {
        let mut file = self.stage(path, path).await?;
        file.write(&contents).await?;
        file.finish().await
    }

    async fn stage(&self, hidden: &str, _visible: &str) -> Result<Box<dyn Output>> {
        let mut session = self.take().await?;
        let start = async { session.control.put_with_stream(hidden).await.map_err(failure) };
        let transfer = self.account().call("create", hidden, start).await?;
        Ok(Box::new(Upload {
            store: self.clone(),
            path: hidden.to_owned(),
            running: Some((session, transfer)),
            written: 0,
        }))
    }

    /// Most servers rename over a file, so this looks first.
    async fn reveal(&self, hidden: &str, visible: &str) -> Result<()> {
        if self.stat(visible).await?.is_some() {
            return Err(Error::user(format!("cannot publish {}{visible}: it exists", self.account().origin)));
        }
        self.rename(hidden, visible).await
    }

    async fn replace(&self, hidden: &str, visible: &str) -> Result<()> {
        match self.rename(hidden, visible).await {
            // Servers on Windows do not rename over a file. The old one goes only if renaming is allowed at all.
            Err(error) if !error.is_retryable() => {
                let aside = format!("{hidden}.old");
                self.rename(visible, &aside).await.map_err(|_| error)?;
                self.rename(hidden, visible).await?;
                self.remove(&aside).await
            }
            renamed => renamed,
        }
    }

    async fn remove(&self, path: &str) -> Result<()> {
        let removed = with_session!(self, "remove", path, |session| if_available(session.control.rm(path).await))?;
        if removed.is_none() && self.stat(path).await?.is_some() {
            return Err(Error::user(format!("cannot remove {}{path}: permission denied", self.account().origin)));
        }
        Ok(())
    }

    async fn discard_folder(&self, folder: &str) -> Result<()> {
        for entry in self.list(folder).await? {
            if entry.is_folder { self.discard_folder(&entry.path).await? } else { self.remove(&entry.path).await? }
        }
        with_session!(self, "remove", folder, |session| {
            // Some servers keep the folder that a connection is in.
            if_available(session.control.cwd("/").await)?;
            if_available(session.control.rmdir(folder).await).map(drop)
        })
    }
}

struct Download {
    store: Ftp,
    file: Entry,
    /// Goes on if the next read starts where the last has ended.
    running: tokio::sync::Mutex<Option<Running>>,
}

struct Running {
    session: Session,
    transfer: Transfer,
    position: u64,
    _permit: OwnedSemaphorePermit,
}

impl Download {
    async fn start(&self, position: u64) -> Result<Running> {
        let permit = self.store.0.open_files.clone().acquire_owned().await.map_err(Error::internal)?;
        let mut session = self.store.take().await?;
        let start = async {
            session.control.resume_transfer(position as usize).await.map_err(failure)?;
            session.control.retr_as_stream(&self.file.path).await.map_err(failure)
        };
        let transfer = self.store.account().call("read", &self.file.path, start).await?;
        Ok(Running { session, transfer, position, _permit: permit })
    }
}

#[async_trait]
impl RemoteFile for Download {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let (account, path, mut slot) = (self.store.account(), &self.file.path, self.running.lock().await);
        // Servers differ in how they abort a transfer, so one that is at another place loses its connection.
        let mut running = match slot.take().filter(|running| running.position == range.start) {
            Some(running) => running,
            None => self.start(range.start).await?,
        };
        let mut bytes = vec![0; (range.end - range.start) as usize];
        for piece in bytes.chunks_mut(PIECE_BYTES) {
            account
                .call("read", path, async { running.transfer.read_exact(piece).await.map_err(Error::transient) })
                .await?;
        }
        if range.end < self.file.size {
            *slot = Some(Running { position: range.end, ..running });
            return Ok(bytes.into());
        }
        let Running { session, mut transfer, .. } = running;
        let finish = async {
            match transfer.read(&mut [0]).await.map_err(Error::transient)? {
                0 => transfer.finish().await.map_err(failure),
                _ => Err(Error::user("the file has grown since it was listed")),
            }
        };
        account.call("read", path, finish).await?;
        self.store.give_back(session);
        Ok(bytes.into())
    }
}

struct Upload {
    store: Ftp,
    path: String,
    running: Option<(Session, Transfer)>,
    written: u64,
}

#[async_trait]
impl Output for Upload {
    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let (_, transfer) = self.running.as_mut().ok_or_else(|| Error::internal("a write after the end"))?;
        for piece in bytes.chunks(PIECE_BYTES) {
            let write = async { transfer.write_all(piece).await.map_err(Error::transient) };
            self.store.account().call("write", &self.path, write).await?;
        }
        self.written += bytes.len() as u64;
        Ok(())
    }

    /// To a server, a connection that breaks looks like the end of the file. So its size is checked.
    async fn finish(&mut self) -> Result<()> {
        let Some((mut session, transfer)) = self.running.take() else { return Ok(()) };
        let (path, written) = (&self.path, self.written);
        let finish = async {
            transfer.finish().await.map_err(failure)?;
            match session.control.size(path).await.map_err(failure)? as u64 {
                size if size == written => Ok(()),
                size => Err(Error::transient(format!("the server has {size} of its {written} bytes"))),
            }
        };
        self.store.account().call("write", path, finish).await?;
        self.store.give_back(session);
        Ok(())
    }
}
