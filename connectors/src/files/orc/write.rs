//! Writes ORC, one stripe in memory at a time.

use std::io::Write;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, SchemaRef};
use drover_common::{Error, Params, Result};
use drover_connector_api::Rejects;
use drover_connector_api::convert::{self, Faults, Rules, nested, type_name};
use prost::Message;

use super::columns::{Column, unstorable_times};
use super::messages::{
    ColumnEncoding, Footer, MAGIC, PROLEPTIC_GREGORIAN, PostScript, Stream, StripeFooter, StripeInformation,
};
use crate::files::declared::{Declared, Length, nearest_hive_type};
use crate::files::format::{Encoder, ReadFormat, WriteFormat};

const STRIPE_BYTES: usize = 64 * 1024 * 1024;
const BLOCK_BYTES: usize = 256 * 1024;
/// Hive 2 fails on any later one.
const WRITER_VERSION: u32 = 4;

#[derive(Clone, Copy)]
enum Codec {
    None = 0,
    Zlib = 1,
    Snappy = 2,
}

pub struct OrcOut(Codec);

impl OrcOut {
    pub fn new(params: &Params) -> Self {
        let choices = [("none", Codec::None), ("snappy", Codec::Snappy), ("zlib", Codec::Zlib)];
        Self(params.choice("compress", &choices).unwrap_or(Codec::None))
    }
}

impl WriteFormat for OrcOut {
    fn extension(&self) -> String {
        String::new()
    }

    fn is_text(&self) -> bool {
        false
    }

    fn takes_nanoseconds(&self) -> bool {
        true
    }

    fn typed_reader(&self) -> Option<Box<dyn ReadFormat>> {
        Some(Box::new(super::OrcIn { null: None }))
    }

    fn natural_type(&self, source: &DataType) -> DataType {
        nearest_hive_type(source)
    }

    fn encoder(&self, declared: &[Declared], schema: &SchemaRef, _rules: &Rules) -> Result<Box<dyn Encoder>> {
        let mut columns = Vec::from_iter(Column::new(&DataType::Struct(Default::default()), None));
        for Declared { name, data_type, length } in declared {
            let refusal = || Error::user(format!("column {name} is {}, which ORC cannot hold", type_name(data_type)));
            columns[0].description.field_names.push(name.clone());
            add_child(&mut columns, 0, data_type, *length).ok_or_else(refusal)?;
        }
        let (output, offset, schema) = (MAGIC.into(), MAGIC.len() as u64, schema.clone());
        Ok(Box::new(OrcEncoder { codec: self.0, schema, columns, rows: 0, stripes: Vec::new(), output, offset }))
    }
}

/// ORC numbers its columns depth first: the row, then each column followed by all that lies within it.
fn add_child(columns: &mut Vec<Column>, parent: usize, data_type: &DataType, length: Option<Length>) -> Option<()> {
    let place = columns.len();
    columns[parent].description.subtypes.push(place as u32);
    columns.push(Column::new(data_type, length)?);
    nested::child_fields(data_type).iter().try_for_each(|child| add_child(columns, place, child.data_type(), None))
}

struct OrcEncoder {
    codec: Codec,
    schema: SchemaRef,
    columns: Vec<Column>,
    /// In the current stripe.
    rows: u64,
    stripes: Vec<StripeInformation>,
    output: Vec<u8>,
    /// The length of the file so far.
    offset: u64,
}

impl OrcEncoder {
    /// Appends a stream or message, and returns its length in the file.
    fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        let start = self.output.len();
        for block in bytes.chunks(BLOCK_BYTES) {
            let compressed = match self.codec {
                Codec::None => {
                    self.output.extend_from_slice(block);
                    continue;
                }
                Codec::Snappy => snap::raw::Encoder::new().compress_vec(block).map_err(Error::internal)?,
                Codec::Zlib => {
                    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
                    encoder.write_all(block).and_then(|()| encoder.finish()).map_err(Error::internal)?
                }
            };
            // A block starts with its length, and whether it was better left as it is.
            let (stored, is_original) = if compressed.len() < block.len() { (&compressed[..], 0) } else { (block, 1) };
            self.output.extend_from_slice(&(stored.len() * 2 + is_original).to_le_bytes()[..3]);
            self.output.extend_from_slice(stored);
        }
        let length = (self.output.len() - start) as u64;
        self.offset += length;
        Ok(length)
    }

    fn push_children(&mut self, parent: usize, children: &[ArrayRef]) -> Result<()> {
        for (place, array) in self.columns[parent].description.subtypes.clone().into_iter().zip(children) {
            let within = self.columns[place as usize].push(array)?;
            self.push_children(place as usize, &within)?;
        }
        Ok(())
    }

    fn end_stripe(&mut self) -> Result<()> {
        if self.rows == 0 {
            return Ok(());
        }
        let (offset, mut streams) = (self.offset, Vec::new());
        for column in 0..self.columns.len() {
            for (kind, bytes) in self.columns[column].take_streams() {
                streams.push(Stream { kind: kind as u32, column: column as u32, length: self.append(&bytes)? });
            }
        }
        let data_length = self.offset - offset;
        // A reader shows a timestamp as the writer's clock did, and no hour is missing from this zone's clocks.
        let (columns, writer_timezone) = (vec![ColumnEncoding::default(); self.columns.len()], "UTC".to_owned());
        let footer_length = self.append(&StripeFooter { streams, columns, writer_timezone }.encode_to_vec())?;
        let number_of_rows = std::mem::take(&mut self.rows);
        self.columns[0].statistics.number_of_values += number_of_rows;
        self.stripes.push(StripeInformation { offset, index_length: 0, data_length, footer_length, number_of_rows });
        Ok(())
    }
}

fn refuse_unstorable_times(field: &Field, array: &ArrayRef, faults: &mut Faults) {
    if *field.data_type() == convert::WALL_CLOCK {
        for row in unstorable_times(array) {
            faults.add(row, field.name(), "ORC cannot hold a fraction of the second 1969-12-31 23:59:59");
        }
    }
}

impl Encoder for OrcEncoder {
    fn write(&mut self, batch: &RecordBatch, faults: &mut Faults, _rejects: &mut Rejects) -> Result<()> {
        for (field, array) in self.schema.fields().iter().zip(batch.columns()) {
            nested::check_all(field, array, faults, &refuse_unstorable_times);
        }
        let batch = faults.drop_from(batch)?;
        self.push_children(0, batch.columns())?;
        self.rows += batch.num_rows() as u64;
        if self.columns.iter().map(Column::bytes).sum::<usize>() >= STRIPE_BYTES { self.end_stripe() } else { Ok(()) }
    }

    fn finish(&mut self) -> Result<()> {
        self.end_stripe()?;
        let footer = Footer {
            header_length: MAGIC.len() as u64,
            content_length: self.offset,
            stripes: std::mem::take(&mut self.stripes),
            types: self.columns.iter().map(|column| column.description.clone()).collect(),
            number_of_rows: self.columns[0].statistics.number_of_values,
            statistics: self.columns.iter().map(|column| column.statistics.clone()).collect(),
            row_index_stride: 0,
            writer: None,
            encryption: None,
            calendar: PROLEPTIC_GREGORIAN,
        };
        let script = PostScript {
            footer_length: self.append(&footer.encode_to_vec())?,
            compression: self.codec as u32,
            compression_block_size: BLOCK_BYTES as u64,
            version: vec![0, 12],
            metadata_length: 0,
            writer_version: WRITER_VERSION,
            magic: MAGIC.to_owned(),
        };
        self.output.extend(script.encode_to_vec());
        self.output.push(script.encoded_len() as u8);
        Ok(())
    }

    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }
}
