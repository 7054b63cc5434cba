//! Parses the source's SQL, within limits that keep the stack safe.

use sqlparser::ast::{Expr, Query};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use super::{Language, Outcome};

const MOST_TOKENS: usize = 10_000;
pub const DEEPEST: usize = 100;

pub fn expression(language: &Language, sql: &str) -> Outcome<Expr> {
    parse(language, sql, |parser| parser.parse_expr())
}

pub fn query(language: &Language, sql: &str) -> Outcome<Box<Query>> {
    parse(language, sql, |parser| parser.parse_query())
}

fn parse<T>(language: &Language, sql: &str, read: fn(&mut Parser) -> Result<T, ParserError>) -> Outcome<T> {
    let dialect = (language.dialect)();
    let mut tokens =
        Tokenizer::new(&*dialect, sql).tokenize().map_err(|error| format!("it cannot be parsed: {error}"))?;
    tokens.retain(|token| !matches!(token, Token::Whitespace(_) | Token::SemiColon));
    if tokens.len() > MOST_TOKENS {
        return Err(format!("it has more than {MOST_TOKENS} words and signs"));
    }
    let mut parser = Parser::new(&*dialect).with_recursion_limit(DEEPEST).with_tokens((language.prepare)(tokens));
    let tree = read(&mut parser).map_err(|error| format!("it cannot be parsed: {error}"))?;
    match parser.peek_token().token {
        Token::EOF => Ok(tree),
        token => Err(format!("it cannot be parsed from {token} on")),
    }
}
