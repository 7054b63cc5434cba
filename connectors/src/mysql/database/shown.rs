//! A table as `SHOW CREATE TABLE` writes it, cut into its parts.
//!
//! It is the one source for foreign keys and counters: `information_schema` hides the first from a user who may only
//! read, and keeps the second in a cache.

use std::sync::LazyLock;

use drover_common::{Error, Result, pattern};
use drover_connector_api::sql::unquote;
use regex::{Captures, Regex};

use crate::mysql::quote;
use crate::mysql::server::Connection;

/// The patterns of quoted text, and of a quoted name.
pub(super) const TEXT: &str = r"'(?:[^'\\]|''|\\(?s:.))*'";
pub(super) const NAME: &str = "`(?:[^`]|``)*`";

#[derive(Clone, Debug, Default)]
pub struct Shown {
    /// Each starts with its quoted name.
    pub columns: Vec<String>,
    /// Keys, indexes and periods.
    pub keys: Vec<String>,
    /// The name of each, and its SQL from `CHECK` on.
    pub checks: Vec<(String, String)>,
    pub foreign_keys: Vec<ForeignKey>,
    /// All that follows the list.
    pub options: String,
}

#[derive(Clone, Debug)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    /// That of the parent, if it is another than the table's own.
    pub database: Option<String>,
    pub parent: String,
    pub parent_columns: Vec<String>,
    /// Such as ` ON DELETE CASCADE`.
    pub rules: String,
}

/// A pattern that counts only outside quotes.
pub(super) struct Unquoted(Regex);

impl Unquoted {
    /// The whole match is group 1, and the pattern's own groups follow.
    pub fn new(source: &str) -> Self {
        Self(pattern(&format!("({source})|{TEXT}|{NAME}")))
    }

    pub fn find_all<'a>(&self, sql: &'a str) -> impl Iterator<Item = Captures<'a>> {
        self.0.captures_iter(sql).filter(|found| found.get(1).is_some())
    }

    pub fn find<'a>(&self, sql: &'a str) -> Option<Captures<'a>> {
        self.find_all(sql).next()
    }

    pub fn replace(&self, sql: &str, mut with: impl FnMut(&Captures) -> String) -> String {
        let replace = |found: &Captures| if found.get(1).is_some() { with(found) } else { found[0].to_owned() };
        self.0.replace_all(sql, replace).into_owned()
    }
}

impl ForeignKey {
    pub fn local_parent(&self) -> Option<&String> {
        self.database.is_none().then_some(&self.parent)
    }

    fn parse(name: String, sql: &str) -> Option<Self> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            let list = format!(r"\(((?:{NAME}|[, ])+)\)");
            pattern(&format!(r"^FOREIGN KEY {list} REFERENCES (?:({NAME})\.)?({NAME}) {list}(.*)$"))
        });
        static EACH: LazyLock<Regex> = LazyLock::new(|| pattern(NAME));
        let names = |list: &str| EACH.find_iter(list).map(|name| unquote(name.as_str())).collect();
        let found = FORM.captures(sql)?;
        Some(Self {
            name,
            columns: names(&found[1]),
            database: found.get(2).map(|name| unquote(name.as_str())),
            parent: unquote(&found[3]),
            parent_columns: names(&found[4]),
            rules: found[5].to_owned(),
        })
    }
}

impl Shown {
    pub(super) async fn read(connection: &mut Connection, table: &str) -> Result<Self> {
        let reply = connection.client.query(&format!("SHOW CREATE TABLE {}", quote::name(table))).await?;
        let shown = Self::parse(reply.get(0, "Create Table").unwrap_or_default());
        shown.ok_or_else(|| {
            Error::user(format!("cannot read how the server defines {table}; leave it out with --exclude"))
        })
    }

    /// The server starts a line for each item of the list, and one for its end.
    fn parse(sql: &str) -> Option<Self> {
        static BREAK: LazyLock<Unquoted> = LazyLock::new(|| Unquoted::new(r"[(,]\n  |\n\)"));
        static CONSTRAINT: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?s)^CONSTRAINT ({NAME}) (.*)$")));
        let mut breaks = BREAK.find_all(sql).filter_map(|found| found.get(1));
        let (mut shown, mut start) = (Self::default(), breaks.next()?.end());
        for end in breaks {
            let item = &sql[start..end.start()];
            match CONSTRAINT.captures(item).map(|found| found.extract().1) {
                Some([name, rest]) if rest.starts_with("CHECK") => shown.checks.push((unquote(name), rest.to_owned())),
                Some([name, rest]) => shown.foreign_keys.push(ForeignKey::parse(unquote(name), rest)?),
                None if item.starts_with('`') => shown.columns.push(item.to_owned()),
                None => shown.keys.push(item.to_owned()),
            }
            start = end.end();
            if end.as_str() == "\n)" {
                return Some(Self { options: sql[start..].to_owned(), ..shown });
            }
        }
        None
    }

    /// The place of a column's definition.
    pub(super) fn column(&self, name: &str) -> Option<usize> {
        let start = format!("{} ", quote::name(name));
        self.columns.iter().position(|column| column.starts_with(&start))
    }

    pub fn next_auto_increment(&self) -> Option<u64> {
        static OPTION: LazyLock<Unquoted> = LazyLock::new(|| Unquoted::new(r" AUTO_INCREMENT=(\d+)"));
        OPTION.find(&self.options)?[2].parse().ok()
    }
}
