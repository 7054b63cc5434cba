//! Tells by its first bytes that a file is not the text that the job expects.

use std::io::{self, ErrorKind};

use drover_common::{Error, Result};
use encoding_rs::Encoding;

use super::compression::Compression;

/// How many bytes are looked at.
pub const START_BYTES: u64 = 4096;

pub fn refuse_other_formats(start: &[u8], encoding: &'static Encoding) -> Result<()> {
    if let Some(codec) = Compression::of_signature(start) {
        return Err(Error::user(format!("the file is compressed; set compress to {}", codec.name())));
    }
    let (what, advice) = match start {
        [b'P', b'K', 3, 4, ..] => ("a zip archive or a workbook", "set compress to zip, or use filereader"),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => ("an old or encrypted workbook", "save it as .xlsx without a password"),
        [0x89, b'L', b'Z', b'O', 0, ..] => {
            ("compressed with lzo", "Drover does not read that in text files, so unpack it first")
        }
        [b'P', b'A', b'R', b'1', 0x15, ..] => ("Parquet", "use parquetreader"),
        [b'O', b'R', b'C', ..] if start.contains(&0) => ("ORC", "use hdfsreader with the fileType orc"),
        [b'x', ..] if is_deflated(start) => ("compressed", "set compress to deflate"),
        _ if !encoding.is_ascii_compatible() => return Ok(()),
        [0, _, _, _, 0, ..] if is_in_blocks(start) => {
            ("compressed in Hadoop's blocks", "set compress to hadoop-snappy or hadoop-lz4")
        }
        [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..] => {
            ("UTF-16", "set encoding to UTF-16LE or UTF-16BE")
        }
        _ => return Ok(()),
    };
    Err(Error::user(format!("the file is {what}; {advice}")))
}

/// zlib's own mark is too short to tell: `x^` is text too.
fn is_deflated(start: &[u8]) -> bool {
    let mut unpacked = flate2::bufread::ZlibDecoder::new(start);
    match io::copy(&mut unpacked, &mut io::sink()) {
        Ok(_) => true,
        Err(error) => error.kind() == ErrorKind::UnexpectedEof && start.len() as u64 == START_BYTES,
    }
}

/// Two lengths of four bytes come first. In UTF-16, every other byte would be zero.
fn is_in_blocks(start: &[u8]) -> bool {
    start.iter().skip(6).step_by(2).take(4).any(|&byte| byte != 0) || start[1] == 0
}
