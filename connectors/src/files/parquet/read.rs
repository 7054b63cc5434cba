//! Reads Parquet, with the wanted columns of one row group in memory at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use bytes::Bytes;
use drover_common::{Error, Result};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::basic::Type as Physical;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder, RowGroupMetaData};

use crate::BatchLimit;
use crate::files::format::{Decoded, Decoder, Part, Projection, ReadFormat, decoded, group_units, project};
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

/// Takes the types from Parquet's own schema, whatever its writer noted beside it.
fn with_types(footer: ParquetMetaData) -> Result<ArrowReaderMetadata> {
    let (footer, options) = (Arc::new(footer), ArrowReaderOptions::new().with_skip_arrow_metadata(true));
    let plain = ArrowReaderMetadata::try_new(footer.clone(), options.clone()).map_err(read_error)?;
    let stored = footer.file_metadata().schema_descr();
    let int96_leaves = (0..stored.num_columns()).filter(|&leaf| stored.column(leaf).physical_type() == Physical::INT96);
    let int96_columns: Vec<usize> = int96_leaves.map(|leaf| stored.get_column_root_idx(leaf)).collect();
    if int96_columns.is_empty() {
        return Ok(plain);
    }
    // As Hive has it: Java writers turn an INT96 to UTC, and others leave the clock as it is.
    let is_instant = footer.file_metadata().created_by().is_some_and(|writer| writer.starts_with("parquet-mr"));
    // In nanoseconds, a date such as 9999-12-31 would overflow.
    let timestamp = DataType::Timestamp(TimeUnit::Microsecond, is_instant.then(|| "UTC".into()));
    let retype = |(place, field): (usize, &Arc<Field>)| match field.data_type() {
        DataType::Timestamp(..) if int96_columns.contains(&place) => {
            Field::clone(field).with_data_type(timestamp.clone())
        }
        DataType::List(item) if int96_columns.contains(&place) && !item.data_type().is_nested() => {
            let item = Field::clone(item).with_data_type(timestamp.clone());
            Field::clone(field).with_data_type(DataType::List(Arc::new(item)))
        }
        _ => Field::clone(field),
    };
    let schema = Schema::new(plain.schema().fields().iter().enumerate().map(retype).collect::<Fields>());
    ArrowReaderMetadata::try_new(footer, options.with_schema(Arc::new(schema))).map_err(read_error)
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
        let metadata = with_types(footer(file)?)?;
        let (places, fields) = project(metadata.schema().fields(), projection)?;
        let groups: Vec<usize> = (part.start as usize..part.end as usize).collect();
        let widest = groups.iter().map(|&group| bytes_per_row(metadata.metadata().row_group(group))).max();
        let mask = ProjectionMask::roots(metadata.parquet_schema(), places);
        let builder =
            ParquetPushDecoderBuilder::new_with_metadata(metadata).with_row_groups(groups).with_projection(mask);
        let bytes_per_row = widest.unwrap_or(1);
        Ok(Some(Box::new(ParquetDecoder {
            file: file.clone(),
            fields,
            bytes_per_row,
            builder: Some(builder),
            decoder: None,
        })))
    }
}

struct ParquetDecoder {
    file: Input,
    fields: Fields,
    bytes_per_row: usize,
    /// It waits for the first call, which tells the size of a batch.
    builder: Option<ParquetPushDecoderBuilder>,
    decoder: Option<ParquetPushDecoder>,
}

impl Decoder for ParquetDecoder {
    fn fields(&self) -> Fields {
        self.fields.clone()
    }

    fn next(&mut self, limit: BatchLimit) -> Result<Option<Decoded>> {
        if let Some(builder) = self.builder.take() {
            let rows = (limit.bytes / self.bytes_per_row).min(limit.rows).max(1);
            self.decoder = Some(builder.with_batch_size(rows).build().map_err(read_error)?);
        }
        while let Some(decoder) = &mut self.decoder {
            match decoder.try_decode().map_err(read_error)? {
                DecodeResult::NeedsData(ranges) => {
                    decoder.push_ranges(ranges.clone(), fetch(&self.file, &ranges)?).map_err(read_error)?;
                }
                DecodeResult::Data(batch) => return decoded(&batch, &self.fields).map(Some),
                DecodeResult::Finished => self.decoder = None,
            }
        }
        Ok(None)
    }
}
