//! The `table` key, with its comma lists and ranges, and the parts of a name.

use std::sync::LazyLock;

use drover_common::{Params, pattern};
use regex::Regex;

use super::tokens::Syntax;

/// The most tables that one reader or writer may name.
const MAX_TABLES: usize = 100_000;

/// A name, bare or quoted in any style. Unicode's own classes would take milliseconds to compile.
const NAME: &str =
    r#"(?:[0-9]*[A-Za-z_[:^ascii:]][[:word:]$#[:^ascii:]]*|"(?:[^"]|"")+"|`(?:[^`]|``)+`|\[(?:[^\]]|\]\])+\])"#;

static RANGE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)^(.*)\[([0-9]+)-([0-9]+)\](.*)$"));

/// The tables of one connection, after `known` others.
pub(super) fn read(connection: &Params, syntax: Syntax, known: usize) -> Vec<String> {
    let mut tables = Vec::new();
    for entry in bare_texts(connection, "table", syntax).iter().flat_map(|entry| split_list(entry, ',')) {
        let Some((_, [prefix, first, last, suffix])) = RANGE.captures(entry).map(|found| found.extract()) else {
            tables.push(entry.to_owned());
            continue;
        };
        let mut ends = [first, last].map(|digits| (digits.parse().unwrap_or(u64::MAX), digits));
        ends.sort();
        let [(low, low_digits), (high, _)] = ends;
        if high == u64::MAX || high - low >= MAX_TABLES.saturating_sub(known + tables.len()) as u64 {
            connection.refuse("table", format!("{entry} makes more than {MAX_TABLES} tables, which is the limit"));
            break;
        }
        let width = if low_digits.starts_with('0') { low_digits.len().min(20) } else { 0 };
        tables.extend((low..=high).map(|number| format!("{prefix}{number:0width$}{suffix}")));
    }
    tables
}

/// The entries of a key that is a list of SQL, without their comments. None is empty.
pub(super) fn bare_texts(params: &Params, key: &str, syntax: Syntax) -> Vec<String> {
    params.texts(key).iter().map(|entry| syntax.bare(entry)).filter(|entry| !entry.is_empty()).collect()
}

/// Splits at the separators that are outside quotes and parentheses. Items are trimmed, and none is empty.
pub(super) fn split_list(text: &str, separator: char) -> Vec<&str> {
    let (mut depth, mut quote) = (0usize, None);
    let items = text.split(|c: char| {
        match (quote, c) {
            (Some(closing), _) if c == closing => quote = None,
            (None, '[') => quote = Some(']'),
            (None, '\'' | '"' | '`') => quote = Some(c),
            (None, '(') => depth += 1,
            (None, ')') => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == separator && depth == 0 && quote.is_none()
    });
    items.map(str::trim).filter(|item| !item.is_empty()).collect()
}

/// The parts of a name like `shop."Orders"`, still quoted. `None` for other SQL, such as a join or a subquery.
pub fn name_parts(text: &str) -> Option<Vec<&str>> {
    static PART: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("^{NAME}$")));
    let parts = split_list(text, '.');
    (!parts.is_empty() && parts.iter().all(|part| PART.is_match(part))).then_some(parts)
}

/// One part of a name, without its double quotes, backticks or brackets.
pub fn unquote(part: &str) -> String {
    let inside = |quote: &str| Some(part.strip_prefix(quote)?.strip_suffix(quote)?.replace(&quote.repeat(2), quote));
    let in_brackets = || Some(part.strip_prefix('[')?.strip_suffix(']')?.replace("]]", "]"));
    inside("\"").or_else(|| inside("`")).or_else(in_brackets).unwrap_or_else(|| part.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::sql::read_keys;

    fn expand(entry: &str) -> drover_common::Result<Vec<String>> {
        Ok(read_keys(json!({"table": [entry]}), |params| read(params, Syntax::default(), 0))?.0)
    }

    #[test]
    fn lists_and_ranges_are_expanded() {
        assert_eq!(expand("a, t_[9-10]_x,").unwrap(), ["a", "t_9_x", "t_10_x"]);
        assert_eq!(expand("db.t[010-008]").unwrap(), ["db.t008", "db.t009", "db.t010"]);
        assert_eq!(expand("t[0-10]").unwrap()[..2], ["t0", "t1"]);
        assert_eq!(expand("`a,b`,(select 1, 2) s").unwrap(), ["`a,b`", "(select 1, 2) s"]);
    }

    #[test]
    fn a_range_past_the_limit_is_refused() {
        assert_eq!(expand("t[1-100000]").unwrap().len(), MAX_TABLES);
        for entry in ["t[0-100000]", "t[0-99999999999999999999999]", "a[1-60000],b[1-60000]"] {
            assert!(expand(entry).unwrap_err().to_string().contains("more than 100000 tables"));
        }
    }

    #[test]
    fn only_names_have_parts() {
        let parts = name_parts(r#"订单 . "a.""b""#).unwrap();
        assert_eq!(parts.into_iter().map(unquote).collect::<Vec<_>>(), ["订单", "a.\"b"]);
        assert_eq!(name_parts("a join b"), None);
        assert_eq!(name_parts("(select 1) s"), None);
    }
}
