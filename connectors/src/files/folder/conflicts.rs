//! What a folder must not hold if a job is to write there.

use std::collections::BTreeSet;

use drover_common::Result;

use super::{Folder, HIDDEN, WriteMode};
use crate::files::partitions::tree;
use crate::files::store::Entry;
use crate::files::table_formats;

/// Whether readers such as Spark take it for a part of the table.
pub fn is_data(entry: &Entry) -> bool {
    !entry.name().starts_with(['.', '_'])
        || entry.is_folder && entry.name().starts_with('_') && entry.name().contains('=')
}

impl Folder {
    /// Enforces `nonConflict`, against all files but those of the jobs that `excused` picks.
    pub(super) fn refuse_conflict(&self, entries: &[Entry], excused: impl Fn(&str) -> bool) -> Result<()> {
        let (file_name, has_partitions) = (&self.to.file_name, !self.to.partition_by.is_empty());
        let conflicts = |entry: &&Entry| {
            let is_in_the_way =
                if has_partitions { !entry.is_folder && is_data(entry) } else { entry.name().starts_with(file_name) };
            is_in_the_way && !self.author(entry).is_some_and(&excused)
        };
        match entries.iter().find(conflicts).filter(|_| self.to.mode == WriteMode::NonConflict) {
            Some(entry) if has_partitions => Err(self.error(&format!(
                "holds {} already, and the job neither appends nor overwrites (nonConflict)",
                self.relative(entry)
            ))),
            Some(entry) => Err(self.error(&format!(
                "writeMode is nonConflict, and {} starts with the fileName {file_name}",
                entry.name()
            ))),
            None => Ok(()),
        }
    }

    /// What lies in the folder. Fails if it is a file, or a part of a Delta, Hudi or Iceberg table.
    pub async fn entries(&self) -> Result<Vec<Entry>> {
        let (location, entries) = (&self.to.location, self.list().await);
        let found = match self.store.stat(&location.path).await {
            // A right to all that lies below a folder on S3 does not cover the folder's own name.
            Err(error) if !error.is_retryable() && !location.is_local() && entries.is_ok() => None,
            found => found?,
        };
        if found.is_some_and(|found| !found.is_folder && (found.size > 0 || location.is_local())) {
            return Err(self.error("is a file, but path must name a folder"));
        }
        table_formats::refuse_above(&*self.store, location, &location.path).await?;
        entries
    }

    /// One of the files that this writer has put into the folder, or into its first partition.
    pub async fn earlier_file(&self) -> Result<Option<Entry>> {
        let mut entries = self.list().await?;
        if !self.to.partition_by.is_empty() {
            entries = tree::sample(&*self.store, &entries).await?.1;
        }
        Ok(entries.into_iter().filter(|entry| self.author(entry).is_some()).max_by_key(|entry| entry.modified))
    }

    /// Returns whether it has a file of this writer, or a partition.
    pub async fn check(&self) -> Result<bool> {
        let entries = self.entries().await?;
        table_formats::refuse(&*self.store, &self.to.location, &self.to.location.path, &entries).await?;
        let (columns, in_a_partition) = match self.to.mode {
            WriteMode::Append if self.to.partition_by.is_empty() => Default::default(),
            _ => tree::sample(&*self.store, &entries).await?,
        };
        // A job that was cut off while publishing may be the one that is now resumed.
        let unfinished: BTreeSet<&str> = entries.iter().filter_map(|entry| entry.name().strip_prefix(HIDDEN)).collect();
        self.refuse_other_layout(&entries, &columns, &in_a_partition)?;
        self.refuse_strangers(&entries)?;
        self.refuse_conflict(&entries, |tag| unfinished.contains(tag))?;
        self.refuse_conflict(&in_a_partition, |tag| unfinished.contains(tag))?;
        let has_partitions = !self.to.partition_by.is_empty();
        Ok(entries
            .iter()
            .any(|entry| self.author(entry).is_some() || has_partitions && entry.is_folder && is_data(entry)))
    }

    fn refuse_strangers(&self, entries: &[Entry]) -> Result<()> {
        let format = self.to.extension.rsplit('.').next().unwrap_or_default();
        let is_stranger = |entry: &&Entry| {
            is_data(entry) && entry.name().ends_with(format) && !entry.is_folder && self.author(entry).is_none()
        };
        match entries.iter().find(is_stranger).filter(|_| self.to.care.is_alone && self.to.mode != WriteMode::Append) {
            Some(file) => Err(self.error(&format!(
                "holds {}, which another program wrote and which would stay; remove it, or use another folder",
                file.name()
            ))),
            None => Ok(()),
        }
    }

    /// Rows that lie in other folders than the job's own would never be replaced, and so be read twice.
    fn refuse_other_layout(&self, entries: &[Entry], columns: &[String], in_a_partition: &[Entry]) -> Result<()> {
        let wanted = &self.to.partition_by;
        let is_of_table = |entry: &Entry| {
            let has_extension = !self.to.extension.is_empty() && entry.name().ends_with(&self.to.extension);
            self.author(entry).is_some() || !entry.is_folder && is_data(entry) && has_extension
        };
        let lowered = |names: &[String]| names.iter().map(|name| name.to_lowercase()).collect::<Vec<_>>();
        let is_other = match wanted.is_empty() {
            true => in_a_partition.iter().any(|entry| self.author(entry).is_some()),
            false => in_a_partition.iter().any(is_data) && lowered(columns) != lowered(wanted),
        };
        if is_other {
            let columns = columns.join(", ");
            return Err(self
                .error(&format!("is partitioned by {columns}; give just that in partitionBy, or use another folder")));
        }
        match entries.iter().find(|entry| !wanted.is_empty() && is_of_table(entry)) {
            Some(file) => Err(self.error(&format!(
                "holds {}, which lies in no partition; remove such files, or use another folder",
                file.name()
            ))),
            None => Ok(()),
        }
    }
}
