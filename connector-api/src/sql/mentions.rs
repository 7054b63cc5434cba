//! The tables that a piece of SQL reads, and the routines that it calls.

use super::{Token, TokenKind};

#[derive(Debug, PartialEq, Eq)]
pub struct Mention {
    /// As written.
    pub name: String,
    /// It only decides which rows of the other tables are taken.
    pub is_in_filter: bool,
}

/// What stands between one pair of parentheses.
#[derive(Clone, Copy, Default)]
struct Level {
    is_query: bool,
    is_in_from: bool,
    awaits_table: bool,
    is_in_filter: bool,
}

/// The names that follow `FROM` and `JOIN`. Those of common table expressions are among them.
pub fn tables_read(tokens: &[Token]) -> Vec<Mention> {
    tables_and_routines(tokens).0
}

/// Any name before a parenthesis counts as a routine, so keywords and types are among them.
pub fn tables_and_routines(tokens: &[Token]) -> (Vec<Mention>, Vec<Mention>) {
    let (mut tables, mut routines) = (Vec::new(), Vec::new());
    let (mut outer, mut level) = (Vec::<Level>::new(), Level::default());
    for (place, token) in tokens.iter().enumerate() {
        let awaits_table = std::mem::take(&mut level.awaits_table);
        let follows = |words| place > 0 && tokens[place - 1].is(words);
        let precedes = |words| tokens.get(place + 1).is_some_and(|next| next.is(words));
        if token.is("(") {
            outer.push(level);
            level = Level { is_query: false, is_in_from: awaits_table, awaits_table, is_in_filter: level.is_in_filter };
        } else if token.is(")") {
            level = outer.pop().unwrap_or_default();
        } else if token.is("select delete update with values") {
            (level.is_query, level.is_in_from) = (true, false);
        } else if token.is("from") && level.is_query && !follows("distinct")
            || token.is("join straight_join") && level.is_in_from
            || token.is("using") && !precedes("(")
            || token.is("table")
            || token.is(",") && level.is_in_from
            || token.is("only lateral") && awaits_table
        {
            (level.is_in_from, level.awaits_table) = (true, true);
        } else if token.is("where having") {
            (level.is_in_from, level.is_in_filter) = (false, true);
        } else if token.is("union intersect except minus") {
            (level.is_in_from, level.is_in_filter) = (false, outer.last().is_some_and(|outer| outer.is_in_filter));
        } else if token.is("group order limit window set returning") {
            level.is_in_from = false;
        } else if !follows(".")
            && let Some((name, rest)) = leading_name(&tokens[place..])
        {
            let mention = Mention { name, is_in_filter: level.is_in_filter };
            if follows("call") || rest.first().is_some_and(|next| next.is("(")) {
                routines.push(mention);
            } else if awaits_table {
                tables.push(mention);
            }
        }
    }
    (tables, routines)
}

/// A name such as `shop."Orders"`, and what follows it.
pub fn leading_name<'a, 'b>(tokens: &'a [Token<'b>]) -> Option<(String, &'a [Token<'b>])> {
    let is_part = |token: &Token| matches!(token.kind, TokenKind::Word | TokenKind::QuotedName);
    let (first, mut rest) = tokens.split_first().filter(|(first, _)| is_part(first))?;
    let mut name = first.text.to_owned();
    while let [dot, part, after @ ..] = rest
        && dot.is(".")
        && is_part(part)
    {
        (name, rest) = (format!("{name}.{}", part.text), after);
    }
    Some((name, rest))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::Syntax;

    fn read(sql: &str) -> String {
        let shown = |Mention { name, is_in_filter }| if is_in_filter { format!("({name})") } else { name };
        tables_read(&Syntax::Postgres.tokens(sql)).into_iter().map(shown).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn tables_are_told_from_columns_functions_and_strings() {
        assert_eq!(
            read(r#"select extract(day from d), 'from x' from a, only s."B" b join c using (id)"#),
            r#"a s."B" c"#
        );
        assert_eq!(read("select * from (a join (select 1 from b) x on true), f(1), d order by e, g"), "a b d");
        assert_eq!(
            read("select 1 from a where k is distinct from j and k > (select max(k) from b) union table c"),
            "a (b) c"
        );
        assert_eq!(read("merge into a using b on true"), "b");
    }
}
