//! The documents of a cursor, undecoded. The next batch is fetched while the last one is worked on.

use std::time::Duration;

use drover_common::{Error, Result};
use drover_connector_api::BatchLimit;
use futures::TryStreamExt;
use mongodb::bson::{RawDocument, RawDocumentBuf};
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};
use tokio_util::task::AbortOnDropHandle;

use super::connection::within;

/// Of an answer that is kept whole.
const MOST_BYTES_AT_ONCE: usize = 256 << 20;
/// An array starts with its length.
const FIRST_ELEMENT: usize = 4;

type Fetching = AbortOnDropHandle<Result<(Option<RawBatch>, RawBatchCursor)>>;

pub struct Documents {
    /// `None` at the cursor's end. Dropping the cursor closes it on the server.
    fetching: Option<Fetching>,
    timeout: Duration,
    batch: Option<RawBatch>,
    /// In the batch's array.
    position: usize,
}

impl Documents {
    pub fn new(cursor: RawBatchCursor, timeout: Duration) -> Self {
        Self { fetching: Some(fetch(cursor, timeout)), timeout, batch: None, position: 0 }
    }

    /// Empty only at the end.
    pub async fn next(&mut self, limit: BatchLimit) -> Result<Vec<&RawDocument>> {
        // The fetching task shares this thread.
        tokio::task::yield_now().await;
        while rest(self.batch.as_ref(), self.position)?.is_empty() {
            let Some(fetching) = self.fetching.take() else { return Ok(Vec::new()) };
            let (batch, cursor) = fetching.await.map_err(Error::internal)??;
            self.fetching = batch.is_some().then(|| fetch(cursor, self.timeout));
            (self.batch, self.position) = (batch, FIRST_ELEMENT);
        }
        let elements = rest(self.batch.as_ref(), self.position)?;
        let (mut documents, mut taken) = (Vec::new(), 0);
        while taken < elements.len() && (documents.is_empty() || documents.len() < limit.rows && taken < limit.bytes) {
            // An element is its type, its place as text, a zero, and the document.
            let start = taken + elements[taken..].iter().position(|byte| *byte == 0).unwrap_or_default() + 1;
            let document = first_document(&elements[start..])?;
            taken = start + document.as_bytes().len();
            documents.push(document);
        }
        self.position += taken;
        Ok(documents)
    }

    pub async fn all(mut self) -> Result<Vec<RawDocumentBuf>> {
        let (mut all, mut bytes) = (Vec::new(), 0);
        loop {
            let documents = self.next(BatchLimit::default()).await?;
            bytes += documents.iter().map(|document| document.as_bytes().len()).sum::<usize>();
            if documents.is_empty() {
                return Ok(all);
            } else if bytes > MOST_BYTES_AT_ONCE {
                return Err(Error::user(format!("the query's answer is over {} MiB", MOST_BYTES_AT_ONCE >> 20)));
            }
            all.extend(documents.into_iter().map(ToOwned::to_owned));
        }
    }
}

fn fetch(mut cursor: RawBatchCursor, timeout: Duration) -> Fetching {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let batch = within(timeout, cursor.try_next()).await?;
        Ok((batch, cursor))
    }))
}

/// The elements from `position` on, without the zero that ends their array.
fn rest(batch: Option<&RawBatch>, position: usize) -> Result<&[u8]> {
    let Some(batch) = batch else { return Ok(&[]) };
    let array = batch.doc_slices().map_err(Error::system)?.as_bytes();
    Ok(&array[position..array.len() - 1])
}

/// The document that `bytes` start with.
pub fn first_document(bytes: &[u8]) -> Result<&RawDocument> {
    let length = bytes.first_chunk().map(|length| u32::from_le_bytes(*length) as usize);
    let document = length.and_then(|length| RawDocument::from_bytes(bytes.get(..length)?).ok());
    document.ok_or_else(|| Error::system("MongoDB sent a malformed document"))
}
