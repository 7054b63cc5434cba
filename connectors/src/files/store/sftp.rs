//! SFTP, over one SSH connection that is made at the first call.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use drover_common::{Error, Result};
use futures::{StreamExt, TryStreamExt, stream};
use russh::client::Handle;
use russh_sftp::client::RawSftpSession;
use russh_sftp::client::error::Error as SftpError;
use russh_sftp::protocol::{FileAttributes, OpenFlags, Packet, StatusCode};
use tokio::sync::OnceCell;

use super::account::folders_to;
use super::input::RemoteFile;
use super::ssh::{HostCheck, SshSettings};
use super::{Entry, Input, Output, Store, join};

/// Every server takes reads and writes of this size. Many are sent at once, so that the line stays full.
const PIECE_BYTES: usize = 32 * 1024;
const PIECES_IN_FLIGHT: usize = 64;
const ATOMIC_RENAME: &str = "posix-rename@openssh.com";

#[derive(Clone)]
pub struct Sftp {
    settings: Arc<SshSettings>,
    connection: Arc<OnceCell<Connection>>,
}

struct Connection {
    session: RawSftpSession,
    can_sync: bool,
    can_replace: bool,
    _ssh: Handle<HostCheck>,
}

fn failure(error: SftpError) -> Error {
    match &error {
        SftpError::Status(status)
            if !matches!(status.status_code, StatusCode::NoConnection | StatusCode::ConnectionLost) =>
        {
            Error::user(status.status_code)
        }
        _ => Error::transient(error),
    }
}

/// `None` if the server answers with `code`.
async fn unless<T>(code: StatusCode, call: impl Future<Output = Result<T, SftpError>>) -> Result<Option<T>, SftpError> {
    match call.await {
        Err(SftpError::Status(status)) if status.status_code == code => Ok(None),
        answer => answer.map(Some),
    }
}

fn entry(path: String, attributes: &FileAttributes) -> Entry {
    let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(attributes.mtime.unwrap_or_default().into());
    Entry { path, is_folder: attributes.file_type().is_dir(), size: attributes.len(), modified }
}

impl Sftp {
    pub fn new(settings: &SshSettings) -> Self {
        Self { settings: Arc::new(settings.clone()), connection: Arc::default() }
    }

    async fn connection(&self) -> Result<&Connection> {
        let connect = async {
            let ssh = self.settings.log_in().await?;
            let channel = ssh.channel_open_session().await.map_err(Error::transient)?;
            channel.request_subsystem(true, "sftp").await.map_err(Error::transient)?;
            let session = RawSftpSession::new(channel.into_stream());
            session.set_timeout(self.settings.account.timeout.as_secs() + 1);
            let offered = session.init().await.map_err(failure)?.extensions;
            let can_sync = offered.contains_key("fsync@openssh.com");
            let can_replace = offered.contains_key(ATOMIC_RENAME);
            Ok(Connection { session, can_sync, can_replace, _ssh: ssh })
        };
        self.connection.get_or_try_init(|| self.settings.account.call("log in to", "", connect)).await
    }

    async fn session(&self) -> Result<&RawSftpSession> {
        Ok(&self.connection().await?.session)
    }

    async fn call<T>(&self, action: &str, path: &str, call: impl Future<Output = Result<T, SftpError>>) -> Result<T> {
        self.settings.account.call(action, path, async { call.await.map_err(failure) }).await
    }

    async fn open_file(&self, action: &str, path: &str, flags: OpenFlags) -> Result<SftpFile> {
        let opened = self.session().await?.open(path, flags, FileAttributes::empty());
        let handle = Some(self.call(action, path, opened).await?.handle);
        Ok(SftpFile {
            store: self.clone(),
            path: path.to_owned(),
            handle,
            written: 0,
            runtime: tokio::runtime::Handle::current(),
        })
    }
}

#[async_trait]
impl Store for Sftp {
    async fn stat(&self, path: &str) -> Result<Option<Entry>> {
        let found =
            self.call("look at", path, unless(StatusCode::NoSuchFile, self.session().await?.stat(path))).await?;
        Ok(found.map(|found| entry(path.to_owned(), &found.attrs)))
    }

    async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let (session, mut entries) = (self.session().await?, Vec::new());
        let opened = self.call("list", folder, unless(StatusCode::NoSuchFile, session.opendir(folder))).await?;
        let Some(handle) = opened.map(|opened| opened.handle) else { return Ok(entries) };
        while let Some(page) = self.call("list", folder, unless(StatusCode::Eof, session.readdir(&handle))).await? {
            for file in page.files.iter().filter(|file| ![".", ".."].contains(&file.filename.as_str())) {
                let listed = entry(join(folder, &file.filename), &file.attrs);
                // A link to a file counts as that file. One to a folder could make a loop, and fails if it is opened.
                let linked = if file.attrs.file_type().is_symlink() { self.stat(&listed.path).await? } else { None };
                entries.push(linked.filter(|linked| !linked.is_folder).unwrap_or(listed));
            }
        }
        self.call("list", folder, session.close(handle)).await?;
        Ok(entries)
    }

    async fn open(&self, file: &Entry) -> Result<Input> {
        Ok(Input::remote(self.open_file("read", &file.path, OpenFlags::READ).await?, file))
    }

    async fn make_folder(&self, folder: &str) -> Result<()> {
        if self.stat(folder).await?.is_some() {
            return Ok(());
        }
        let (session, mut made) = (self.session().await?, Ok(()));
        // Those that exist fail, whoever has just made them. Only the outcome counts.
        for folder in folders_to(folder) {
            made = self.call("create", folder, session.mkdir(folder, FileAttributes::empty())).await.map(drop);
        }
        if self.stat(folder).await?.is_some() { Ok(()) } else { made }
    }

    async fn put(&self, path: &str, contents: Vec<u8>) -> Result<()> {
        let mut file = self.stage(path, path).await?;
        file.write(&contents).await?;
        file.finish().await
    }

    async fn stage(&self, hidden: &str, _visible: &str) -> Result<Box<dyn Output>> {
        Ok(Box::new(
            self.open_file("create", hidden, OpenFlags::WRITE | OpenFlags::CREATE | OpenFlags::TRUNCATE).await?,
        ))
    }

    /// In SFTP, a rename fails if its target exists.
    async fn reveal(&self, hidden: &str, visible: &str) -> Result<()> {
        self.call("publish", visible, self.session().await?.rename(hidden, visible)).await.map(drop)
    }

    async fn replace(&self, hidden: &str, visible: &str) -> Result<()> {
        let Connection { session, can_replace, .. } = self.connection().await?;
        if !can_replace {
            self.remove(visible).await?;
            return self.reveal(hidden, visible).await;
        }
        let paths = [hidden, visible].map(|path| [&(path.len() as u32).to_be_bytes()[..], path.as_bytes()].concat());
        let rename = async {
            match session.extended(ATOMIC_RENAME, paths.concat()).await? {
                Packet::Status(status) if status.status_code == StatusCode::Ok => Ok(()),
                Packet::Status(status) => Err(SftpError::Status(status)),
                _ => Err(SftpError::UnexpectedPacket),
            }
        };
        self.call("publish", visible, rename).await
    }

    async fn remove(&self, path: &str) -> Result<()> {
        self.call("remove", path, unless(StatusCode::NoSuchFile, self.session().await?.remove(path))).await.map(drop)
    }

    async fn discard_folder(&self, folder: &str) -> Result<()> {
        for entry in self.list(folder).await? {
            if entry.is_folder { self.discard_folder(&entry.path).await? } else { self.remove(&entry.path).await? }
        }
        self.call("remove", folder, unless(StatusCode::NoSuchFile, self.session().await?.rmdir(folder))).await.map(drop)
    }
}

struct SftpFile {
    store: Sftp,
    path: String,
    /// `None` once it is closed.
    handle: Option<String>,
    written: u64,
    runtime: tokio::runtime::Handle,
}

impl SftpFile {
    fn handle(&self) -> String {
        self.handle.clone().unwrap_or_default()
    }

    /// A server may send less than is asked for.
    async fn read_piece(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let (session, mut piece) = (self.store.session().await?, Vec::new());
        while let at = range.start + piece.len() as u64
            && at < range.end
        {
            let read = session.read(self.handle(), at, (range.end - at) as u32);
            let data = self.store.call("read", &self.path, read).await?.data;
            if data.is_empty() {
                break;
            }
            piece.extend(data);
        }
        Ok(piece)
    }

    async fn write_piece(&self, at: u64, piece: Vec<u8>) -> Result<()> {
        self.store
            .call("write", &self.path, self.store.session().await?.write(self.handle(), at, piece))
            .await
            .map(drop)
    }
}

/// A server lets one connection have only so many files open.
impl Drop for SftpFile {
    fn drop(&mut self) {
        if let Some(handle) = self.handle.take() {
            let store = self.store.clone();
            self.runtime.spawn(async move { store.session().await.ok()?.close(handle).await.ok() });
        }
    }
}

#[async_trait]
impl RemoteFile for SftpFile {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let starts: Vec<u64> = range.clone().step_by(PIECE_BYTES).collect();
        let reads: Vec<_> =
            starts.into_iter().map(|at| self.read_piece(at..range.end.min(at + PIECE_BYTES as u64))).collect();
        Ok(stream::iter(reads).buffered(PIECES_IN_FLIGHT).try_concat().await?.into())
    }
}

#[async_trait]
impl Output for SftpFile {
    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let pieces = (self.written..).step_by(PIECE_BYTES).zip(bytes.chunks(PIECE_BYTES));
        let writes: Vec<_> = pieces.map(|(at, piece)| self.write_piece(at, piece.to_vec())).collect();
        stream::iter(writes).buffered(PIECES_IN_FLIGHT).try_collect::<()>().await?;
        self.written += bytes.len() as u64;
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        let (handle, store) = (self.handle.take().unwrap_or_default(), &self.store);
        let Connection { session, can_sync, .. } = store.connection().await?;
        if *can_sync {
            store.call("write", &self.path, session.fsync(&handle)).await?;
        }
        store.call("write", &self.path, session.close(handle)).await.map(drop)
    }
}
