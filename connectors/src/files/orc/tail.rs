//! Reads an ORC file's footers, within limits.
//!
//! The library unpacks whatever a footer holds, follows types that contain themselves, and turns timestamps to the
//! writer's zone by other rules than Java's. So it is only given footers that were checked and rewritten here.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use drover_common::{Error, Result};
use orc_rust::compression::{Compression, CompressionType, Decompressor};
use orc_rust::reader::metadata::{FileMetadata, read_metadata};
use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};

use super::messages::{Footer, MAGIC, PostScript, Type, TypeKind};
use crate::files::limits::{self, DEEPEST_NESTING, LARGEST_FOOTER, MOST_COLUMNS};
use crate::files::store::{Input, read_error};

const USUAL_TAIL_BYTES: u64 = 16 * 1024;
const USUAL_BLOCK_BYTES: u64 = 256 * 1024;
/// A block's length has 23 bits.
const LARGEST_BLOCK: u64 = (1 << 23) - 1;
/// Of the types, stripes or streams in a footer. Each takes far more in memory than in the file.
const MOST_ENTRIES: usize = 500_000;

/// The version of the draft for ORC 2. It differs only in its short decimals.
const DRAFT: [u32; 2] = [1, 9999];

pub fn damaged(why: impl std::fmt::Display) -> Error {
    Error::user(format!("this is not a whole ORC file: {why}"))
}

pub struct Tail {
    pub footer: Footer,
    pub blocks: Blocks,
    script: PostScript,
}

impl Tail {
    pub fn read(file: &Input) -> Result<Self> {
        if !file.read(0..file.size().min(3)).map_err(read_error)?.starts_with(MAGIC.as_bytes()) {
            return Err(Error::user("this is not an ORC file; check fileType"));
        }
        let last = file.read(file.size().saturating_sub(USUAL_TAIL_BYTES)..file.size()).map_err(read_error)?;
        let too_short = || damaged("it is too short");
        let script_start = last.len().checked_sub(1 + usize::from(last[last.len() - 1])).ok_or_else(too_short)?;
        let mut script = PostScript::decode(&last[script_start..last.len() - 1]).map_err(damaged)?;
        if script.compression_block_size == 0 {
            script.compression_block_size = USUAL_BLOCK_BYTES;
        }
        if script.compression_block_size > LARGEST_BLOCK + 1 {
            return Err(damaged("it claims blocks of more than 8 MiB"));
        }
        let end = file.size() - (last.len() - script_start) as u64;
        let start = end.checked_sub(script.footer_length).ok_or_else(too_short)?;
        limits::check_footer(script.footer_length)?;
        let packed = match script_start.checked_sub(script.footer_length as usize) {
            Some(start) => last.slice(start..script_start),
            None => file.read(start..end).map_err(read_error)?,
        };
        // Only the library's reading of a footer gives a value that stands for the codec.
        let row = Type { kind: TypeKind::Struct as u32, ..Type::default() };
        let compression = describe(&script, &Footer { types: vec![row], ..Footer::default() })?.compression();
        let blocks = Blocks { compression, size: script.compression_block_size };
        let footer: Footer = blocks.message(packed)?;
        if script.version.first().is_some_and(|&major| major > 0)
            && script.version != DRAFT
            && !footer.stripes.is_empty()
        {
            return Err(Error::user("the file has a later version of ORC than 0.12, which Drover cannot read"));
        }
        if footer.encryption.is_some() {
            return Err(Error::user("the ORC file has encrypted columns, which would be read masked"));
        }
        check_types(&footer.types)?;
        Ok(Self { footer, blocks, script })
    }

    /// Whether a type is a decimal whose values lie in runs of version 2, as those of a `bigint` do.
    pub fn is_stored_as_integer(&self, kind: &Type) -> bool {
        self.script.version == DRAFT && kind.kind == TypeKind::Decimal as u32 && kind.precision <= Some(18)
    }

    /// The file, as the library is to know it.
    pub fn metadata(&self) -> Result<FileMetadata> {
        let Footer { stripes, types, .. } = &self.footer;
        let types = types.iter().map(|kind| super::types::readable(kind, self.is_stored_as_integer(kind))).collect();
        describe(&self.script, &Footer { stripes: stripes.clone(), types, ..Footer::default() })
    }
}

fn describe(script: &PostScript, footer: &Footer) -> Result<FileMetadata> {
    let mut tail = stored(footer, script.compression != 0);
    let script = PostScript {
        footer_length: tail.len() as u64,
        metadata_length: 0,
        version: Vec::new(),
        magic: MAGIC.to_owned(),
        ..*script
    };
    tail.extend(script.encode_to_vec());
    tail.push(script.encoded_len() as u8);
    read_metadata(&mut Bytes::from(tail)).map_err(damaged)
}

/// A message as a file would have it, in blocks that are left as they are.
pub fn stored(message: &impl Message, is_in_blocks: bool) -> Vec<u8> {
    let bytes = message.encode_to_vec();
    if !is_in_blocks {
        return bytes;
    }
    let block = |block: &[u8]| [&(2 * block.len() + 1).to_le_bytes()[..3], block].concat();
    bytes.chunks(LARGEST_BLOCK as usize).flat_map(block).collect()
}

/// Types are listed depth first, so each has one parent, which comes before it.
fn check_types(types: &[Type]) -> Result<()> {
    if types.first().is_none_or(|row| row.kind != TypeKind::Struct as u32) {
        return Err(Error::user("the ORC file holds bare values, not rows of columns"));
    }
    if types.iter().filter(|kind| kind.subtypes.is_empty()).count() > MOST_COLUMNS {
        return Err(limits::too_many_columns());
    }
    let mut depths = vec![0; types.len()];
    for (parent, kind) in types.iter().enumerate() {
        for &child in &kind.subtypes {
            let depth = depths[parent] + 1;
            match depths.get_mut(child as usize) {
                _ if depth > DEEPEST_NESTING => return Err(limits::too_deep()),
                Some(known @ 0) if child as usize > parent => *known = depth,
                _ => return Err(damaged("its types do not form a tree")),
            }
        }
    }
    Ok(())
}

/// How a file's streams and footers are compressed: in blocks, none of which unpacks to more than `size`.
#[derive(Clone, Copy)]
pub struct Blocks {
    pub compression: Option<Compression>,
    size: u64,
}

impl Blocks {
    /// Shows each block of a stream to `look`, with its codec unless it was left as it is.
    fn each(
        &self,
        mut stream: &[u8],
        mut look: impl FnMut(&[u8], Option<CompressionType>) -> Result<()>,
    ) -> Result<()> {
        let Some(compression) = self.compression else { return look(stream, None) };
        while !stream.is_empty() {
            let head = stream.try_get_uint_le(3).map_err(|_| damaged("a block is cut short"))?;
            let block = stream.split_off(..head as usize / 2).ok_or_else(|| damaged("a block is cut short"))?;
            look(block, (head % 2 == 0).then(|| compression.compression_type()))?;
        }
        Ok(())
    }

    /// About how many bytes a stream unpacks to, and the most of them that are in memory at once. It unpacks nothing.
    pub fn measure(&self, stream: &[u8]) -> Result<(u64, u64)> {
        /// For a stream's last block, which is the only one that need not be full.
        const LIKELY_RATIO: u64 = 4;
        let (mut total, mut largest, mut last) = (0, 0, 0);
        self.each(stream, |block, codec| {
            let stated = match codec {
                None => Some(block.len() as u64),
                Some(CompressionType::Snappy) => Some(snap::raw::decompress_len(block).map_err(damaged)? as u64),
                Some(CompressionType::Zstd) => zstd::zstd_safe::get_frame_content_size(block).ok().flatten(),
                Some(_) => None,
            };
            if codec.is_some() && stated.is_some_and(|bytes| bytes > self.size) {
                return Err(oversized());
            }
            (total, largest) = (total + last, largest.max(last));
            last = stated.unwrap_or(self.size);
            Ok(())
        })?;
        let last = if total == 0 { last.min(LIKELY_RATIO * stream.len() as u64) } else { last };
        Ok((total + last, largest.max(last)))
    }

    pub fn message<M: Message + Default>(&self, packed: Bytes) -> Result<M> {
        self.measure(&packed)?;
        // The library unpacks these two to their end, whatever the size of a block should be.
        self.each(&packed, |block, codec| {
            let contents: Box<dyn Read> = match codec {
                Some(CompressionType::Zlib) => Box::new(flate2::bufread::DeflateDecoder::new(block)),
                Some(CompressionType::Zstd) => Box::new(zstd::Decoder::with_buffer(block).map_err(damaged)?),
                _ => return Ok(()),
            };
            let bytes = io::copy(&mut contents.take(self.size + 1), &mut io::sink()).map_err(damaged)?;
            if bytes > self.size { Err(oversized()) } else { Ok(()) }
        })?;
        let mut bytes = Vec::new();
        let contents = Decompressor::new(packed, self.compression, Vec::new());
        contents.take(LARGEST_FOOTER + 1).read_to_end(&mut bytes).map_err(damaged)?;
        limits::check_footer(bytes.len() as u64)?;
        let mut rest = &bytes[..];
        for _ in 0..MOST_ENTRIES {
            if rest.is_empty() {
                return M::decode(&bytes[..]).map_err(damaged);
            }
            let (number, kind) = decode_key(&mut rest).map_err(damaged)?;
            skip_field(kind, number, &mut rest, DecodeContext::default()).map_err(damaged)?;
        }
        Err(Error::user(format!("a footer of the ORC file lists more than {MOST_ENTRIES} types, stripes or streams")))
    }
}

fn oversized() -> Error {
    damaged("a block unpacks to more than the file's size for blocks")
}
