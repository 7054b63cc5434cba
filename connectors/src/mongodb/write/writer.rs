//! Writes one split. The next request is put together while the server works on the last.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use drover_common::work::Receipt;
use drover_common::{Error, Result};
use drover_connector_api::convert::{Reason, Rules, dirty_row};
use drover_connector_api::{Batch, DirtyRow, Prepared, Rejects, WriteRequest, Writer, originals};
use mongodb::bson::spec::ElementType;
use mongodb::bson::{RawBsonRef, RawDocument};
use tokio_util::task::AbortOnDropHandle;

use super::encode::Encoder;
use super::keys::{Column, Keys};
use super::recovery::{Ids, Recovery};
use super::request::{Entry, Refused, Request};
use crate::mongodb::connection::Connection;
use crate::mongodb::documents::first_document;
use crate::mongodb::read::whole;
use crate::mongodb::{BSON, ID, WITH_ORIGINALS};

const MOST_DOCUMENT_BYTES: usize = 16 << 20;
/// Each request waits once for the journal. With an upsert's filters, it must stay within a document's size.
const REQUEST_BYTES: usize = 4 << 20;
const REQUEST_DOCUMENTS: usize = 20_000;

type Sending = AbortOnDropHandle<Result<(Request, Vec<Refused>)>>;

pub struct SplitWriter {
    connection: Connection,
    keys: Arc<Keys>,
    rules: Rules,
    source: SchemaRef,
    columns: Vec<Column>,
    native: Option<&'static str>,
    /// If the rows have no `_id`, and are inserted.
    ids: Option<Ids>,
    used_ids: u64,
    is_repeat: bool,
    receipt: Receipt,
    open: Request,
    sending: Option<Sending>,
    written: u64,
}

impl SplitWriter {
    pub async fn begin(
        connection: Connection,
        keys: Arc<Keys>,
        rules: &Rules,
        request: WriteRequest<'_>,
    ) -> Result<Self> {
        let source = request.layout.schema.clone();
        let mut wanted = keys.columns.is_empty().then_some(BSON).into_iter().chain([WITH_ORIGINALS]);
        let columns = keys.columns_for(&source)?;
        let brings_id = columns.iter().any(|column| column.name == ID);
        let ids = (!brings_id && keys.merges_on.is_empty()).then(Ids::starting_now);
        let recovery = if ids.is_some() { Recovery::after_end_of(&connection, ids).await? } else { Recovery::repeat() };
        Ok(Self {
            native: wanted.find(|name| request.layout.native.contains(name)),
            is_repeat: brings_id && request.attempt.number > 1,
            receipt: recovery.receipt()?,
            connection,
            keys,
            rules: rules.clone(),
            source,
            columns,
            ids,
            used_ids: 0,
            open: Request::default(),
            sending: None,
            written: 0,
        })
    }

    async fn write_rows(&mut self, batch: RecordBatch, rejects: &mut Rejects) -> Result<()> {
        let (batch, originals) = originals::detach(batch, self.columns.len())?;
        let (encoder, mut document) =
            (Encoder::new(&self.source, &batch, &originals, &self.columns, &self.rules)?, Vec::new());
        self.open.batches.push(batch.clone());
        for row in 0..batch.num_rows() {
            document.clear();
            self.used_ids += 1;
            let encoded = encoder.encode(row, self.ids.map(|ids| ids.nth(self.used_ids)), &mut document);
            let problem = match encoded {
                Err((column, reason)) => Some((Some(column.to_owned()), reason)),
                Ok(()) => self.problem_with(first_document(&document)?),
            };
            if let Some((column, reason)) = problem {
                rejects.add(dirty_row(&batch, row, column.as_deref(), reason))?;
                continue;
            }
            if self.is_full_for(&document) {
                self.send(rejects).await?;
                self.open.batches.push(batch.clone());
            }
            self.add(&document, Some((self.open.batches.len() - 1, row)));
        }
        if self
            .open
            .entries
            .last()
            .is_none_or(|last| last.origin.is_some_and(|(at, _)| at + 1 < self.open.batches.len()))
        {
            // All its rows were dirty.
            self.open.batches.pop();
        }
        Ok(())
    }

    async fn write_documents(&mut self, mut bytes: &[u8], rejects: &mut Rejects) -> Result<()> {
        while !bytes.is_empty() {
            let document = first_document(bytes)?;
            bytes = &bytes[document.as_bytes().len()..];
            if let Some((column, reason)) = self.problem_with(document) {
                rejects.add(DirtyRow { column, reason, values: whole(document) })?;
                continue;
            }
            if self.is_full_for(document.as_bytes()) {
                self.send(rejects).await?;
            }
            self.add(document.as_bytes(), None);
        }
        Ok(())
    }

    /// What the server would refuse a whole request for, or change without a word.
    fn problem_with(&self, document: &RawDocument) -> Option<(Option<String>, Reason)> {
        if document.as_bytes().len() > MOST_DOCUMENT_BYTES {
            return Some((None, "the document is over MongoDB's limit of 16 MiB".to_owned()));
        }
        let key = &self.keys.merges_on;
        let (mut key_fields, mut has_id) = (0, false);
        for element in document.iter_elements() {
            let element = match element {
                Ok(element) => element,
                Err(error) => return Some((None, error.to_string())),
            };
            let name = element.key().as_str();
            let is_key = key.iter().any(|part| part == name);
            let reason = match element.element_type() {
                // A column that is NULL throughout would make all rows one document.
                ElementType::Null | ElementType::Undefined | ElementType::Array if is_key => {
                    "a row cannot be matched by NULL, or by an array"
                }
                ElementType::Timestamp
                    if name != ID
                        && matches!(element.value(), Ok(RawBsonRef::Timestamp(at)) if (at.time, at.increment) == (0, 0)) =>
                {
                    "the server would replace an empty timestamp with the time"
                }
                _ if !key.is_empty() && name.starts_with('$') => "in an upsert, a name with $ would be an operator",
                _ if is_key && element.value().is_err() => "the value is malformed",
                _ => {
                    key_fields += usize::from(is_key);
                    has_id |= name == ID;
                    continue;
                }
            };
            return Some((Some(name.to_owned()), reason.to_owned()));
        }
        let lacks_key = if key.is_empty() { !has_id } else { key_fields != key.len() };
        lacks_key.then(|| (None, "the document lacks its key".to_owned()))
    }

    fn is_full_for(&self, document: &[u8]) -> bool {
        let Request { documents, entries, .. } = &self.open;
        entries.len() == REQUEST_DOCUMENTS || !entries.is_empty() && documents.len() + document.len() > REQUEST_BYTES
    }

    fn add(&mut self, document: &[u8], origin: Option<(usize, usize)>) {
        let start = self.open.documents.len();
        self.open.documents.extend_from_slice(document);
        self.open.entries.push(Entry { bytes: start..start + document.len(), origin });
    }

    async fn finish_sending(&mut self, rejects: &mut Rejects) -> Result<()> {
        if let Some(sending) = self.sending.take() {
            let (request, refused) = sending.await.map_err(Error::internal)??;
            self.written += request.settle(refused, rejects)?;
        }
        Ok(())
    }

    async fn send(&mut self, rejects: &mut Rejects) -> Result<()> {
        self.finish_sending(rejects).await?;
        let (request, is_repeat) = (std::mem::take(&mut self.open), self.is_repeat);
        let (connection, keys) = (self.connection.clone(), self.keys.clone());
        let sending = async move { request.send(&connection, &keys.loaded(), &keys.merges_on, is_repeat).await };
        self.sending = Some(AbortOnDropHandle::new(tokio::spawn(sending)));
        Ok(())
    }
}

#[async_trait]
impl Writer for SplitWriter {
    fn native(&self) -> Option<&'static str> {
        self.native
    }

    fn receipt_in_advance(&self) -> Option<Receipt> {
        Some(self.receipt.clone())
    }

    async fn write(&mut self, batch: Batch, rejects: &mut Rejects) -> Result<()> {
        match batch {
            Batch::Arrow(rows) => self.write_rows(rows, rejects).await?,
            Batch::Native { bytes, .. } => self.write_documents(&bytes, rejects).await?,
        }
        // A source that never waits would leave the sending task no time.
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn prepare(&mut self, rejects: &mut Rejects) -> Result<Prepared> {
        if !self.open.entries.is_empty() {
            self.send(rejects).await?;
        }
        self.finish_sending(rejects).await?;
        Ok(Prepared { receipt: self.receipt.clone(), rows: self.written })
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
