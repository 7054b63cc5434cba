//! The event that comes before a table's rows, and says how its columns are packed.

use mysql_common::io::ParseBuf;

use super::numbers::little_endian;

/// The log's codes of column types.
pub mod types {
    pub const TINYINT: u8 = 1;
    pub const SMALLINT: u8 = 2;
    pub const INT: u8 = 3;
    pub const FLOAT: u8 = 4;
    pub const DOUBLE: u8 = 5;
    pub const OLD_TIMESTAMP: u8 = 7;
    pub const BIGINT: u8 = 8;
    pub const MEDIUMINT: u8 = 9;
    pub const DATE: u8 = 10;
    pub const OLD_TIME: u8 = 11;
    pub const OLD_DATETIME: u8 = 12;
    pub const YEAR: u8 = 13;
    pub const VARCHAR: u8 = 15;
    pub const BIT: u8 = 16;
    pub const TIMESTAMP: u8 = 17;
    pub const DATETIME: u8 = 18;
    pub const TIME: u8 = 19;
    pub const COMPRESSED_BLOB: u8 = 140;
    pub const COMPRESSED_VARCHAR: u8 = 141;
    pub const VECTOR: u8 = 242;
    pub const JSON: u8 = 245;
    pub const DECIMAL: u8 = 246;
    pub const ENUM: u8 = 247;
    pub const SET: u8 = 248;
    pub const BLOB: u8 = 252;
    pub const CHAR: u8 = 254;
    pub const GEOMETRY: u8 = 255;
}

/// What `binlog_row_metadata=FULL` adds.
const COLUMN_NAMES: u8 = 4;
const SET_LABELS: u8 = 5;
const ENUM_LABELS: u8 = 6;

pub struct TableMap<'a> {
    /// What the following row events call the table.
    pub id: u64,
    pub database: &'a [u8],
    pub table: &'a [u8],
    /// All that is said of the columns.
    pub description: &'a [u8],
}

#[derive(Debug, Default)]
pub struct MappedColumn<'a> {
    pub code: u8,
    /// Its meaning depends on the type: a length, a number of decimals, or two such.
    pub size: u16,
    /// These two only if the server logs them.
    pub name: Option<&'a [u8]>,
    pub labels: Option<Vec<&'a [u8]>>,
}

/// Of a table map or a row event.
pub fn table_id(body: &[u8]) -> Option<u64> {
    little_endian(&mut ParseBuf(body), 6)
}

impl<'a> TableMap<'a> {
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let mut rest = ParseBuf(body.get(8..)?);
        let mut name = || rest.checked_eat_u8_str().filter(|_| rest.checked_skip(1));
        let (database, table) = (name()?, name()?);
        Some(Self { id: table_id(body)?, database, table, description: rest.0 })
    }

    pub fn columns(&self) -> Option<Vec<MappedColumn<'a>>> {
        let mut rest = ParseBuf(self.description);
        let (codes, mut sizes) = (rest.checked_eat_lenenc_str()?, ParseBuf(rest.checked_eat_lenenc_str()?));
        let mut columns: Vec<_> =
            codes.iter().map(|code| MappedColumn::read(*code, &mut sizes)).collect::<Option<_>>()?;
        let _nullable = rest.checked_eat(codes.len().div_ceil(8))?;
        while let Some(kind) = rest.checked_eat_u8() {
            let mut list = ParseBuf(rest.checked_eat_lenenc_str()?);
            for column in &mut columns {
                match (kind, column.code) {
                    (COLUMN_NAMES, _) => column.name = list.checked_eat_lenenc_str(),
                    (SET_LABELS, types::SET) | (ENUM_LABELS, types::ENUM) => {
                        let count = list.checked_eat_lenenc_int()?;
                        column.labels = (0..count).map(|_| list.checked_eat_lenenc_str()).collect();
                    }
                    _ => {}
                }
            }
        }
        Some(columns)
    }
}

impl MappedColumn<'_> {
    fn read(code: u8, sizes: &mut ParseBuf) -> Option<Self> {
        use types::*;
        let (code, size) = match code {
            FLOAT | DOUBLE | TIMESTAMP | DATETIME | TIME | BLOB | COMPRESSED_BLOB | VECTOR | JSON | GEOMETRY => {
                (code, sizes.checked_eat_u8()?.into())
            }
            VARCHAR | COMPRESSED_VARCHAR | BIT | DECIMAL => (code, sizes.checked_eat_u16_le()?),
            // The true type follows. Two of its bits, inverted, are the high bits of the length.
            CHAR => {
                let (code, low) = (sizes.checked_eat_u8()?, sizes.checked_eat_u8()?);
                (code | 0x30, u16::from(!code & 0x30) << 4 | u16::from(low))
            }
            _ => (code, 0),
        };
        Some(Self { code, size, ..Self::default() })
    }
}
