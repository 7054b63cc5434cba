//! Writes Parquet, one row group in memory at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, Time64MicrosecondType, TimeUnit};
use drover_common::{Error, Params, Result};
use drover_connector_api::Rejects;
use drover_connector_api::convert::{self, Faults, Rules, nested};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Type as Physical};
use parquet::data_type::{Int96, Int96Type};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::ColumnDescPtr;

use super::schema::{Audience, file_schema, stored_field};
use super::{encodings, large};
use crate::files::declared::{Declared, nearest_hive_type};
use crate::files::format::{Encoder, ReadFormat, WriteFormat};
use crate::files::moments::{DAY, JULIAN_DAY_OF_1970};
use crate::files::nanoseconds;

/// A row group ends at either size. Large enough for scans, and small enough to share among readers.
const GROUP_ROWS: usize = 512 * 1024;
const GROUP_BYTES: usize = 64 * 1024 * 1024;
/// Batches of wide rows are joined up to either size: each batch costs a call for every column, and the first
/// batch of a group is the sample for its encodings.
const JOINED_ROWS: usize = 512;
const JOINED_BYTES: usize = 2 * 1024 * 1024;
/// A column with more distinct values gains little from a dictionary.
const DICTIONARY_BYTES: usize = 256 * 1024;
const MICROS_PER_DAY: i64 = 86_400_000_000;

pub struct ParquetOut {
    audience: Audience,
    /// With its part of the file's name.
    compression: (Compression, &'static str),
}

impl ParquetOut {
    pub fn new(params: &Params, audience: Audience) -> Self {
        let snappy = (Compression::SNAPPY, ".snappy");
        let choices = [
            ("snappy", snappy),
            ("zstd", (Compression::ZSTD(Default::default()), ".zstd")),
            ("gzip", (Compression::GZIP(Default::default()), ".gz")),
            ("none", (Compression::UNCOMPRESSED, "")),
            ("uncompressed", (Compression::UNCOMPRESSED, "")),
        ];
        if params.text("parquetSchema").is_some() {
            params.refuse("parquetSchema", "is not supported; give the names and types in column");
        }
        Self { audience, compression: params.choice("compress", &choices).unwrap_or(snappy) }
    }
}

impl WriteFormat for ParquetOut {
    fn extension(&self) -> String {
        format!("{}.parquet", self.compression.1)
    }

    fn is_text(&self) -> bool {
        false
    }

    fn takes_nanoseconds(&self) -> bool {
        self.audience == Audience::Hive
    }

    fn typed_reader(&self) -> Option<Box<dyn ReadFormat>> {
        Some(Box::new(super::ParquetIn { null: None, job_zone: None }))
    }

    fn natural_type(&self, source: &DataType) -> DataType {
        if self.audience == Audience::Hive {
            return nearest_hive_type(source);
        }
        nested::map_leaf_types(source, &mut |leaf| match leaf {
            DataType::Null => DataType::Utf8,
            DataType::Timestamp(TimeUnit::Second, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            other => other.clone(),
        })
    }

    fn encoder(&self, columns: &[Declared], schema: &SchemaRef, _rules: &Rules) -> Result<Box<dyn Encoder>> {
        let nests_timestamps = |column: &&Declared| {
            column.data_type.is_nested() && nested::leaf_types(&column.data_type).contains(&&convert::WALL_CLOCK)
        };
        if let Some(column) = columns.iter().filter(|_| self.audience == Audience::Hive).find(nests_timestamps) {
            return Err(Error::user(format!(
                "column {} has timestamps within an array, map or struct; declare them string, write orc, or use \
                 parquetwriter",
                column.name
            )));
        }
        let fields: Fields = schema.fields().iter().map(|field| stored_field(field)).collect();
        let schema = Arc::new(Schema::new(fields));
        let properties = WriterProperties::builder()
            .set_compression(self.compression.0)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_write_batch_size(4096)
            .build();

        let file = file_schema(&schema, self.audience)
            .and_then(|stored| SerializedFileWriter::new(Vec::new(), stored, Arc::new(properties)))
            .map_err(|error| Error::user(format!("Parquet cannot hold the columns: {error}")))?;
        Ok(Box::new(ParquetEncoder {
            file,
            schema,
            columns: Vec::new(),
            rows: 0,
            short: Vec::new(),
            short_size: (0, 0),
        }))
    }
}

enum Column {
    /// With a writer for each of its leaves.
    Arrow(Vec<ArrowColumnWriter>),
    /// The library writes INT96 only from its own values, and only straight into the file.
    Int96 { values: Vec<Int96>, is_present: Vec<i16> },
    /// All that its row group has of the column.
    Huge(ColumnDescPtr, ArrayRef, Compression),
}

impl Column {
    fn write(&mut self, field: &Field, array: &ArrayRef) -> Result<(), ParquetError> {
        match self {
            Self::Arrow(writers) => {
                compute_leaves(field, array)?.iter().zip(writers).try_for_each(|(leaf, writer)| writer.write(leaf))?;
            }
            Self::Int96 { values, is_present } => {
                let moments = nanoseconds::moments(array);
                is_present.extend(moments.iter().map(|moment| i16::from(moment.is_some())));
                values.extend(moments.into_iter().flatten().map(int96));
            }
            Self::Huge(..) => {}
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Arrow(writers) => writers.iter().map(ArrowColumnWriter::memory_size).sum(),
            Self::Int96 { values, .. } => size_of_val(values.as_slice()),
            Self::Huge(..) => GROUP_BYTES,
        }
    }

    fn close(self, group: &mut SerializedRowGroupWriter<Vec<u8>>) -> Result<(), ParquetError> {
        match self {
            Self::Arrow(writers) => {
                writers.into_iter().try_for_each(|writer| writer.close()?.append_to_row_group(group))
            }
            Self::Int96 { values, is_present } => {
                let mut column = group.next_column()?.ok_or(ParquetError::General("a column is missing".into()))?;
                column.typed::<Int96Type>().write_batch(&values, Some(&is_present), None)?;
                column.close()
            }
            Self::Huge(column, array, compression) => large::append(group, column, &array, compression),
        }
    }
}

/// The nanoseconds of the day, and the Julian day.
fn int96((seconds, nanos): (i64, i64)) -> Int96 {
    let nanos = seconds.rem_euclid(DAY) * 1_000_000_000 + nanos;
    let mut value = Int96::new();
    value.set_data(nanos as u32, (nanos >> 32) as u32, (seconds.div_euclid(DAY) + JULIAN_DAY_OF_1970) as u32);
    value
}

struct ParquetEncoder {
    file: SerializedFileWriter<Vec<u8>>,
    schema: SchemaRef,
    columns: Vec<Column>,
    rows: usize,
    /// Batches that wait to be joined, and their rows and bytes.
    short: Vec<RecordBatch>,
    short_size: (usize, usize),
}

impl ParquetEncoder {
    fn start_group(&mut self, sample: &RecordBatch) -> Result<(), ParquetError> {
        let (stored, common) = (self.file.schema_descr(), WriterProperties::clone(self.file.properties()));
        let properties = Arc::new(encodings::choose(common.into_builder(), stored, sample));
        // Column writers take their properties from a file, but their pages can go into any.
        let pattern = SerializedFileWriter::new(std::io::sink(), stored.root_schema_ptr(), properties)?;
        let writers = ArrowRowGroupWriterFactory::new(&pattern, self.schema.clone()).create_column_writers(0)?;
        let mut leaves = writers.into_iter().zip(self.file.schema_descr().columns());
        let columns = sample.columns().iter().map(|array| {
            let count = nested::leaf_types(array.data_type()).len();
            let (writers, stored): (Vec<_>, Vec<_>) = leaves.by_ref().take(count).unzip();
            match stored[..] {
                [leaf] if large::has_huge_value(array) => {
                    Column::Huge(leaf.clone(), array.clone(), self.file.properties().compression(leaf.path()))
                }
                [leaf] if leaf.physical_type() == Physical::INT96 => {
                    Column::Int96 { values: Vec::new(), is_present: Vec::new() }
                }
                _ => Column::Arrow(writers),
            }
        });
        self.columns = columns.collect();
        Ok(())
    }

    fn end_group(&mut self) -> Result<(), ParquetError> {
        if std::mem::take(&mut self.rows) > 0 {
            let mut group = self.file.next_row_group()?;
            self.columns.drain(..).try_for_each(|column| column.close(&mut group))?;
            group.close()?;
        }
        Ok(())
    }

    fn add(&mut self, batch: RecordBatch) -> Result<(), ParquetError> {
        let is_huge = batch.columns().iter().any(large::has_huge_value);
        if is_huge || self.short.last().is_some_and(|last| last.schema_ref() != batch.schema_ref()) {
            self.encode()?;
        }
        if is_huge {
            self.end_group()?;
        }
        let (rows, bytes) = &mut self.short_size;
        (*rows, *bytes) = (*rows + batch.num_rows(), *bytes + batch.get_array_memory_size());
        // Large values gain nothing by being copied together.
        let is_due = *rows >= JOINED_ROWS || *bytes >= JOINED_BYTES || batch.num_rows() < 8;
        self.short.push(batch);
        if is_due { self.encode() } else { Ok(()) }
    }

    fn encode(&mut self) -> Result<(), ParquetError> {
        let (batches, (rows, _)) = (std::mem::take(&mut self.short), std::mem::take(&mut self.short_size));
        let Some(first) = batches.first().filter(|_| rows > 0) else { return Ok(()) };
        let batch = &concat_batches(first.schema_ref(), &batches)?;
        if self.rows == 0 {
            self.start_group(batch)?;
        }
        for ((column, field), array) in self.columns.iter_mut().zip(self.schema.fields()).zip(batch.columns()) {
            column.write(field, array)?;
        }
        self.rows += batch.num_rows();
        if self.rows >= GROUP_ROWS || self.columns.iter().map(Column::bytes).sum::<usize>() >= GROUP_BYTES {
            self.end_group()?;
        }
        Ok(())
    }
}

fn refuse_times_outside_a_day(field: &Field, array: &ArrayRef, faults: &mut Faults) {
    let Some(times) = array.as_primitive_opt::<Time64MicrosecondType>() else { return };
    let is_outside = |micros: i64| !(0..MICROS_PER_DAY).contains(&micros);
    for (row, _) in times.iter().enumerate().filter(|(_, micros)| micros.is_some_and(is_outside)) {
        faults.add(row, field.name(), "a Parquet time lies before 24:00:00; declare the column string");
    }
}

impl Encoder for ParquetEncoder {
    fn write(&mut self, batch: &RecordBatch, faults: &mut Faults, _rejects: &mut Rejects) -> Result<()> {
        for (field, array) in self.schema.fields().iter().zip(batch.columns()) {
            nested::check_all(field, array, faults, &refuse_times_outside_a_day);
        }
        self.add(faults.drop_from(batch)?).map_err(Error::internal)
    }

    fn finish(&mut self) -> Result<()> {
        self.encode()
            .and_then(|()| self.end_group())
            .and_then(|()| self.file.finish())
            .map(drop)
            .map_err(Error::internal)
    }

    fn output(&mut self) -> &mut Vec<u8> {
        self.file.inner_mut()
    }
}
