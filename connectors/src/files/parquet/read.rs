//! Reads Parquet, with the wanted columns of one row group in memory at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType};
use bytes::Bytes;
use drover_common::{Error, Result};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::basic::Type as Physical;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder, RowGroupMetaData};

use crate::BatchLimit;
use crate::files::format::{
    Decoded, Decoder, Part, Projection, ReadFormat, decoded, group_units, project, with_nanoseconds,
};
use crate::files::store::{Input, read_error};

pub struct ParquetIn;

fn fetch(file: &Input, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
    ranges.iter().map(|range| file.read(range.clone()).map_err(read_error)).collect()
}

fn footer(file: &Input) -> Result<ParquetMetaData> {
    let unreadable = |error| Error::user(format!("this is not a whole Parquet file: {error}"));
    let decoder = ParquetMetaDataPushDecoder::try_new(file.size()).map_err(unreadable)?;
    let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Skip);
    loop {
        match decoder.try_decode().map_err(unreadable)? {
            DecodeResult::NeedsData(ranges) => {
                decoder.push_ranges(ranges.clone(), fetch(file, &ranges)?).map_err(unreadable)?;
            }
            DecodeResult::Data(metadata) => return Ok(metadata),
            DecodeResult::Finished => return Err(Error::internal("a Parquet footer was read twice")),
        }
    }
}

/// The places of the columns that are, or are lists of, INT96.
fn int96_columns(footer: &ParquetMetaData) -> Vec<usize> {
    let stored = footer.file_metadata().schema_descr();
    let leaves = (0..stored.num_columns()).filter(|&leaf| stored.column(leaf).physical_type() == Physical::INT96);
    leaves.map(|leaf| stored.get_column_root_idx(leaf)).collect()
}

/// Takes the types from Parquet's own schema, whatever its writer noted beside it. An INT96 is read in `unit`.
fn with_types(footer: &Arc<ParquetMetaData>, unit: TimeUnit) -> Result<ArrowReaderMetadata> {
    let (int96, options) = (int96_columns(footer), ArrowReaderOptions::new().with_skip_arrow_metadata(true));
    let plain = ArrowReaderMetadata::try_new(footer.clone(), options.clone()).map_err(read_error)?;
    if int96.is_empty() {
        return Ok(plain);
    }
    // As Hive has it: Java writers turn an INT96 to UTC, and others leave the clock as it is.
    let is_instant = footer.file_metadata().created_by().is_some_and(|writer| writer.starts_with("parquet-mr"));
    let timestamp = DataType::Timestamp(unit, is_instant.then(|| "UTC".into()));
    let retype = |(place, field): (usize, &Arc<Field>)| match field.data_type() {
        DataType::Timestamp(..) if int96.contains(&place) => Field::clone(field).with_data_type(timestamp.clone()),
        DataType::List(item) if int96.contains(&place) && !item.data_type().is_nested() => {
            let item = Field::clone(item).with_data_type(timestamp.clone());
            Field::clone(field).with_data_type(DataType::List(Arc::new(item)))
        }
        _ => Field::clone(field),
    };
    let schema = Schema::new(plain.schema().fields().iter().enumerate().map(retype).collect::<Fields>());
    ArrowReaderMetadata::try_new(footer.clone(), options.with_schema(Arc::new(schema))).map_err(read_error)
}

/// A dictionary makes a column far smaller in the file than in memory.
fn bytes_per_row(group: &RowGroupMetaData) -> usize {
    let columns = group.columns().iter();
    let bytes =
        columns.map(|column| column.uncompressed_size().max(column.unencoded_byte_array_data_bytes().unwrap_or(0)));
    (bytes.sum::<i64>() / group.num_rows().max(1)).max(4 * group.num_columns() as i64).max(1) as usize
}

impl ReadFormat for ParquetIn {
    fn parts(&self, file: &Input, bytes: u64) -> Result<Vec<Part>> {
        let footer = footer(file)?;
        let groups = footer.row_groups().iter().map(|group| (group.compressed_size() as u64, group.num_rows() as u64));
        Ok(group_units(groups, bytes))
    }

    fn decoder(&self, file: &Input, part: Part, projection: Projection) -> Result<Option<Box<dyn Decoder>>> {
        let footer = Arc::new(footer(file)?);
        let metadata = with_types(&footer, TimeUnit::Microsecond)?;
        let (places, fields) = project(metadata.schema().fields(), projection)?;
        let groups: Vec<usize> = (part.start as usize..part.end as usize).collect();
        let bytes_per_row = groups.iter().map(|&group| bytes_per_row(footer.row_group(group))).max().unwrap_or(1);
        let scan = |metadata: ArrowReaderMetadata, places: Vec<usize>| {
            let mask = ProjectionMask::roots(metadata.parquet_schema(), places);
            let builder = ParquetPushDecoderBuilder::new_with_metadata(metadata);
            Scan { builder: Some(builder.with_row_groups(groups.clone()).with_projection(mask)), decoder: None }
        };
        let stored_as_int96 = int96_columns(&footer);
        let is_int96 =
            |&column: &usize| stored_as_int96.contains(&places[column]) && !fields[column].data_type().is_nested();
        let int96: Vec<usize> = (0..places.len()).filter(is_int96).collect();
        let nanoseconds =
            scan(with_types(&footer, TimeUnit::Nanosecond)?, int96.iter().map(|&column| places[column]).collect());
        let all = scan(metadata, places);
        Ok(Some(Box::new(ParquetDecoder { file: file.clone(), fields, bytes_per_row, all, int96, nanoseconds })))
    }
}

/// A pass over some columns.
struct Scan {
    /// It waits for the first call, which tells the size of a batch.
    builder: Option<ParquetPushDecoderBuilder>,
    decoder: Option<ParquetPushDecoder>,
}

impl Scan {
    fn next(&mut self, file: &Input, rows: usize) -> Result<Option<RecordBatch>> {
        if let Some(builder) = self.builder.take() {
            self.decoder = Some(builder.with_batch_size(rows).build().map_err(read_error)?);
        }
        while let Some(decoder) = &mut self.decoder {
            match decoder.try_decode().map_err(read_error)? {
                DecodeResult::NeedsData(ranges) => {
                    decoder.push_ranges(ranges.clone(), fetch(file, &ranges)?).map_err(read_error)?;
                }
                DecodeResult::Data(batch) => return Ok(Some(batch)),
                DecodeResult::Finished => self.decoder = None,
            }
        }
        Ok(None)
    }
}

struct ParquetDecoder {
    file: Input,
    fields: Fields,
    bytes_per_row: usize,
    all: Scan,
    /// The library cuts an INT96 in microseconds, and wraps it around in nanoseconds. The two together are exact.
    int96: Vec<usize>,
    nanoseconds: Scan,
}

impl Decoder for ParquetDecoder {
    fn fields(&self) -> Fields {
        self.fields.clone()
    }

    fn next(&mut self, limit: BatchLimit) -> Result<Option<Decoded>> {
        let rows = (limit.bytes / self.bytes_per_row).min(limit.rows).max(1);
        let Some(batch) = self.all.next(&self.file, rows)? else { return Ok(None) };
        let mut columns = batch.columns().to_vec();
        if !self.int96.is_empty() {
            let again = self.nanoseconds.next(&self.file, rows)?.filter(|again| again.num_rows() == batch.num_rows());
            let again = again.ok_or_else(|| Error::internal("two passes over a Parquet file differ"))?;
            for (&column, nanos) in self.int96.iter().zip(again.columns()) {
                let micros = batch.column(column).as_primitive::<TimestampMicrosecondType>();
                let nanos = nanos.as_primitive::<TimestampNanosecondType>();
                let beyond = |row| nanos.value(row).wrapping_sub(micros.value(row).wrapping_mul(1000));
                columns[column] = with_nanoseconds(micros.clone(), beyond);
            }
        }
        decoded(&columns, &self.fields).map(Some)
    }
}
