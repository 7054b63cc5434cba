//! The documents of one `insert` or `update` command, and what the server made of each.

use std::collections::HashSet;
use std::ops::Range;

use arrow::array::RecordBatch;
use drover_common::{Error, Result};
use drover_connector_api::convert::{Reason, dirty_row};
use drover_connector_api::{BatchLimit, DirtyRow, Rejects};
use mongodb::bson::spec::ElementType;
use mongodb::bson::{Bson, Document, RawArrayBuf, RawDocument, RawDocumentBuf, cstr, doc};

use super::encode::{close, label, open};
use crate::mongodb::ID;
use crate::mongodb::connection::{Connection, refusal, whole_number};
use crate::mongodb::documents::first_document;
use crate::mongodb::read::whole;

const DUPLICATE_KEY: i32 = 11000;
/// Refusals of one document: for its values, its names, its size or depth, a validator, or an index.
#[rustfmt::skip]
const DOCUMENT_FAULTS: [i32; 18] =
    [2, 15, 52, 53, 54, 55, 56, 57, 66, 121, 171, 10334, DUPLICATE_KEY, 16755, 16766, 17280, 17419, 17420];

#[derive(Default)]
pub struct Request {
    /// One after another.
    pub documents: Vec<u8>,
    pub entries: Vec<Entry>,
    /// Those that the rows come from, for a dirty row's values.
    pub batches: Vec<RecordBatch>,
}

pub struct Entry {
    pub bytes: Range<usize>,
    /// Its batch, and its row there. `None` if it came as a document.
    pub origin: Option<(usize, usize)>,
}

/// A document that the server did not take.
pub struct Refused {
    place: usize,
    code: i32,
    reason: Reason,
}

impl Request {
    fn document(&self, place: usize) -> Result<&RawDocument> {
        first_document(&self.documents[self.entries[place].bytes.clone()])
    }

    /// Sends it, and gives it back with the documents that were refused.
    ///
    /// In a `repeat` of a split, a document that is there already, byte for byte, was written by an earlier attempt.
    pub async fn send(
        self,
        connection: &Connection,
        collection: &str,
        key: &[String],
        repeat: bool,
    ) -> Result<(Self, Vec<Refused>)> {
        let reply = connection.run_raw(self.command(connection, collection, key)?).await?;
        let mut refused = Vec::new();
        for error in reply.get_array("writeErrors").into_iter().flatten().filter_map(Bson::as_document) {
            let (code, place) = (error.get_i32("code").unwrap_or_default(), whole_number(error, "index") as usize);
            if !DOCUMENT_FAULTS.contains(&code) || place >= self.entries.len() {
                return Err(refusal(error));
            }
            let reason = match error.get_str("errmsg").unwrap_or_default() {
                // The server leaves out its words once a reply is large.
                "" => format!("MongoDB refused it (error {code})"),
                message => message.to_owned(),
            };
            refused.push(Refused { place, code, reason });
        }
        let (taken, sent) = (whole_number(&reply, "n") as usize, self.entries.len() - refused.len());
        if taken != sent {
            return Err(Error::system(format!("MongoDB took {taken} of {sent} documents, and gave no reason")));
        }
        if repeat && key.is_empty() {
            let written = self.already_written(connection, collection, &refused).await?;
            refused.retain(|one| !self.document(one.place).is_ok_and(|document| written.contains(document.as_bytes())));
        }
        Ok((self, refused))
    }

    fn command(&self, connection: &Connection, collection: &str, key: &[String]) -> Result<RawDocumentBuf> {
        let (verb, list) = if key.is_empty() { ("insert", "documents") } else { ("update", "updates") };
        let head = doc! {verb: collection, "ordered": false, "writeConcern": connection.write_concern()?};
        let mut out = RawDocumentBuf::try_from(&head).map_err(Error::user)?.into_bytes();
        out.pop();
        out.reserve(self.documents.len() + self.entries.len() * 8);
        label(ElementType::Array, list.as_bytes(), &mut out);
        let array = open(&mut out);
        for place in 0..self.entries.len() {
            label(ElementType::EmbeddedDocument, itoa::Buffer::new().format(place).as_bytes(), &mut out);
            match key {
                [] => out.extend_from_slice(&self.documents[self.entries[place].bytes.clone()]),
                _ => out.extend_from_slice(upsert(self.document(place)?, key).map_err(Error::internal)?.as_bytes()),
            }
        }
        close(array, &mut out);
        close(0, &mut out);
        RawDocumentBuf::from_bytes(out).map_err(Error::internal)
    }

    async fn already_written(
        &self,
        connection: &Connection,
        collection: &str,
        refused: &[Refused],
    ) -> Result<HashSet<Vec<u8>>> {
        let (mut ids, mut found) = (RawArrayBuf::new(), HashSet::new());
        for one in refused.iter().filter(|one| one.code == DUPLICATE_KEY) {
            self.document(one.place)?.get(ID).ok().flatten().into_iter().for_each(|id| ids.push(id));
        }
        if ids.is_empty() {
            return Ok(found);
        }
        let ids = Vec::<Bson>::try_from(&*ids).map_err(Error::internal)?;
        let find: Document = doc! {"find": collection, "filter": {ID: {"$in": ids}}};
        let (mut documents, largest) = (connection.read(find).await?, self.documents.len());
        let sent: HashSet<&[u8]> = self.entries.iter().map(|entry| &self.documents[entry.bytes.clone()]).collect();
        loop {
            let batch = documents.next(BatchLimit { bytes: largest, ..BatchLimit::default() }).await?;
            if batch.is_empty() {
                return Ok(found);
            }
            found.extend(batch.iter().map(|one| one.as_bytes()).filter(|one| sent.contains(one)).map(<[u8]>::to_vec));
        }
    }

    /// Returns how many documents were written.
    pub fn settle(&self, refused: Vec<Refused>, rejects: &mut Rejects) -> Result<u64> {
        let written = self.entries.len() - refused.len();
        for Refused { place, reason, .. } in refused {
            rejects.add(match self.entries[place].origin {
                Some((batch, row)) => dirty_row(&self.batches[batch], row, None, reason),
                None => DirtyRow { column: None, reason, values: whole(self.document(place)?) },
            })?;
        }
        Ok(written as u64)
    }
}

/// `$eq` keeps a value that looks like an operator or a pattern from matching other documents.
fn upsert(document: &RawDocument, key: &[String]) -> mongodb::bson::error::Result<RawDocumentBuf> {
    let (mut filter, mut statement) = (RawDocumentBuf::new(), RawDocumentBuf::new());
    for element in document.iter_elements() {
        let element = element?;
        if key.iter().any(|name| name == element.key().as_str()) {
            let mut test = RawDocumentBuf::new();
            test.append(cstr!("$eq"), element.value()?);
            filter.append(element.key(), &test);
        }
    }
    statement.append(cstr!("q"), &filter);
    statement.append(cstr!("u"), document);
    statement.append(cstr!("upsert"), true);
    Ok(statement)
}
