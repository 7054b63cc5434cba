//! One pass over the heads or footers of a job's files, which cuts them into parts and finds their columns.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::datatypes::Fields;
use drover_common::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::format::{Part, ReadFormat};
use super::merged_schema::places_of;
use super::selection::Key;
use super::store::{Entry, Input, Store};
use super::{delta, limits, partitions};

const CONCURRENT_FILES: usize = 16;

pub struct Found {
    /// The place in the job's `path` that the file was found by.
    pub location: usize,
    pub store: Arc<dyn Store>,
    pub entry: Entry,
    pub shown: String,
    /// The values of the partitions that it lies in, and how many of the first are spelt out in `path`.
    pub partition: partitions::Values,
    pub fixed_values: usize,
    /// What the log says of it, if it belongs to a Delta table.
    pub logged: Option<delta::Logged>,
}

/// The columns of a file, or of an entry of an archive.
#[derive(PartialEq, Eq, Hash)]
pub struct FileColumns {
    /// Of all of them.
    pub names: Vec<String>,
    /// The places of those that are read, and what they are.
    pub projection: Option<Vec<usize>>,
    pub fields: Fields,
}

pub struct Surveyed {
    pub file: Found,
    pub parts: Vec<(Part, Arc<FileColumns>)>,
}

pub struct Survey {
    pub format: Arc<dyn ReadFormat>,
    /// The columns to read. Empty for all.
    pub keys: Vec<Key>,
    /// The job's own. Its splits are counted even by a survey that cuts nothing.
    pub split_size: Option<u64>,
    pub part_bytes: u64,
    pub seen: Mutex<Seen>,
}

#[derive(Default)]
pub struct Seen {
    /// Most files have the same columns, which are kept once.
    columns: HashSet<Arc<FileColumns>>,
    splits: u64,
}

/// The places of the columns that `keys` give by index. `None` if there are no keys, and all are read.
pub fn indexes(keys: &[Key]) -> Option<Vec<usize>> {
    let index = |key: &Key| if let Key::Index(index) = key { Some(*index) } else { None };
    (!keys.is_empty()).then(|| keys.iter().filter_map(index).collect())
}

impl Survey {
    pub async fn run(self, files: Vec<Found>) -> Result<Vec<Surveyed>> {
        let survey = Arc::new(self);
        let visit = |file: Found| {
            let survey = survey.clone();
            async move {
                let input = file.store.open(&file.entry).await?;
                let parts = input.run_apart(move |input| survey.look_at(input)).await;
                parts.map_err(|error| error.context(&file.shown)).map(|parts| Surveyed { file, parts })
            }
        };
        stream::iter(files).map(visit).buffered(CONCURRENT_FILES).try_collect().await
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn count_splits(&self, count: u64, advice: &str) -> Result<()> {
        let mut seen = self.seen();
        seen.splits += count;
        limits::check_splits(seen.splits, advice)
    }

    fn look_at(&self, file: &Input) -> Result<Vec<(Part, Arc<FileColumns>)>> {
        let Self { format, split_size, .. } = self;
        if let Some(bytes) = *split_size {
            self.count_splits(format.most_parts(file, bytes)?, "raise splitSize, which counts bytes")?;
        }
        let parts = format.parts(file, self.part_bytes)?;
        if split_size.is_none() {
            self.count_splits(parts.len() as u64, "narrow path")?;
        }
        let (mut described, mut columns) = (Vec::new(), None);
        for (index, part) in parts.into_iter().enumerate() {
            // The parts of one file have the same columns, unless they are the entries of an archive.
            if index == 0 || part.entry.is_some() {
                columns = self.columns(file, &part)?;
            }
            described.extend(columns.clone().map(|columns| (part, columns)));
        }
        Ok(described)
    }

    fn columns(&self, file: &Input, part: &Part) -> Result<Option<Arc<FileColumns>>> {
        let mut projection = indexes(&self.keys);
        if let Some(places) = projection.as_mut().filter(|places| places.len() < self.keys.len()) {
            let Some(decoder) = self.format.decoder(file, part.clone(), Some(&[]))? else { return Ok(None) };
            *places = places_of(&self.keys, &decoder.names()).into_iter().flatten().collect();
            places.sort_unstable();
            places.dedup();
            // The rows must be counted even if the file has none of the columns.
            if places.is_empty() {
                places.push(0);
            }
        }
        let Some(decoder) = self.format.decoder(file, part.clone(), projection.as_deref())? else { return Ok(None) };
        let columns = Arc::new(FileColumns { names: decoder.names(), projection, fields: decoder.fields() });
        let mut seen = self.seen();
        seen.columns.insert(columns.clone());
        Ok(seen.columns.get(&columns).cloned())
    }
}
