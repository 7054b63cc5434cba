//! Makes a job's staged files visible, and removes those that they replace.

use std::collections::BTreeSet;

use drover_common::job::sync::OtherPartitions;
use drover_common::work::{Attempt, JobId, Receipt};
use drover_common::{Error, Result, failpoint};

use super::{
    Calls, Destination, FileReceipt, Folder, Manifest, Staged, WriteMode, emptying_refused, is_data,
    other_partitions_refused, tag,
};
use crate::files::find::folder_of;
use crate::files::partitions::tree;
use crate::files::store::{Entry, join};

impl Folder {
    fn lost(&self, job: &JobId, hidden: &str) -> Error {
        let staging = self.staging(job);
        self.error(&format!(
            "the finished file {hidden} is gone from {staging}, so nothing was published; run the job anew"
        ))
    }

    /// The files of the receipts, but for those of partitions that were all published before.
    async fn staged(&self, job: &JobId, receipts: &[Receipt]) -> Result<Vec<Staged>> {
        let mut files = Vec::new();
        for receipt in receipts {
            match receipt.decode()? {
                FileReceipt::File(file) => files.push(file),
                FileReceipt::Files { list, first: Some(first) } => match self.note::<Vec<Staged>>(job, &list).await? {
                    Some(listed) => files.extend(listed),
                    // A list is discarded only when the whole manifest has been carried out.
                    None if self.store.stat(&self.path(&first)).await?.is_some() => return Ok(Vec::new()),
                    None => return Err(self.lost(job, &list)),
                },
                _ => {}
            }
        }
        // One empty file shows that the job ran, and holds the header or schema. More would be litter.
        if files.iter().any(|file| file.rows > 0) {
            files.retain(|file| file.rows > 0);
        } else {
            files.truncate(1);
        }
        Ok(files)
    }

    /// What lies in the partitions that get no rows, unless those simply stay. `own` is what lies in the others.
    async fn in_other_partitions(&self, own: &[Entry]) -> Result<Vec<Entry>> {
        let Destination { location, mode, partition_by, care, .. } = &self.to;
        if *mode != WriteMode::Truncate || partition_by.is_empty() || care.other_partitions == OtherPartitions::Keep {
            return Ok(Vec::new());
        }
        let own: BTreeSet<&str> = own.iter().map(|entry| &*entry.path).collect();
        let mut entries = tree::all_entries(&*self.store, &location.path, partition_by.len()).await?;
        entries.retain(|entry| !own.contains(&*entry.path));
        Ok(entries)
    }

    /// Changes nothing visible, and fails unless all of the job's files are at hand.
    pub async fn plan(&self, attempt: &Attempt, receipts: &[Receipt]) -> Result<Manifest> {
        let (staging, tag) = (self.staging(&attempt.job), tag(&attempt.job));
        let reveal = self.staged(&attempt.job, receipts).await?;
        let partitions: BTreeSet<&str> = reveal.iter().map(|file| folder_of(&file.name)).collect();
        let has_partitions = !self.to.partition_by.is_empty();
        let visible = match Vec::from_iter(partitions) {
            none if none.is_empty() && has_partitions => Vec::new(),
            partitions => tree::entries_in(&*self.store, &self.to.location.path, &partitions).await?,
        };
        let hidden = self.store.list(&staging).await?;
        let at_hand: BTreeSet<&str> =
            hidden.iter().map(Entry::name).chain(visible.iter().map(|entry| self.relative(entry))).collect();
        if let Some(lost) =
            reveal.iter().find(|file| !at_hand.contains(&*file.hidden) && !at_hand.contains(&*file.name))
        {
            return Err(self.lost(&attempt.job, &lost.hidden));
        }
        self.refuse_conflict(&visible, |author| author == tag)?;
        // A partition is replaced whole, whoever wrote it.
        let is_old = |entry: &&Entry| match self.author(entry) {
            Some(author) => author != tag,
            None => has_partitions && is_data(entry),
        };
        let others = self.in_other_partitions(&visible).await?;
        if let Some(other) =
            others.iter().find(is_old).filter(|_| self.to.care.other_partitions == OtherPartitions::Refuse)
        {
            return Err(
                other_partitions_refused(self.relative(other)).context(self.to.location.show(&self.to.location.path))
            );
        }
        let old = visible.iter().chain(&others).filter(is_old);
        let old: Vec<&Entry> = old.filter(|_| self.to.mode == WriteMode::Truncate).collect();
        if let Some(folder) = old.iter().find(|entry| entry.is_folder) {
            let folder = self.relative(folder);
            return Err(self.error(&format!(
                "the folder {folder} lies in a partition that is to be replaced, so nothing was published; remove it"
            )));
        }
        let empties = match reveal[..] {
            [] => has_partitions && !old.is_empty(),
            // A file that is no larger than the job's empty one has no rows either.
            [Staged { rows: 0, bytes, .. }] => old.iter().any(|entry| entry.size > bytes),
            _ => false,
        };
        if empties && self.to.care.keeps_rows {
            return Err(emptying_refused().context(self.to.location.show(&self.to.location.path)));
        }
        let manifest =
            Manifest { remove: old.into_iter().map(|entry| self.relative(entry).to_owned()).collect(), reveal };
        self.store.make_folder(&staging).await?;
        self.store.put(&self.hidden_path(attempt), serde_json::to_vec(&manifest).map_err(Error::internal)?).await?;
        Ok(manifest)
    }

    /// The new files come first, so that no crash leaves the folder with neither the old rows nor the new.
    pub async fn publish(&self, job: &JobId, manifest: Manifest) -> Result<()> {
        self.reveal(job, &manifest.reveal).await?;
        let mut calls = Calls::to(&self.to.location);
        for name in &manifest.remove {
            let (store, path) = (self.store.clone(), self.path(name));
            calls.add(async move { store.remove(&path).await }).await?;
        }
        calls.finish().await?;
        self.remove_emptied_partitions(&manifest).await?;
        self.discard(job).await;
        Ok(())
    }

    /// Their names are values too, which a mask may now hide.
    async fn remove_emptied_partitions(&self, manifest: &Manifest) -> Result<()> {
        fn folders(name: &str) -> impl Iterator<Item = &str> {
            name.match_indices('/').map(|(end, _)| &name[..end])
        }
        let filled: BTreeSet<&str> = manifest.reveal.iter().flat_map(|file| folders(&file.name)).collect();
        let emptied: BTreeSet<&str> = manifest.remove.iter().flat_map(|name| folders(name)).collect();
        // From the inside out.
        for folder in emptied.iter().rev().filter(|folder| !filled.contains(*folder)) {
            if self.store.list(&self.path(folder)).await?.is_empty() {
                self.store.discard_folder(&self.path(folder)).await?;
            }
        }
        Ok(())
    }

    pub async fn reveal(&self, job: &JobId, files: &[Staged]) -> Result<()> {
        let mut calls = Calls::to(&self.to.location);
        // From the outside in, so that each new folder's name is made durable.
        for level in 0..files.first().map_or(0, |file| file.name.matches('/').count()) {
            let ends = files.iter().filter_map(|file| Some(&file.name[..file.name.match_indices('/').nth(level)?.0]));
            for folder in ends.collect::<BTreeSet<&str>>() {
                let (store, path) = (self.store.clone(), self.path(folder));
                calls.add(async move { store.make_folder(&path).await }).await?;
            }
            calls.finish().await?;
        }
        let staging = self.staging(job);
        for file in files {
            let (store, hidden, path) = (self.store.clone(), join(&staging, &file.hidden), self.path(&file.name));
            let reveal = async move {
                // An earlier try, a lost reply or another publisher can make a call fail whose work is done.
                match store.reveal(&hidden, &path).await {
                    Ok(()) => failpoint::reach("mid-publish"),
                    Err(error) => drop(store.stat(&path).await?.ok_or(error)?),
                }
                Ok(())
            };
            calls.add(reveal).await?;
        }
        calls.finish().await
    }

    /// Removes the job's hidden folder. Nothing is lost if that fails.
    pub async fn discard(&self, job: &JobId) {
        if let Err(error) = self.store.discard_folder(&self.staging(job)).await {
            tracing::warn!("{error}");
        }
    }
}
