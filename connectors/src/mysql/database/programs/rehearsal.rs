//! Makes the programs under scratch names, on the scratch tables, to find what the target would refuse.

use std::collections::{HashMap, HashSet};

use drover_common::{Error, Result};
use drover_connector_api::sql::{Syntax, unquote};

use super::{Kind, Listed, Program, Programs, list, names};
use crate::mysql::database::adapt::SEQUENCE_CALL;
use crate::mysql::database::rehearsal::PREFIX;
use crate::mysql::quote;
use crate::mysql::server::Connection;

const MOST_NAMED: usize = 20;
/// The user may not name another as the definer.
const NOT_OWN: u16 = 1227;
const NO_SUCH_DEFINER: &str = "1449";

/// `tables` has the scratch name of each.
pub async fn rehearse(target: &mut Connection, programs: &Programs, tables: &HashMap<&str, String>) -> Result<()> {
    let mut scratch = Scratch { database: &programs.database, tables, programs: HashMap::new() };
    let mut problems = Vec::new();
    let mut untried = HashSet::new();
    let views = programs.new.iter().filter(|one| one.listed.kind == Kind::View).map(|view| view.listed.name.as_str());
    let relations: HashSet<&str> = tables.keys().copied().chain(views).collect();
    for (number, program) in programs.new.iter().enumerate() {
        if !can_be_renamed(program, &relations, &untried) {
            untried.insert(program.listed.name.to_lowercase());
            continue;
        }
        let name = format!("{PREFIX}program_{number}");
        match make(target, &scratch.twin(program, name.clone())).await {
            Ok(()) => drop(scratch.programs.insert(key(program.listed.kind, &program.listed.name), name)),
            Err(error) if error.is_retryable() => return Err(error),
            Err(error) => {
                let message = error.to_string().replace(&name, &program.listed.name);
                problems.push(Error::user(format!("{}: {message}", program.listed.describe())));
            }
        }
    }
    problems.truncate(MOST_NAMED);
    let advice = (!problems.is_empty())
        .then(|| Error::user("--exclude leaves out a view, routine, trigger or event by its name"));
    Error::join(problems.into_iter().chain(advice))
}

/// In Oracle's syntax a routine's text ends in its own name, and in a view a subquery may have a table's.
fn can_be_renamed(program: &Program, relations: &HashSet<&str>, untried: &HashSet<String>) -> bool {
    if program.listed.kind != Kind::View {
        return !(program.sql_mode.contains("ORACLE") && program.listed.kind.is_routine());
    }
    let mut used = program.tables().into_iter().chain(names::calls(&program.body).into_iter().map(|(name, _)| name));
    !used.any(|name| untried.contains(&name.to_lowercase()))
        && !names::subqueries(&program.body).iter().any(|name| relations.contains(name.as_str()))
}

fn key(kind: Kind, name: &str) -> (Kind, String) {
    (kind, if kind == Kind::Function { name.to_lowercase() } else { name.to_owned() })
}

async fn make(target: &mut Connection, program: &Program) -> Result<()> {
    const NO_OWNER: &str = "With --no-owner, all belongs to the user who migrates";
    target.client.execute(&program.settings()).await?;
    let warnings = match target.client.execute(&program.create()).await {
        Ok(reply) if reply.warnings == 0 => return Ok(()),
        Ok(_) => target.client.query("SHOW WARNINGS").await?,
        Err(failure) if failure.code() == Some(NOT_OWN) => {
            return Err(Error::user(format!("it has another definer: {}. {NO_OWNER}", Error::from(failure))));
        }
        Err(failure) => return Err(failure.into()),
    };
    let missing = (0..warnings.rows.len()).find(|&row| warnings.get(row, "Code") == Some(NO_SUCH_DEFINER));
    match missing.and_then(|row| warnings.get(row, "Message")) {
        Some(message) => Err(Error::user(format!("{message}. Create that account. {NO_OWNER}"))),
        None => Ok(()),
    }
}

struct Scratch<'a> {
    database: &'a str,
    tables: &'a HashMap<&'a str, String>,
    /// Those that are made.
    programs: HashMap<(Kind, String), String>,
}

impl Scratch<'_> {
    /// The same under another name. It uses only scratch objects, and never runs.
    fn twin(&self, program: &Program, name: String) -> Program {
        let table = self.tables.get(program.listed.table.as_str()).cloned().unwrap_or_default();
        let body = match program.listed.kind {
            Kind::View => self.view(&program.body),
            Kind::Event => disabled(&program.body),
            _ => program.body.clone(),
        };
        Program { listed: Listed { name, table, ..program.listed.clone() }, body, ..program.clone() }
    }

    fn view(&self, body: &str) -> String {
        let mut edits = Vec::new();
        for read in names::relations(body) {
            let view = self.programs.get(&key(Kind::View, &read.name));
            let scratch = self.tables.get(read.name.as_str()).or(view);
            if let Some(scratch) = scratch.filter(|_| read.database.as_ref().is_none_or(|name| name == self.database)) {
                let alias = if read.has_alias { String::new() } else { quote::name(&read.name) };
                edits.push((read.place, format!("`{scratch}` {alias}")));
            }
        }
        // The server writes a stored function in quotes, and its own without.
        for (name, place) in names::calls(body).into_iter().filter(|(_, place)| body[place.clone()].starts_with('`')) {
            edits.extend(self.programs.get(&(Kind::Function, name)).map(|scratch| (place, quote::name(scratch))));
        }
        SEQUENCE_CALL.replace(&names::replace(body, edits), |found| {
            let is_local = found.get(3).is_none_or(|database| unquote(database.as_str()) == self.database);
            let scratch = self.tables.get(unquote(&found[4]).as_str()).filter(|_| is_local);
            scratch.map_or(found[1].to_owned(), |scratch| format!("{}{scratch}", &found[2]))
        })
    }
}

fn disabled(event: &str) -> String {
    let tokens = Syntax::Mysql.tokens(event);
    let enable = tokens.iter().take_while(|token| !token.is("do")).find(|token| token.is("enable"));
    names::replace(event, enable.map(|token| (token.start..token.end(), "DISABLE".to_owned())).into_iter().collect())
}

/// Removes the scratch programs. Triggers go with their tables.
pub async fn sweep(target: &mut Connection) -> Result<()> {
    for listed in list(target).await? {
        if listed.name.starts_with(PREFIX) && listed.kind != Kind::Trigger {
            target.client.execute(&listed.drop_sql()).await?;
        }
    }
    Ok(())
}
