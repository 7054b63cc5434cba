//! Names and text, quoted so that they mean the same under every `sql_mode`.

use drover_connector_api::sql::{name_parts, unquote};

pub fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A name as a job wrote it, in any style of quotes or none. `None` for other SQL.
pub fn written_name(written: &str) -> Option<String> {
    Some(name_parts(written)?.iter().map(|part| name(&unquote(part))).collect::<Vec<_>>().join("."))
}

/// SQL for a table's database, and its own name.
pub fn schema_and_name(table: &str) -> Option<(String, String)> {
    match name_parts(table)?[..] {
        [name] => Some(("DATABASE()".to_owned(), unquote(name))),
        [schema, name] => Some((text(&unquote(schema)), unquote(name))),
        _ => None,
    }
}

pub fn text(text: &str) -> String {
    if is_plain(text) { format!("'{text}'") } else { format!("_utf8mb4 X'{}'", hex::encode(text)) }
}

/// Whether text needs no escapes, and is the same in every character set. MariaDB can be told that `''` is NULL.
pub fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" -+_.:/".contains(&byte))
}

pub fn names(all: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    all.into_iter().map(|one| name(one.as_ref())).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_breaks_out_of_its_quotes() {
        assert_eq!(written_name("shop.\"a`b\"").unwrap(), "`shop`.`a``b`");
        assert_eq!([text("a b"), text("'\\"), text("")], ["'a b'", "_utf8mb4 X'275c'", "_utf8mb4 X''"]);
    }
}
