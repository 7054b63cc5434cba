//! Where files live: a local disk, S3, HDFS, SFTP or FTP. A store knows nothing of formats or jobs.
//!
//! A path is text with `/` between its parts. On a server it starts with `/`, and names no server.

mod account;
mod ftp;
mod ftp_session;
mod hdfs;
mod input;
mod local;
mod location;
mod s3;
mod s3_slashes;
mod sftp;
mod ssh;
mod standard_input;

use std::time::SystemTime;

use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::FileAccess;

pub use input::{Input, Stream, read_error, without_panic};
pub use location::Location;
pub use standard_input::STANDARD_STREAM;

#[derive(Clone, Debug)]
pub struct Entry {
    pub path: String,
    pub is_folder: bool,
    pub size: u64,
    /// A folder on S3 has no time, and gives the epoch.
    pub modified: SystemTime,
}

impl Entry {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

#[async_trait]
pub trait Store: Send + Sync {
    async fn stat(&self, path: &str) -> Result<Option<Entry>>;

    /// What is directly in a folder, in any order. A missing folder is empty.
    async fn list(&self, folder: &str) -> Result<Vec<Entry>>;

    async fn open(&self, file: &Entry) -> Result<Input>;

    /// Makes a folder and those above it, unless it exists.
    async fn make_folder(&self, folder: &str) -> Result<()>;

    /// Writes a small file durably, replacing any other.
    async fn put(&self, path: &str, contents: Vec<u8>) -> Result<()>;

    /// Writes a small file whole, unless it exists. Of several that try at once, one is told `true`.
    async fn put_new(&self, path: &str, contents: Vec<u8>) -> Result<bool> {
        let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
        let hidden = join(folder, &format!(".{name}.{}.tmp", uuid::Uuid::new_v4()));
        self.put(&hidden, contents).await?;
        let Err(error) = self.reveal(&hidden, path).await else { return Ok(true) };
        self.remove(&hidden).await?;
        self.stat(path).await?.map(|_| false).ok_or(error)
    }

    /// Starts a file that is known as `hidden` until `reveal` puts it at `visible`.
    async fn stage(&self, hidden: &str, visible: &str) -> Result<Box<dyn Output>>;

    /// Makes a finished file visible: whole, at once and durably. Fails if `visible` exists.
    async fn reveal(&self, hidden: &str, visible: &str) -> Result<()>;

    /// Like `reveal`, but a file at `visible` gives way: at once, where the store can do that.
    async fn replace(&self, hidden: &str, visible: &str) -> Result<()>;

    /// Removes a file, if it exists.
    async fn remove(&self, path: &str) -> Result<()>;

    /// Removes a staged file, finished or not, if it exists.
    async fn discard(&self, hidden: &str) -> Result<()> {
        self.remove(hidden).await
    }

    /// Removes a folder with the staged files in it, if it exists.
    async fn discard_folder(&self, folder: &str) -> Result<()>;
}

/// A staged file being written.
#[async_trait]
pub trait Output: Send {
    async fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Makes the file durable. It stays hidden.
    async fn finish(&mut self) -> Result<()>;
}

/// A variable of the environment. A cluster's belongs to its operator, not to whoever submits a job.
fn inherited(files: &FileAccess, variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|_| matches!(files, FileAccess::Anywhere))
}

pub fn join(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}
