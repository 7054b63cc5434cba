//! A job's one commit to a table's log.
//!
//! It carries the job's id as a transaction id, and only one commit can have a version's file. So whoever tries it
//! again, after a death or a freeze, either finds that id in the log or loses the race for the version and then does.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use delta_kernel::committer::FileSystemCommitter;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::transaction::create_table::{CreateTableTransaction, create_table};
use delta_kernel::transaction::data_layout::DataLayout;
use delta_kernel::transaction::{CommitResult, Transaction, UpdateTableOperation};
use delta_kernel::{Engine, KernelError, Snapshot, SnapshotRef};
use drover_common::job::sync::OtherPartitions;
use drover_common::work::JobId;
use drover_common::{Error, Result};
use drover_connector_api::convert::nested;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::design::{Design, TableOptions, spell};
use super::kernel::{ROOT, error};
use super::log;
use super::read::travelling;
use crate::files::find::folder_of;
use crate::files::folder::{Staged, WriteMode, other_partitions_refused};
use crate::files::partitions;

const PROGRAM: &str = concat!("Drover/", env!("CARGO_PKG_VERSION"));
const MOST_TRIES: usize = 20;
const USUAL_CHECKPOINT_INTERVAL: u64 = 10;
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'=').remove(b'-').remove(b'_').remove(b'.');
/// These ask more of the files than Drover's hold. The kernel refuses what it cannot keep to itself.
const UNWRITABLE_FEATURES: [&str; 2] = ["clustering", "materializePartitionColumns"];

#[derive(Clone)]
pub struct Commit {
    pub design: Design,
    pub mode: WriteMode,
    pub options: TableOptions,
}

fn transaction_id(job: &JobId) -> String {
    format!("drover-{job}")
}

pub fn is_made(engine: &dyn Engine, table: Option<&Snapshot>, job: &JobId) -> Result<bool> {
    table
        .map_or(Ok(false), |table| Ok(table.get_app_id_version(&transaction_id(job), engine).map_err(error)?.is_some()))
}

impl Commit {
    /// Fails if the table as it is now would not take the commit. Changes nothing.
    pub fn check(&self, engine: &dyn Engine, table: Option<&SnapshotRef>) -> Result<()> {
        match table {
            Some(table) => self.update(engine, table).map(drop),
            None => self.creation(engine).map(drop),
        }
    }

    pub fn refuse_other_partitions(&self, engine: &dyn Engine, table: &SnapshotRef, files: &[Staged]) -> Result<()> {
        if self.mode != WriteMode::Truncate || self.options.other_partitions != OtherPartitions::Refuse {
            return Ok(());
        }
        let mut is_replaced = self.is_replaced_by(files)?;
        let refuse = |old: log::File| {
            let path = old.path.clone();
            if is_replaced(old)? { Ok(false) } else { Err(other_partitions_refused(&path)) }
        };
        log::select_files(engine, table, refuse).map(drop)
    }

    /// Does nothing if the job's commit is in the log.
    pub fn make(&self, engine: &dyn Engine, job: &JobId, files: &[Staged]) -> Result<()> {
        for _ in 0..MOST_TRIES {
            let table = log::snapshot(engine, None)?;
            let is_done = match &table {
                _ if is_made(engine, table.as_deref(), job)? => true,
                None => self.creation(engine)?.map_or(Ok(false), |creation| finish(engine, creation, job, files))?,
                Some(table) => {
                    let mut transaction = self.update(engine, table)?;
                    if self.mode == WriteMode::Truncate {
                        for replaced in log::select_files(engine, table, self.is_replaced_by(files)?)? {
                            transaction.remove_files(replaced);
                        }
                    }
                    finish(engine, transaction, job, files)?
                }
            };
            if is_done {
                return Ok(());
            }
        }
        Err(Error::transient(format!("other writers took its next version {MOST_TRIES} times in a row")))
    }

    /// `None` if another writer has just created the table.
    fn creation(&self, engine: &dyn Engine) -> Result<Option<CreateTableTransaction>> {
        let Design { schema, partition_by } = &self.design;
        let layout = if partition_by.is_empty() { DataLayout::None } else { DataLayout::partitioned(partition_by) };
        let builder = create_table(ROOT, Arc::new(schema.clone()), PROGRAM, true).with_data_layout(layout);
        match builder.build(engine, Box::new(FileSystemCommitter::new())) {
            Err(KernelError::TableAlreadyExistsAtPath(_)) => Ok(None),
            built => built.map(Some).map_err(error),
        }
    }

    fn update(&self, engine: &dyn Engine, table: &SnapshotRef) -> Result<Transaction> {
        self.refuse_unwritable(table)?;
        if self.mode == WriteMode::NonConflict && !log::select_files(engine, table, |_| Ok(true))?.is_empty() {
            return Err(Error::user("it holds rows already, and the job neither appends nor overwrites (nonConflict)"));
        }
        let (now, planned) = (table.schema(), &self.design.schema);
        let mode = if self.mode == WriteMode::Truncate { "Overwrite" } else { "Append" };
        let builder = table.clone().update_table(UpdateTableOperation::Write, PROGRAM, true);
        let mut builder = builder.with_operation_parameters([("mode", Some(mode))]);
        let mut has_changed = table.table_configuration().logical_partition_columns() != self.design.partition_by
            || now.fields().any(|field| !field.is_nullable() && planned.field(field.name()).is_none());
        for field in planned.fields() {
            match now.field(field.name()) {
                Some(now) => {
                    has_changed |= now.data_type() != field.data_type() || field.is_nullable() && !now.is_nullable()
                }
                None if self.options.adds_columns => builder = builder.add_column(field.clone()),
                None => has_changed = true,
            }
        }
        if has_changed {
            return Err(Error::user("its columns or partitions have changed since the job began; run the job anew"));
        }
        let mut transaction = builder.build(engine, Box::new(FileSystemCommitter::new())).map_err(error)?;
        // No row is carried over from a file that is removed.
        transaction.ack_row_tracking_preservation();
        Ok(transaction)
    }

    fn refuse_unwritable(&self, table: &Snapshot) -> Result<()> {
        let (configuration, properties) = (table.table_configuration(), table.table_properties());
        let features = configuration.protocol().writer_features().unwrap_or_default();
        let overwrites = self.mode == WriteMode::Truncate;
        let obstacle = match features.iter().find(|feature| UNWRITABLE_FEATURES.contains(&feature.as_ref())) {
            Some(feature) => format!("Drover cannot write a table with the feature {}", feature.as_ref()),
            None if configuration.column_mapping_mode() != ColumnMappingMode::None => {
                "Drover cannot write a table with column mapping".to_owned()
            }
            None if overwrites && properties.append_only == Some(true) => "it is append-only".to_owned(),
            None if overwrites && properties.enable_change_data_feed == Some(true) => {
                "Drover can append to a table with a change data feed, but not overwrite it".to_owned()
            }
            None => return Ok(()),
        };
        Err(Error::user(obstacle))
    }

    fn is_replaced_by(&self, files: &[Staged]) -> Result<impl FnMut(log::File) -> Result<bool> + use<>> {
        let names = if self.options.replace_all() { &[][..] } else { &self.design.partition_by[..] };
        let columns = names.iter().filter_map(|name| self.design.schema.field(name)).map(travelling);
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let values =
            |file: &Staged| partitions::of_path(folder_of(&file.name)).into_iter().map(|(_, value)| value).collect();
        let written: HashSet<Vec<Option<String>>> = files.iter().map(values).collect();
        Ok(move |old: log::File| {
            let values = columns.iter().map(|column| {
                old.partition_value(column.name()).map(|text| spell(column.data_type(), text)).transpose()
            });
            Ok(columns.is_empty() || written.contains(&values.collect::<Result<Vec<_>, _>>().map_err(Error::user)?))
        })
    }
}

/// `false` if another writer took the version.
fn finish<Kind>(engine: &dyn Engine, transaction: Transaction<Kind>, job: &JobId, files: &[Staged]) -> Result<bool> {
    let mut transaction = transaction.with_transaction_id(transaction_id(job), 1);
    if let Some(files) = described(files)? {
        transaction.add_files(Box::new(files));
    }
    match transaction.commit(engine).map_err(error)? {
        CommitResult::Committed(made) => {
            if let Some(table) = made.post_commit_snapshot() {
                checkpoint_if_due(engine, table);
            }
            Ok(true)
        }
        CommitResult::Conflicted(_) => Ok(false),
        CommitResult::Retryable(failed) => Err(Error::transient(failed.error)),
    }
}

/// A checkpoint only spares readers the older commits, so the job does not fail for one.
fn checkpoint_if_due(engine: &dyn Engine, table: &SnapshotRef) {
    let interval = table.table_properties().checkpoint_interval.map_or(USUAL_CHECKPOINT_INTERVAL, u64::from);
    if table.version() > 0
        && table.version().is_multiple_of(interval)
        && let Err(error) = table.checkpoint(engine, None)
    {
        tracing::warn!("no checkpoint of the Delta table was written: {error}");
    }
}

/// The files as the kernel takes them. Their folders' names have the values of their partitions.
fn described(files: &[Staged]) -> Result<Option<ArrowEngineData>> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    let describe = |file: &Staged| {
        json!({
            "path": utf8_percent_encode(&file.name, ESCAPED_IN_PATHS).to_string(),
            "partitionValues": BTreeMap::from_iter(partitions::of_path(folder_of(&file.name))),
            "size": file.bytes,
            "modificationTime": now,
            "stats": {"numRecords": file.rows},
        })
    };
    let schema = Schema::new(vec![
        Field::new("path", DataType::Utf8, false),
        Field::new("partitionValues", nested::map_type(DataType::Utf8, DataType::Utf8), false),
        Field::new("size", DataType::Int64, false),
        Field::new("modificationTime", DataType::Int64, false),
        Field::new("stats", nested::struct_type([("numRecords".to_owned(), DataType::Int64)]), true),
    ]);
    let builder = ReaderBuilder::new(Arc::new(schema)).with_batch_size(files.len().max(1));
    let mut decoder = builder.build_decoder().map_err(Error::internal)?;
    decoder.serialize(&files.iter().map(describe).collect::<Vec<_>>()).map_err(Error::internal)?;
    Ok(decoder.flush().map_err(Error::internal)?.map(ArrowEngineData::new))
}
