//! The codecs of text files: which one a file has, and how to read it.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use drover_common::{Params, Result};
use flate2::bufread::ZlibDecoder;

use super::zip;
use crate::files::format::Part;
use crate::files::store::{Input, read_error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Bzip2,
    Zstd,
    Xz,
    Lz4,
    Brotli,
    Zip,
    Deflate,
    HadoopSnappy,
    HadoopLz4,
    FramingSnappy,
}

/// Each codec's name in a job, and the extension of its files. Those that can be written come first.
const CODECS: [(&str, &str, Compression); 12] = [
    ("none", "", Compression::None),
    ("gzip", ".gz", Compression::Gzip),
    ("bzip2", ".bz2", Compression::Bzip2),
    ("zstd", ".zst", Compression::Zstd),
    ("xz", ".xz", Compression::Xz),
    ("lz4", ".lz4", Compression::Lz4),
    ("brotli", ".br", Compression::Brotli),
    ("zip", ".zip", Compression::Zip),
    ("deflate", ".deflate", Compression::Deflate),
    ("hadoop-snappy", ".snappy", Compression::HadoopSnappy),
    ("hadoop-lz4", ".lz4", Compression::HadoopLz4),
    ("framing-snappy", ".sz", Compression::FramingSnappy),
];
const WRITTEN_CODECS: usize = 7;
/// What the window of an xz file may take. `xz -9` needs 65 MiB.
const XZ_MEMORY: u64 = 512 << 20;

pub type Contents = Box<dyn Read + Send>;

impl Compression {
    pub fn to_read(params: &Params) -> Option<Self> {
        params.choice("compress", &CODECS.map(|(name, _, codec)| (name, codec)))
    }

    pub fn to_write(params: &Params) -> Option<Self> {
        params.choice("compress", &CODECS.map(|(name, _, codec)| (name, codec))[..WRITTEN_CODECS])
    }

    pub fn can_be_written(self) -> bool {
        CODECS[..WRITTEN_CODECS].iter().any(|(.., codec)| *codec == self)
    }

    pub fn name(self) -> &'static str {
        CODECS.iter().find(|(.., codec)| *codec == self).map_or("", |(name, ..)| name)
    }

    pub fn extension(self) -> &'static str {
        CODECS.iter().find(|(.., codec)| *codec == self).map_or("", |(_, extension, _)| extension)
    }

    /// A file's name in lower case and without the extension of a codec, and that codec.
    pub fn split_name(name: &str) -> (String, Self) {
        let name = name.to_lowercase();
        let extensions = CODECS[1..].iter().map(|&(_, extension, codec)| (extension, codec));
        let mut extensions = extensions.chain([(".gzip", Self::Gzip), (".zstd", Self::Zstd)]);
        let found = extensions.find_map(|(extension, codec)| Some((name.strip_suffix(extension)?.to_owned(), codec)));
        found.unwrap_or((name, Self::None))
    }

    /// For the codecs whose first bytes no text has.
    pub fn of_signature(start: &[u8]) -> Option<Self> {
        Some(match start {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', ..] => Self::Bzip2,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            [4, 0x22, 0x4d, 0x18, ..] => Self::Lz4,
            [0xff, 6, 0, 0, b's', b'N', ..] => Self::FramingSnappy,
            _ => return None,
        })
    }

    /// The codec of a file whose job names none. DataX gives its files no extension, and standard input has none.
    pub fn of_file(file: &Input) -> Result<Self> {
        let by_signature = Self::of_signature(&file.start().map_err(read_error)?);
        Ok(by_signature.unwrap_or_else(|| match Self::split_name(file.name()).1 {
            // Hadoop's blocks share their extension with the standard frames, which have a signature.
            Self::Lz4 => Self::HadoopLz4,
            codec => codec,
        }))
    }

    /// The whole file, or the part's entry of an archive.
    pub fn open(self, file: &Input, part: &Part) -> Result<Contents> {
        const BUFFER_BYTES: usize = 64 * 1024;
        let stream = BufReader::with_capacity(BUFFER_BYTES, file.stream(0..file.size()));
        let unpacked: Contents = match self {
            Self::None => return Ok(Box::new(stream.into_inner())),
            Self::Zip => return Ok(part.entry.map_or_else(|| zip::entry_at(file, part.start), Ok)?.open(file)),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(stream)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(stream)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(stream).map_err(read_error)?),
            Self::Xz => {
                let decoder = liblzma::stream::Stream::new_stream_decoder(XZ_MEMORY, liblzma::stream::CONCATENATED);
                Box::new(liblzma::bufread::XzDecoder::new_stream(stream, decoder.map_err(read_error)?))
            }
            Self::Lz4 => {
                Box::new(Lz4Frames { frames: lz4_flex::frame::FrameDecoder::new(Unfinished(stream)), has_ended: false })
            }
            Self::Brotli => Box::new(brotli::Decompressor::new(stream, BUFFER_BYTES)),
            Self::Deflate => Box::new(ZlibStreams(Some(ZlibDecoder::new(stream)))),
            Self::FramingSnappy => Box::new(snap::read::FrameDecoder::new(stream)),
            Self::HadoopSnappy | Self::HadoopLz4 => {
                Box::new(HadoopBlocks { codec: self, stream, left_in_block: 0, chunk: Cursor::default() })
            }
        };
        Ok(Box::new(Unpacking { codec: self, unpacked }))
    }
}

/// Names the codec in its library's errors.
struct Unpacking {
    codec: Compression,
    unpacked: Contents,
}

impl Read for Unpacking {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.unpacked.read(buffer).map_err(|error| {
            io::Error::other(read_error(error).context(format!("cannot unpack the file as {}", self.codec.name())))
        })
    }
}

/// Hadoop reads on where one stream follows another, as in files that were joined. `None` after the last.
struct ZlibStreams<R>(Option<ZlibDecoder<R>>);

impl<R: BufRead> Read for ZlibStreams<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.0 {
            let count = decoder.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let has_more = !decoder.get_mut().fill_buf()?.is_empty();
            self.0 = self.0.take().filter(|_| has_more).map(|ended| ZlibDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}

/// The library stops after each frame.
struct Lz4Frames<R: Read> {
    frames: lz4_flex::frame::FrameDecoder<Unfinished<R>>,
    has_ended: bool,
}

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.has_ended {
            let count = self.frames.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            self.has_ended = self.frames.get_mut().0.fill_buf()?.is_empty();
        }
        Ok(0)
    }
}

/// Fails a read past the end, because the LZ4 library takes a file that is cut between two blocks for whole.
struct Unfinished<R>(R);

impl<R: Read> Read for Unfinished<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::other("the file ends too soon")),
            count => Ok(count),
        }
    }
}

/// Blocks, each with its uncompressed length and then chunks of raw Snappy or LZ4, each with its compressed length.
struct HadoopBlocks<R> {
    codec: Compression,
    stream: R,
    left_in_block: usize,
    chunk: Cursor<Vec<u8>>,
}

impl<R: BufRead> HadoopBlocks<R> {
    fn length(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.stream.read_exact(&mut bytes)?;
        Ok(u32::from_be_bytes(bytes) as usize)
    }

    fn next_chunk(&mut self) -> io::Result<()> {
        // Hadoop's own are 256 KiB.
        const LONGEST_CHUNK: usize = 16 << 20;
        fn misfit<E>(_: E) -> io::Error {
            io::Error::other("it is damaged or in another form, or has chunks of more than 16 MiB")
        }
        let length = self.length()?;
        if length > LONGEST_CHUNK {
            return Err(misfit(()));
        }
        let (mut compressed, mut chunk) = (vec![0; length], vec![0; LONGEST_CHUNK.min(self.left_in_block)]);
        self.stream.read_exact(&mut compressed)?;
        let count = match self.codec {
            Compression::HadoopLz4 => lz4_flex::block::decompress_into(&compressed, &mut chunk).map_err(misfit)?,
            _ => snap::raw::Decoder::new().decompress(&compressed, &mut chunk).map_err(misfit)?,
        };
        chunk.truncate(count);
        (self.left_in_block, self.chunk) = (self.left_in_block - count, Cursor::new(chunk));
        Ok(())
    }
}

impl<R: BufRead> Read for HadoopBlocks<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64 {
            if self.left_in_block > 0 {
                self.next_chunk()?;
            } else if self.stream.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.left_in_block = self.length()?;
            }
        }
        self.chunk.read(buffer)
    }
}
