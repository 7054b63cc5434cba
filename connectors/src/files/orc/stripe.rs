//! Fetches the wanted columns of one stripe, and weighs them before the library unpacks them.

use std::collections::HashMap;
use std::io;

use bytes::Bytes;
use drover_common::{Error, Result};
use orc_rust::reader::ChunkReader;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::schema::RootDataType;
use orc_rust::stripe::{Stripe, StripeMetadata};

use super::messages::{DIRECT_V2, StreamKind, StripeFooter};
use super::tail::{Tail, damaged, stored};
use crate::files::limits;
use crate::files::store::{Input, read_error};

/// What a value takes in memory at least, however well it is packed.
const VALUE_BYTES: u64 = 8;

pub struct Fetched {
    /// It counts its timestamps as if the writer's zone were UTC.
    pub stripe: Stripe,
    pub writer_zone: Option<String>,
    /// The bytes that a row takes in memory: as a rule, and if it has the longest texts of every dictionary.
    pub usual_row: u64,
    pub worst_row: u64,
}

/// The pieces of the file that the library will ask for, by their start and length.
#[derive(Default)]
struct Pieces(HashMap<(u64, u64), Bytes>);

pub fn fetch(
    file: &Input,
    tail: &Tail,
    metadata: &FileMetadata,
    wanted: &RootDataType,
    place: &StripeMetadata,
) -> Result<Fetched> {
    let read = |start: u64, length: u64| file.read(start..start.saturating_add(length)).map_err(read_error);
    limits::check_footer(place.footer_length())?;
    let mut footer: StripeFooter = tail.blocks.message(read(place.footer_offset(), place.footer_length())?)?;
    let rows = place.number_of_rows().max(1);
    let (mut pieces, mut start) = (Pieces::default(), place.offset());
    let (mut packed, mut held, mut data_bytes, mut usual_entries, mut longest_entries) = (0, 0_u64, 0_u64, 0, 0);
    for stream in &footer.streams {
        let end = start.checked_add(stream.length).filter(|&end| end <= place.footer_offset());
        let end = end.ok_or_else(|| damaged("a stream lies outside its stripe"))?;
        if wanted.contains_column_index(stream.column as usize) {
            // The indexes come first, and are of no use when all rows are read.
            let is_index = end <= place.offset().saturating_add(place.index_length());
            let bytes = if is_index { Bytes::new() } else { read(start, stream.length)? };
            let (unpacked, largest_block) = tail.blocks.measure(&bytes)?;
            packed += stream.length;
            if stream.kind == StreamKind::DictionaryData as u32 {
                let entries = footer.columns.get(stream.column as usize).and_then(|column| column.dictionary_size);
                let entries = u64::from(entries.unwrap_or(0)).max(1);
                held = held.saturating_add(unpacked + entries * VALUE_BYTES);
                usual_entries += unpacked / entries;
                // Nothing but the lengths themselves tells how uneven the texts are.
                longest_entries += unpacked / entries.isqrt();
            } else {
                (held, data_bytes) = (held.saturating_add(largest_block), data_bytes.saturating_add(unpacked));
            }
            pieces.0.insert((start, stream.length), bytes);
        }
        start = end;
    }
    let values = values_per_row(tail, wanted);
    let usual_row = (data_bytes / rows + usual_entries).max(values.saturating_mul(VALUE_BYTES));
    limits::check_unpacked(held.max(usual_row), packed)?;

    let writer_zone = Some(std::mem::replace(&mut footer.writer_timezone, "UTC".to_owned()));
    // Java names the wrong encoding for these.
    for (column, _) in
        footer.columns.iter_mut().zip(&tail.footer.types).filter(|(_, kind)| tail.is_stored_as_integer(kind))
    {
        column.kind = DIRECT_V2;
    }
    let rewritten = stored(&footer, tail.blocks.compression.is_some());
    pieces.0.insert((place.footer_offset(), place.footer_length()), rewritten.into());
    let stripe = Stripe::new(&mut pieces, metadata, wanted, place).map_err(read_error)?;
    let writer_zone = writer_zone.filter(|name| !name.is_empty());
    Ok(Fetched { stripe, writer_zone, usual_row, worst_row: usual_row.max(longest_entries) })
}

/// A list counts as its items, by the file's statistics.
fn values_per_row(tail: &Tail, wanted: &RootDataType) -> u64 {
    let counts = tail
        .footer
        .statistics
        .iter()
        .enumerate()
        .filter(|(column, _)| *column > 0 && wanted.contains_column_index(*column));
    let values = counts.fold(0_u64, |sum, (_, statistics)| sum.saturating_add(statistics.number_of_values));
    (values / tail.footer.number_of_rows.max(1)).max(wanted.children().len() as u64)
}

impl ChunkReader for Pieces {
    type T = io::Empty;

    fn len(&self) -> u64 {
        u64::MAX
    }

    fn get_read(&self, _start: u64) -> io::Result<io::Empty> {
        Err(io::Error::other(Error::internal("ORC is read in pieces")))
    }

    fn get_bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        self.0
            .get(&(start, length))
            .cloned()
            .ok_or_else(|| io::Error::other(Error::internal("a stream was not fetched")))
    }
}
