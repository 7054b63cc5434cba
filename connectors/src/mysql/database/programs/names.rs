//! Finds and replaces the names in a program's SQL.

use std::collections::HashSet;
use std::ops::Range;

use drover_connector_api::sql::{Syntax, Token, TokenKind, unquote};

use crate::mysql::quote;

/// A table or view that a view reads.
pub struct Relation {
    pub database: Option<String>,
    pub name: String,
    /// Of its name, without the database.
    pub place: Range<usize>,
    pub has_alias: bool,
}

fn name_of(token: Option<&Token>) -> Option<String> {
    token.filter(|token| matches!(token.kind, TokenKind::Word | TokenKind::QuotedName)).map(|token| unquote(token.text))
}

fn is_at(tokens: &[Token], place: usize, choices: &str) -> bool {
    tokens.get(place).is_some_and(|token| token.is(choices))
}

/// The server writes a view's tables in quotes, each after `from` or `join`, and every column with its table.
pub fn relations(view: &str) -> Vec<Relation> {
    let tokens = Syntax::Mysql.tokens(view);
    let is_quoted = |place: usize| tokens.get(place).is_some_and(|token| token.kind == TokenKind::QuotedName);
    let relation = |keyword: usize| {
        let first =
            (keyword + 1..tokens.len()).find(|&place| !tokens[place].is("(")).filter(|&place| is_quoted(place))?;
        let last = if is_at(&tokens, first + 1, ".") { first + 2 } else { first };
        let token = tokens.get(last).filter(|_| !is_at(&tokens, last + 1, ". ("))?;
        Some(Relation {
            database: (last > first).then(|| unquote(tokens[first].text)),
            name: unquote(token.text),
            place: token.start..token.end(),
            has_alias: is_quoted(last + 1),
        })
    };
    (0..tokens.len()).filter(|&place| tokens[place].is("from join straight_join")).filter_map(relation).collect()
}

/// The names that a view's `WITH` clauses define.
pub fn subqueries(view: &str) -> HashSet<String> {
    let tokens = Syntax::Mysql.tokens(view);
    let defined = |keyword: usize| {
        // A list of columns may follow the name.
        let before = &tokens[..keyword];
        let end = if before.last()?.is(")") { before.iter().rposition(|token| token.is("("))? } else { keyword };
        name_of(tokens.get(end.checked_sub(1)?))
    };
    (0..tokens.len())
        .filter(|&place| tokens[place].is("as") && is_at(&tokens, place + 1, "("))
        .filter_map(defined)
        .collect()
}

/// Each name that stands before `(` or after `CALL`, in lower case and with its place.
pub fn calls(sql: &str) -> Vec<(String, Range<usize>)> {
    let tokens = Syntax::Mysql.tokens(sql);
    let call = |place: usize| {
        let is_called = is_at(&tokens, place + 1, "(")
            || [1, 3].iter().any(|back| place >= *back && is_at(&tokens, place - back, "call"));
        let name = name_of(tokens.get(place)).filter(|_| is_called)?;
        Some((name.to_lowercase(), tokens[place].start..tokens[place].end()))
    };
    (0..tokens.len()).filter_map(call).collect()
}

/// Writes `new` for the database `old` before any of its `objects`, or a trigger would go on writing to the source.
pub fn move_database(sql: &str, (old, new): (&str, &str), objects: &HashSet<String>) -> String {
    let tokens = Syntax::Mysql.tokens(sql);
    let edit = |place: usize| {
        let follows = |choices| place > 0 && is_at(&tokens, place - 1, choices);
        let is_qualifier = name_of(tokens.get(place))? == old && is_at(&tokens, place + 1, ".") && !follows(". @");
        let is_known = is_qualifier && objects.contains(&name_of(tokens.get(place + 2))?.to_lowercase());
        // Where a table has the database's name, `shop.orders` may be its column.
        let is_database = !objects.contains(&old.to_lowercase())
            || follows("from join into update call table (")
            || is_at(&tokens, place + 3, ". (");
        (is_known && is_database).then(|| (tokens[place].start..tokens[place].end(), quote::name(new)))
    };
    replace(sql, (0..tokens.len()).filter_map(edit).collect())
}

/// The name after each `COLLATE`, with its place.
pub fn collations(sql: &str) -> Vec<(String, Range<usize>)> {
    let tokens = Syntax::Mysql.tokens(sql);
    let pairs = tokens.windows(2).filter(|pair| pair[0].is("collate") && pair[1].kind == TokenKind::Word);
    pairs.map(|pair| (pair[1].text.to_lowercase(), pair[1].start..pair[1].end())).collect()
}

/// The places must not overlap.
pub fn replace(sql: &str, mut edits: Vec<(Range<usize>, String)>) -> String {
    edits.sort_by_key(|(place, _)| place.start);
    let (mut edited, mut copied) = (String::new(), 0);
    for (place, text) in edits {
        edited.extend([&sql[copied..place.start], &text]);
        copied = place.end;
    }
    edited + &sql[copied..]
}
