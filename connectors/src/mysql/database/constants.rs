//! Reads the constants in a column's definition: its default, and its labels.

use std::sync::LazyLock;

use drover_common::pattern;
use drover_connector_api::convert::Number;
use drover_connector_api::schema::{DefaultValue, Type};
use regex::Regex;

use super::{ColumnDefinition, ExactDefault};

/// The texts in `'a','b''s'`.
pub fn quoted_texts(sql: &str) -> Vec<String> {
    static TEXT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)'((?:[^'\\]|''|\\.)*)'"));
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)''|\\."));
    let unescape = |found: &regex::Captures| {
        match &found[0][1..] {
            "n" => "\n",
            "r" => "\r",
            "t" => "\t",
            "0" => "\0",
            "Z" => "\x1a",
            itself => itself,
        }
        .to_owned()
    };
    TEXT.captures_iter(sql).map(|found| ESCAPE.replace_all(&found[1], unescape).into_owned()).collect()
}

/// What becomes of a column's default.
#[derive(Debug, PartialEq)]
pub enum Mapped {
    None,
    Value(DefaultValue),
    /// It is SQL, and no constant.
    Expression,
    /// Other systems have NULL for it.
    ZeroDate,
    Lost,
}

pub fn default(column: &ColumnDefinition, type_: &Type, is_mariadb: bool) -> Mapped {
    static CLOCK: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^(current_timestamp|now)(\(\d?\))?$"));
    static LITERAL: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)^(_\w+)?'(?:[^'\\]|''|\\.)*'$"));
    static ZERO_DATE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(0000-|\d{4}-00|\d{4}-\d\d-00)"));
    let Some(written) = column.default.as_deref().filter(|written| !(is_mariadb && *written == "NULL")) else {
        return Mapped::None;
    };
    match &column.exact_default {
        Some(exact) if *type_ == Type::Bytes => {
            return hex::decode(&exact.hex).map_or(Mapped::Lost, |bytes| Mapped::Value(DefaultValue::Bytes(bytes)));
        }
        Some(ExactDefault { text: Some(text), .. }) => return Mapped::Value(DefaultValue::Text(text.clone())),
        Some(_) => return Mapped::Lost,
        None => {}
    }
    let is_dated = matches!(type_, Type::Date | Type::Timestamp(_) | Type::Instant(_));
    let is_sql = is_mariadb || column.extra.contains("default_generated");
    let bits = written.strip_prefix("b'").and_then(|bits| u64::from_str_radix(bits.strip_suffix('\'')?, 2).ok());
    let value = match (written, bits) {
        _ if is_dated && CLOCK.is_match(written) => return Mapped::Value(DefaultValue::CurrentTimestamp),
        ("curdate()", _) if is_dated => return Mapped::Value(DefaultValue::CurrentDate),
        (_, Some(bits)) if column.type_name() == "bit" => bits.to_string(),
        _ if !is_sql || Number::scan(written.as_bytes()).is_some() => written.to_owned(),
        _ if LITERAL.is_match(written) => quoted_texts(written).concat(),
        _ => return Mapped::Expression,
    };
    match (type_, value.as_str()) {
        (Type::Boolean, "0" | "1") => Mapped::Value(DefaultValue::Boolean(value == "1")),
        // The catalog shows bytes in ways that cannot be told apart.
        (Type::Bytes, text) if text.starts_with("0x") || !text.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
            Mapped::Lost
        }
        (Type::Bytes, _) => Mapped::Value(DefaultValue::Bytes(value.into_bytes())),
        (Type::Boolean, _) => Mapped::Lost,
        _ if is_dated && value.starts_with("0000-00-00") => Mapped::ZeroDate,
        _ if is_dated && ZERO_DATE.is_match(&value) => Mapped::Lost,
        _ => Mapped::Value(DefaultValue::Text(value)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// MariaDB's are tested against its server.
    #[test]
    fn defaults_are_read_as_mysql_8_shows_them() {
        let of = |declared: &str, written: &str, extra: &str| {
            let (declared, default, extra) = (declared.to_owned(), Some(written.to_owned()), extra.to_owned());
            let column = ColumnDefinition { declared, default, extra, ..ColumnDefinition::default() };
            super::default(&column, &column.neutral_type(), false)
        };
        let text = |text: &str| Mapped::Value(DefaultValue::Text(text.to_owned()));
        assert_eq!(of("varchar(9)", "NULL", ""), text("NULL"));
        assert_eq!(of("varchar(9)", "it's now()", ""), text("it's now()"));
        assert_eq!(
            of("datetime(3)", "CURRENT_TIMESTAMP(3)", "default_generated"),
            Mapped::Value(DefaultValue::CurrentTimestamp)
        );
        assert_eq!(of("bit(1)", "b'1'", ""), Mapped::Value(DefaultValue::Boolean(true)));
        assert_eq!(of("int", "(rand() * 9)", "default_generated"), Mapped::Expression);
        assert_eq!(of("date", "0000-00-00", ""), Mapped::ZeroDate);
    }
}
