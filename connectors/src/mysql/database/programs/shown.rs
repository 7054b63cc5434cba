//! Reads a program's definition, and cuts it at its name.

use std::sync::LazyLock;

use drover_common::{Error, Result, pattern};
use drover_connector_api::sql::{Syntax, Token};
use regex::Regex;

use super::{Kind, Listed, Program};
use crate::mysql::database::shown::Unquoted;
use crate::mysql::quote;
use crate::mysql::server::Connection;
use crate::mysql::wire::optional;

impl Program {
    pub(super) async fn read(connection: &mut Connection, listed: Listed) -> Result<Self> {
        let kind = listed.kind;
        let show = format!("SHOW CREATE {} {}", kind.sql(), quote::name(&listed.name));
        let reply = optional(connection.client.query(&show).await)?.unwrap_or_default();
        let column =
            if kind == Kind::Trigger { "SQL Original Statement".to_owned() } else { format!("Create {}", kind.sql()) };
        let refuse = |why: &str| Error::user(format!("{}: {why}, or leave it out with --exclude", listed.describe()));
        let Some(sql) = reply.get(0, &column) else {
            return Err(refuse(match kind {
                Kind::View => "the source's user may not read its definition. Grant SHOW VIEW",
                _ => "the source's user may not read its definition. Grant SHOW_ROUTINE, or SELECT on mysql.proc",
            }));
        };
        let [head, occasion, body] =
            cut(sql, kind).ok_or_else(|| refuse("cannot read its definition. Make it anew"))?;
        let setting = |name| reply.get(0, name).map(str::to_owned);
        Ok(Self {
            sql_mode: setting("sql_mode").unwrap_or_default(),
            collation: setting("collation_connection").unwrap_or_else(|| "utf8mb4_general_ci".to_owned()),
            time_zone: setting("time_zone"),
            head: head.to_owned(),
            occasion: occasion.to_owned(),
            body: with_result_collation(body, &listed.collation),
            listed,
        })
    }

    /// It then belongs to the user who makes it.
    pub(super) fn drop_definer(&mut self) {
        static DEFINER: LazyLock<Regex> = LazyLock::new(|| pattern(r#"DEFINER=(?:`[^`]*`|"[^"]*"|[^`" ])+ "#));
        self.head = DEFINER.replace(&self.head, "").into_owned();
    }
}

/// A trigger is shown as it was written, so its name and its table may have the database before them.
fn cut(sql: &str, kind: Kind) -> Option<[&str; 3]> {
    let tokens = Syntax::Mysql.tokens(sql);
    let words: Vec<&str> = kind.sql().split(' ').collect();
    let start = tokens.iter().position(|token| token.is(words[0]))?;
    let mut name = start + words.len();
    if tokens.get(name)?.is("if") {
        name += ["if", "not", "exists"].len();
    }
    let (head, name_end) = (&sql[..tokens[start].start], end_of_name(&tokens, name)?);
    if kind != Kind::Trigger {
        return Some([head, "", &sql[tokens[name_end].end()..]]);
    }
    let on = (name_end + 1..tokens.len()).find(|&place| tokens[place].is("on"))?;
    let table_end = end_of_name(&tokens, on + 1)?;
    Some([head, &sql[tokens[name_end + 1].start..tokens[on].end()], &sql[tokens[table_end].end()..]])
}

fn end_of_name(tokens: &[Token], start: usize) -> Option<usize> {
    let end = if tokens.get(start + 1)?.is(".") { start + 2 } else { start };
    (end < tokens.len()).then_some(end)
}

/// A server leaves out a collation that is its default for the character set, but the target may have another.
fn with_result_collation(body: &str, collation: &str) -> String {
    static RESULT: LazyLock<Unquoted> = LazyLock::new(|| Unquoted::new(r"\) RETURNS [^\n]* CHARSET \w+\n"));
    match RESULT.find(body).and_then(|found| found.get(1)).filter(|_| !collation.is_empty()) {
        Some(found) => format!("{} COLLATE {collation}{}", &body[..found.end() - 1], &body[found.end() - 1..]),
        None => body.to_owned(),
    }
}
