//! Compressed text files.

use std::io::{self, BufReader, Cursor, Read, Write};

use drover_common::{Error, Params, Result};
use flate2::CrcReader;
use zip::{CompressionMethod, ZipArchive};

use crate::files::store::{Input, read_error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Bzip2,
    Zip,
    Deflate,
    HadoopSnappy,
    FramingSnappy,
}

/// The first three can be written too.
const NAMES: &[(&str, Compression)] = &[
    ("none", Compression::None),
    ("gzip", Compression::Gzip),
    ("bzip2", Compression::Bzip2),
    ("zip", Compression::Zip),
    ("deflate", Compression::Deflate),
    ("hadoop-snappy", Compression::HadoopSnappy),
    ("framing-snappy", Compression::FramingSnappy),
];

pub type Contents = Box<dyn Read + Send>;

impl Compression {
    pub fn to_read(params: &Params) -> Self {
        params.choice("compress", NAMES).unwrap_or(Self::None)
    }

    pub fn to_write(params: &Params) -> Self {
        params.choice("compress", &NAMES[..3]).unwrap_or(Self::None)
    }

    /// `entry` is the place of a file in a zip archive.
    pub fn open(self, file: &Input, entry: u64) -> Result<Contents> {
        let stream = BufReader::with_capacity(64 * 1024, file.stream(0..file.size()));
        Ok(match self {
            Self::None => Box::new(stream.into_inner()),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(stream)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(stream)),
            Self::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(stream)),
            Self::FramingSnappy => Box::new(snap::read::FrameDecoder::new(stream)),
            Self::HadoopSnappy => Box::new(HadoopSnappy { stream, left_in_block: 0, chunk: Cursor::default() }),
            Self::Zip => zip_entry(file, entry as usize)?,
        })
    }
}

fn archive(file: &Input) -> Result<ZipArchive<impl Read + io::Seek + use<>>> {
    ZipArchive::new(file.stream(0..file.size())).map_err(read_error)
}

/// The places of an archive's files, without the hidden ones that archivers add.
pub fn zip_entries(file: &Input) -> Result<Vec<u64>> {
    let (mut archive, mut places) = (archive(file)?, Vec::new());
    for place in 0..archive.len() {
        let entry = archive.by_index_raw(place).map_err(read_error)?;
        let name = entry.name_raw().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        if !entry.is_dir() && !name.starts_with(b".") {
            places.push(place as u64);
        }
    }
    Ok(places)
}

/// The library's own reader borrows its archive, and so cannot be kept from one batch to the next.
fn zip_entry(file: &Input, place: usize) -> Result<Contents> {
    let mut archive = archive(file)?;
    let entry = archive.by_index_raw(place).map_err(read_error)?;
    let start = entry.data_start().ok_or_else(|| Error::user("the zip archive is damaged"))?;
    let stream = file.stream(start..start.saturating_add(entry.compressed_size()));
    let contents: Contents = match entry.compression() {
        _ if entry.encrypted() => return Err(Error::user("the zip archive is encrypted")),
        CompressionMethod::Stored => Box::new(stream),
        CompressionMethod::Deflated => Box::new(flate2::read::DeflateDecoder::new(stream)),
        other => return Err(Error::user(format!("the zip archive uses the method {other}; Drover reads deflate"))),
    };
    Ok(Box::new(Checked { contents: CrcReader::new(contents), crc: entry.crc32() }))
}

struct Checked {
    contents: CrcReader<Contents>,
    crc: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.contents.read(buffer)? {
            0 if !buffer.is_empty() && self.contents.crc().sum() != self.crc => {
                Err(io::Error::other("the zip archive is damaged: a checksum is wrong"))
            }
            count => Ok(count),
        }
    }
}

/// Blocks, each with its uncompressed length and then chunks of raw Snappy, each with its compressed length.
struct HadoopSnappy<R> {
    stream: R,
    left_in_block: usize,
    chunk: Cursor<Vec<u8>>,
}

impl<R: io::BufRead> HadoopSnappy<R> {
    fn length(&mut self) -> io::Result<usize> {
        const LONGEST: u32 = 256 * 1024 * 1024;
        let mut bytes = [0; 4];
        self.stream.read_exact(&mut bytes)?;
        let length = Some(u32::from_be_bytes(bytes)).filter(|&length| length <= LONGEST);
        length.map(|length| length as usize).ok_or_else(|| io::Error::other("this is not hadoop-snappy"))
    }
}

impl<R: io::BufRead> Read for HadoopSnappy<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64 {
            if self.left_in_block > 0 {
                let mut compressed = vec![0; self.length()?];
                self.stream.read_exact(&mut compressed)?;
                let left = self.left_in_block.checked_sub(snap::raw::decompress_len(&compressed)?);
                self.left_in_block = left.ok_or_else(|| io::Error::other("this is not hadoop-snappy"))?;
                self.chunk = Cursor::new(snap::raw::Decoder::new().decompress_vec(&compressed)?);
            } else if self.stream.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.left_in_block = self.length()?;
            }
        }
        self.chunk.read(buffer)
    }
}

pub enum Compressor {
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
    Bzip2(bzip2::write::BzEncoder<Vec<u8>>),
}

impl Compressor {
    pub fn new(compression: Compression) -> Option<Self> {
        match compression {
            Compression::Gzip => Some(Self::Gzip(flate2::write::GzEncoder::new(Vec::new(), Default::default()))),
            Compression::Bzip2 => Some(Self::Bzip2(bzip2::write::BzEncoder::new(Vec::new(), Default::default()))),
            _ => None,
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Gzip(encoder) => encoder.write_all(bytes),
            Self::Bzip2(encoder) => encoder.write_all(bytes),
        }
    }

    pub fn finish(&mut self) -> io::Result<()> {
        match self {
            Self::Gzip(encoder) => encoder.try_finish(),
            Self::Bzip2(encoder) => encoder.try_finish(),
        }
    }

    pub fn output(&mut self) -> &mut Vec<u8> {
        match self {
            Self::Gzip(encoder) => encoder.get_mut(),
            Self::Bzip2(encoder) => encoder.get_mut(),
        }
    }
}
