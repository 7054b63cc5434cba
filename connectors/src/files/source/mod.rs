//! Reads files of any format from any store.

mod arrangement;
mod session;
mod stored_type;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use drover_common::work::{Spec, Split};
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::{Context, Plan, PlanRequest, Reads, Snapshot, Source, SourceSession, Table, untyped};
use serde::{Deserialize, Serialize};

use self::arrangement::Arrangement;
use self::session::Session;
pub use self::stored_type::StoredType;
use super::delta;
use super::find::{self, Wildcards};
use super::format::{Part, ReadFormat};
use super::limits::MOST_SPLITS;
use super::locate::on_disk;
use super::merged_schema::MergedSchema;
use super::parquet::ParquetIn;
use super::partitions::{self, Filter};
use super::selection::Selection;
use super::store::{Entry, Location};
use super::survey::{Found, Survey, Surveyed};

const SPLITS_PER_CHANNEL: u64 = 4;
const SMALLEST_PART: u64 = 8 * 1024 * 1024;
const LARGEST_PART: u64 = 256 * 1024 * 1024;

#[derive(Clone)]
pub struct FileSource {
    locations: Vec<Location>,
    wildcards: Wildcards,
    format: Arc<dyn ReadFormat>,
    /// That of a Delta table's files, whatever the job's is.
    parquet: Arc<dyn ReadFormat>,
    /// Set if `path` must be a Delta table.
    delta: Option<delta::Version>,
    selection: Arc<Selection>,
    filter: Arc<Filter>,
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
    #[serde(flatten)]
    arrangement: Arrangement,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    logged: Option<delta::Logged>,
}

/// The files to read, and their columns if a Delta table's log gives those.
type Listing = (Vec<Found>, Option<MergedSchema>);

impl FileSource {
    pub fn make(
        params: &Params,
        context: &Context,
        format: Arc<dyn ReadFormat>,
        default_fs: Option<&str>,
        wildcards: Wildcards,
    ) -> Result<Box<dyn Source>> {
        Ok(Box::new(Self { format, wildcards, ..Self::of_parquet(params, context, default_fs)? }))
    }

    pub fn of_delta_table(params: &Params, context: &Context, version: delta::Version) -> Result<Self> {
        Ok(Self { delta: Some(version), ..Self::of_parquet(params, context, None)? })
    }

    fn of_parquet(params: &Params, context: &Context, default_fs: Option<&str>) -> Result<Self> {
        let paths = params.required("path", Some(params.texts("path")).filter(|paths| !paths.is_empty()));
        let rules = Rules::new(&context.settings.column)?;
        let parquet = Arc::new(ParquetIn { null: None, job_zone: rules.zone().cloned() });
        Ok(Self {
            locations: paths.iter().map(|path| Location::new(path, default_fs, params, &context.files)).collect(),
            wildcards: Wildcards::Hadoop,
            format: parquet.clone(),
            parquet,
            delta: None,
            split_size: params.number("splitSize").filter(|&bytes| bytes > 0),
            selection: Arc::new(Selection::new(params, &rules)),
            filter: Arc::new(Filter::new(params)),
        })
    }

    pub fn of_all_columns(location: Location, parquet: Arc<dyn ReadFormat>) -> Self {
        Self {
            locations: vec![location],
            wildcards: Wildcards::Hadoop,
            format: parquet.clone(),
            parquet,
            delta: None,
            split_size: None,
            selection: Arc::new(Selection::all()),
            filter: Arc::default(),
        }
    }

    fn format(&self, is_delta: bool) -> Arc<dyn ReadFormat> {
        if is_delta { self.parquet.clone() } else { self.format.clone() }
    }

    async fn list(&self) -> Result<Listing> {
        if let [location] = &self.locations[..]
            && delta::is_table(location).await?
        {
            let version = self.delta.unwrap_or_default();
            let (files, columns) = delta::list(location, version, self.selection.keys(), &self.filter).await?;
            return Ok((files, Some(columns)));
        }
        if self.delta.is_some() {
            return Err(Error::user(format!("{} is not the folder of one Delta table", self.name())));
        }
        Ok((self.files().await?, None))
    }

    /// Every file that is not empty, once however many paths or links lead to it.
    async fn files(&self) -> Result<Vec<Found>> {
        let (mut files, mut seen, mut has_any) = (Vec::new(), BTreeSet::new(), false);
        for (place, location) in self.locations.iter().enumerate() {
            let store = location.connect()?;
            let fixed_values = partitions::of_path(find::base_and_pattern(&location.path, self.wildcards).0).len();
            for entry in find::files(&*store, location, self.wildcards, &self.filter).await? {
                has_any = true;
                let shown = location.show(&entry.path);
                let real =
                    if location.is_local() { on_disk(Path::new(&entry.path))?.to_string() } else { shown.clone() };
                if entry.size == 0 && location.is_local() {
                    // A pipe has no size either, and is refused here.
                    store.open(&entry).await?;
                } else if entry.size > 0 && seen.insert(real) {
                    let (store, partition) = (store.clone(), partitions::of_path(find::folder_of(&entry.path)));
                    files.push(Found { location: place, store, entry, shown, partition, fixed_values, logged: None });
                }
            }
        }
        if !has_any {
            return Err(Error::user(format!("no partition of {} matches where: {}", self.name(), self.filter.text)));
        }
        Ok(files)
    }

    fn name(&self) -> String {
        self.locations.iter().map(|location| location.show(&location.path)).collect::<Vec<_>>().join(", ")
    }

    async fn cut(&self, files: Vec<Found>, logged: Option<&MergedSchema>, part_bytes: u64) -> Result<Vec<Surveyed>> {
        let keys = logged.map_or(self.selection.keys(), |columns| &columns.keys).to_vec();
        let format = self.format(logged.is_some());
        Survey { format, keys, split_size: self.split_size, part_bytes, seen: Default::default() }.run(files).await
    }

    /// Each file's parts, and the columns of all, if any has some.
    async fn survey(&self, (files, logged): Listing, part_bytes: u64) -> Result<(Vec<Surveyed>, Option<MergedSchema>)> {
        let files = self.cut(files, logged.as_ref(), part_bytes).await?;
        let columns = if logged.is_some() { logged } else { MergedSchema::of(&files, self.selection.keys())? };
        Ok((files, columns))
    }

    fn splits(&self, files: Vec<Surveyed>, table: &MergedSchema, for_json: &[String]) -> Result<Vec<Split>> {
        let (mut splits, mut arrangements) = (Vec::new(), HashMap::new());
        for Surveyed { file: Found { location, entry, shown, partition, logged, .. }, parts } in files {
            let count = parts.len();
            for (index, (part, columns)) in parts.into_iter().enumerate() {
                let label = if count == 1 { shown.clone() } else { format!("{shown}, part {} of {count}", index + 1) };
                let Entry { path, size, modified, .. } = entry.clone();
                let arrange = || Arrangement::new(table, &columns, self.selection.keys());
                let arrangement = arrangements.entry(columns.clone()).or_insert_with(arrange).in_partition(&partition);
                let (estimated_rows, logged) = (part.rows, logged.clone());
                let part = Part { for_json: for_json.to_vec(), ..part };
                let spec = Spec::new(&FileSplit { location, path, size, modified, part, arrangement, logged })?;
                splits.push(Split { table: 0, label, estimated_rows, spec });
            }
        }
        Ok(splits)
    }
}

#[async_trait]
impl Source for FileSource {
    async fn locate(&self) -> Result<Reads> {
        super::locate::reads(&self.locations, self.wildcards, &self.filter).await
    }

    async fn check(&self) -> Result<Vec<Table>> {
        let (_, columns) = self.survey(self.list().await?, u64::MAX).await?;
        let table = |columns: MergedSchema| Table { name: self.name(), schema: self.selection.schema(&columns.fields) };
        Ok(Vec::from_iter(columns.map(table)))
    }

    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan> {
        let Some(table) = request.tables.first() else {
            return Ok(Plan { rows_stay_put: true, notes: vec!["Every file is empty.".into()], ..Plan::default() });
        };
        let (listing, channels) = (self.list().await?, u64::from(request.channels));
        let total_bytes: u64 = listing.0.iter().map(|file| file.entry.size).sum();
        let part_bytes = match self.split_size {
            Some(bytes) => bytes,
            None if request.keep_order || channels <= 1 => u64::MAX,
            None => {
                let spare_splits = MOST_SPLITS.saturating_sub(listing.0.len() as u64).max(1);
                let usual = total_bytes.div_ceil(channels * SPLITS_PER_CHANNEL).clamp(SMALLEST_PART, LARGEST_PART);
                usual.max(2 * total_bytes / spare_splits)
            }
        };
        let (files, columns) = self.survey(listing, part_bytes).await?;
        let names = |schema: &SchemaRef| schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
        if columns.as_ref().is_some_and(|now| names(&self.selection.schema(&now.fields)) != names(&table.schema)) {
            return Err(Error::user(format!("the columns in {} have changed since the job was checked", table.name)));
        }
        let (file_count, columns) = (files.len(), columns.unwrap_or_default());
        let for_json = table.schema.fields().iter().filter(|field| untyped::is_for_json(field));
        let splits =
            self.splits(files, &columns, &for_json.map(|field| field.name().to_lowercase()).collect::<Vec<_>>())?;
        let notes = [vec![format!("Files: {file_count}, read in {} splits.", splits.len())], columns.notes].concat();
        // A file that changes is refused, so no row can move.
        Ok(Plan { splits, rows_stay_put: true, notes, ..Plan::default() })
    }

    async fn unplanned(&self, planned: &[&Split]) -> Result<Option<String>> {
        let mut known = BTreeMap::new();
        for split in planned {
            let FileSplit { location, path, size, modified, logged, .. } = split.spec.decode::<FileSplit>()?;
            // The plan is one version of a Delta table, as a database's is one snapshot.
            if logged.is_some() {
                return Ok(None);
            }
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
        let unknown = self.cut(unknown, None, u64::MAX).await?;
        let mut new = unknown.iter().filter(|file| !file.parts.is_empty()).map(|new| &new.file.shown);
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
