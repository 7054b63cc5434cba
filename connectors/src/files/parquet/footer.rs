//! Reads a Parquet file's footer, within limits.

use drover_common::{Error, Result};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use super::thrift::{LIST, STRUCT, Thrift};
use crate::files::limits::{self, DEEPEST_NESTING, MOST_COLUMNS};
use crate::files::store::{Input, read_error};

// Field numbers of `FileMetaData` and `SchemaElement`.
const SCHEMA: i64 = 2;
const NAME: usize = 4;
const CHILDREN: usize = 5;

fn damaged(why: impl std::fmt::Display) -> Error {
    Error::user(format!("this is not a whole Parquet file: {why}"))
}

pub fn read(file: &Input) -> Result<ParquetMetaData> {
    let end = file.size().checked_sub(8).ok_or_else(|| damaged("it is too short"))?;
    let length = match file.read(end..file.size()).map_err(read_error)?[..] {
        [a, b, c, d, b'P', b'A', b'R', b'1'] => u64::from(u32::from_le_bytes([a, b, c, d])),
        [.., b'P', b'A', b'R', b'E'] => return Err(Error::user("the Parquet file is encrypted")),
        _ => return Err(damaged("it does not end in PAR1")),
    };
    let start = end.checked_sub(length).ok_or_else(|| damaged("its footer is longer than the file"))?;
    limits::check_footer(length)?;
    let bytes = file.read(start..end).map_err(read_error)?;
    let mut schema = Ok(());
    let walked = Thrift::new(&bytes).fields(|thrift, number, kind| match number {
        SCHEMA => {
            schema = check_schema(thrift);
            schema.as_ref().ok().copied()
        }
        _ => thrift.value(kind).map(drop),
    });
    schema?;
    walked.ok_or_else(|| damaged("its footer is damaged"))?;
    let decode = ParquetMetaDataReader::decode_metadata;
    decode(&bytes).or_else(|error| decode(&without_dremios_field(&bytes)).map_err(|_| damaged(error)))
}

/// Dremio keeps a list of its own under a number that the format later gave to a bloom filter's length. The library
/// does not look at a field's kind, so the list gets a number that means nothing.
fn without_dremios_field(footer: &[u8]) -> Vec<u8> {
    /// From `FileMetaData` down: its row groups, their columns, a column's metadata, and the field in question.
    const PATH: [i64; 4] = [4, 1, 3, 15];
    fn walk(thrift: &mut Thrift, path: &[i64], footer: &mut [u8]) -> Option<()> {
        thrift.fields(|thrift, number, kind| match (path, kind) {
            ([last], LIST) if number == *last => {
                footer[footer.len() - thrift.rest.len() - 1] |= 0xf0;
                thrift.value(kind).map(drop)
            }
            ([first, rest @ ..], LIST) if number == *first => {
                (0..thrift.list()?.0).try_for_each(|_| walk(thrift, rest, footer))
            }
            ([first, rest @ ..], STRUCT) if number == *first => walk(thrift, rest, footer),
            _ => thrift.value(kind).map(drop),
        })
    }
    let mut mended = footer.to_vec();
    walk(&mut Thrift::new(footer), &PATH, &mut mended);
    mended
}

/// The schema is a tree, listed depth first. The library gives each leaf a copy of all the names above it.
fn check_schema(thrift: &mut Thrift) -> Result<()> {
    let unreadable = || damaged("its schema is damaged");
    let (elements, _) = thrift.list().ok_or_else(limits::too_many_columns)?;
    // For each group that is open: how many children are still to come, and the bytes of its path.
    let mut groups: Vec<(i64, u64)> = Vec::new();
    let (mut leaves, mut path_bytes) = (0, 0);
    for _ in 0..elements {
        let element = thrift.numbers().ok_or_else(unreadable)?;
        let mut path = element[NAME].unsigned_abs().saturating_add(size_of::<String>() as u64);
        if let Some((children, parent_path)) = groups.last_mut() {
            (*children, path) = (*children - 1, path.saturating_add(*parent_path));
        }
        match element[CHILDREN] {
            0 => (leaves, path_bytes) = (leaves + 1, path.saturating_add(path_bytes)),
            children if (0..elements as i64).contains(&children) => groups.push((children, path)),
            _ => return Err(unreadable()),
        }
        if leaves > MOST_COLUMNS {
            return Err(limits::too_many_columns());
        }
        if groups.len() > DEEPEST_NESTING {
            return Err(limits::too_deep());
        }
        limits::check_footer(path_bytes)?;
        while groups.pop_if(|(children, _)| *children == 0).is_some() {}
    }
    Ok(())
}
