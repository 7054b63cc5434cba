//! Reads a column's definition in a `CREATE TABLE` or an `ALTER TABLE`, into what the catalog would say of it.

use std::collections::HashMap;

use drover_connector_api::convert::Number;

use super::words::Words;
use crate::mysql::log::definitions::{LoggedColumn, charset_of};
use crate::mysql::log::facts::Facts;

const PLAIN_TYPES: &str = "tinyint smallint mediumint int bigint float double decimal bit year date time datetime \
    timestamp char varchar binary varbinary tinytext text mediumtext longtext tinyblob blob mediumblob longblob enum set \
    json uuid inet4 inet6 vector geometry point linestring polygon multipoint multilinestring multipolygon \
    geometrycollection geomcollection";

/// Other names of types, each before any that it starts with.
const SYNONYMS: [(&str, &str); 26] = [
    ("integer", "int"),
    ("int1", "tinyint"),
    ("int2", "smallint"),
    ("int3", "mediumint"),
    ("middleint", "mediumint"),
    ("int4", "int"),
    ("int8", "bigint"),
    ("bool", "tinyint(1)"),
    ("boolean", "tinyint(1)"),
    ("serial", "bigint"),
    ("dec", "decimal"),
    ("numeric", "decimal"),
    ("fixed", "decimal"),
    ("float4", "float"),
    ("float8", "double"),
    ("real", "double"),
    ("double precision", "double"),
    ("character varying", "varchar"),
    ("char varying", "varchar"),
    ("nchar varying", "varchar"),
    ("nvarchar", "varchar"),
    ("character", "char"),
    ("nchar", "char"),
    ("long varbinary", "mediumblob"),
    ("long varchar", "mediumtext"),
    ("long", "mediumtext"),
];

#[derive(Default)]
pub struct Parsed {
    pub column: LoggedColumn,
    pub default: Given,
    pub is_primary_key: bool,
    pub is_unique: bool,
    /// It says `NULL` outright.
    pub says_null: bool,
    /// Without `FIRST` or `AFTER`.
    pub sql: String,
    /// The part of that from `DEFAULT` to the end of its value.
    default_sql: String,
}

/// A column's default.
#[derive(Default, PartialEq, Eq)]
pub enum Given {
    #[default]
    None,
    Null,
    Text(String),
    /// As it was written.
    Number(String),
    /// A string, such as `x'41'`.
    Bytes(Vec<u8>),
    /// A number or a string, as its column needs: `0x41` or `b'101'`.
    Bits(Vec<u8>),
    /// That of a `TIMESTAMP`, in UTC.
    Instant(String),
    /// Text in a character set of its own.
    OtherConstant,
    Clock,
    Expression,
}

/// Stops before `FIRST` or `AFTER`. `None` if there is something that it does not know.
pub fn read(words: &mut Words, table_collation: &str, facts: &Facts) -> Option<Parsed> {
    let (start, mut parsed) = (*words, Parsed::default());
    let column = &mut parsed.column;
    (column.name, column.is_nullable) = (words.name()?, true);
    let mut charset = (words.eat("national") || words.is_at("nchar nvarchar")).then(|| "utf8mb3".to_owned());
    let (mut collation, mut is_binary, mut is_unsigned) = (None, false, words.is_at("serial"));
    (column.is_counter, parsed.is_unique) = (is_unsigned, is_unsigned);
    let mut name = match SYNONYMS.iter().find(|(synonym, _)| words.eat_phrase(synonym)) {
        Some((_, name)) => (*name).to_owned(),
        None => words.take().filter(|token| token.is(PLAIN_TYPES))?.text.to_lowercase(),
    };
    let arguments = words.group().map(Words::items).unwrap_or_default();
    while !words.is_empty() && !words.is_at("first after") {
        if words.eat("unsigned zerofill") {
            is_unsigned = true;
        } else if words.eat_phrase("character set") || words.eat_phrase("char set") || words.eat("charset") {
            charset = Some(words.setting()?);
        } else if words.eat("collate") {
            collation = Some(words.setting()?);
        } else if words.eat("binary") {
            is_binary = true;
        } else if words.eat_phrase("not null") {
            column.is_nullable = false;
        } else if words.eat("null") {
            parsed.says_null = true;
        } else if words.is_at("default") {
            let keyword = *words;
            words.take();
            parsed.default = default(words)?;
            parsed.default_sql = keyword.before(*words).sql();
        } else if words.eat_phrase("on update") {
            default(words)?;
        } else if words.eat("auto_increment") {
            column.is_counter = true;
        } else if words.eat_phrase("primary key") || words.eat("key") {
            parsed.is_primary_key = true;
        } else if words.eat_phrase("unique key") || words.eat("unique") {
            parsed.is_unique = true;
        } else if words.eat_phrase("generated always as") || words.eat("as") {
            column.is_generated = words.group().map(|_| true)?;
        } else if words.eat("check") {
            words.group()?;
        } else if words.eat("comment srid column_format storage") {
            words.setting()?;
        } else if !words.eat("signed virtual stored persistent visible invisible compressed") {
            return None;
        }
    }
    column.is_nullable &= !(column.is_counter || parsed.is_primary_key);
    if name == "json" && facts.is_mariadb {
        (name, collation) = ("longtext".to_owned(), Some("utf8mb4_bin".to_owned()));
    }
    if name.ends_with("char") || name.ends_with("text") || name == "enum" || name == "set" {
        column.collation = facts.collation(charset, collation, table_collation);
        if is_binary {
            column.collation = format!("{}_bin", charset_of(&column.collation));
        }
    }
    if name == "enum" || name == "set" {
        let label = |mut item: Words| Some(item.text().filter(|_| item.is_empty())?.trim_end_matches(' ').to_owned());
        column.labels = arguments.iter().copied().map(label).collect::<Option<_>>()?;
        column.declared = format!("{name}({})", arguments.iter().map(Words::sql).collect::<Vec<_>>().join(","));
    } else {
        if column.collation == "binary" {
            (name, column.collation) = (name.replace("char", "binary").replace("text", "blob"), String::new());
        }
        let sizes: Vec<u64> = arguments.iter().map(|size| size.sql().parse().ok()).collect::<Option<_>>()?;
        let widest = facts.charsets.get(column.charset()).map_or(1, |charset| charset.widest);
        column.declared = declared(&name, &sizes, widest.into()) + if is_unsigned { " unsigned" } else { "" };
    }
    Some(Parsed { sql: start.before(*words).sql(), ..parsed })
}

/// With the sizes that the server assumes, and the types that it chooses by size.
fn declared(name: &str, sizes: &[u64], widest_character: u64) -> String {
    match (name, sizes) {
        ("decimal", []) => "decimal(10,0)".to_owned(),
        ("decimal", [digits]) => format!("decimal({digits},0)"),
        ("float", [bits]) => (if *bits > 24 { "double" } else { "float" }).to_owned(),
        ("char" | "binary" | "bit", []) => format!("{name}(1)"),
        ("text" | "blob", [length]) if *length > 0 => {
            let count_bytes = length.saturating_mul(widest_character).ilog2() as usize / 8;
            format!("{}{name}", ["tiny", "", "medium"].get(count_bytes).unwrap_or(&"long"))
        }
        (_, []) | ("time" | "datetime" | "timestamp" | "text" | "blob", [0]) => name.to_owned(),
        _ => format!("{name}({})", sizes.iter().map(u64::to_string).collect::<Vec<_>>().join(",")),
    }
}

fn default(words: &mut Words) -> Option<Given> {
    if let Some(text) = words.text() {
        return Some(Given::Text(std::iter::from_fn(|| words.text()).fold(text, |all, more| all + &more)));
    }
    if words.group().is_some() {
        return Some(Given::Expression);
    }
    // A number such as -1.5e-3 is several tokens with no space between them.
    let start = *words;
    words.eat("- +");
    let first = words.take()?;
    let mut end = first.end();
    while let Some(next) = words.0.first().filter(|next| next.start == end && !next.is("(")) {
        end = next.end();
        words.take();
    }
    let (written, is_call) = (start.before(*words).sql(), words.group().is_some());
    Some(match written.to_lowercase().as_str() {
        "null" => Given::Null,
        "true" | "false" => Given::Number(u8::from(first.is("true")).to_string()),
        "current_timestamp" | "now" | "localtime" | "localtimestamp" => Given::Clock,
        _ if is_call => Given::Expression,
        _ if Number::scan(written.as_bytes()).is_some() => Given::Number(written),
        other if let Some(constant) = binary_constant(other) => constant,
        _ if first.is("n") || first.text.starts_with('_') => {
            // An introducer, such as `_utf8mb4`, with its string next to it or after a space.
            *words = Words(&start.0[1..]);
            let is_utf8 = first.is("n _utf8 _utf8mb3 _utf8mb4");
            match default(words)? {
                Given::Text(text) if is_utf8 || text.is_ascii() && first.is("_binary _latin1 _ascii") => {
                    Given::Text(text)
                }
                Given::Bytes(bytes) | Given::Bits(bytes) if first.is("_binary") => Given::Bytes(bytes),
                Given::Text(_) | Given::Bytes(_) | Given::Bits(_) => Given::OtherConstant,
                _ => Given::Expression,
            }
        }
        _ => Given::Expression,
    })
}

/// `0x41`, `b'1'`, or what follows an introducer such as `_binary`. The servers differ in whether `x'41'` is a number.
fn binary_constant(written: &str) -> Option<Given> {
    let (radix, digits) = match written.as_bytes() {
        [b'0', radix, digits @ ..] | [radix, b'\'', digits @ .., b'\''] => (radix, digits),
        _ => return None,
    };
    let (bits_per_digit, digits) = (if *radix == b'x' { 4 } else { 1 }, str::from_utf8(digits).ok()?);
    let digits_per_byte = 8 / bits_per_digit;
    let padded = format!("{digits:0>width$}", width = digits.len().next_multiple_of(digits_per_byte));
    let byte = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, 1 << bits_per_digit).ok();
    let bytes = padded.as_bytes().chunks(digits_per_byte).map(byte).collect::<Option<_>>()?;
    match radix {
        b'x' if written.starts_with('x') => Some(Given::Bytes(bytes)),
        b'x' | b'b' => Some(Given::Bits(bytes)),
        _ => None,
    }
}

impl Parsed {
    /// Puts a `TIMESTAMP`'s default in UTC, if it is among the statement's `instants`. Returns the old [`Self::sql`].
    pub fn put_in_utc(&mut self, instants: &HashMap<String, String>) -> Option<String> {
        let Given::Text(local) = &self.default else { return None };
        let utc = instants.get(local).filter(|_| self.column.type_name() == "timestamp")?;
        let sql = self.sql.replacen(&self.default_sql, &format!("DEFAULT '{utc}'"), 1);
        self.default = Given::Instant(utc.clone());
        Some(std::mem::replace(&mut self.sql, sql))
    }
}
