//! The columns that a job writes a table with: those that it has, or else the source's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use delta_kernel::Snapshot;
use delta_kernel::engine::arrow_conversion::{TryFromArrow, TryFromKernel};
use delta_kernel::partition::serialization::serialize_partition_value;
use delta_kernel::schema::{DataType as DeltaType, MetadataValue, StructField, StructType};
use drover_common::job::sync::OtherPartitions;
use drover_common::{Error, Result};
use drover_connector_api::Rejects;
use drover_connector_api::columns::UNNAMED;
use drover_connector_api::convert::{self, Faults, Reason, Rules, nested, refusal};
use serde::{Deserialize, Serialize};

use super::kernel::error;
use super::read::{is_readable, travelling};
use crate::files::declared::{Declared, hive_type, nearest_hive_type};
use crate::files::encoding::Form;
use crate::files::format::{Encoder, WriteFormat};
use crate::files::merged_schema::places_of;
use crate::files::nanoseconds;
use crate::files::partitions::Partitioning;
use crate::files::selection::Key;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Design {
    pub schema: StructType,
    pub partition_by: Vec<String>,
}

/// What a job asks of the table.
#[derive(Clone)]
pub struct TableOptions {
    pub partition_by: Vec<String>,
    pub other_partitions: OtherPartitions,
    pub adds_columns: bool,
}

impl TableOptions {
    /// Whether an overwrite replaces the whole table, and not just the partitions that it has rows for.
    pub fn replace_all(&self) -> bool {
        self.partition_by.is_empty() || self.other_partitions == OtherPartitions::Remove
    }
}

impl Design {
    pub fn new(table: Option<&Snapshot>, source: &Schema, options: &TableOptions) -> Result<Self> {
        let mut fields: Vec<StructField> =
            table.map(|table| table.schema().fields().cloned().collect()).unwrap_or_default();
        for (field, found) in source.fields().iter().zip(places(source, &fields)) {
            match found {
                Some(_) => {}
                None if table.is_none() || options.adds_columns => fields.push(new_column(field)?),
                None => {
                    return Err(Error::user(format!(
                        "it has no column {}; leave that out of the reader's column, or set mergeSchema to add it",
                        field.name()
                    )));
                }
            }
        }
        let spelt = |name: &String| {
            let field = fields.iter().find(|field| field.name().to_lowercase() == name.to_lowercase());
            field
                .map(|field| field.name().clone())
                .ok_or_else(|| Error::user(format!("partitionBy: {name} is not a column")))
        };
        let wanted = options.partition_by.iter().map(spelt).collect::<Result<Vec<_>>>()?;
        let partition_by =
            table.map_or(wanted.clone(), |table| table.table_configuration().logical_partition_columns().to_vec());
        if !wanted.is_empty() && wanted != partition_by {
            return Err(Error::user(format!(
                "it is partitioned by [{}], and partitionBy cannot change that",
                partition_by.join(", ")
            )));
        }
        if fields.is_empty() {
            return Err(Error::user("it cannot be created, since the source has no columns"));
        }
        Ok(Self { schema: StructType::try_new(fields).map_err(error)?, partition_by })
    }

    /// How a source's rows become files. `parquet` is the form of files that are free to take any columns.
    pub fn partitioning(&self, parquet: &Form, source: &Schema) -> Result<Partitioning> {
        let fields: Vec<StructField> = self.schema.fields().cloned().collect();
        let places: Option<Vec<usize>> = places(source, &fields).into_iter().collect();
        let places = places.ok_or_else(|| Error::user("the source's columns have changed since the job began"))?;
        for (_, unfilled) in fields.iter().enumerate().filter(|(place, _)| !places.contains(place)) {
            let has_default = unfilled.metadata.contains_key("CURRENT_DEFAULT");
            if !unfilled.is_nullable() || has_default || self.partition_by.contains(unfilled.name()) {
                return Err(Error::user(format!(
                    "the Delta table needs column {}, which the source lacks",
                    unfilled.name()
                )));
            }
        }
        let declared = places.iter().map(|&place| declare(&fields[place])).collect::<Result<_>>()?;
        let required = fields.iter().map(Field::try_from_kernel).collect::<Result<Fields, _>>().map_err(error)?;
        let format = Arc::new(DeltaOut { parquet: parquet.format.clone(), columns: required.clone() });
        let form = Form { format, declared, reader_lists_no_columns: false, ..parquet.clone() };
        let mut partitioning = Partitioning { spell, ..Partitioning::new(&form, source, &self.partition_by)? };
        for key in &mut partitioning.keys {
            key.field.set_nullable(required[places[key.place]].is_nullable());
        }
        Ok(partitioning)
    }
}

/// The table's column for each of the source's: by name, unless the source has no names.
fn places(source: &Schema, table: &[StructField]) -> Vec<Option<usize>> {
    let is_unnamed = source.fields().iter().any(|field| field.metadata().contains_key(UNNAMED));
    if is_unnamed && source.fields().len() == table.len() {
        return (0..table.len()).map(Some).collect();
    }
    let keys: Vec<Key> = source.fields().iter().map(|field| Key::Name(field.name().clone())).collect();
    places_of(&keys, &table.iter().map(|field| field.name().clone()).collect::<Vec<_>>())
}

fn new_column(field: &Field) -> Result<StructField> {
    if let Some(sign) = field.name().chars().find(|&sign| " ,;{}()\n\t=".contains(sign)) {
        return Err(Error::user(format!(
            "a column's name cannot have {sign:?}, as {:?} does; give it another name in the reader's column",
            field.name()
        )));
    }
    let data_type = nested::map_leaf_types(field.data_type(), &mut |leaf| match leaf {
        DataType::Timestamp(_, Some(_)) => convert::instant_type("UTC"),
        other => nearest_hive_type(other),
    });
    Ok(StructField::nullable(field.name(), DeltaType::try_from_arrow(&data_type).map_err(error)?))
}

fn declare(field: &StructField) -> Result<Declared> {
    if !is_readable(field.data_type()) {
        return Err(Error::user(format!("Drover cannot write column {}, a {}", field.name(), field.data_type())));
    }
    // Spark keeps the length of a varchar here.
    let length = match field.metadata.get("__CHAR_VARCHAR_TYPE_STRING") {
        Some(MetadataValue::String(declared)) => hive_type(declared).and_then(|(_, length)| length),
        _ => None,
    };
    Ok(Declared { name: field.name().clone(), data_type: travelling(field)?.data_type().clone(), length })
}

/// The one spelling that the log is given for a partition's value, from Drover's exact text or any other writer's.
pub fn spell(data_type: &DataType, text: &str) -> Result<String, Reason> {
    let unfit = || refusal(text.as_bytes(), "cannot be the value of a Delta table's partition");
    let Ok(DeltaType::Primitive(kind)) = DeltaType::try_from_arrow(data_type) else { return Err(unfit()) };
    if data_type.is_temporal() && nanoseconds::are_in(&StringArray::from(vec![text])) {
        return Err(unfit());
    }
    let bare = text.strip_suffix("+00").filter(|_| data_type.is_temporal()).unwrap_or(text);
    kind.parse_scalar(bare).and_then(|value| serialize_partition_value(&value)).ok().flatten().ok_or_else(unfit)
}

/// Parquet, with NULL only where the table takes it.
struct DeltaOut {
    parquet: Arc<dyn WriteFormat>,
    columns: Fields,
}

impl WriteFormat for DeltaOut {
    fn extension(&self) -> String {
        self.parquet.extension()
    }

    fn is_text(&self) -> bool {
        false
    }

    fn natural_type(&self, source: &DataType) -> DataType {
        self.parquet.natural_type(source)
    }

    fn encoder(&self, columns: &[Declared], schema: &SchemaRef, rules: &Rules) -> Result<Box<dyn Encoder>> {
        let fields = columns.iter().filter_map(|column| Some(self.columns.find(&column.name)?.1.clone())).collect();
        Ok(Box::new(DeltaEncoder { parquet: self.parquet.encoder(columns, schema, rules)?, fields }))
    }
}

struct DeltaEncoder {
    parquet: Box<dyn Encoder>,
    fields: Fields,
}

fn refuse_nulls(field: &Field, array: &ArrayRef, faults: &mut Faults) {
    if !field.is_nullable() && array.null_count() > 0 {
        for row in (0..array.len()).filter(|&row| array.is_null(row)) {
            faults.add(row, field.name(), format!("the table takes no NULL for {}", field.name()));
        }
    }
}

impl Encoder for DeltaEncoder {
    fn write(&mut self, batch: &RecordBatch, faults: &mut Faults, rejects: &mut Rejects) -> Result<()> {
        for (field, array) in self.fields.iter().zip(batch.columns()) {
            nested::check_all(field, array, faults, &refuse_nulls);
        }
        self.parquet.write(batch, faults, rejects)
    }

    fn finish(&mut self) -> Result<()> {
        self.parquet.finish()
    }

    fn output(&mut self) -> &mut Vec<u8> {
        self.parquet.output()
    }
}
