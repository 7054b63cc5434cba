//! Finds the expressions in what `SHOW CREATE TABLE` writes. The catalog garbles their escapes and their characters.

use std::sync::LazyLock;

use drover_connector_api::schema::ExpressionIndex;

use crate::mysql::database::shown::{NAME, TEXT, Unquoted};
use crate::mysql::quote;

/// What stands between the first `(` and its `)`, cut at its own commas, and the place after the `)`.
fn parenthesised(sql: &str) -> Option<(Vec<&str>, usize)> {
    static SIGN: LazyLock<Unquoted> = LazyLock::new(|| Unquoted::new("[(),]"));
    let (mut depth, mut start, mut items) = (0, 0, Vec::new());
    for sign in SIGN.find_all(sql).filter_map(|found| found.get(1)) {
        depth += i32::from(sign.as_str() == "(") - i32::from(sign.as_str() == ")");
        match (sign.as_str(), depth) {
            ("(", 1) => start = sign.end(),
            (",", 1) => items.push(&sql[std::mem::replace(&mut start, sign.end())..sign.start()]),
            (")", 0) => {
                items.push(&sql[start..sign.start()]);
                return Some((items, sign.end()));
            }
            _ => {}
        }
    }
    None
}

/// The expression of `CHECK (…)`, and what follows it.
pub fn inside(sql: &str) -> Option<(String, &str)> {
    parenthesised(sql).map(|(items, end)| (items.join(","), &sql[end..]))
}

fn after<'a>(keywords: &Unquoted, definition: &'a str) -> Option<&'a str> {
    Some(&definition[keywords.find(definition)?.get(1)?.end()..])
}

pub fn generation(column: &str) -> Option<String> {
    static KEYWORDS: LazyLock<Unquoted> = LazyLock::new(|| Unquoted::new(" GENERATED ALWAYS AS "));
    Some(inside(after(&KEYWORDS, column).filter(|rest| rest.starts_with('('))?)?.0)
}

/// MariaDB keeps a column's own check with it.
pub fn check(column: &str) -> Option<String> {
    static KEYWORD: LazyLock<Unquoted> = LazyLock::new(|| Unquoted::new(" CHECK "));
    Some(inside(after(&KEYWORD, column)?)?.0)
}

pub fn default(column: &str) -> Option<String> {
    static KEYWORD: LazyLock<Unquoted> = LazyLock::new(|| Unquoted::new(" DEFAULT "));
    static FIRST_WORD: LazyLock<Unquoted> = LazyLock::new(|| Unquoted::new(&format!(r"^(?:{TEXT}|{NAME}|[^ (])*")));
    let rest = after(&KEYWORD, column)?;
    let word = FIRST_WORD.find(rest)?.get(1)?.end();
    let end = if rest[word..].starts_with('(') { parenthesised(rest)?.1 } else { word };
    Some(rest[..end].to_owned())
}

/// `None` for an index of another kind, such as a full-text one.
pub fn expression_index(name: &str, key: &str) -> Option<ExpressionIndex> {
    let is_unique = key.starts_with("UNIQUE ");
    let list = key.trim_start_matches("UNIQUE ").strip_prefix("KEY ")?.strip_prefix(&quote::name(name))?;
    let part = |part: &str| {
        let (sql, is_descending) = part.strip_suffix(" DESC").map_or((part, false), |sql| (sql, true));
        match sql.strip_suffix(')').and_then(|sql| sql.rsplit_once('(')).filter(|_| sql.starts_with('`')) {
            Some((column, prefix)) => (format!("left({column},{prefix})"), is_descending),
            None => (sql.to_owned(), is_descending),
        }
    };
    let parts = parenthesised(list)?.0.into_iter().map(part).collect();
    Some(ExpressionIndex { name: name.to_owned(), is_unique, parts, condition: None, original: key.to_owned() })
}

/// The server shows a character of four bytes in an expression as four question marks.
pub fn is_garbled(sql: &str) -> bool {
    sql.contains("????") || sql.contains(char::REPLACEMENT_CHARACTER)
}

pub const GARBLED: &str = "the server does not show all its characters";
