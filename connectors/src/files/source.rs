//! Reads files of any format from any store.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::datatypes::{Fields, SchemaRef};
use async_trait::async_trait;
use drover_common::work::{Spec, Split};
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::{
    Batch, Context, Layout, Plan, PlanRequest, ReadRequest, Reader, Reads, Snapshot, Source, SourceSession, Table,
};
use serde::{Deserialize, Serialize};

use super::agreement::arranged;
use super::find::{self, Wildcards};
use super::format::{Decoder, Part, ReadFormat};
use super::limits::MOST_SPLITS;
use super::locate::on_disk;
use super::selection::Selection;
use super::store::{Entry, Input, Location, Store};
use super::survey::{Found, Survey};

const SPLITS_PER_CHANNEL: u64 = 4;
const SMALLEST_PART: u64 = 8 * 1024 * 1024;
const LARGEST_PART: u64 = 256 * 1024 * 1024;

#[derive(Clone)]
pub struct FileSource {
    locations: Vec<Location>,
    wildcards: Wildcards,
    format: Arc<dyn ReadFormat>,
    selection: Arc<Selection>,
    split_size: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct FileSplit {
    /// The place in the job's `path` that the file was found by.
    location: usize,
    path: String,
    size: u64,
    modified: SystemTime,
    part: Part,
    /// The file's place for each of the table's columns. Empty if it has them in that order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    places: Vec<usize>,
}

impl FileSource {
    pub fn make(
        params: &Params,
        context: &Context,
        format: Arc<dyn ReadFormat>,
        default_fs: Option<&str>,
        wildcards: Wildcards,
    ) -> Result<Box<dyn Source>> {
        let paths = params.required("path", Some(params.texts("path")).filter(|paths| !paths.is_empty()));
        Ok(Box::new(Self {
            locations: paths.iter().map(|path| Location::new(path, default_fs, params, &context.files)).collect(),
            wildcards,
            format,
            split_size: params.number("splitSize").filter(|&bytes| bytes > 0),
            selection: Arc::new(Selection::new(params, &Rules::new(&context.settings.column)?)),
        }))
    }

    pub fn of_all_columns(location: Location, format: Arc<dyn ReadFormat>) -> Self {
        let (wildcards, selection) = (Wildcards::Hadoop, Arc::new(Selection::all()));
        Self { locations: vec![location], wildcards, format, selection, split_size: None }
    }

    /// Every file that is not empty, once however many paths or links lead to it.
    async fn files(&self) -> Result<Vec<Found>> {
        let (mut files, mut seen) = (Vec::new(), BTreeSet::new());
        for (place, location) in self.locations.iter().enumerate() {
            let store = location.connect()?;
            for entry in find::files(&*store, location, self.wildcards).await? {
                let shown = location.show(&entry.path);
                let real =
                    if location.is_local() { on_disk(Path::new(&entry.path))?.to_string() } else { shown.clone() };
                if entry.size == 0 && location.is_local() {
                    // A pipe has no size either, and is refused here.
                    store.open(&entry).await?;
                } else if entry.size > 0 && seen.insert(real) {
                    files.push(Found { location: place, store: store.clone(), entry, shown });
                }
            }
        }
        Ok(files)
    }

    fn survey(&self, part_bytes: u64) -> Survey {
        let (format, selection) = (self.format.clone(), self.selection.clone());
        Survey { format, selection, split_size: self.split_size, part_bytes, seen: Default::default() }
    }
}

#[async_trait]
impl Source for FileSource {
    async fn locate(&self) -> Result<Reads> {
        super::locate::reads(&self.locations, self.wildcards).await
    }

    async fn check(&self) -> Result<Vec<Table>> {
        let (_, fields) = self.survey(u64::MAX).run(self.files().await?).await?;
        let paths: Vec<String> = self.locations.iter().map(|location| location.show(&location.path)).collect();
        Ok(Vec::from_iter(
            fields.map(|fields| Table { name: paths.join(", "), schema: self.selection.schema(&fields) }),
        ))
    }

    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan> {
        let Some(table) = request.tables.first() else {
            return Ok(Plan { rows_stay_put: true, notes: vec!["Every file is empty.".into()], ..Plan::default() });
        };
        let (files, channels) = (self.files().await?, u64::from(request.channels));
        let total_bytes: u64 = files.iter().map(|file| file.entry.size).sum();
        let part_bytes = match self.split_size {
            Some(bytes) => bytes,
            None if request.keep_order || channels <= 1 => u64::MAX,
            None => {
                let spare_splits = MOST_SPLITS.saturating_sub(files.len() as u64).max(1);
                let usual = total_bytes.div_ceil(channels * SPLITS_PER_CHANNEL).clamp(SMALLEST_PART, LARGEST_PART);
                usual.max(2 * total_bytes / spare_splits)
            }
        };
        let (files, fields) = self.survey(part_bytes).run(files).await?;
        let names = |schema: &SchemaRef| schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
        if fields.is_some_and(|fields| names(&self.selection.schema(&fields)) != names(&table.schema)) {
            return Err(Error::user(format!("the columns in {} have changed since the job was checked", table.name)));
        }
        let (file_count, mut splits) = (files.len(), Vec::new());
        for (Found { location, entry, shown, .. }, parts) in files {
            let count = parts.len();
            for (index, (part, places)) in parts.into_iter().enumerate() {
                let label = if count == 1 { shown.clone() } else { format!("{shown}, part {} of {count}", index + 1) };
                let Entry { path, size, modified, .. } = entry.clone();
                let estimated_rows = part.rows;
                let spec = Spec::new(&FileSplit { location, path, size, modified, part, places })?;
                splits.push(Split { table: 0, label, estimated_rows, spec });
            }
        }
        let notes = vec![format!("Files: {file_count}, read in {} splits.", splits.len())];
        // A file that changes is refused, so no row can move.
        Ok(Plan { splits, rows_stay_put: true, notes, ..Plan::default() })
    }

    async fn unplanned(&self, planned: &[&Split]) -> Result<Option<String>> {
        let mut known = BTreeMap::new();
        for split in planned {
            let FileSplit { location, path, size, modified, .. } = split.spec.decode::<FileSplit>()?;
            known.insert((location, path), (size, modified));
        }
        let mut unknown = Vec::new();
        for file in self.files().await? {
            match known.get(&(file.location, file.entry.path.clone())).copied() {
                Some(planned) if planned == (file.entry.size, file.entry.modified) => {}
                Some(_) => return Ok(Some(format!("{} has changed since the job was planned", file.shown))),
                None => unknown.push(file),
            }
        }
        // A file without rows or columns was given no split.
        let (unknown, _) = self.survey(u64::MAX).run(unknown).await?;
        let mut new = unknown.iter().filter(|(_, parts)| !parts.is_empty()).map(|(file, _)| &file.shown);
        let Some(first) = new.next() else { return Ok(None) };
        Ok(Some(match new.count() {
            0 => format!("{first} has come since the job was planned"),
            more => format!("{first} and {more} more files have come since the job was planned"),
        }))
    }

    async fn hold(&self, _tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        Ok(None)
    }

    async fn session(&self, _tokens: &[String]) -> Result<Box<dyn SourceSession>> {
        Ok(Box::new(Session { source: self.clone(), store: None }))
    }
}

struct Session {
    source: FileSource,
    /// The store of the last split, with the place of its location.
    store: Option<(usize, Arc<dyn Store>)>,
}

/// The file of a split, if it is still what was planned.
async fn unchanged(store: &dyn Store, location: &Location, split: &FileSplit) -> Result<Entry> {
    let problem = match store.stat(&split.path).await? {
        Some(entry) if (entry.size, entry.modified) == (split.size, split.modified) => return Ok(entry),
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
        let (format, selection, file) = (self.source.format.clone(), self.source.selection.clone(), input.clone());
        let part = split.part.clone();
        let decoder = input.run(move || format.decoder(&file, part, selection.projection())).await?;
        let selection = &self.source.selection;
        let fields = decoder.as_ref().ok_or_else(|| Error::internal("a planned part has no columns"))?.fields();
        let fields = arranged(&fields, &split.places).into();
        let schema = selection.schema(&fields);
        Ok(Box::new(FileReader { selection, location, store, split, input, decoder, fields, schema }))
    }
}

struct FileReader<'a> {
    selection: &'a Selection,
    location: &'a Location,
    store: Arc<dyn Store>,
    split: FileSplit,
    input: Input,
    decoder: Option<Box<dyn Decoder>>,
    fields: Fields,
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
        decoded.columns = arranged(&decoded.columns, &self.split.places);
        decoded.tallies.iter().for_each(|(what, count)| rejects.tally(what, *count));
        decoded.dirty.drain(..).try_for_each(|row| rejects.add(row))?;
        Ok(Some(Batch::Arrow(self.selection.apply(&self.fields, &self.schema, decoded, rejects)?)))
    }
}
