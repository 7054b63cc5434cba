//! Prints the binary form of MySQL's `JSON` exactly as the server does, since that text is what a copy reads.

use base64::Engine;
use drover_connector_api::convert::print;
use mysql_common::io::ParseBuf;

use super::numbers::{Moment, decimal_text};
use super::table_map::types;

/// The server refuses documents that are deeper than 100.
const DEEPEST: u32 = 150;

pub struct JsonPrinter<'a> {
    pub out: &'a mut Vec<u8>,
    /// Whether the server shows the double 1.0 so, and not as 1.
    pub keeps_point_zero: bool,
}

impl JsonPrinter<'_> {
    /// `None` if the document is broken.
    pub fn document(&mut self, document: &[u8]) -> Option<()> {
        match document.split_first() {
            Some((kind, value)) => self.value(*kind, value, 0),
            // What a NOT NULL column holds that was never given a value.
            None => self.value(4, &[0], 0),
        }
    }

    fn value(&mut self, kind: u8, bytes: &[u8], depth: u32) -> Option<()> {
        let mut value = ParseBuf(bytes);
        match kind {
            0..=3 if depth < DEEPEST => self.container(kind < 2, kind % 2 == 1, bytes, depth)?,
            4 => self.out.extend(["null", "true", "false"].get(usize::from(value.checked_eat_u8()?))?.bytes()),
            5 => print::int(value.checked_eat_i16_le()?, self.out),
            6 => print::int(value.checked_eat_u16_le()?, self.out),
            7 => print::int(value.checked_eat_i32_le()?, self.out),
            8 => print::int(value.checked_eat_u32_le()?, self.out),
            9 => print::int(value.checked_eat_i64_le()?, self.out),
            10 => print::int(value.checked_eat_u64_le()?, self.out),
            11 => self.double(value.checked_eat_f64_le()?)?,
            12 => self.string(counted(value)?),
            15 => self.sql_value(value.checked_eat_u8()?, counted(value)?)?,
            _ => return None,
        }
        Some(())
    }

    /// A count and a size, an entry for each key, an entry for each value, and then what the entries point to.
    fn container(&mut self, is_object: bool, is_large: bool, bytes: &[u8], depth: u32) -> Option<()> {
        let width = if is_large { 4 } else { 2 };
        let number = |at: usize, width: usize| {
            Some(bytes.get(at..at + width)?.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
        };
        let count = number(0, width)?;
        let values = 2 * width + if is_object { count * (width + 2) } else { 0 };
        self.out.push(if is_object { b'{' } else { b'[' });
        for place in 0..count {
            if place > 0 {
                self.out.extend_from_slice(b", ");
            }
            if is_object {
                let entry = 2 * width + place * (width + 2);
                self.string(bytes.get(number(entry, width)?..)?.get(..number(entry + width, 2)?)?);
                self.out.extend_from_slice(b": ");
            }
            let entry = values + place * (width + 1);
            let kind = *bytes.get(entry)?;
            let is_inline = matches!(kind, 4..=6) || is_large && matches!(kind, 7 | 8);
            let start = if is_inline { entry + 1 } else { number(entry + 1, width)? };
            self.value(kind, bytes.get(start..)?, depth + 1)?;
        }
        self.out.push(if is_object { b'}' } else { b']' });
        Some(())
    }

    fn string(&mut self, text: &[u8]) {
        self.out.push(b'"');
        for &byte in text {
            match byte {
                b'"' | b'\\' => self.out.extend([b'\\', byte]),
                8 | 9 | 10 | 12 | 13 => self.out.extend([b'\\', b"btn fr"[usize::from(byte) - 8]]),
                ..0x20 => self.out.extend(format!("\\u{byte:04x}").bytes()),
                _ => self.out.push(byte),
            }
        }
        self.out.push(b'"');
    }

    /// The shortest digits, with an exponent only where fifteen zeros would not do.
    fn double(&mut self, value: f64) -> Option<()> {
        let with_exponent = format!("{value:e}");
        let exponent: i32 = with_exponent.split_once('e')?.1.parse().ok()?;
        let is_whole = value.fract() == 0.0;
        if exponent < -15 || exponent >= 15 && is_whole {
            self.out.extend(with_exponent.bytes());
        } else {
            self.out.extend(format!("{value}{}", if is_whole && self.keeps_point_zero { ".0" } else { "" }).bytes());
        }
        Some(())
    }

    /// A value of an SQL type that JSON lacks.
    fn sql_value(&mut self, type_code: u8, bytes: &[u8]) -> Option<()> {
        let packed = || ParseBuf(bytes).checked_eat_i64_le();
        let date = |at: &Moment| format!("{:04}-{:02}-{:02}", at.year, at.month, at.day);
        let clock = |at: &Moment| format!("{:02}:{:02}:{:02}.{:06}", at.hour, at.minute, at.second, at.micros);
        let text = match (type_code, bytes) {
            (types::DECIMAL, [precision, scale, digits @ ..]) => {
                return decimal_text(&mut ParseBuf(digits), *precision, *scale, self.out);
            }
            (types::DATE, _) => date(&Moment::of_packed_datetime(packed()?)),
            (types::OLD_DATETIME | types::OLD_TIMESTAMP, _) => {
                let at = Moment::of_packed_datetime(packed()?);
                format!("{} {}", date(&at), clock(&at))
            }
            (types::OLD_TIME, _) => {
                let at = Moment::of_packed_time(packed()?);
                format!("{}{}", if at.is_negative { "-" } else { "" }, clock(&at))
            }
            _ => {
                let lines = bytes.chunks(57).map(|line| base64::engine::general_purpose::STANDARD.encode(line));
                format!("base64:type{type_code}:{}", lines.collect::<Vec<_>>().join("\\n"))
            }
        };
        self.out.extend(format!("\"{text}\"").bytes());
        Some(())
    }
}

/// Bytes after their count, which has seven bits in each of its bytes.
fn counted(mut value: ParseBuf<'_>) -> Option<&[u8]> {
    let mut count = 0;
    for shift in (0..35).step_by(7) {
        let byte = value.checked_eat_u8()?;
        count |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return value.checked_eat(count);
        }
    }
    None
}
