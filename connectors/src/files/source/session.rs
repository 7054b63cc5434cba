//! Reads the splits of files.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Error, Result};
use drover_connector_api::{Batch, Layout, ReadRequest, Reader, SourceSession};

use super::arrangement::Arranger;
use super::{FileSource, FileSplit};
use crate::files::delta::Deleted;
use crate::files::format::Decoder;
use crate::files::selection::Selection;
use crate::files::store::{Entry, Input, Location, Store};
use crate::files::survey::indexes;

pub struct Session {
    pub source: FileSource,
    /// The store of the last split, with the place of its location.
    pub store: Option<(usize, Arc<dyn Store>)>,
}

/// The file of a split, if it is still what was planned. A Delta table's log does not know its files' times.
async fn unchanged(store: &dyn Store, location: &Location, split: &FileSplit) -> Result<Entry> {
    let is_same =
        |entry: &Entry| entry.size == split.size && (entry.modified == split.modified || split.logged.is_some());
    let problem = match store.stat(&split.path).await? {
        Some(entry) if is_same(&entry) => return Ok(entry),
        Some(_) => "has changed since the job was planned",
        None => "is gone",
    };
    let hint = if location.may_be_unshared() { ", or this worker does not share its folder" } else { "" };
    Err(Error::user(format!("{} {problem}{hint}", location.show(&split.path))))
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let split: FileSplit = split.spec.decode()?;
        let location = self.source.locations.get(split.location).ok_or_else(|| Error::internal("an unknown path"))?;
        let store = match self.store.take() {
            Some((place, store)) if place == split.location => store,
            _ => location.connect()?,
        };
        self.store = Some((split.location, store.clone()));
        let input = store.open(&unchanged(&*store, location, &split).await?).await?;
        let selection = &self.source.selection;
        let (format, file, part) = (self.source.format(split.logged.is_some()), input.clone(), split.part.clone());
        let projection = split.arrangement.projection.clone().or_else(|| indexes(selection.keys()));
        let decoder = input.run(move || format.decoder(&file, part, projection.as_deref())).await?;
        let decoder = decoder.ok_or_else(|| Error::internal("a planned part has no columns"))?;
        let deleted = match &split.logged {
            Some(logged) => logged.deleted(&store, location, decoder.rows_before()).await?,
            None => None,
        };
        let arranger = split.arrangement.start(&decoder.fields())?;
        let (schema, decoder) = (selection.schema(&arranger.fields), Some(decoder));
        Ok(Box::new(FileReader { selection, location, store, split, input, decoder, deleted, arranger, schema }))
    }
}

struct FileReader<'a> {
    selection: &'a Selection,
    location: &'a Location,
    store: Arc<dyn Store>,
    split: FileSplit,
    input: Input,
    decoder: Option<Box<dyn Decoder>>,
    deleted: Option<Deleted>,
    arranger: Arranger,
    schema: SchemaRef,
}

#[async_trait]
impl Reader for FileReader<'_> {
    fn layout(&self) -> Layout {
        Layout { schema: self.schema.clone(), native: Vec::new() }
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        let ReadRequest { limit, rejects, .. } = request;
        let limit = self.selection.share_of(limit);
        let Some(mut decoder) = self.decoder.take() else { return Ok(None) };
        let (decoded, decoder) = self.input.run(move || Ok((decoder.next(limit)?, decoder))).await?;
        let Some(mut decoded) = decoded else {
            unchanged(&*self.store, self.location, &self.split).await?;
            return Ok(None);
        };
        self.decoder = Some(decoder);
        if let Some(deleted) = &mut self.deleted {
            deleted.drop_from(&mut decoded)?;
        }
        decoded.columns = self.arranger.apply(std::mem::take(&mut decoded.columns), decoded.rows)?;
        decoded.tallies.iter().for_each(|(what, count)| rejects.tally(what, *count));
        decoded.dirty.drain(..).try_for_each(|row| rejects.add_unnamed(row))?;
        Ok(Some(Batch::Arrow(self.selection.apply(&self.arranger.fields, &self.schema, decoded, rejects)?)))
    }
}
