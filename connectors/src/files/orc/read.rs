//! Reads ORC, with the wanted columns of one stripe in memory at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Field, Fields, Int64Type, Schema, SchemaRef};
use drover_common::{Error, Result};
use drover_connector_api::BatchLimit;
use drover_connector_api::convert::{self, Zone, nested};
use orc_rust::array_decoder::NaiveStripeDecoder;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::schema::RootDataType;
use orc_rust::{ArrowSchemaOptions, TimestampPrecision};

use super::columns::EPOCH_SECONDS;
use super::messages::{JAVA_WRITER, JULIAN_THEN_GREGORIAN};
use super::tail::Tail;
use super::{stripe, types};
use crate::files::format::{Decoded, Decoder, Part, Projection, ReadFormat, batch_rows, decoded, group_units, project};
use crate::files::moments::{self, JavaZone};
use crate::files::store::{Input, read_error};

const SECOND: i128 = 1_000_000_000;

pub struct OrcIn {
    /// The text that stands for NULL.
    pub null: Option<String>,
}

impl ReadFormat for OrcIn {
    fn parts(&self, file: &Input, bytes: u64) -> Result<Vec<Part>> {
        let stripes = Tail::read(file)?.footer.stripes;
        Ok(group_units(stripes.iter().map(|stripe| (stripe.data_length, stripe.number_of_rows)), bytes))
    }

    fn decoder(&self, file: &Input, part: Part, projection: Projection) -> Result<Option<Box<dyn Decoder>>> {
        let tail = Tail::read(file)?;
        let (footer, metadata) = (&tail.footer, tail.metadata()?);
        let names = footer.types[0].field_names.clone();
        // Hive and Spark leave such a file for an empty bucket.
        if names.is_empty() {
            return Ok(None);
        }
        if names.iter().take(2).eq(["operation", "originalTransaction"]) {
            return Err(Error::user("the file belongs to a transactional Hive table; copy it to a plain table first"));
        }
        let root = metadata.root_data_type();
        // In nanoseconds, a date such as 9999-12-31 would overflow.
        let options = ArrowSchemaOptions::new().with_timestamp_precision(TimestampPrecision::Microsecond);
        let schema = root.create_arrow_schema_with_options(&Default::default(), options);
        let tops = &footer.types[0].subtypes;
        let all = schema.fields().iter().zip(tops);
        let all: Fields = all.map(|(field, &top)| types::meant(field, &footer.types, top as usize)).collect();
        let (places, fields) = project(&all, projection)?;
        let fields: Fields = fields.iter().map(|field| moments::with_nanoseconds(Field::clone(field))).collect();
        let stored = places.iter().map(|&place| schema.field(place));
        let stored =
            stored.map(|field| Field::new(field.name(), types::with_whole_timestamps(field.data_type()), true));
        let leaves: Vec<usize> =
            places.iter().flat_map(|&place| types::leaves(&footer.types, tops[place] as usize)).collect();
        leaves.iter().try_for_each(|&leaf| types::refuse_long_decimals(footer, leaf))?;
        let is_java = footer.writer.is_none_or(|writer| writer == JAVA_WRITER);
        let may_be_negative = |&leaf: &usize| {
            let times = footer.statistics.get(leaf).and_then(|column| column.timestamps.as_ref());
            !is_java
                && times.is_some_and(|times| times.minimum.into_iter().chain(times.minimum_utc).any(|least| least < 0))
        };
        let mask =
            ProjectionMask::roots(root, places.iter().map(|&place| root.children()[place].data_type().column_index()));
        Ok(Some(Box::new(OrcDecoder {
            file: file.clone(),
            names,
            fields,
            stored: Arc::new(Schema::new(stored.collect::<Fields>())),
            may_have_negative_fractions: leaves.iter().map(may_be_negative).collect(),
            null: self.null.clone(),
            wanted: root.project(&mask),
            is_java,
            has_old_calendar: footer.calendar == JULIAN_THEN_GREGORIAN || (footer.calendar == 0 && is_java),
            stripes: part.start as usize..part.end as usize,
            zone: JavaZone::new(Zone::utc()),
            reader: None,
            metadata,
            tail,
        })))
    }
}

struct OrcDecoder {
    file: Input,
    tail: Tail,
    metadata: FileMetadata,
    names: Vec<String>,
    fields: Fields,
    /// The same columns, as the library is to give them.
    stored: SchemaRef,
    wanted: RootDataType,
    /// For each leaf of the columns.
    may_have_negative_fractions: Vec<bool>,
    null: Option<String>,
    is_java: bool,
    has_old_calendar: bool,
    /// Those that are still to be opened.
    stripes: Range<usize>,
    /// The open stripe, and the zone of its writer.
    reader: Option<NaiveStripeDecoder>,
    zone: JavaZone,
}

impl OrcDecoder {
    fn open(&mut self, stripe: usize, limit: BatchLimit) -> Result<()> {
        let place = &self.metadata.stripe_metadatas()[stripe];
        let fetched = stripe::fetch(&self.file, &self.tail, &self.metadata, &self.wanted, place)?;
        let has_clocks =
            self.fields.iter().any(|field| nested::leaf_types(field.data_type()).contains(&&convert::WALL_CLOCK));
        self.zone = JavaZone::named(fetched.writer_zone.as_deref().filter(|_| has_clocks).unwrap_or("UTC"))?;
        let rows = batch_rows(limit, fetched.usual_row, fetched.worst_row);
        self.reader = Some(NaiveStripeDecoder::new(fetched.stripe, self.stored.clone(), rows).map_err(read_error)?);
        Ok(())
    }

    fn meant(&self, leaf: usize, values: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
        match (values.data_type(), wanted) {
            (DataType::Decimal128(..), DataType::Timestamp(_, zone)) => {
                // pyarrow stores such a time with negative nanoseconds. The library takes those for a number near a
                // power of two, and all that shows of it is that it is no whole number of microseconds.
                let mut nanos = values.as_primitive::<Decimal128Type>().iter().flatten();
                if self.may_have_negative_fractions[leaf] && nanos.any(|nanos| nanos % 1000 != 0) {
                    let owners = self
                        .fields
                        .iter()
                        .flat_map(|field| vec![field.name(); nested::leaf_types(field.data_type()).len()]);
                    return Err(Error::user(format!(
                        "column {} has fractions of seconds before 1970 that Drover cannot read with certainty; \
                         convert the file to Parquet",
                        owners.collect::<Vec<_>>()[leaf]
                    )));
                }
                self.timestamps(values, zone.clone())
            }
            (DataType::Int64, DataType::Decimal128(..)) => {
                let unscaled = values.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(i128::from);
                Ok(Arc::new(unscaled.with_data_type(wanted.clone())))
            }
            (DataType::Date32, _) if self.has_old_calendar => moments::gregorian_dates(values),
            _ => Ok(values.clone()),
        }
    }

    /// A clock's time is stored as the instant at which the writer's clocks showed it, counted from their 2015.
    fn timestamps(&self, values: &ArrayRef, instant_zone: Option<Arc<str>>) -> Result<ArrayRef> {
        let (values, is_instant) = (values.as_primitive::<Decimal128Type>(), instant_zone.is_some());
        let epoch_offset = self.zone.rules.offset_of_clock(EPOCH_SECONDS).filter(|_| !is_instant).unwrap_or(0);
        moments::timestamps(values.len(), values.nulls(), instant_zone, |row| {
            let seconds = i64::try_from(values.value(row).div_euclid(SECOND)).map_err(|_| moments::out_of_range())?;
            let nanos = values.value(row).rem_euclid(SECOND) as i64;
            // Before 1970, a time with milliseconds is stored a second late. The library has mended that as if in UTC.
            let lateness = |seconds: i64| i64::from(seconds < 0 && nanos >= 1_000_000);
            let stored = (seconds + lateness(seconds)).saturating_sub(epoch_offset.into());
            let instant = stored.saturating_sub(lateness(stored));
            let clock = match (is_instant, self.is_java) {
                (true, _) => instant,
                (false, true) => self.zone.clock_at(instant),
                (false, false) => instant.saturating_add(self.zone.rules.offset_at(instant).into()),
            };
            Ok((if self.has_old_calendar { moments::gregorian_clock(clock)? } else { clock }, nanos))
        })
    }
}

impl Decoder for OrcDecoder {
    fn names(&self) -> Vec<String> {
        self.names.clone()
    }

    fn fields(&self) -> Fields {
        self.fields.clone()
    }

    fn next(&mut self, limit: BatchLimit) -> Result<Option<Decoded>> {
        loop {
            if let Some(batch) = self.reader.as_mut().and_then(Iterator::next).transpose().map_err(read_error)? {
                let columns = batch.columns().iter().map(types::without_unions).collect::<Result<Vec<_>>>()?;
                let meant = |leaf: usize, values: &ArrayRef, wanted: &DataType| self.meant(leaf, values, wanted);
                return decoded(&columns, &self.fields, self.null.as_deref(), meant).map(Some);
            }
            self.reader = None;
            let Some(stripe) = self.stripes.next() else { return Ok(None) };
            self.open(stripe, limit)?;
        }
    }
}
