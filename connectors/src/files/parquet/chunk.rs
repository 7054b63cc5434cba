//! One column of one row group. Its pages' headers are looked over before the library unpacks any of them.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use drover_common::{Error, Result};
use parquet::basic::{Compression, Type as Physical};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::thrift::{STRUCT, Thrift};
use crate::files::limits::LARGEST_FOOTER;
use crate::files::store::{Input, read_error};

const DICTIONARY_PAGE: i64 = 2;
const USUAL_HEADER_BYTES: u64 = 1024;
/// The library inflates gzip to its end, whatever the page claims. A shorter page stays within the limits even so.
const HARMLESS_GZIP_BYTES: u64 = 512 * 1024;

#[derive(Clone)]
pub struct Chunk {
    file: Input,
    pub range: Range<u64>,
    /// All of a remote chunk, since a request for each page would be slow.
    fetched: Option<Bytes>,
    metadata: ColumnChunkMetaData,
}

/// What a chunk takes in memory.
#[derive(Default)]
pub struct Weight {
    /// Its largest page and its dictionary, unpacked.
    pub held: u64,
    has_dictionary: bool,
    values: u64,
    data_bytes: u64,
    /// The bytes of a value in the page that has the largest ones.
    heaviest_value: u64,
}

#[derive(Default)]
struct PageHeader {
    kind: i64,
    unpacked: u64,
    packed: u64,
    crc: Option<u32>,
    values: u64,
}

fn damaged(why: &str) -> Error {
    Error::user(format!("the Parquet file is damaged: {why}"))
}

impl Chunk {
    pub fn new(file: &Input, metadata: &ColumnChunkMetaData) -> Self {
        // Some writers give a dictionary that they lack the offset 0.
        let start = metadata.dictionary_page_offset().filter(|&start| start > 0).unwrap_or(metadata.data_page_offset());
        let range =
            start.cast_unsigned()..start.cast_unsigned().saturating_add(metadata.compressed_size().cast_unsigned());
        Self { file: file.clone(), range, fetched: None, metadata: metadata.clone() }
    }

    /// Mends the size that an old writer gave.
    pub fn count_dictionary_header(&mut self) -> Result<()> {
        if !self.range.is_empty()
            && let (PageHeader { kind: DICTIONARY_PAGE, .. }, header_bytes) = self.header_at(self.range.start)?
        {
            self.range.end = self.range.end.saturating_add(header_bytes);
        }
        Ok(())
    }

    pub fn fetch(&mut self) -> Result<()> {
        if !self.file.is_local() {
            self.fetched = Some(self.file.read(self.range.clone()).map_err(read_error)?);
        }
        Ok(())
    }

    fn read(&self, start: u64, length: u64) -> io::Result<Bytes> {
        let end = start.saturating_add(length);
        match &self.fetched {
            _ if start < self.range.start || end > self.range.end => {
                Err(io::Error::other("a page lies outside its column"))
            }
            Some(bytes) => Ok(bytes.slice((start - self.range.start) as usize..(end - self.range.start) as usize)),
            None => self.file.read(start..end),
        }
    }

    /// Also checks the pages' checksums, where they have them.
    pub fn weigh(&self) -> Result<Weight> {
        let (mut weight, mut start, mut largest_page) = (Weight::default(), self.range.start, 0);
        while start < self.range.end {
            let (page, header_bytes) = self.header_at(start)?;
            self.check_contents(&page, start + header_bytes)?;
            start = (start + header_bytes).saturating_add(page.packed);
            let bytes = page.unpacked.max(page.packed);
            if page.kind == DICTIONARY_PAGE {
                weight.has_dictionary = true;
                weight.held = weight.held.saturating_add(bytes.max(page.values.saturating_mul(self.width())));
            } else {
                largest_page = bytes.max(largest_page);
                weight.values = weight.values.saturating_add(page.values);
                weight.data_bytes = weight.data_bytes.saturating_add(bytes);
                weight.heaviest_value = weight.heaviest_value.max(bytes / page.values.max(1));
            }
        }
        weight.held = weight.held.saturating_add(largest_page);
        Ok(weight)
    }

    fn header_at(&self, start: u64) -> Result<(PageHeader, u64)> {
        // Statistics can make a header long.
        for window in [USUAL_HEADER_BYTES, 256 * USUAL_HEADER_BYTES, LARGEST_FOOTER] {
            let bytes = self.read(start, window.min(self.range.end - start)).map_err(read_error)?;
            let mut thrift = Thrift::new(&bytes);
            if let Some(header) = PageHeader::read(&mut thrift) {
                return Ok((header, (bytes.len() - thrift.rest.len()) as u64));
            }
        }
        Err(damaged("a page's header is unreadable"))
    }

    fn check_contents(&self, page: &PageHeader, start: u64) -> Result<()> {
        let may_swell =
            matches!(self.metadata.compression(), Compression::GZIP(_)) && page.packed > HARMLESS_GZIP_BYTES;
        if page.crc.is_none() && !may_swell {
            return Ok(());
        }
        let bytes = self.read(start, page.packed).map_err(read_error)?;
        let mut crc = flate2::Crc::new();
        crc.update(&bytes);
        if page.crc.is_some_and(|expected| expected != crc.sum()) {
            return Err(damaged("a page's checksum is wrong"));
        }
        // A page of version 2 has its levels first, and the library says if a page is no gzip at all.
        if let Some(gzip) = memchr::memmem::find(&bytes, &[0x1f, 0x8b, 8]).filter(|_| may_swell) {
            let mut contents = flate2::bufread::MultiGzDecoder::new(&bytes[gzip..]).take(page.unpacked + 1);
            if io::copy(&mut contents, &mut io::sink()).is_ok_and(|bytes| bytes > page.unpacked) {
                return Err(damaged("a page is larger than it says"));
            }
        }
        Ok(())
    }

    /// The least that a value takes in memory, even if it is NULL.
    fn width(&self) -> u64 {
        match self.metadata.column_type() {
            Physical::BOOLEAN => 1,
            Physical::INT32 | Physical::FLOAT | Physical::BYTE_ARRAY => 4,
            Physical::INT64 | Physical::DOUBLE => 8,
            Physical::INT96 => 12,
            Physical::FIXED_LEN_BYTE_ARRAY => self.metadata.column_descr().type_length().unsigned_abs().into(),
        }
    }

    /// The bytes that one of `rows` takes in memory: as a rule, and at worst. It unpacks the dictionary.
    pub fn row_bytes(&self, weight: &Weight, rows: u64) -> Result<(u64, u64)> {
        let is_text = self.metadata.column_type() == Physical::BYTE_ARRAY;
        let (usual_entry, longest_entry) = if is_text && weight.has_dictionary { self.entry_bytes()? } else { (0, 0) };
        let stated = self.metadata.unencoded_byte_array_data_bytes().map(i64::unsigned_abs);
        let bytes = stated.unwrap_or(weight.values.saturating_mul(usual_entry)).max(weight.data_bytes);
        let usual = bytes.max(weight.values.saturating_mul(self.width())) / rows;
        Ok((usual, usual.max(weight.heaviest_value).max(longest_entry)))
    }

    /// The mean and the greatest length of the texts in the dictionary, each of which follows its length.
    fn entry_bytes(&self) -> Result<(u64, u64)> {
        let page = self.pages().and_then(|mut pages| pages.get_next_page()).map_err(read_error)?;
        let Some(Page::DictionaryPage { mut buf, num_values, .. }) = page else { return Ok((0, 0)) };
        let (mean, mut longest) = (buf.len() as u64 / u64::from(num_values).max(1), 0);
        while let Ok(length) = buf.try_get_u32_le() {
            let length = buf.len().min(length as usize);
            buf.advance(length);
            longest = longest.max(length as u64);
        }
        Ok((mean, longest))
    }

    pub fn pages(&self) -> parquet::errors::Result<SerializedPageReader<Self>> {
        let start = self.range.start.cast_signed();
        let metadata =
            self.metadata.clone().into_builder().set_dictionary_page_offset(None).set_data_page_offset(start);
        let metadata = metadata.set_total_compressed_size((self.range.end - self.range.start).cast_signed());
        SerializedPageReader::new(Arc::new(self.clone()), &metadata.build()?, 0, None)
    }
}

impl PageHeader {
    fn read(thrift: &mut Thrift) -> Option<Self> {
        let mut page = Self::default();
        let size = |value: i64| u32::try_from(value).ok().map(u64::from);
        thrift.fields(|thrift, number, kind| {
            match (number, kind) {
                (1, _) => page.kind = thrift.value(kind)?,
                (2, _) => page.unpacked = size(thrift.value(kind)?)?,
                (3, _) => page.packed = size(thrift.value(kind)?)?,
                (4, _) => page.crc = Some(thrift.value(kind)? as u32),
                // The header of each kind of page starts with the number of its values.
                (5 | 7 | 8, STRUCT) => page.values = size(thrift.numbers()?[1])?,
                _ => thrift.value(kind).map(drop)?,
            }
            Some(())
        })?;
        Some(page)
    }
}

impl Length for Chunk {
    fn len(&self) -> u64 {
        self.file.size()
    }
}

impl ChunkReader for Chunk {
    type T = Box<dyn Read>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(match self.fetched {
            Some(_) => Box::new(self.read(start, self.range.end.saturating_sub(start))?.reader()),
            None => {
                Box::new(BufReader::with_capacity(USUAL_HEADER_BYTES as usize, self.file.stream(start..self.range.end)))
            }
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.read(start, length as u64)?)
    }
}
