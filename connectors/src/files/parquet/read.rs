//! Reads Parquet, a row group at a time.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use drover_common::{Error, Result};
use drover_connector_api::BatchLimit;
use drover_connector_api::convert::{self, Zone, nested};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection, RowSelector};
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels, parquet_to_arrow_schema};
use parquet::basic::{Compression, Type as Physical};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::schema::types::SchemaDescriptor;

use super::chunk::Chunk;
use super::footer;
use super::meaning::{Author, Meaning};
use super::schema::with_int96_as_bytes;
use crate::files::format::{Decoded, Decoder, Part, Projection, ReadFormat, batch_rows, decoded, group_units, project};
use crate::files::store::{Input, read_error};
use crate::files::{limits, moments};
use crate::panics;

/// A row group is cut no finer than this. Each slice looks over all its pages' headers, or even fetches it whole.
const SMALLEST_SLICE: u64 = 1 << 20;
const MOST_SLICES: u64 = 16;
const MOST_REMOTE_SLICES: u64 = 4;

pub struct ParquetIn {
    /// The text that stands for NULL.
    pub null: Option<String>,
    pub job_zone: Option<Zone>,
}

/// The file's columns, and the meaning of each of their leaves.
/// The types are those of Parquet's own schema. What a writer noted beside it only tells a duration from a number.
fn columns(file: &FileMetaData) -> Result<(Fields, Vec<Meaning>)> {
    let stored = file.schema_descr();
    let plain = parquet_to_arrow_schema(stored, None).map_err(read_error)?;
    if plain.fields().len() != stored.root_schema().get_fields().len() {
        return Err(Error::user("the file has a struct without fields, which Drover cannot read"));
    }
    let meaning = |physical| if physical == Physical::INT96 { Meaning::Int96 } else { Meaning::AsStored };
    let mut meanings: Vec<Meaning> = stored.columns().iter().map(|leaf| meaning(leaf.physical_type())).collect();
    let noted = panics::catch(|| parquet_to_arrow_schema(stored, file.key_value_metadata()).ok()).ok().flatten();
    noted.as_ref().unwrap_or(&plain).fields().filter_leaves(|leaf, field| {
        if let (DataType::Duration(unit), Some(meaning)) = (field.data_type(), meanings.get_mut(leaf)) {
            *meaning = Meaning::Duration(*unit);
        }
        false
    });
    Ok((plain.fields().clone(), meanings))
}

/// `meanings` are those of the leaves of `fields`.
fn meant(fields: &Fields, meanings: &[Meaning], author: &Author) -> Fields {
    let mut meanings = meanings.iter();
    let meant = |field: &FieldRef| {
        let mut has_int96 = false;
        let mut change = |stored: &DataType| match meanings.next() {
            Some(Meaning::Int96) => {
                has_int96 = true;
                DataType::Timestamp(TimeUnit::Microsecond, author.int96_zone.clone())
            }
            Some(Meaning::Duration(_)) => DataType::Utf8,
            _ => stored.clone(),
        };
        let field = convert::plain_field(field.name(), nested::map_leaf_types(field.data_type(), &mut change));
        if has_int96 { moments::with_nanoseconds(field) } else { field }
    };
    fields.iter().map(meant).collect()
}

/// Cuts a part that is one large row group into runs of rows, so that several channels share it.
fn slices(part: Part, groups: &[RowGroupMetaData], bytes: u64, most: u64) -> Vec<Part> {
    let size = groups.get(part.start as usize).map_or(0, |group| group.compressed_size().unsigned_abs());
    let bytes = bytes.max(SMALLEST_SLICE);
    let count = (size.saturating_add(bytes / 2) / bytes).min(most).min(part.rows);
    if part.end != part.start + 1 || count < 2 {
        return vec![part];
    }
    let bound = |slice: u64| if slice == count { part.rows } else { part.rows / count * slice };
    let slice = |slice: u64| {
        let rows = bound(slice)..bound(slice + 1);
        Part { rows: rows.end - rows.start, slice: Some(rows), ..part.clone() }
    };
    (0..count).map(slice).collect()
}

impl ReadFormat for ParquetIn {
    fn parts(&self, file: &Input, bytes: u64) -> Result<Vec<Part>> {
        let footer = footer::read(file)?;
        let groups = footer.row_groups();
        let most = match groups.len() {
            _ if file.is_local() => MOST_SLICES,
            1 => MOST_REMOTE_SLICES,
            _ => 1,
        };
        let units = groups.iter().map(|group| (group.compressed_size() as u64, group.num_rows() as u64));
        Ok(group_units(units, bytes).into_iter().flat_map(|part| slices(part, groups, bytes, most)).collect())
    }

    fn decoder(&self, file: &Input, part: Part, projection: Projection) -> Result<Option<Box<dyn Decoder>>> {
        let footer = footer::read(file)?;
        let author = Author::of(footer.file_metadata(), self.job_zone.as_ref());
        let (all, meanings) = columns(footer.file_metadata())?;
        let (places, fields) = project(&all, projection)?;
        let stored =
            with_int96_as_bytes(&footer.file_metadata().schema_descr().root_schema_ptr()).map_err(read_error)?;
        let stored = SchemaDescriptor::new(stored);
        let mask = ProjectionMask::roots(&stored, places.iter().copied());
        let leaves: Vec<usize> = (0..stored.num_columns()).filter(|&leaf| mask.leaf_included(leaf)).collect();
        let meanings: Vec<Meaning> = leaves.iter().map(|&leaf| meanings[leaf]).collect();
        let groups = part.start as usize..part.end as usize;
        for group in &footer.row_groups()[groups.clone()] {
            refuse_unreadable(group, &leaves, file)?;
        }
        let earlier: u64 = footer.row_groups()[..groups.start].iter().map(|group| group.num_rows() as u64).sum();
        Ok(Some(Box::new(ParquetDecoder {
            file: file.clone(),
            names: all.iter().map(|field| field.name().clone()).collect(),
            fields: meant(&fields, &meanings, &author),
            meanings,
            rows_before: earlier + part.slice.as_ref().map_or(0, |slice| slice.start),
            slice: part.slice,
            author,
            null: self.null.clone(),
            levels: parquet_to_arrow_field_levels(&stored, mask, None).map_err(read_error)?,
            footer,
            leaves,
            groups,
            reader: None,
            rows_left: 0,
        })))
    }
}

/// What the footer alone shows, and so the job's check too.
fn refuse_unreadable(group: &RowGroupMetaData, leaves: &[usize], file: &Input) -> Result<()> {
    let (mut packed, mut unpacked) = (0_u64, 0_u64);
    for column in leaves.iter().map(|&leaf| group.column(leaf)) {
        if column.compression() == Compression::LZO {
            return Err(Error::user(
                "the file is compressed with LZO; Drover reads Snappy, zstd, gzip, LZ4 and Brotli",
            ));
        }
        packed = packed.saturating_add(column.compressed_size().cast_unsigned());
        let bytes = column.uncompressed_size().max(column.unencoded_byte_array_data_bytes().unwrap_or(0));
        unpacked = unpacked.saturating_add(bytes.unsigned_abs());
    }
    if packed > file.size() || group.num_rows() < 0 {
        return Err(Error::user("the Parquet file is damaged: a row group is larger than the file"));
    }
    limits::check_unpacked(unpacked / group.num_rows().cast_unsigned().max(1), packed)
}

struct ParquetDecoder {
    file: Input,
    footer: ParquetMetaData,
    names: Vec<String>,
    fields: Fields,
    /// One for each of `leaves`.
    meanings: Vec<Meaning>,
    rows_before: u64,
    slice: Option<Range<u64>>,
    author: Author,
    null: Option<String>,
    levels: FieldLevels,
    /// The stored columns that are read, in ascending order.
    leaves: Vec<usize>,
    /// The row groups that are still to be opened.
    groups: Range<usize>,
    reader: Option<ParquetRecordBatchReader>,
    /// In the open row group, by its own count.
    rows_left: i64,
}

impl ParquetDecoder {
    fn open(&self, metadata: &RowGroupMetaData, limit: BatchLimit) -> Result<ParquetRecordBatchReader> {
        let rows = metadata.num_rows().cast_unsigned().max(1);
        let (mut chunks, mut held, mut packed) = (Vec::new(), 0_u64, 0);
        for &leaf in &self.leaves {
            let mut chunk = Chunk::new(&self.file, metadata.column(leaf));
            if self.author.omits_dictionary_header {
                chunk.count_dictionary_header()?;
            }
            chunk.fetch()?;
            let weight = chunk.weigh()?;
            (held, packed) = (held.saturating_add(weight.held), packed + (chunk.range.end - chunk.range.start));
            chunks.push((chunk, weight));
        }
        limits::check_unpacked(held, packed)?;
        let (mut usual, mut worst) = (0_u64, 0_u64);
        for (chunk, weight) in &chunks {
            let bytes = chunk.row_bytes(weight, rows)?;
            (usual, worst) = (usual.saturating_add(bytes.0), worst.saturating_add(bytes.1));
        }
        limits::check_unpacked(worst, packed)?;
        let group = Group { decoder: self, metadata, chunks: chunks.into_iter().map(|(chunk, _)| chunk).collect() };
        let selection = self.slice.as_ref().map(|slice| {
            let (skipped, read) = (slice.start as usize, (slice.end - slice.start) as usize);
            RowSelection::from(vec![RowSelector::skip(skipped), RowSelector::select(read)])
        });
        let batch_rows = batch_rows(limit, usual, worst);
        ParquetRecordBatchReader::try_new_with_row_groups(&self.levels, &group, batch_rows, selection)
            .map_err(read_error)
    }
}

impl Decoder for ParquetDecoder {
    fn names(&self) -> Vec<String> {
        self.names.clone()
    }

    fn fields(&self) -> Fields {
        self.fields.clone()
    }

    fn rows_before(&self) -> u64 {
        self.rows_before
    }

    fn next(&mut self, limit: BatchLimit) -> Result<Option<Decoded>> {
        loop {
            if let Some(batch) = self.reader.as_mut().and_then(Iterator::next).transpose().map_err(read_error)? {
                self.rows_left -= batch.num_rows() as i64;
                let meant =
                    |leaf: usize, values: &ArrayRef, _: &DataType| self.author.meant(self.meanings[leaf], values);
                return decoded(batch.columns(), &self.fields, self.null.as_deref(), meant).map(Some);
            }
            if self.rows_left != 0 {
                return Err(Error::user(
                    "the Parquet file is damaged: a row group has another number of rows than it says",
                ));
            }
            self.reader = None;
            let Some(group) = self.groups.next().map(|group| self.footer.row_group(group)) else { return Ok(None) };
            if group.num_rows() > 0 || group.columns().iter().any(|column| column.num_values() > 0) {
                let rows =
                    self.slice.as_ref().map_or(group.num_rows(), |slice| (slice.end - slice.start).cast_signed());
                (self.reader, self.rows_left) = (Some(self.open(group, limit)?), rows);
            }
        }
    }
}

/// One row group, as the library asks for it.
struct Group<'a> {
    decoder: &'a ParquetDecoder,
    metadata: &'a RowGroupMetaData,
    chunks: Vec<Chunk>,
}

impl RowGroups for Group<'_> {
    fn num_rows(&self) -> usize {
        self.metadata.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let place = self.decoder.leaves.binary_search(&leaf).map_err(|_| ParquetError::IndexOutOfBound(leaf, 0))?;
        Ok(Box::new(OneChunk(Some(Box::new(self.chunks[place].pages()?)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.metadata))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.decoder.footer
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}
