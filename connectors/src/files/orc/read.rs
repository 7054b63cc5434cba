//! Reads ORC, with the wanted columns of one stripe in memory at a time.

use std::io;
use std::sync::Arc;

use arrow::array::{AsArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Decimal128Type, Fields, Schema};
use bytes::Bytes;
use drover_common::{Error, Result};
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::ChunkReader;
use orc_rust::statistics::TypeStatistics;
use orc_rust::stripe::StripeMetadata;
use orc_rust::{ArrowReader, ArrowReaderBuilder, TimestampPrecision};

use crate::BatchLimit;
use crate::files::format::{
    Decoded, Decoder, Part, Projection, ReadFormat, decoded, group_units, project, with_nanoseconds,
};
use crate::files::store::{Input, Stream, read_error};

/// A stripe tells only its compressed size.
const LIKELY_COMPRESSION: u64 = 4;

/// The type in which the library gives a timestamp whole.
const NANOSECONDS: DataType = DataType::Decimal128(38, 9);

pub struct OrcIn;

struct Chunks(Input);

impl ChunkReader for Chunks {
    type T = Stream;

    fn len(&self) -> u64 {
        self.0.size()
    }

    fn get_read(&self, start: u64) -> io::Result<Stream> {
        Ok(self.0.stream(start..self.0.size()))
    }

    fn get_bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        self.0.read(start..start.saturating_add(length))
    }
}

fn open(file: &Input) -> Result<ArrowReaderBuilder<Chunks>> {
    if !file.read(0..file.size().min(3)).map_err(read_error)?.starts_with(b"ORC") {
        return Err(Error::user("this is not an ORC file; check fileType"));
    }
    let builder = ArrowReaderBuilder::try_new(Chunks(file.clone())).map_err(read_error)?;
    // In nanoseconds, a date such as 9999-12-31 would overflow.
    Ok(builder.with_timestamp_precision(TimestampPrecision::Microsecond))
}

impl ReadFormat for OrcIn {
    fn parts(&self, file: &Input, bytes: u64) -> Result<Vec<Part>> {
        let builder = open(file)?;
        let stripes = builder.file_metadata().stripe_metadatas().iter();
        Ok(group_units(stripes.map(|stripe| (stripe.data_length(), stripe.number_of_rows())), bytes))
    }

    fn decoder(&self, file: &Input, part: Part, projection: Projection) -> Result<Option<Box<dyn Decoder>>> {
        let builder = open(file)?;
        let (schema, metadata) = (builder.schema(), builder.file_metadata());
        // Hive and Spark leave such a file for an empty bucket.
        if schema.fields().is_empty() {
            return Ok(None);
        }
        if schema.fields().iter().map(|field| field.name()).take(2).eq(["operation", "originalTransaction"]) {
            return Err(Error::user("the file belongs to a transactional Hive table; copy it to a plain table first"));
        }
        let (places, fields) = project(schema.fields(), projection)?;
        let root = metadata.root_data_type();
        let mask =
            ProjectionMask::roots(root, places.iter().map(|&place| root.children()[place].data_type().column_index()));
        let stripes = &metadata.stripe_metadatas()[part.start as usize..part.end as usize];
        let offset = |stripe: Option<&StripeMetadata>| stripe.map_or(0, |stripe| stripe.offset() as usize);
        let range = offset(stripes.first())..offset(stripes.last()) + 1;
        let width =
            |stripe: &StripeMetadata| LIKELY_COMPRESSION * stripe.data_length() / stripe.number_of_rows().max(1);
        let bytes_per_row = (stripes.iter().map(width).max().unwrap_or(0) as usize).max(8 * fields.len());
        let starts_before_1970 = |&place: &usize| {
            let statistics = metadata.column_file_statistics().get(root.children()[place].data_type().column_index());
            let range = statistics.and_then(|statistics| statistics.type_statistics());
            matches!(range, Some(TypeStatistics::Timestamp { min, min_utc, .. }) if *min.min(min_utc) < 0)
        };
        let before_1970 = places.iter().map(starts_before_1970).collect();
        let stored = |place: &usize| match schema.field(*place) {
            field if matches!(field.data_type(), DataType::Timestamp(..)) => field.clone().with_data_type(NANOSECONDS),
            field => field.clone(),
        };
        let stored = Arc::new(Schema::new(places.iter().map(stored).collect::<Fields>()));
        let builder = Some(builder.with_projection(mask).with_schema(stored).with_file_byte_range(range));
        Ok(Some(Box::new(OrcDecoder { fields, before_1970, bytes_per_row, builder, reader: None })))
    }
}

struct OrcDecoder {
    fields: Fields,
    /// For each column, whether it has timestamps before 1970.
    before_1970: Vec<bool>,
    bytes_per_row: usize,
    /// It waits for the first call, which tells the size of a batch.
    builder: Option<ArrowReaderBuilder<Chunks>>,
    reader: Option<ArrowReader<Chunks>>,
}

impl Decoder for OrcDecoder {
    fn fields(&self) -> Fields {
        self.fields.clone()
    }

    fn next(&mut self, limit: BatchLimit) -> Result<Option<Decoded>> {
        if let Some(builder) = self.builder.take() {
            let rows = (limit.bytes / self.bytes_per_row).min(limit.rows).max(1);
            self.reader = Some(builder.with_batch_size(rows).build());
        }
        let batch = self.reader.as_mut().and_then(Iterator::next).transpose().map_err(read_error)?;
        let Some(batch) = batch else { return Ok(None) };
        let columns = batch.columns().iter().zip(&self.fields).zip(&self.before_1970);
        let columns = columns.map(|((array, field), &before_1970)| match field.data_type() {
            DataType::Timestamp(_, zone) => {
                let nanos = array.as_primitive::<Decimal128Type>();
                // pyarrow stores such a time with negative nanoseconds. The library takes those for a number
// near a power of two, and all that shows of it is that it is no whole number of microseconds.
if before_1970 && nanos.iter().flatten().any(|nanos| nanos % 1000 != 0) {
    return Err(Error::user(format!("column {} has fractions of seconds before 1970 that Drover cannot read with certainty; convert the file to Parquet", field.name())));
}
let micros = nanos.try_unary(|nanos| i64::try_from(nanos.div_euclid(1000))).map_err(read_error)?;
                let micros = TimestampMicrosecondArray::with_timezone_opt(micros, zone.clone());
                Ok(with_nanoseconds(micros, |row| nanos.value(row).rem_euclid(1000) as i64))
            }
            _ => Ok(array.clone()),
        });
        decoded(&columns.collect::<Result<Vec<_>>>()?, &self.fields).map(Some)
    }
}
