//! One pass over the heads or footers of a job's files, which cuts them into parts and finds their columns.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::datatypes::Fields;
use drover_common::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::agreement::Agreement;
use super::format::{Decoder, Part, ReadFormat};
use super::limits;
use super::selection::Selection;
use super::store::{Entry, Input, Store};

const CONCURRENT_FILES: usize = 16;

pub struct Found {
    /// The place in the job's `path` that the file was found by.
    pub location: usize,
    pub store: Arc<dyn Store>,
    pub entry: Entry,
    pub shown: String,
}

/// A part, and its file's place for each of the table's columns unless it has them in that order.
pub type Placed = (Part, Vec<usize>);

pub struct Survey {
    pub format: Arc<dyn ReadFormat>,
    pub selection: Arc<Selection>,
    /// The job's own. Its splits are counted even by a survey that cuts nothing.
    pub split_size: Option<u64>,
    pub part_bytes: u64,
    pub seen: Mutex<Seen>,
}

#[derive(Default)]
pub struct Seen {
    agreement: Option<Agreement>,
    splits: u64,
}

impl Survey {
    /// Each file's parts, and the columns of all, if any has some.
    pub async fn run(self, files: Vec<Found>) -> Result<(Vec<(Found, Vec<Placed>)>, Option<Fields>)> {
        let survey = Arc::new(self);
        let visit = |file: Found| {
            let (survey, shown) = (survey.clone(), file.shown.clone());
            async move {
                let input = file.store.open(&file.entry).await?;
                let parts = input.run_apart(move |input| survey.look_at(input, &shown)).await;
                parts.map_err(|error| error.context(&file.shown)).map(|parts| (file, parts))
            }
        };
        let (mut files, mut surveyed) = (files.into_iter(), Vec::new());
        // The first file with columns sets their order, so it may not race with the others.
        while survey.seen().agreement.is_none()
            && let Some(file) = files.next()
        {
            surveyed.push(visit(file).await?);
        }
        surveyed.extend(stream::iter(files).map(visit).buffered(CONCURRENT_FILES).try_collect::<Vec<_>>().await?);
        let fields = survey.seen().agreement.take().map(|agreement| agreement.fields);
        Ok((surveyed, fields))
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn count_splits(&self, count: u64, advice: &str) -> Result<()> {
        let mut seen = self.seen();
        seen.splits += count;
        limits::check_splits(seen.splits, advice)
    }

    fn look_at(&self, file: &Input, shown: &str) -> Result<Vec<Placed>> {
        let Self { format, selection, split_size, .. } = self;
        if let Some(bytes) = *split_size {
            self.count_splits(format.most_parts(file, bytes)?, "raise splitSize, which counts bytes")?;
        }
        let parts = format.parts(file, self.part_bytes)?;
        if split_size.is_none() {
            self.count_splits(parts.len() as u64, "narrow path")?;
        }
        let (mut placed, mut places) = (Vec::new(), None);
        for (index, part) in parts.into_iter().enumerate() {
            // The parts of one file have the same columns, unless they are the entries of an archive.
            if index == 0 || part.entry.is_some() {
                let decoder = format.decoder(file, part.clone(), selection.projection())?;
                let admit = |decoder: Box<dyn Decoder>| {
                    let mut seen = self.seen();
                    let agreement = seen.agreement.get_or_insert_with(|| Agreement::new(shown, &*decoder));
                    agreement.admit(&*decoder, selection.projection())
                };
                places = decoder.map(admit).transpose()?;
            }
            placed.extend(places.clone().map(|places| (part, places)));
        }
        Ok(placed)
    }
}
