//! Compresses a file's text as it is written.
//!
//! Most codecs allow one compressed stream after another in a file, so blocks of text are packed on several cores.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::thread::{self, JoinHandle};

use drover_common::{Error, Result};

use super::compression::Compression;

const BLOCK_BYTES: usize = 2 << 20;
const MOST_THREADS: usize = 8;

/// Takes text, and gives the bytes of its file.
pub struct Packer {
    /// What has yet to be packed. Append to it, and call [`Packer::pack`].
    pub text: Vec<u8>,
    method: Method,
    packed: Vec<u8>,
}

enum Method {
    Plain,
    Blocks(Blocks),
    /// Hadoop 2 can lose the rows after the first stream of a bzip2 file.
    Bzip2(Box<bzip2::write::BzEncoder<Vec<u8>>>),
    /// A file has one stream.
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Finished,
}

impl Packer {
    pub fn new(compression: Compression) -> Self {
        let method = match compression {
            Compression::None => Method::Plain,
            Compression::Bzip2 => Method::Bzip2(Box::new(bzip2::write::BzEncoder::new(Vec::new(), Default::default()))),
            Compression::Brotli => Method::Brotli(Box::new(brotli::CompressorWriter::new(Vec::new(), 1 << 16, 4, 22))),
            codec => {
                let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
                Method::Blocks(Blocks { codec, threads, running: VecDeque::new() })
            }
        };
        Self { text: Vec::new(), method, packed: Vec::new() }
    }

    pub fn pack(&mut self) -> Result<()> {
        self.pack_text().map_err(failure)
    }

    fn pack_text(&mut self) -> io::Result<()> {
        match &mut self.method {
            Method::Blocks(blocks) if self.text.len() >= BLOCK_BYTES => {
                return blocks.start(std::mem::take(&mut self.text), &mut self.packed);
            }
            Method::Plain | Method::Blocks(_) | Method::Finished => return Ok(()),
            Method::Bzip2(encoder) => {
                encoder.write_all(&self.text)?;
                self.packed.append(encoder.get_mut());
            }
            Method::Brotli(encoder) => {
                encoder.write_all(&self.text)?;
                self.packed.append(encoder.get_mut());
            }
        }
        self.text.clear();
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        self.pack()?;
        let last = match std::mem::replace(&mut self.method, Method::Finished) {
            Method::Plain | Method::Finished => {
                self.method = Method::Plain;
                return Ok(());
            }
            Method::Blocks(blocks) => blocks.finish(&self.text),
            Method::Bzip2(encoder) => encoder.finish(),
            Method::Brotli(encoder) => Ok(encoder.into_inner()),
        };
        self.packed.extend(last.map_err(failure)?);
        Ok(())
    }

    /// The file's next bytes. The caller empties it.
    pub fn output(&mut self) -> &mut Vec<u8> {
        if let Method::Plain = self.method { &mut self.text } else { &mut self.packed }
    }
}

fn failure(error: io::Error) -> Error {
    Error::system(format!("cannot compress: {error}"))
}

struct Blocks {
    codec: Compression,
    threads: usize,
    /// In the order of the file.
    running: VecDeque<JoinHandle<io::Result<Vec<u8>>>>,
}

impl Blocks {
    fn start(&mut self, text: Vec<u8>, packed: &mut Vec<u8>) -> io::Result<()> {
        self.collect(self.threads - 1, packed)?;
        let codec = self.codec;
        self.running.push_back(thread::Builder::new().spawn(move || pack_block(codec, &text))?);
        Ok(())
    }

    /// Waits until no more than `left` blocks are being packed.
    fn collect(&mut self, left: usize, packed: &mut Vec<u8>) -> io::Result<()> {
        for block in self.running.drain(..self.running.len().saturating_sub(left)) {
            packed.extend(block.join().map_err(|_| io::Error::other("the codec gave up"))??);
        }
        Ok(())
    }

    /// The last block may be empty, so that a file without text is a valid one too.
    fn finish(mut self, text: &[u8]) -> io::Result<Vec<u8>> {
        let (last, mut packed) = (pack_block(self.codec, text)?, Vec::new());
        self.collect(0, &mut packed)?;
        packed.extend(last);
        Ok(packed)
    }
}

fn pack_block(codec: Compression, text: &[u8]) -> io::Result<Vec<u8>> {
    match codec {
        Compression::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            encoder.write_all(text)?;
            encoder.finish()
        }
        Compression::Zstd => {
            let mut encoder = zstd::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL)?;
            encoder.include_checksum(true)?;
            encoder.write_all(text)?;
            encoder.finish()
        }
        Compression::Xz => {
            let mut encoder = liblzma::write::XzEncoder::new(Vec::new(), 2);
            encoder.write_all(text)?;
            encoder.finish()
        }
        Compression::Lz4 => {
            let frame = lz4_flex::frame::FrameInfo::new().content_checksum(true);
            let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
            encoder.write_all(text)?;
            encoder.finish().map_err(io::Error::other)
        }
        other => Err(io::Error::other(format!("Drover does not write {}", other.name()))),
    }
}
