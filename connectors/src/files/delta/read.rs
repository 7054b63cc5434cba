//! The files and columns of one version of a table, and the rows that are deleted in those files.

use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::BooleanArray;
use arrow::datatypes::{Field, FieldRef};
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::engine::arrow_conversion::TryFromKernel;
use delta_kernel::schema::{DataType as DeltaType, PrimitiveType, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{Engine, SnapshotRef};
use drover_common::{Error, Result};
use drover_connector_api::convert::{self, nested};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::kernel::{self, error};
use super::{Version, log};
use crate::files::format::Decoded;
use crate::files::limits;
use crate::files::merged_schema::{MergedSchema, name_of, places_of, without_nulls};
use crate::files::partitions::{Filter, Values};
use crate::files::selection::Key;
use crate::files::store::{Entry, Location, Store, join};
use crate::files::survey::Found;

/// What a split must know of its file from the log.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Logged {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    deletion_vector: Option<serde_json::Value>,
}

/// `keys` are the job's, or empty for all columns.
pub async fn list(
    table: &Location,
    version: Version,
    keys: &[Key],
    filter: &Arc<Filter>,
) -> Result<(Vec<Found>, MergedSchema)> {
    let (store, keys, filter) = (table.connect()?, keys.to_vec(), filter.clone());
    let (found_in, location) = (store.clone(), table.clone());
    let work = move |engine: &dyn Engine| {
        let snapshot = log::snapshot(engine, version)?.ok_or_else(|| Error::user("its log is empty"))?;
        let (schema, configuration) = (snapshot.schema(), snapshot.table_configuration());
        let mode = configuration.column_mapping_mode();
        let partition_by = configuration.logical_partition_columns().iter().filter_map(|name| schema.field(name));
        let (names, stored_names): (Vec<&str>, Vec<&str>) =
            partition_by.map(|field| (field.name().as_str(), field.physical_name(mode))).unzip();
        filter.check_columns(&names.iter().map(|&name| (name.to_owned(), None)).collect::<Values>())?;
        let mut files = Vec::new();
        log::select_files(engine, &snapshot, |file| {
            let values = |names: &[&str]| -> Values {
                let values = stored_names.iter().map(|name| file.partition_value(name).map(str::to_owned));
                names.iter().map(|&name| name.to_owned()).zip(values).collect()
            };
            if filter.may_match(&values(&names))? {
                let path = join(&location.path, &path_in_table(&file)?);
                let (shown, partition) = (location.show(&path), values(&stored_names));
                let entry = Entry { path, is_folder: false, size: file.size, modified: SystemTime::UNIX_EPOCH };
                let (store, logged) = (found_in.clone(), Some(Logged { deletion_vector: file.deletion_vector }));
                files.push(Found { location: 0, store, entry, shown, partition, fixed_values: 0, logged });
                limits::check_splits(files.len() as u64, "each file is one, so choose partitions with where")?;
            }
            Ok(false)
        })?;
        files.sort_by(|one, other| one.entry.path.cmp(&other.entry.path));
        Ok((files, columns(&snapshot, &keys)?))
    };
    kernel::run(&store, table, work).await
}

/// A log could otherwise send a reader to any file or server.
fn path_in_table(file: &log::File) -> Result<String> {
    let path = percent_decode_str(&file.path).decode_utf8().map_err(error)?;
    let has_far_vector = file.deletion_vector.as_ref().is_some_and(|vector| vector["storageType"] == "p");
    if has_far_vector
        || url::Url::parse(&file.path).is_ok()
        || path.starts_with('/')
        || path.split('/').any(|name| name == "..")
    {
        return Err(Error::user(format!(
            "it takes {path} or its deletion vector from outside its folder, as a shallow clone does; read a deep clone"
        )));
    }
    Ok(path.into_owned())
}

fn columns(snapshot: &SnapshotRef, keys: &[Key]) -> Result<MergedSchema> {
    let (schema, mode) = (snapshot.schema(), snapshot.table_configuration().column_mapping_mode());
    let fields: Vec<&StructField> = schema.fields().collect();
    let names: Vec<String> = fields.iter().map(|field| field.name().clone()).collect();
    let all: Vec<Key> = (0..names.len()).map(Key::Index).collect();
    let keys = if keys.is_empty() { &all[..] } else { keys };
    let (mut table, mut described) = (MergedSchema::default(), Vec::new());
    for (place, (key, found)) in keys.iter().zip(places_of(keys, &names)).enumerate() {
        let field = *found.and_then(|found| fields.get(found)).ok_or_else(|| {
            let wanted =
                if let Key::Index(index) = key { format!("with the index {index}") } else { name_of(key).to_owned() };
            Error::user(format!("it has no column {wanted}; it has {}", names.join(", ")))
        })?;
        if !is_readable(field.data_type()) {
            let (name, kind) = (field.name(), field.data_type());
            return Err(Error::user(format!("Drover cannot read column {name}, a {kind}; leave it out of column")));
        }
        described.push(travelling(field)?);
        table.keys.push(Key::Name(field.physical_name(mode).to_owned()));
        if mode != ColumnMappingMode::None && described[place].data_type().is_nested() {
            table
                .stored_types
                .insert(place, travelling(&field.make_physical(mode).map_err(error)?)?.data_type().clone());
        }
    }
    let notes = vec![format!("Delta table: version {} is read.", snapshot.version())];
    Ok(MergedSchema { fields: described.into(), notes, ..table })
}

/// These would come as bytes or numbers that mean something else.
pub fn is_readable(data_type: &DeltaType) -> bool {
    match data_type {
        DeltaType::Primitive(kind) => {
            !matches!(kind, PrimitiveType::IntervalYearMonth | PrimitiveType::IntervalDayTime)
        }
        DeltaType::Array(list) => is_readable(list.element_type()),
        DeltaType::Map(map) => is_readable(map.key_type()) && is_readable(map.value_type()),
        DeltaType::Struct(fields) => fields.fields().all(|field| is_readable(field.data_type())),
        _ => false,
    }
}

/// A table's column in Drover's types.
pub fn travelling(field: &StructField) -> Result<FieldRef> {
    let field = Field::try_from_kernel(field).map_err(error)?;
    let data_type = nested::map_leaf_types(field.data_type(), &mut |leaf| leaf.clone());
    Ok(without_nulls(convert::plain_field(field.name(), data_type).into()))
}

impl Logged {
    /// For a part of the file that starts at `first_row`.
    pub async fn deleted(&self, store: &Arc<dyn Store>, table: &Location, first_row: u64) -> Result<Option<Deleted>> {
        let Some(vector) = self.deletion_vector.clone() else { return Ok(None) };
        let work = move |engine: &dyn Engine| {
            let vector: DeletionVectorDescriptor = serde_json::from_value(vector).map_err(error)?;
            let rows = vector.read(engine.storage_handler(), &log::root()?).map_err(error)?;
            let rows = rows.into_iter().skip_while(move |&row| row < first_row);
            Ok(Some(Deleted { rows: (Box::new(rows) as Rows).peekable(), next_row: first_row }))
        };
        kernel::run(store, table, work).await
    }
}

type Rows = Box<dyn Iterator<Item = u64> + Send>;

/// The deleted rows of a file that is read in order.
pub struct Deleted {
    rows: std::iter::Peekable<Rows>,
    next_row: u64,
}

impl Deleted {
    pub fn drop_from(&mut self, batch: &mut Decoded) -> Result<()> {
        let (start, end) = (self.next_row, self.next_row + batch.rows as u64);
        let mut is_kept = vec![true; batch.rows];
        while let Some(row) = self.rows.next_if(|&row| row < end) {
            is_kept[(row - start) as usize] = false;
        }
        let is_kept = BooleanArray::from(is_kept);
        for column in &mut batch.columns {
            *column = arrow::compute::filter(column, &is_kept).map_err(Error::internal)?;
        }
        (self.next_row, batch.rows) = (end, is_kept.true_count());
        Ok(())
    }
}
