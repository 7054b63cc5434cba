//! The folder that a job writes to, and the commit protocol in it. The same on every store.
//!
//! 1. `prepare` makes the job's hidden folder, `.drover-<tag>`.
//! 2. Each attempt at a split stages one file there, or one for each partition. Its receipt names them, so a commit
//!    has nothing to do.
//! 3. `plan` takes the granted receipts and saves a manifest: what to reveal, and what that replaces.
//! 4. With permission to commit, `publish` carries out the manifest. Anyone may do so again after a crash: a name
//!    belongs to one split of one job, and the files to remove were listed before any new one was visible.

mod calls;
mod conflicts;
mod publishing;
mod records;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use drover_common::job::sync::OtherPartitions;
use drover_common::work::{Attempt, JobId, Outcome, Receipt};
use drover_common::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

pub use self::calls::Calls;
pub use self::conflicts::is_data;
pub use self::records::{FileReceipt, Manifest, Staged};
use super::store::{Entry, Input, Location, Output, Store, join, read_error};

pub const HIDDEN: &str = ".drover-";
/// How long the files of a job that stopped are kept for `resume`.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
/// A name ends in a UUID, as in DataX. Its first four groups are the job's tag, and the last is the task.
const TAG_LENGTH: usize = 23;
const UUID_LENGTH: usize = 36;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMode {
    Append,
    Truncate,
    NonConflict,
}

#[derive(Clone)]
pub struct Destination {
    pub location: Location,
    pub file_name: String,
    pub extension: String,
    pub mode: WriteMode,
    /// The columns whose values name the folders that the files lie in.
    pub partition_by: Vec<String>,
    pub care: Care,
}

/// What is refused in a folder that stands for a table. DataX's writers refuse none of it.
#[derive(Clone, Copy, Default)]
pub struct Care {
    /// Files of other programs, which would stay beside the job's.
    pub is_alone: bool,
    /// That no rows replace some.
    pub keeps_rows: bool,
    pub other_partitions: OtherPartitions,
}

pub fn emptying_refused() -> Error {
    Error::user("the source has no rows, so the target is left as it is; set allowShrink to empty it")
}

/// `file` lies in one of them.
pub fn other_partitions_refused(file: &str) -> Error {
    Error::user(format!(
        "the source has no rows for some partitions, such as {}, so this table is left as it is. Their rows may have moved \
         or been deleted, or be history that only the target has. Set otherPartitions to remove or to keep",
        super::find::folder_of(file)
    ))
}

fn tag(job: &JobId) -> String {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, job.0.as_bytes()).to_string()[..TAG_LENGTH].replace('-', "_")
}

/// The writer's `fileName` and the job's tag, if a file is named as writers name theirs.
pub fn name_and_tag(name: &str) -> Option<(&str, &str)> {
    name.rmatch_indices("__").find_map(|(end, _)| {
        let (uuid, extension) = name[end + 2..].split_at_checked(UUID_LENGTH)?;
        let is_ours =
            Uuid::try_parse(&uuid.replace('_', "-")).is_ok() && (extension.is_empty() || extension.starts_with('.'));
        is_ours.then(|| (&name[..end], &uuid[..TAG_LENGTH]))
    })
}

/// Hidden too, for readers that look into every folder but skip hidden files.
fn hidden_name(attempt: &Attempt) -> String {
    format!(".{}-{}", attempt.task, attempt.number)
}

#[derive(Clone)]
pub struct Folder {
    pub store: Arc<dyn Store>,
    pub to: Destination,
}

impl Folder {
    pub fn connect(to: &Destination) -> Result<Self> {
        Ok(Self { store: to.location.connect()?, to: to.clone() })
    }

    fn path(&self, name: &str) -> String {
        join(&self.to.location.path, name)
    }

    /// The path of an entry below the folder.
    fn relative<'a>(&self, entry: &'a Entry) -> &'a str {
        entry.path.strip_prefix(&self.to.location.path).map_or(entry.name(), |rest| rest.trim_start_matches('/'))
    }

    fn staging(&self, job: &JobId) -> String {
        self.path(&format!("{HIDDEN}{}", tag(job)))
    }

    fn hidden_path(&self, attempt: &Attempt) -> String {
        join(&self.staging(&attempt.job), &hidden_name(attempt))
    }

    pub fn error(&self, message: &str) -> Error {
        Error::user(message).context(self.to.location.show(&self.to.location.path))
    }

    async fn list(&self) -> Result<Vec<Entry>> {
        self.store.list(&self.to.location.path).await
    }

    /// The tag of the job that wrote a file, if it is named as this writer names its files.
    fn author<'a>(&self, entry: &'a Entry) -> Option<&'a str> {
        let (file_name, tag) = name_and_tag(entry.name())?;
        (file_name == self.to.file_name && !entry.is_folder).then_some(tag)
    }

    /// Finds out early whether the folder can be written to.
    pub async fn prepare(&self, job: &JobId) -> Result<()> {
        let entries = self.list().await?;
        self.refuse_conflict(&entries, |author| author == tag(job))?;
        let staging = self.staging(job);
        self.store.make_folder(&staging).await?;
        self.store.put(&join(&staging, ".job"), job.0.clone().into_bytes()).await?;
        for folder in entries.iter().filter(|entry| entry.is_folder && entry.name().starts_with(HIDDEN)) {
            if let Err(error) = self.discard_if_stale(folder).await {
                tracing::warn!("{error}");
            }
        }
        Ok(())
    }

    async fn discard_if_stale(&self, folder: &Entry) -> Result<()> {
        let files = self.store.list(&folder.path).await?;
        let is_stale = |entry: &Entry| SystemTime::now().duration_since(entry.modified).is_ok_and(|age| age > KEPT_FOR);
        if folder.name().len() == HIDDEN.len() + TAG_LENGTH && files.iter().chain([folder]).all(is_stale) {
            self.store.discard_folder(&folder.path).await?;
        }
        Ok(())
    }

    /// Makes sure that this worker can stage the job's files.
    pub async fn enter(&self, job: &JobId) -> Result<()> {
        let staging = self.staging(job);
        if !self.to.location.may_be_unshared() {
            self.store.make_folder(&staging).await?;
        } else if self.store.stat(&staging).await?.is_none() {
            return Err(self.error(
                "the workers do not share this folder: what one made in it, another does not see. \
                 Mount one volume there on all of them, or use s3:// or hdfs://",
            ));
        }
        Ok(())
    }

    /// Names the one file of a split.
    pub fn only_file(&self, attempt: &Attempt) -> Staged {
        let name = self.visible_name(&attempt.job, attempt.task.into());
        Staged { hidden: hidden_name(attempt), name, rows: 0, bytes: 0 }
    }

    /// Names a split's file in a partition. Each `round` may give a partition one, and `serial` counts them all.
    pub fn partition_file(&self, attempt: &Attempt, partition: &str, round: u32, serial: usize) -> Staged {
        let name = self.visible_name(&attempt.job, u64::from(attempt.task) * 100_000 + u64::from(round));
        Staged { hidden: format!("{}-{serial}", hidden_name(attempt)), name: join(partition, &name), rows: 0, bytes: 0 }
    }

    fn visible_name(&self, job: &JobId, number: u64) -> String {
        format!("{}__{}_{number:012}{}", self.to.file_name, tag(job), self.to.extension)
    }

    pub async fn stage(&self, job: &JobId, file: &Staged) -> Result<Box<dyn Output>> {
        self.store.stage(&join(&self.staging(job), &file.hidden), &self.path(&file.name)).await
    }

    /// The receipt for a split's files in several partitions.
    pub async fn list_staged(&self, attempt: &Attempt, files: &[Staged]) -> Result<FileReceipt> {
        self.store.put(&self.hidden_path(attempt), serde_json::to_vec(files).map_err(Error::internal)?).await?;
        Ok(FileReceipt::Files { list: hidden_name(attempt), first: files.first().map(|file| file.name.clone()) })
    }

    /// What a file of JSON in the job's hidden folder holds, if it exists.
    pub async fn note<T: DeserializeOwned>(&self, job: &JobId, name: &str) -> Result<Option<T>> {
        let Some(saved) = self.store.stat(&join(&self.staging(job), name)).await? else { return Ok(None) };
        let read = |file: &Input| file.read(0..file.size()).map_err(read_error);
        serde_json::from_slice(&self.store.open(&saved).await?.run_apart(read).await?).map_err(Error::internal)
    }

    /// Saves such a file unless another worker was first, and returns what it holds then.
    pub async fn agree_on<T: Serialize + DeserializeOwned>(&self, job: &JobId, name: &str, proposal: T) -> Result<T> {
        let contents = serde_json::to_vec(&proposal).map_err(Error::internal)?;
        self.store.put_new(&join(&self.staging(job), name), contents).await?;
        self.note(job, name).await?.ok_or_else(|| self.error("the job's hidden folder is gone"))
    }

    pub async fn saved_manifest(&self, attempt: &Attempt) -> Result<Option<Manifest>> {
        self.note(&attempt.job, &hidden_name(attempt)).await
    }

    pub async fn resolve(&self, attempt: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        let hidden = self.hidden_path(attempt);
        let Some(receipt) = receipt else {
            self.store.discard(&hidden).await?;
            return Ok(Outcome::Aborted);
        };
        let proof = match (receipt.decode()?, self.store.stat(&hidden).await?) {
            (FileReceipt::Prepared, _) => None,
            (FileReceipt::File(_) | FileReceipt::Files { .. }, Some(_)) => return Ok(Outcome::Committed),
            (FileReceipt::File(file), None) => Some(file.name),
            (FileReceipt::Files { first, .. }, None) => first,
            (FileReceipt::Published(name), _) => match self.saved_manifest(attempt).await? {
                Some(manifest) => return self.publish(&attempt.job, manifest).await.map(|()| Outcome::Committed),
                None => name,
            },
        };
        match proof {
            Some(name) if self.store.stat(&self.path(&name)).await?.is_some() => Ok(Outcome::Committed),
            _ => Ok(Outcome::Aborted),
        }
    }
}
