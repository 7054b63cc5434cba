//! What a statement in the log means for the followed tables.

mod column;
mod filling;
mod tables;
mod widening;
mod words;

use std::collections::HashMap;

use drover_connector_api::changes::{Alteration, AlterationKind};
use drover_connector_api::sql::{Syntax, Token, unquote};

use self::words::{Name, Words};
use super::definitions::{Definition, Definitions, Redefinition};
use super::facts::Facts;
use super::scope::Scope;
use crate::mysql::quote;

/// Bits of `sql_mode`.
const REAL_AS_FLOAT: u64 = 1;
const ANSI_QUOTES: u64 = 1 << 2;
const ORACLE: u64 = 1 << 9;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

const OBJECTS: &str = "table tables index database schema view trigger procedure function event sequence package user \
    role server tablespace instance";
const UNREADABLE: Stop = Stop::ChangesRows("cannot be read by Drover");

pub enum Effect {
    None,
    Truncate(String),
    Alter(Vec<(Redefinition, Alteration)>),
}

/// Why a statement is not followed.
pub enum Stop {
    /// It leaves rows and columns as they are, so the user may have it skipped.
    Harmless,
    /// With what it does.
    ChangesRows(&'static str),
    /// The same, of one column.
    ChangesColumn(String, &'static str),
    /// It is a write that was not logged as rows.
    Write,
}

pub struct Context<'a> {
    pub scope: &'a Scope,
    pub facts: &'a Facts,
    pub definitions: &'a Definitions,
    pub is_within_one_system: bool,
    pub skips_harmless: bool,
    /// Those of the statement's session.
    pub database: &'a str,
    pub sql_mode: u64,
    /// Each of the statement's [`possible_instants`], with the time in UTC that it stood for in that session.
    pub instants: &'a HashMap<String, String>,
}

/// The strings in a statement that may be the default of a `TIMESTAMP`.
pub fn possible_instants(sql: &str) -> Vec<String> {
    let tokens = Syntax::Mysql.tokens(sql);
    if !(Words(&tokens).is_at("create alter set") && Words(&tokens).has("timestamp")) {
        return Vec::new();
    }
    let defaults = tokens.windows(2).filter(|pair| pair[0].is("default"));
    // The server would read one with an offset of its own in the asking session's zone.
    let is_local =
        |text: &String| text.starts_with(char::is_numeric) && !text.contains('+') && text.matches('-').count() < 3;
    defaults.filter_map(|pair| Words(&pair[1..]).text()).filter(is_local).collect()
}

impl Context<'_> {
    pub fn effect(&self, sql: &str) -> Result<Effect, Stop> {
        // The tokens always have escapes.
        let sql = if self.sql_mode & NO_BACKSLASH_ESCAPES == 0 { sql.to_owned() } else { sql.replace('\\', "\\\\") };
        let tokens = Syntax::Mysql.tokens(&sql);
        let names_database = |token: &Token| self.scope.is_database(&unquote(token.text));
        if !self.scope.is_database(self.database) && !tokens.iter().any(names_database) {
            return Ok(Effect::None);
        }
        let mut words = Words(&tokens[..tokens.iter().rposition(|token| !token.is(";")).map_or(0, |last| last + 1)]);
        if words.eat_phrase("set statement") {
            words.skip_to("for");
            words.take();
        }
        let effect = if words.eat("truncate") {
            words.eat("table");
            let table = self.followed(&words.qualified_name().ok_or(UNREADABLE)?);
            table.map_or(Effect::None, |(name, _)| Effect::Truncate(name.clone()))
        } else if words.is_at("create alter drop rename") {
            self.effect_of_ddl(words)?
        } else if words.is_empty()
            || words.is_at("grant revoke flush analyze optimize repair set install uninstall release")
        {
            Effect::None
        } else {
            return Err(Stop::Write);
        };
        let has_other_types = self.sql_mode & ORACLE != 0 || self.sql_mode & REAL_AS_FLOAT != 0 && words.has("real");
        if has_other_types && matches!(effect, Effect::Alter(_)) { Err(UNREADABLE) } else { Ok(effect) }
    }

    fn effect_of_ddl(&self, mut words: Words) -> Result<Effect, Stop> {
        let start = words;
        // An account may be named like an object, as in `DEFINER = event@host`.
        while words.skip_to(OBJECTS) && words.0.get(1).is_some_and(|next| next.is("@")) {
            words.take();
        }
        let verb = start.before(words);
        let Some(object) = words.take().filter(|_| !verb.has("temporary")) else { return Ok(Effect::None) };
        let is_optional = words.eat_phrase("if not exists") || words.eat_phrase("if exists");
        let harmless_if =
            |matters: bool| if matters && !self.skips_harmless { Err(Stop::Harmless) } else { Ok(Effect::None) };
        let stop_if = |matters: bool, what| if matters { Err(Stop::ChangesRows(what)) } else { Ok(Effect::None) };
        let names = || words.items().into_iter().filter_map(|mut item| item.qualified_name());
        if object.is("database schema") {
            let name = if words.is_at("default character charset collate") {
                Some(self.database.to_owned())
            } else {
                words.name()
            };
            let is_own = name.is_some_and(|name| self.scope.is_database(&name));
            stop_if(is_own && !(verb.is_at("create") && is_optional), "changes the database itself")
        } else if object.is("user role server tablespace instance") {
            Ok(Effect::None)
        } else if object.is("index") {
            words.skip_to("on");
            let is_followed = words.eat("on") && self.followed(&words.qualified_name().ok_or(UNREADABLE)?).is_some();
            stop_if(is_followed && verb.has("unique"), "adds a unique key")?;
            stop_if(
                is_followed && start.0.iter().any(|token| unquote(token.text) == "PRIMARY"),
                "drops a primary key",
            )?;
            harmless_if(is_followed)
        } else if !object.is("table tables") {
            let count = if verb.is_at("drop") { usize::MAX } else { 1 };
            let is_taken = names().take(count).any(|name| self.takes(&name));
            stop_if(is_taken && object.is("sequence") && verb.is_at("create"), "makes a sequence")?;
            harmless_if(is_taken)
        } else if verb.is_at("drop") {
            let dropped = |(name, definition): (&String, &Definition)| {
                let (table, kind) = (definition.source_table(name), AlterationKind::DroppedTable);
                (Redefinition::DroppedTable { table: name.clone() }, Alteration { table, kind, statements: Vec::new() })
            };
            Ok(Effect::Alter(names().filter_map(|name| self.followed(&name)).map(dropped).collect()))
        } else if verb.is_at("rename") {
            let moves_followed = |mut item: Words| {
                item.qualified_name().is_some_and(|name| self.followed(&name).is_some())
                    || self.takes_name_after(item, "to")
            };
            stop_if(words.items().into_iter().any(moves_followed), "renames a table")
        } else {
            let name = words.qualified_name().ok_or(UNREADABLE)?;
            match (verb.is_at("create"), self.followed(&name)) {
                (true, Some(_)) => stop_if(!is_optional, "replaces a table"),
                (true, None) if self.takes(&name) => self.create_table(&self.stored(&name.own), words),
                (true, None) => Ok(Effect::None),
                (false, Some((name, definition))) => self.alter_table(name, definition, words),
                (false, None) => {
                    let brings_rows = |mut item: Words| match item.eat("rename") {
                        true if item.is_at("column index key") => false,
                        true => {
                            item.eat("to as");
                            item.qualified_name().is_some_and(|name| self.takes(&name))
                        }
                        false => self.takes_name_after(item, "table"),
                    };
                    stop_if(words.items().into_iter().any(brings_rows), "moves rows into or out of a followed table")
                }
            }
        }
    }

    fn takes_name_after(&self, mut words: Words, keyword: &str) -> bool {
        words.skip_to(keyword) && words.eat(keyword) && words.qualified_name().is_some_and(|name| self.takes(&name))
    }

    fn is_in_database(&self, name: &Name) -> bool {
        self.scope.is_database(name.database.as_deref().unwrap_or(self.database))
    }

    fn takes(&self, name: &Name) -> bool {
        self.is_in_database(name) && self.scope.takes(&self.stored(&name.own))
    }

    /// As the catalog will have a new name.
    fn stored(&self, name: &str) -> String {
        if self.facts.lowers_names { name.to_lowercase() } else { name.to_owned() }
    }

    fn followed(&self, name: &Name) -> Option<(&String, &Definition)> {
        self.definitions.find(&name.own, self.scope).filter(|_| self.is_in_database(name))
    }

    fn sql(&self, words: Words) -> String {
        self.requoted(&words.sql())
    }

    /// For a session of the target, which has neither this `sql_mode` nor, perhaps, this database's name.
    fn requoted(&self, sql: &str) -> String {
        let (tokens, mut requoted, mut copied) = (Syntax::Mysql.tokens(sql), String::new(), 0);
        for (place, token) in tokens.iter().enumerate() {
            let follows_references = place > 0 && tokens[place - 1].is("references");
            let dot = tokens.get(place + 1).filter(|next| next.is(".") && follows_references);
            if let Some(dot) = dot.filter(|_| self.scope.is_database(&unquote(token.text))) {
                requoted += &sql[copied..token.start];
                copied = dot.end();
            } else if self.sql_mode & ANSI_QUOTES != 0 && token.text.starts_with('"') {
                requoted.extend([&sql[copied..token.start], &quote::name(&unquote(token.text))]);
                copied = token.end();
            }
        }
        requoted + &sql[copied..]
    }
}
