//! Walks through the tokens of a statement.

use drover_connector_api::sql::{Token, TokenKind, unquote};

#[derive(Clone, Copy)]
pub struct Words<'a>(pub &'a [Token<'a>]);

/// A name, with its database if the statement gives one.
pub struct Name {
    pub database: Option<String>,
    pub own: String,
}

impl<'a> Words<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self) -> Option<&'a Token<'a>> {
        self.0.split_off_first()
    }

    /// Whether one of these keywords or symbols comes next.
    pub fn is_at(&self, choices: &str) -> bool {
        self.0.first().is_some_and(|token| token.is(choices))
    }

    pub fn has(&self, choices: &str) -> bool {
        self.0.iter().any(|token| token.is(choices))
    }

    /// Takes one of these keywords or symbols, if it comes next.
    pub fn eat(&mut self, choices: &str) -> bool {
        self.is_at(choices) && self.take().is_some()
    }

    /// Takes all of these, if they come next in this order.
    pub fn eat_phrase(&mut self, phrase: &str) -> bool {
        let mut rest = *self;
        let is_there = phrase.split(' ').all(|word| rest.eat(word));
        if is_there {
            *self = rest;
        }
        is_there
    }

    /// Takes all before the first of these that is outside parentheses, and returns whether there is one.
    pub fn skip_to(&mut self, choices: &str) -> bool {
        while !self.is_at(choices) && (self.group().is_some() || self.take().is_some()) {}
        !self.is_empty()
    }

    pub fn name(&mut self) -> Option<String> {
        match self.take()? {
            Token { kind: TokenKind::Word, text, .. } => Some((*text).to_owned()),
            Token { kind: TokenKind::QuotedName, text, .. } => Some(unquote(text)),
            _ => None,
        }
    }

    pub fn qualified_name(&mut self) -> Option<Name> {
        let first = self.name()?;
        Some(match self.eat(".") {
            true => Name { database: Some(first), own: self.name()? },
            false => Name { database: None, own: first },
        })
    }

    /// The value of an option, such as a character set, in lower case.
    pub fn setting(&mut self) -> Option<String> {
        self.eat("=");
        Some(self.text().or_else(|| self.name())?.to_lowercase())
    }

    /// Takes a string, if one comes next.
    pub fn text(&mut self) -> Option<String> {
        let token = self.0.first().filter(|token| token.text.starts_with(['\'', '"']))?;
        let (quote, mut text) = (token.text.chars().next()?, String::new());
        let mut letters = token.text[1..].strip_suffix(quote)?.chars();
        while let Some(letter) = letters.next() {
            match (letter, if letter == quote || letter == '\\' { letters.next()? } else { letter }) {
                ('\\', kept @ ('%' | '_')) => text.extend(['\\', kept]),
                ('\\', code) => {
                    text.push("0bnrtZ".find(code).map_or(code, |place| char::from(b"\0\x08\n\r\t\x1a"[place])))
                }
                (_, letter) => text.push(letter),
            }
        }
        self.take().map(|_| text)
    }

    /// Takes a pair of parentheses, if one comes next, and returns what is between them.
    pub fn group(&mut self) -> Option<Self> {
        let mut depth = 0;
        let closes = |token: &Token| {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            depth == 0
        };
        let end = self.is_at("(").then(|| self.0.iter().position(closes))??;
        let inside = Self(&self.0[1..end]);
        self.0 = &self.0[end + 1..];
        Some(inside)
    }

    /// Cuts it at the commas that are outside parentheses.
    pub fn items(mut self) -> Vec<Self> {
        let mut items = Vec::new();
        while !self.is_empty() {
            let start = self;
            self.skip_to(",");
            items.push(start.before(self));
            self.take();
        }
        items
    }

    /// What was taken on the way from here to `later`.
    pub fn before(self, later: Self) -> Self {
        Self(&self.0[..self.0.len() - later.0.len()])
    }

    /// Without its comments.
    pub fn sql(&self) -> String {
        let mut end = self.0.first().map_or(0, |token| token.start);
        let spaced = |token: &Token<'a>| {
            [if std::mem::replace(&mut end, token.end()) < token.start { " " } else { "" }, token.text]
        };
        self.0.iter().flat_map(spaced).collect()
    }
}
