//! Rewrites a dump's statements so that they make their objects in the staging schemas, and use those.

use std::collections::{BTreeSet, HashSet};

use drover_common::Result;
use drover_connector_api::sql::{Syntax, Token, TokenKind, unquote};

use super::staging_schema;
use crate::postgres::database::entries::Address;
use crate::postgres::net::Connection;

/// The catalogs of all that is in a schema, each with the prefix of its columns.
const CATALOGS: [(&str, &str); 13] = [
    ("pg_class", "rel"),
    ("pg_type", "typ"),
    ("pg_proc", "pro"),
    ("pg_operator", "opr"),
    ("pg_collation", "coll"),
    ("pg_conversion", "con"),
    ("pg_opclass", "opc"),
    ("pg_opfamily", "opf"),
    ("pg_statistic_ext", "stx"),
    ("pg_ts_config", "cfg"),
    ("pg_ts_dict", "dict"),
    ("pg_ts_parser", "prs"),
    ("pg_ts_template", "tmpl"),
];

/// The schema and name of each object that is staged.
pub struct Renaming(HashSet<(String, String)>);

impl Renaming {
    /// Extensions' objects stay where they are, and so do those that the target has `kept`.
    pub async fn read(source: &mut Connection, kept: &HashSet<Address>) -> Result<Self> {
        let each = CATALOGS
            .map(|(catalog, prefix)| format!("SELECT tableoid, oid, {prefix}namespace, {prefix}name FROM {catalog}"));
        let sql = format!(
            "SELECT class, object, nspname, name, (class, object) IN (SELECT classid, objid FROM pg_depend WHERE deptype = 'e') \
             FROM ({}) AS named(class, object, schema, name) JOIN pg_namespace n ON n.oid = schema \
             WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'",
            each.join(" UNION ALL ")
        );
        let (mut staged, mut staying) = (HashSet::new(), HashSet::new());
        for row in source.query(&sql).await?.rows {
            let stays = row.flag(4) || kept.contains(&(row.number(0), row.number(1)));
            (if stays { &mut staying } else { &mut staged }).insert((row.text(2).to_owned(), row.text(3).to_owned()));
        }
        Ok(Self(&staged - &staying))
    }

    pub fn schemas(&self) -> BTreeSet<String> {
        self.0.iter().map(|(schema, _)| schema.clone()).collect()
    }

    /// A function's text is rewritten too, since indexes and checks may run it before the swap.
    pub fn apply(&self, sql: &str) -> String {
        self.rewrite(sql, is_function(sql))
    }

    /// The statement that gives a function its own text back, if `apply` changes that.
    pub fn restoration(&self, sql: &str) -> Option<String> {
        let is_changed = is_function(sql) && self.rewrite(sql, true) != self.rewrite(sql, false);
        is_changed.then(|| sql.replacen("CREATE ", "CREATE OR REPLACE ", 1))
    }

    fn rewrite(&self, sql: &str, with_bodies: bool) -> String {
        let tokens = Syntax::Postgres.tokens(sql);
        let (mut rewritten, mut copied) = (String::new(), 0);
        for (place, token) in tokens.iter().enumerate() {
            let new = match token.kind {
                TokenKind::String if token.text.starts_with('$') && with_bodies => {
                    let tag = token.text.match_indices('$').nth(1).map_or(0, |(at, _)| at + 1);
                    let body = token.text.get(tag..token.text.len().saturating_sub(tag));
                    body.map(|body| format!("{0}{1}{0}", &token.text[..tag], self.rewrite(body, false)))
                }
                TokenKind::String if names_an_object(&tokens[place..]) => {
                    let name = token.text.strip_prefix('\'').and_then(|text| text.strip_suffix('\''));
                    name.map(|name| format!("'{}'", self.rewrite(&name.replace("''", "'"), false).replace('\'', "''")))
                }
                _ if place > 0 && tokens[place - 1].is(".") => None,
                _ => qualified(&tokens[place..])
                    .filter(|name| self.0.contains(name))
                    .map(|(schema, _)| staging_schema(&schema)),
            };
            if let Some(new) = new {
                rewritten.extend([&sql[copied..token.start], &new]);
                copied = token.end();
            }
        }
        rewritten + &sql[copied..]
    }
}

fn is_function(sql: &str) -> bool {
    sql.starts_with("CREATE FUNCTION ") || sql.starts_with("CREATE PROCEDURE ")
}

/// As `'public.orders_id_seq'::regclass` does.
fn names_an_object(tokens: &[Token]) -> bool {
    matches!(tokens, [_, one, two, type_, ..] if one.is(":") && two.is(":") && type_.text.starts_with("reg"))
}

/// The schema and the name that the tokens start with.
fn qualified(tokens: &[Token]) -> Option<(String, String)> {
    let name_of = |token: &Token| match token.kind {
        TokenKind::Word => Some(token.text.to_ascii_lowercase()),
        TokenKind::QuotedName => Some(unquote(token.text)),
        _ => None,
    };
    let [schema, dot, rest @ ..] = tokens else { return None };
    let schema = name_of(schema).filter(|_| dot.is("."))?;
    let operator = || {
        rest.iter().take_while(|token| token.is("+ - * / < > = ~ ! @ # % ^ & | ?")).map(|token| token.text).collect()
    };
    Some((schema, name_of(rest.first()?).unwrap_or_else(operator)))
}
