//! DolphinDB's tables on the wire, written apart from the connector so that each checks the other.

use std::io::{self, BufRead, Read};

use jiff::civil::{DateTime, Time, date};
use jiff::{SignedDuration, ToSpan};

/// Name, code, and bytes of a value (0 if that varies).
#[rustfmt::skip]
const TYPES: &[(&str, u8, usize)] = &[
    ("BOOL", 1, 1), ("CHAR", 2, 1), ("SHORT", 3, 2), ("INT", 4, 4), ("LONG", 5, 8), ("DATE", 6, 4), ("MONTH", 7, 4),
    ("TIME", 8, 4), ("MINUTE", 9, 4), ("SECOND", 10, 4), ("DATETIME", 11, 4), ("TIMESTAMP", 12, 8), ("NANOTIME", 13, 8),
    ("NANOTIMESTAMP", 14, 8), ("FLOAT", 15, 4), ("DOUBLE", 16, 8), ("SYMBOL", 17, 0), ("STRING", 18, 0),
    ("UUID", 19, 16), ("IPADDR", 30, 16), ("BLOB", 32, 0), ("DECIMAL32", 37, 4), ("DECIMAL64", 38, 8),
    ("DECIMAL128", 39, 16),
];
const CODED_SYMBOL: u8 = 145;

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub kind: &'static str,
    pub scale: Option<i32>,
}

impl Column {
    /// From `price DECIMAL64(2)`.
    pub fn parse(definition: &str) -> Self {
        let mut words = definition.split([' ', '(', ')']).filter(|word| !word.is_empty());
        let (name, kind) = (words.next().unwrap().to_owned(), words.next().unwrap());
        let kind = TYPES.iter().find(|known| known.0 == kind).unwrap().0;
        Self { name, kind, scale: words.next().map(|scale| scale.parse().unwrap()) }
    }

    pub fn code(&self) -> u8 {
        TYPES.iter().find(|known| known.0 == self.kind).unwrap().1
    }

    pub fn type_name(&self) -> String {
        self.scale.map_or(self.kind.to_owned(), |scale| format!("{}({scale})", self.kind))
    }

    /// A value as ISO or decimal text, and a blob in hex.
    pub fn show(&self, cell: &[u8]) -> Option<String> {
        let hex = |bytes: &mut dyn Iterator<Item = &u8>| bytes.map(|byte| format!("{byte:02x}")).collect::<String>();
        match self.kind {
            "SYMBOL" | "STRING" => {
                return (cell.len() > 1).then(|| String::from_utf8(cell[..cell.len() - 1].into()).unwrap());
            }
            "BLOB" => return (cell.len() > 4).then(|| hex(&mut cell[4..].iter())),
            "FLOAT" => {
                return Some(f32::from_le_bytes(cell.try_into().unwrap()))
                    .filter(|v| *v != f32::MIN)
                    .map(|v| v.to_string());
            }
            "DOUBLE" => {
                return Some(f64::from_le_bytes(cell.try_into().unwrap()))
                    .filter(|v| *v != f64::MIN)
                    .map(|v| v.to_string());
            }
            "UUID" | "IPADDR" => {
                let digits = (cell != [0; 16]).then(|| hex(&mut cell.iter().rev()))?;
                return Some([0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"));
            }
            _ => {}
        }
        let mut wide = [0; 16];
        wide[16 - cell.len()..].copy_from_slice(cell);
        let number = Some(i128::from_le_bytes(wide)).filter(|wide| *wide != i128::MIN)? >> (128 - 8 * cell.len());
        let since = |nanos: i128| SignedDuration::from_nanos_i128(number * nanos);
        let clock = |nanos| (Time::midnight() + since(nanos)).to_string();
        let moment = |nanos| (DateTime::from(date(1970, 1, 1)) + since(nanos)).to_string().replace('T', " ");
        Some(match (self.kind, self.scale) {
            ("BOOL", _) => (number != 0).to_string(),
            ("DATE", _) => (date(1970, 1, 1) + (number as i64).days()).to_string(),
            ("MONTH", _) => format!("{}-{:02}", number / 12, number % 12 + 1),
            ("SECOND", _) => clock(1_000_000_000),
            ("TIME", _) => clock(1_000_000),
            ("NANOTIME", _) => clock(1),
            ("DATETIME", _) => moment(1_000_000_000),
            ("TIMESTAMP", _) => moment(1_000_000),
            ("NANOTIMESTAMP", _) => moment(1),
            (_, Some(scale @ 1..)) => {
                let (sign, one, scale) = (if number < 0 { "-" } else { "" }, 10i128.pow(scale as u32), scale as usize);
                format!("{sign}{}.{:0scale$}", number.abs() / one, number.abs() % one)
            }
            _ => number.to_string(),
        })
    }
}

/// Each cell is its bytes on the wire.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Vec<u8>>>,
    /// As announced, even if the rows were not kept.
    pub length: usize,
}

pub fn read_text(input: &mut impl BufRead, end: u8) -> io::Result<String> {
    let mut bytes = Vec::new();
    input.read_until(end, &mut bytes)?;
    bytes.pop_if(|last| *last == end).ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(String::from_utf8(bytes).unwrap())
}

pub fn read_bytes<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn read_count(input: &mut impl Read) -> io::Result<usize> {
    Ok(u32::from_le_bytes(read_bytes(input)?) as usize)
}

impl Frame {
    /// Reads what follows a table's type and form. Without `keep` the values are only stepped over.
    pub fn read(input: &mut impl BufRead, keep: bool) -> io::Result<Self> {
        let (length, width) = (read_count(input)?, read_count(input)?);
        let names = (0..=width).map(|_| read_text(input, 0)).collect::<io::Result<Vec<_>>>()?;
        let mut frame = Self { columns: Vec::new(), rows: vec![Vec::new(); if keep { length } else { 0 }], length };
        let mut symbols = std::collections::HashMap::new();
        for name in names.into_iter().skip(1) {
            let [code, form] = read_bytes(input)?;
            assert_eq!((form, read_count(input)?, read_count(input)?), (1, length, 1), "column {name}");
            let &(kind, _, width) = TYPES.iter().find(|known| known.1 == code % 128).unwrap();
            let scale = if kind.starts_with("DECIMAL") { Some(read_count(input)? as i32) } else { None };
            frame.columns.push(Column { name, kind, scale });
            if code == CODED_SYMBOL {
                let texts: &mut Vec<String> = symbols.entry(read_count(input)?).or_default();
                let fresh = (0..read_count(input)?).map(|_| read_text(input, 0)).collect::<io::Result<Vec<_>>>()?;
                if !fresh.is_empty() {
                    *texts = fresh;
                }
                for row in &mut frame.rows {
                    row.push(format!("{}\0", texts[read_count(input)?]).into_bytes());
                }
            } else if !keep && width > 0 {
                io::copy(&mut input.by_ref().take((length * width) as u64), &mut io::sink())?;
            } else {
                let mut cell = Vec::new();
                for row in 0..length {
                    read_cell(input, kind, width, &mut cell)?;
                    if keep {
                        frame.rows[row].push(cell.clone());
                    }
                }
            }
        }
        Ok(frame)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let count = |count: usize| (count as u32).to_le_bytes();
        let mut out = [&[0, 6][..], &count(self.rows.len()), &count(self.columns.len()), b"\0"].concat();
        for column in &self.columns {
            out.extend(column.name.bytes().chain([0]));
        }
        for (index, column) in self.columns.iter().enumerate() {
            out.extend([&[column.code(), 1][..], &count(self.rows.len()), &count(1)].concat());
            out.extend(column.scale.iter().flat_map(|scale| scale.to_le_bytes()));
            out.extend(self.rows.iter().flat_map(|row| &row[index]));
        }
        out
    }

    pub fn texts(&self) -> Vec<Vec<Option<String>>> {
        let row = |row: &Vec<Vec<u8>>| self.columns.iter().zip(row).map(|(column, cell)| column.show(cell)).collect();
        self.rows.iter().map(row).collect()
    }
}

fn read_cell(input: &mut impl BufRead, kind: &str, width: usize, cell: &mut Vec<u8>) -> io::Result<()> {
    cell.clear();
    let mut rest = width;
    if kind == "BLOB" {
        rest = read_count(input)?;
        cell.extend((rest as u32).to_le_bytes());
    } else if width == 0 {
        input.read_until(0, cell)?;
        return if cell.ends_with(&[0]) { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) };
    }
    let start = cell.len();
    cell.resize(start + rest, 0);
    input.read_exact(&mut cell[start..])
}
