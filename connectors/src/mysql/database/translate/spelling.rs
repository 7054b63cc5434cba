//! Writes translated expressions for MySQL and MariaDB.
//!
//! The server computes integers in 64 bits and floats as doubles by itself. An instant is a `DATETIME` in UTC there, so
//! nothing is written that would show one on the session's clock.

use drover_connector_api::schema::translation::{Function, Kind, Spelling, Value, common_pattern};

use super::Server;
use crate::mysql::quote;

/// Of version 4. The server's own `UUID()` can be guessed from the time.
const RANDOM_UUID: &str = "LOWER(CONCAT(HEX(RANDOM_BYTES(4)), '-', HEX(RANDOM_BYTES(2)), '-4', \
    SUBSTR(HEX(RANDOM_BYTES(2)), 2), '-', HEX(ASCII(RANDOM_BYTES(1)) & 63 | 128), HEX(RANDOM_BYTES(1)), '-', \
    HEX(RANDOM_BYTES(6))))";

/// The server keeps an expression as text, and garbles the escapes in that.
pub fn text(text: &str) -> String {
    if quote::is_plain(text) && text.is_ascii() {
        format!("'{text}'")
    } else {
        format!("CONVERT(X'{}' USING utf8mb4)", hex::encode(text))
    }
}

impl Spelling for Server {
    fn quote(&self, name: &str) -> String {
        quote::name(name)
    }

    fn constant(&self, written: &str, kind: Kind) -> Option<String> {
        Some(match kind {
            Kind::Text | Kind::Json => text(written),
            Kind::Uuid => text(&written.to_lowercase()),
            Kind::Bytes => format!("X'{written}'"),
            Kind::Date => format!("DATE '{written}'"),
            Kind::Time => format!("TIME '{written}'"),
            Kind::Timestamp => format!("TIMESTAMP '{written}'"),
            _ => return None,
        })
    }

    fn has_caseless_text(&self) -> bool {
        false
    }

    fn call(&self, function: &Function, arguments: &[Value]) -> Option<String> {
        use Function::*;
        let all: Vec<&str> = arguments.iter().map(|value| value.sql.as_str()).collect();
        let [first, second] = [0, 1].map(|place| all.get(place).copied().unwrap_or_default());
        let kind = arguments.first().map_or(Kind::Null, |value| value.kind);
        let plain = |name: &str| format!("{name}({})", all.join(", "));
        Some(match function {
            IsSame => format!("({first} <=> {second})"),
            Coalesce => plain("COALESCE"),
            // A day of UTC may be an hour longer or shorter than the session's.
            Add(unit) => format!("({first} + INTERVAL {second} {})", unit.name()),
            _ if kind == Kind::Instant => return None,
            Convert(Kind::Integer) if matches!(kind, Kind::Decimal(_)) => format!("CAST(ROUND({first}) AS SIGNED)"),
            Convert(Kind::Integer | Kind::Decimal(_)) if kind != Kind::Float && kind != Kind::Text => first.to_owned(),
            Convert(Kind::Float) => format!("({first} + 0e0)"),
            Convert(Kind::Text) if kind == Kind::Uuid => first.to_owned(),
            Convert(Kind::Text) => format!("CAST({first} AS CHAR CHARACTER SET utf8mb4)"),
            Convert(Kind::Uuid) => plain("LOWER"),
            Convert(Kind::Date) => format!("CAST({first} AS DATE)"),
            Convert(Kind::Timestamp) => format!("CAST({first} AS DATETIME(6))"),
            Concat => plain("CONCAT"),
            Upper => plain("UPPER"),
            Lower => plain("LOWER"),
            Characters => plain("CHAR_LENGTH"),
            Octets => plain("LENGTH"),
            Trim => plain("TRIM"),
            TrimStart => plain("LTRIM"),
            TrimEnd | Unpadded => plain("RTRIM"),
            Left => plain("LEFT"),
            Right => plain("RIGHT"),
            Substring => plain("SUBSTRING"),
            Replace => plain("REPLACE"),
            Matches { ignores_case } => {
                let pattern = common_pattern(arguments.get(1)?.constant.as_ref()?, ".", r"\z")?;
                let options = if *ignores_case { "(?si)" } else { "(?s-i)" };
                format!("({first} REGEXP {})", text(&format!("{options}{pattern}")))
            }
            Abs => plain("ABS"),
            Floor => plain("FLOOR"),
            Ceiling => plain("CEILING"),
            Round => plain("ROUND"),
            Truncate => plain("TRUNCATE"),
            Divide if arguments.iter().any(|value| value.kind == Kind::Float) => format!("({first} / {second})"),
            DivideWhole => format!("({first} DIV {second})"),
            Remainder => format!("({first} % {second})"),
            Random => "RAND()".to_owned(),
            Now(digits) => format!("UTC_TIMESTAMP({digits})"),
            Today => "CURRENT_DATE".to_owned(),
            Part(unit) => format!("EXTRACT({} FROM {first})", unit.name()),
            NewUuid if self.has_random_bytes => RANDOM_UUID.to_owned(),
            _ => return None,
        })
    }
}
