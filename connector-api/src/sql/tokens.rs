//! Cuts a job's SQL into words, quoted pieces and symbols, so that nothing in a string or a comment is taken for SQL.

use super::reader::trim_end;

/// How a server quotes and comments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    /// PostgreSQL's: comments nest, `$tag$` quotes, and only `E'…'` has backslash escapes.
    #[default]
    Postgres,
    /// `#` begins a comment, `--` does only before a space, `/*! … */` is SQL, and strings have backslash escapes.
    Mysql,
    /// `q'[…]'` quotes, and a name may hold `#`.
    Oracle,
    /// A name may stand in `[brackets]`.
    Sqlite,
    /// A name may stand in `[brackets]` or hold `#`, comments nest, and a statement needs no semicolon.
    SqlServer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword, a bare name or a number.
    Word,
    /// In double quotes, backticks or brackets.
    QuotedName,
    String,
    /// One character.
    Symbol,
    Comment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    /// Its byte offset in the SQL.
    pub start: usize,
}

impl Token<'_> {
    /// Whether it is one of these keywords or symbols, which are separated by spaces.
    pub fn is(&self, choices: &str) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::Symbol)
            && choices.split(' ').any(|choice| choice.eq_ignore_ascii_case(self.text))
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

impl Syntax {
    /// All but comments and white space. A quote or a comment that is not closed reaches to the end.
    pub fn tokens(self, sql: &str) -> Vec<Token<'_>> {
        self.scan(sql).filter(|token| token.kind != TokenKind::Comment).collect()
    }

    /// The tokens of each statement between semicolons. None is empty.
    pub fn statements(self, sql: &str) -> Vec<Vec<Token<'_>>> {
        self.tokens(sql).split(|token| token.is(";")).filter(|tokens| !tokens.is_empty()).map(<[_]>::to_vec).collect()
    }

    /// The SQL without its comments and final semicolons, so that more can follow it. Hints stay.
    pub fn bare(self, sql: &str) -> String {
        let (mut bare, mut copied) = (String::new(), 0);
        for comment in self.scan(sql).filter(|token| token.kind == TokenKind::Comment) {
            let text = comment.text;
            let is_line = text.starts_with("--") || text.starts_with('#');
            if is_line || text.starts_with("/*") && !text.starts_with("/*+") && text.ends_with("*/") {
                bare.extend([&sql[copied..comment.start], " "]);
                copied = comment.end();
            }
        }
        bare.push_str(&sql[copied..]);
        trim_end(&bare)
    }

    fn scan(self, sql: &str) -> impl Iterator<Item = Token<'_>> {
        let (mut end, mut in_versioned_sql) = (0, false);
        std::iter::from_fn(move || {
            let rest = sql[end..].trim_start();
            let (kind, length) = match self.versioned_sql_opening(rest) {
                Some(length) => {
                    in_versioned_sql = true;
                    (TokenKind::Comment, length)
                }
                None if in_versioned_sql && rest.starts_with("*/") => {
                    in_versioned_sql = false;
                    (TokenKind::Comment, 2)
                }
                None => self.first_token(rest)?,
            };
            let start = sql.len() - rest.len();
            end = start + length;
            Some(Token { kind, text: &rest[..length], start })
        })
    }

    /// The length of `/*!50708` or `/*M!`, whose content the server runs.
    fn versioned_sql_opening(self, sql: &str) -> Option<usize> {
        let rest = sql.strip_prefix("/*!").or(sql.strip_prefix("/*M!")).filter(|_| self == Self::Mysql)?;
        Some(sql.len() - rest.trim_start_matches(|c: char| c.is_ascii_digit()).len())
    }

    fn first_token(self, sql: &str) -> Option<(TokenKind, usize)> {
        let first = sql.chars().next()?;
        let is_mysql = self == Self::Mysql;
        let line = || (TokenKind::Comment, sql.find('\n').unwrap_or(sql.len()));
        let is_in_word = |c: char| {
            c.is_ascii_alphanumeric()
                || "_$".contains(c)
                || c == '#' && matches!(self, Self::Oracle | Self::SqlServer)
                || !(c.is_ascii() || c.is_whitespace() || c == '；')
        };
        Some(match sql.as_bytes() {
            [b'#', ..] if is_mysql => line(),
            [b'-', b'-', after @ ..] if !is_mysql || after.first().is_none_or(|byte| *byte <= b' ') => line(),
            [b'/', b'*', ..] => {
                (TokenKind::Comment, block_comment_length(sql, matches!(self, Self::Postgres | Self::SqlServer)))
            }
            [b'\'', ..] => (TokenKind::String, quoted_length(sql, is_mysql)),
            [b'"', ..] => (TokenKind::QuotedName, quoted_length(sql, is_mysql)),
            [b'`', ..] => (TokenKind::QuotedName, quoted_length(sql, false)),
            [b'[', ..] if self == Self::Sqlite => {
                (TokenKind::QuotedName, sql.find(']').map_or(sql.len(), |end| end + 1))
            }
            [b'[', ..] if self == Self::SqlServer => (TokenKind::QuotedName, bracketed_length(sql)),
            [b'e' | b'E', b'\'', ..] if self == Self::Postgres => {
                (TokenKind::String, 1 + quoted_length(&sql[1..], true))
            }
            _ => match self.custom_quotes(sql) {
                Some((opening, closing)) => {
                    let end = sql[opening..].find(&closing).map_or(sql.len(), |at| opening + at + closing.len());
                    (TokenKind::String, end)
                }
                None if is_in_word(first) => (TokenKind::Word, sql.find(|c| !is_in_word(c)).unwrap_or(sql.len())),
                None => (TokenKind::Symbol, first.len_utf8()),
            },
        })
    }

    /// The length of an opening `$tag$` or `q'[`, and the text that closes it.
    fn custom_quotes(self, sql: &str) -> Option<(usize, String)> {
        match self {
            Self::Postgres => {
                let rest = sql.strip_prefix('$')?.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
                let length = sql.len() - rest.strip_prefix('$')?.len();
                Some((length, sql[..length].to_owned()))
            }
            Self::Oracle => {
                let opening = sql.strip_prefix(['q', 'Q'])?.strip_prefix('\'')?.chars().next()?;
                let closing = "[{(<".find(opening).map_or(opening, |place| b"]})>"[place].into());
                Some((2 + opening.len_utf8(), format!("{closing}'")))
            }
            Self::Mysql | Self::Sqlite | Self::SqlServer => None,
        }
    }
}

/// `sql` starts with the quote, which stands for itself where it is doubled.
fn quoted_length(sql: &str, has_escapes: bool) -> usize {
    let (bytes, mut at) = (sql.as_bytes(), 1);
    while let Some(&byte) = bytes.get(at) {
        if byte == bytes[0] && bytes.get(at + 1) != Some(&byte) {
            return at + 1;
        }
        at += if byte == bytes[0] || has_escapes && byte == b'\\' { 2 } else { 1 };
    }
    sql.len()
}

/// `sql` starts with `[`. A doubled `]` stands for itself.
fn bracketed_length(sql: &str) -> usize {
    let mut at = 1;
    while let Some(end) = sql[at..].find(']') {
        at += end + 1;
        if !sql[at..].starts_with(']') {
            return at;
        }
        at += 1;
    }
    sql.len()
}

fn block_comment_length(sql: &str, nests: bool) -> usize {
    let (mut depth, mut at) = (1, 2);
    while let Some(pair) = sql.as_bytes().get(at..at + 2) {
        match pair {
            b"*/" if depth == 1 => return at + 2,
            b"*/" => (depth, at) = (depth - 1, at + 2),
            b"/*" if nests => (depth, at) = (depth + 1, at + 2),
            _ => at += 1,
        }
    }
    sql.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(syntax: Syntax, sql: &str) -> String {
        syntax.tokens(sql).iter().map(|token| token.text).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn each_server_has_its_own_quotes_and_comments() {
        assert_eq!(cut(Syntax::Postgres, r"a#b /* /* */ ' */ '\' E'\'' $x$;$x$ --c"), r"a|#|b|'\'|E'\''|$x$;$x$");
        assert_eq!(cut(Syntax::Mysql, "1--2 '\\'' /*!50708 x */ /* /* */ `a``b` # it's"), r"1|-|-|2|'\''|x|`a``b`");
        assert_eq!(cut(Syntax::Oracle, "a#b q'[it's]' 名字 'open"), "a#b|q'[it's]'|名字|'open");
    }

    #[test]
    fn bare_sql_keeps_only_what_the_server_heeds() {
        let bare = Syntax::Mysql.bare("/*+ h */ /*!1 a */ '#'/* b */c; -- it's");
        assert_eq!(bare, "/*+ h */ /*!1 a */ '#' c");
    }
}
