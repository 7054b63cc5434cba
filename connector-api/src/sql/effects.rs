//! What the statements of `preSql` and `postSql` do to the rows that tables already hold.

use std::collections::BTreeSet;

use super::mentions::{leading_name, tables_and_routines};
use super::{Located, Syntax, Token, TokenKind, name_parts};
use crate::locate::Extent;

#[derive(Debug, Default)]
pub struct Effects {
    pub erasures: Vec<Located<Erased>>,
    /// The tables that get new rows, as written.
    pub filled: Vec<String>,
    pub read: Vec<String>,
    /// The place of a statement that calls a procedure, or runs SQL that it puts together.
    pub call: Option<String>,
    /// The functions and procedures that such statements name.
    pub routines: Vec<Located<String>>,
    /// The bodies of routines and triggers that have been added.
    bodies: BTreeSet<String>,
    /// Where bare names are looked for, after a `USE` or a `SET search_path`.
    schema: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Erased {
    /// As written.
    pub name: String,
    pub is_schema: bool,
    pub extent: Extent,
    pub cascade: Cascade,
}

/// Which of the tables that refer to an erased one lose rows too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cascade {
    None,
    OnDelete,
    All,
}

impl Effects {
    pub fn of(syntax: Syntax, list: &[Located<String>]) -> Self {
        let mut effects = Self::default();
        list.iter().for_each(|entry| effects.add(syntax, &entry.value, &entry.place, 0));
        effects
    }

    /// Adds what a routine or a trigger does, which the statement at `place` sets off. Returns whether that is news.
    pub fn add_body(&mut self, syntax: Syntax, body: &str, place: &str) -> bool {
        if !self.bodies.insert(body.to_owned()) {
            return false;
        }
        let known = self.erasures.len();
        self.add(syntax, body, place, 0);
        // Nothing tells which of its branches is taken.
        if syntax.tokens(body).iter().any(|token| token.is("then")) {
            self.erasures[known..].iter_mut().for_each(|erased| erased.value.extent = Extent::Unknown);
        }
        true
    }

    fn add(&mut self, syntax: Syntax, sql: &str, place: &str, depth: usize) {
        const DEEPEST_QUOTING: usize = 3;
        for tokens in syntax.statements(sql) {
            let is_call = tokens.iter().any(|token| token.is("call exec execute perform"))
                && !tokens[0].is("create grant")
                || calls_function(&tokens);
            let (tables, routines) = tables_and_routines(&tokens);
            if is_call {
                self.call.get_or_insert_with(|| place.to_owned());
                for routine in routines {
                    self.routines.push(Located { value: self.qualified(&routine.name), place: place.to_owned() });
                }
            }
            // A block, or SQL that is prepared, stands in a string.
            if tokens.iter().any(|token| token.is("do execute prepare")) && depth < DEEPEST_QUOTING {
                for string in tokens.iter().filter(|token| token.kind == TokenKind::String) {
                    self.add(syntax, &unquoted(string.text), place, depth + 1);
                }
            }
            self.note_schema(&tokens);
            let read: Vec<String> = tables.iter().map(|mention| self.qualified(&mention.name)).collect();
            if tokens[0].is("insert replace merge update with create") {
                self.read.extend(read);
            }
            for start in 0..tokens.len() {
                let needs_no_semicolon = syntax == Syntax::SqlServer && tokens[start].is("truncate delete drop insert");
                if start == 0 || needs_no_semicolon || tokens[start - 1].is("( ) ; begin atomic then else loop") {
                    self.add_command(syntax, &tokens[start..], place);
                }
            }
        }
    }

    fn note_schema(&mut self, tokens: &[Token]) {
        let path = tokens.iter().position(|token| token.is("search_path")).filter(|_| tokens[0].is("set"));
        let schema = if tokens[0].is("use") { tokens.get(1) } else { path.and_then(|path| tokens.get(path + 2)) };
        if let Some(schema) = schema {
            let name = if schema.kind == TokenKind::String { unquoted(schema.text) } else { schema.text.to_owned() };
            self.schema =
                Some(name).filter(|name| name_parts(name).is_some() && !schema.is("default") && !name.contains('$'));
        }
    }

    fn qualified(&self, name: &str) -> String {
        match &self.schema {
            Some(schema) if name_parts(name).is_some_and(|parts| parts.len() == 1) => format!("{schema}.{name}"),
            _ => name.to_owned(),
        }
    }

    fn add_command(&mut self, syntax: Syntax, tokens: &[Token], place: &str) {
        let has = |words| tokens.iter().any(|token| token.is(words));
        let has_pair = |first, second| tokens.windows(2).any(|pair| pair[0].is(first) && pair[1].is(second));
        let object_is = |words| tokens.get(1).is_some_and(|token| token.is(words));
        let named = listed_names(&tokens[1..]);
        let (names, extent, cascade) = match tokens[0].text.to_lowercase().as_str() {
            "truncate" => (named, Extent::Whole, if has("cascade") { Cascade::All } else { Cascade::None }),
            // SQL Server needs no `FROM`, and a later one may belong to a subquery.
            "delete" if syntax == Syntax::SqlServer && !object_is("from top") && !object_is_alias(tokens) => {
                (named, extent_of_delete(tokens), Cascade::OnDelete)
            }
            "delete" => {
                let from = tokens.iter().position(|token| token.is("from")).unwrap_or(tokens.len() - 1);
                (listed_names(&tokens[from + 1..]), extent_of_delete(tokens), Cascade::OnDelete)
            }
            // SQLite deletes a table's rows before it drops it.
            "drop" if object_is("table") && matches!(syntax, Syntax::Sqlite) => {
                (named, Extent::Whole, Cascade::OnDelete)
            }
            "drop" if object_is("table tables schema database") => (named, Extent::Whole, Cascade::None),
            "rename" if object_is("table tables") => (named, Extent::Whole, Cascade::None),
            "create" if has_pair("replace", "table") => {
                self.filled.extend(named.iter().map(|name| self.qualified(name)).collect::<Vec<_>>());
                (named, Extent::Whole, Cascade::None)
            }
            "alter" if object_is("table") && has_pair("rename", "to as") => {
                let new_name =
                    tokens.iter().rposition(|token| token.is("to as")).map(|to| listed_names(&tokens[to + 1..]));
                ([named, new_name.unwrap_or_default()].concat(), Extent::Whole, Cascade::None)
            }
            "alter" if object_is("table") && has_pair("delete", "where") => {
                (named, extent_of_delete(tokens), Cascade::None)
            }
            "alter" if object_is("table") && has_pair("drop truncate detach exchange", "partition") => {
                (named, Extent::Part, Cascade::None)
            }
            "insert" | "replace" | "merge" | "create" | "copy" => {
                return self.filled.extend(named.first().map(|name| self.qualified(name)));
            }
            _ => return,
        };
        let is_schema = tokens[0].is("drop") && object_is("schema database");
        for name in names {
            let name = if is_schema { name } else { self.qualified(&name) };
            self.erasures.push(Located { value: Erased { name, is_schema, extent, cascade }, place: place.to_owned() });
        }
    }
}

/// The names that a command lists first, past its keywords: `a, b` or `a TO b`.
fn listed_names(mut tokens: &[Token]) -> Vec<String> {
    const KEYWORDS: &str =
        "table tables schema database if not exists only into or replace ignore unlogged temporary temp";
    let mut names = Vec::new();
    loop {
        tokens = &tokens[tokens.iter().take_while(|token| token.is(KEYWORDS)).count()..];
        let Some((name, rest)) = leading_name(tokens) else { return names };
        names.push(name);
        match &rest[rest.iter().take_while(|token| token.is("*")).count()..] {
            [separator, more @ ..] if separator.is(", to") => tokens = more,
            _ => return names,
        }
    }
}

/// As in `DELETE o FROM orders o`.
fn object_is_alias(tokens: &[Token]) -> bool {
    tokens.get(2).is_some_and(|token| token.is("from"))
}

fn extent_of_delete(tokens: &[Token]) -> Extent {
    let Some(start) = tokens.iter().position(|token| token.is("where limit using join partition")) else {
        return Extent::Whole;
    };
    match &tokens[start + 1..] {
        [always] if always.is("true 1") && tokens[start].is("where") => Extent::Whole,
        [left, equals, right] if equals.is("=") && left.text == right.text => Extent::Whole,
        _ => Extent::Part,
    }
}

/// `SELECT f(…)`, of a function that is not the server's own.
fn calls_function(tokens: &[Token]) -> bool {
    let [select, rest @ ..] = tokens else { return false };
    let rest = if let [star, from, rest @ ..] = rest
        && star.is("*")
        && from.is("from")
    {
        rest
    } else {
        rest
    };
    let is_built_in = rest.first().is_some_and(|name| {
        name.is("setval set_config sleep get_lock release_lock count max min now") || name.text.starts_with("pg_")
    });
    select.is("select")
        && !is_built_in
        && leading_name(rest).is_some_and(|(_, after)| after.first().is_some_and(|next| next.is("(")))
}

pub fn unquoted(string: &str) -> String {
    match string.strip_prefix('$').and_then(|rest| rest.split_once('$')) {
        Some((tag, body)) => body.strip_suffix(&format!("${tag}$")).unwrap_or(body).to_owned(),
        None => {
            let inside = string.split_once('\'').map_or("", |(_, inside)| inside);
            inside.strip_suffix('\'').unwrap_or(inside).replace("''", "'")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn effects(sql: &str) -> Effects {
        Effects::of(Syntax::Postgres, &[Located { value: sql.to_owned(), place: "preSql".to_owned() }])
    }

    fn erased(sql: &str) -> String {
        let shown = |erased: &Located<Erased>| format!("{} {:?}", erased.value.name, erased.value.extent);
        effects(sql).erasures.iter().map(shown).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn every_way_to_empty_a_table_is_seen() {
        for sql in [
            "/* nightly */ TRUNCATE TABLE ONLY t RESTART IDENTITY",
            "delete from t",
            "DELETE FROM t WHERE 1=1",
            "drop table if exists t cascade",
            "create or replace table t (a int)",
            "with gone as (delete from t returning 1) select 1",
            "do $x$ begin if true then truncate t; end if; end $x$",
            "do $$ begin execute 'truncate t'; end $$",
        ] {
            assert_eq!(erased(sql), "t Whole", "{sql}");
        }
        assert_eq!(erased("truncate a, s.\"B\"; delete x from c x where d = 1"), "a Whole, s.\"B\" Whole, c Part");
        assert_eq!(erased("alter table a rename to b; alter table c truncate partition p"), "a Whole, b Whole, c Part");
        assert_eq!(erased("set search_path = dw, public; truncate a, s.b"), "dw.a Whole, s.b Whole");
    }

    #[test]
    fn words_that_only_look_like_erasing_are_not() {
        for sql in [
            "insert into log values ('truncate t')",
            "create table c (p int references t on delete cascade)",
            "alter table t rename column a to b",
            "update t set a = (truncate(1.5, 0))",
            "drop index t",
            "select pg_sleep(1)",
        ] {
            assert!(erased(sql).is_empty() && effects(sql).call.is_none(), "{sql}");
        }
    }

    #[test]
    fn a_call_may_do_anything() {
        for sql in ["call reload()", "select etl.reload(1)", "select * from reload()"] {
            assert!(effects(sql).call.is_some(), "{sql}");
        }
    }
}
