//! Which entries of `preSql` or `postSql` must share a connection.
//!
//! DataX runs a list on one connection. Drover makes steps of it, each on a connection of its own, so that a job goes
//! on from the statement at which it stopped. Entries that depend on their session stay together in one step.

use std::ops::Range;

use drover_common::{Error, Result};

use super::login::Located;
use super::tokens::{Syntax, Token};

/// Statements that leave nothing in their session, unless they hold one of [`SESSION_WORDS`].
const SELF_CONTAINED: &str = "truncate delete insert update replace merge with create drop alter rename comment grant \
    revoke analyze analyse optimize repair check vacuum reindex cluster refresh checkpoint savepoint release rollback";
const SESSION_WORDS: &str = "temp temporary pg_temp set_config get_lock pg_advisory_lock setseed";
/// Functions that tell of the session's earlier statements.
const LOOKING_BACK: &str = "last_insert_id row_count found_rows currval lastval";

/// What one statement does to its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Effect {
    None,
    /// A constant setting, which later steps can make again.
    Setting,
    Begin,
    Commit,
    Rollback,
    /// Anything else: a temporary table, a variable, a lock, or whatever a procedure does.
    Lasting,
}

/// The entries of each step. Refuses a list that ends inside a transaction, whose work would be rolled back.
pub(super) fn group(syntax: Syntax, list: &[Located<String>]) -> Result<Vec<Range<usize>>> {
    let looks_back = |entry: &Located<String>| syntax.tokens(&entry.value).iter().any(|token| token.is(LOOKING_BACK));
    let joined_until = list.iter().rposition(looks_back).unwrap_or(0);
    let (mut steps, mut start, mut open, mut lasts) = (Vec::new(), 0, None, false);
    for (index, entry) in list.iter().enumerate() {
        for effect in effects(syntax, &entry.value) {
            match effect {
                Effect::Begin => open = open.or(Some(entry)),
                Effect::Commit | Effect::Rollback => open = None,
                Effect::Lasting => lasts = true,
                Effect::None | Effect::Setting => {}
            }
        }
        if open.is_none() && !lasts && index >= joined_until || index + 1 == list.len() {
            steps.push(start..index + 1);
            start = index + 1;
        }
    }
    match open {
        Some(entry) => Err(Error::user(
            "this transaction has no COMMIT in its list, so it would be rolled back; add one. \
             A transaction cannot reach from preSql into the copy or postSql",
        )
        .context(&entry.place)),
        None => Ok(steps),
    }
}

/// Whether the first entry is a `BEGIN` and the last its `COMMIT`, each alone, with no other between them.
pub(super) fn is_transaction(syntax: Syntax, entries: &[Located<String>]) -> bool {
    let [first, body @ .., last] = entries else { return false };
    let mut inner = body.iter().flat_map(|entry| effects(syntax, &entry.value));
    effects(syntax, &first.value) == [Effect::Begin]
        && effects(syntax, &last.value) == [Effect::Commit]
        && !inner.any(|effect| matches!(effect, Effect::Begin | Effect::Commit | Effect::Rollback))
}

/// Whether a later step is to run this entry again, to have the session that it would have had.
pub(super) fn is_setting(syntax: Syntax, sql: &str) -> bool {
    // `group` ends no step after a lasting `SET`, but a stored plan may have a step for each entry.
    let is_setting = |tokens: &Vec<Token>| match effect(syntax, tokens) {
        Effect::Lasting => tokens[0].is("set") && !tokens.iter().any(|token| token.is("global persist persist_only")),
        other => other == Effect::Setting,
    };
    let statements = syntax.statements(sql);
    !statements.is_empty() && statements.iter().all(is_setting)
}

/// The statements of a list that stand between a `BEGIN` and its end, for each transaction.
pub fn transaction_bodies(syntax: Syntax, list: &[Located<String>]) -> Vec<Vec<Located<Vec<Token<'_>>>>> {
    let (mut bodies, mut open) = (Vec::new(), None);
    for entry in list {
        for (tokens, effect) in syntax.statements(&entry.value).into_iter().zip(effects(syntax, &entry.value)) {
            match (effect, &mut open) {
                (Effect::Begin, None) => open = Some(Vec::new()),
                (Effect::Commit | Effect::Rollback, _) => bodies.extend(open.take()),
                (_, Some(body)) => body.push(Located { value: tokens, place: entry.place.clone() }),
                (_, None) => {}
            }
        }
    }
    bodies
}

/// One for each statement, up to the first that opens a block: the semicolons after that are the block's own.
fn effects(syntax: Syntax, sql: &str) -> Vec<Effect> {
    let mut effects = Vec::new();
    for tokens in syntax.statements(sql) {
        let effect = effect(syntax, &tokens);
        effects.push(effect);
        if effect != Effect::Begin && tokens[0].is("begin declare create") && tokens.iter().any(|word| word.is("begin"))
        {
            break;
        }
    }
    effects
}

fn effect(syntax: Syntax, tokens: &[Token]) -> Effect {
    let is_at = |place: usize, choices| tokens.get(place).is_some_and(|token| token.is(choices));
    let has = |choices| tokens.iter().any(|token| token.is(choices));
    let is_mysql = syntax == Syntax::Mysql;
    // `@name`, but not `@@name`.
    let is_at_sign = |place: usize| is_at(place, "@");
    let has_temporary_table = syntax == Syntax::SqlServer && tokens.iter().any(|token| token.text.contains('#'));
    let has_variable = is_mysql
        && (1..tokens.len()).any(|place| is_at_sign(place) && !is_at_sign(place - 1) && !is_at_sign(place + 1));
    let begins =
        tokens.len() == 1 || is_at(1, "work tran transaction isolation read deferrable") || is_at(2, "deferrable");
    // SQL Server's statements need no semicolons, so these tokens may be many, and its settings may last as it likes.
    if syntax == Syntax::SqlServer && (is_at(0, "set end") || tokens.len() > 3 && is_at(0, "begin commit rollback")) {
        Effect::Lasting
    } else if is_at(0, "begin") && begins || is_at(0, "start") && is_at(1, "transaction") {
        Effect::Begin
    } else if is_at(0, "commit end rollback abort") && !has("to prepared") {
        match (has("chain") && !has("no"), is_at(0, "commit end")) {
            (true, _) => Effect::Begin,
            (false, true) => Effect::Commit,
            (false, false) => Effect::Rollback,
        }
    } else if has_variable || has_temporary_table || has(SESSION_WORDS) {
        Effect::Lasting
    } else if is_at(0, "set use reset") || is_at(0, "alter") && is_at(1, "session") {
        let is_of_transaction = is_at(1, "transaction constraints") || !is_mysql && is_at(1, "local");
        if is_mysql && (is_of_transaction || has("( autocommit insert_id reset global persist persist_only")) {
            Effect::Lasting
        } else if is_of_transaction || is_at(1, "password statement") || is_at(1, "default") && is_at(2, "role") {
            Effect::None
        } else {
            Effect::Setting
        }
    } else if is_at(0, SELF_CONTAINED) || !is_mysql && is_at(0, "lock") {
        Effect::None
    } else {
        Effect::Lasting
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of entries in each step.
    fn sizes(syntax: Syntax, list: &str) -> Result<Vec<usize>> {
        let entry = |sql: &str| Located { value: sql.to_owned(), place: sql.to_owned() };
        Ok(group(syntax, &list.split('|').map(entry).collect::<Vec<_>>())?.iter().map(Range::len).collect())
    }

    #[test]
    fn entries_that_need_one_session_are_one_step() {
        for (syntax, list, expected) in [
            (Syntax::Mysql, "set a = 0|truncate t|commit", &[1, 1, 1][..]),
            (Syntax::Mysql, "truncate t|/* go */ START TRANSACTION;|delete from t|commit|analyze table t", &[1, 3, 1]),
            (Syntax::Mysql, "truncate t|set @n = 1|delete from t|delete from u", &[1, 3]),
            (Syntax::Mysql, "insert into t values ()|insert into u values (last_insert_id())|truncate v", &[2, 1]),
            (Syntax::Mysql, "create procedure p() begin select 1; end|truncate t", &[1, 1]),
            (Syntax::Postgres, "begin; delete from t|rollback to s|end|vacuum t", &[3, 1]),
            (Syntax::Postgres, "create temp table s (a int)|insert into t table s", &[2]),
            (Syntax::Postgres, "delete from t where a = '; begin'|truncate t", &[1, 1]),
        ] {
            assert_eq!(sizes(syntax, list).unwrap(), expected, "{list}");
        }
    }

    #[test]
    fn a_transaction_that_is_left_open_is_refused() {
        for list in ["begin|delete from t", "begin; delete from t", "begin|commit and chain"] {
            assert!(sizes(Syntax::Postgres, list).unwrap_err().to_string().contains("no COMMIT"), "{list}");
        }
    }
}
