//! Reads JSON as people write it for DataX, and fills in its variables.
//!
//! No JSON library takes raw line ends in strings or a variable in place of a value, and none could tell where in the
//! file a key stood once variables have changed the text. Errors never quote the text, which holds passwords.

use std::collections::BTreeMap;

use serde_json::{Map, Number, Value};

use super::variables::{self, Variables};
use crate::{Error, Result};

/// Of the file, and again of the values pasted into it.
pub const MOST_BYTES: usize = 1 << 20;
pub const DEEPEST: usize = 32;
/// Positions are stored with the job, so long lists have them only for their first items.
pub const MOST_POSITIONS: usize = 2000;
const MOST_PLACED_ITEMS: usize = 50;
pub const LONGEST_PLACED_KEY: usize = 200;
const MOST_REMARKS: usize = 50;

/// Line and column.
pub type Position = (usize, usize);

#[derive(Debug, Default)]
pub struct Document {
    pub root: Map<String, Value>,
    pub positions: BTreeMap<String, Position>,
    pub warnings: Vec<String>,
}

pub fn check_size(text: &str) -> Result<()> {
    if text.len() > MOST_BYTES {
        return Err(Error::user(format!("the file is larger than {} MiB, which is the limit", MOST_BYTES >> 20)));
    }
    Ok(())
}

/// How a message names the key at `path`.
pub fn place(path: &str, (line, column): Position) -> String {
    match &path[..path.floor_char_boundary(LONGEST_PLACED_KEY)] {
        "" => format!("line {line}, column {column}"),
        key => format!("{key} (line {line}, column {column})"),
    }
}

/// Without `variables`, a `$` is only a character.
pub fn read(text: &str, variables: Option<&Variables>) -> Result<Document> {
    check_size(text)?;
    let file = text.trim_start_matches('\u{feff}');
    let mut reader = Reader { file, line: 1, column: 1, variables, placing: true, ..Reader::default() };
    let root = reader.root().map_err(|error| reader.problems.push(error)).unwrap_or_default();
    Error::join(reader.problems)?;
    Ok(Document { root, ..reader.document })
}

#[derive(Default)]
struct Reader<'a> {
    /// What is left of the file.
    file: &'a str,
    line: usize,
    column: usize,
    variables: Option<&'a Variables>,
    /// What is left of a variable's value, which is read before the rest of the file.
    pasted: &'a str,
    pasted_name: &'a str,
    pasted_bytes: usize,
    /// Such as `job.content[0].reader`.
    path: String,
    depth: usize,
    placing: bool,
    document: Document,
    problems: Vec<Error>,
}

impl<'a> Reader<'a> {
    fn root(&mut self) -> Result<Map<String, Value>> {
        match self.token()? {
            Some('{') => {}
            Some('\0') => return Err(self.error("the file is not UTF-8; save it as UTF-8")),
            _ => return Err(self.error("expected the { that starts a JSON object")),
        }
        let root = self.object()?;
        match self.token()? {
            None => Ok(root),
            Some(_) => Err(self.error("there is more text after the last }")),
        }
    }

    fn value(&mut self, key: &str, in_list: bool) -> Result<Value> {
        match self.token()? {
            Some('{') => self.object().map(Value::Object),
            Some('[') => self.list(key).map(Value::Array),
            Some(quote @ ('"' | '\'')) => self.string(quote, key, in_list).map(Value::String),
            _ => {
                let start = self.position();
                let word = self.word("a value")?;
                word_value(&word).ok_or_else(|| Error::user("text must be in quotes").context(self.place_at(start)))
            }
        }
    }

    fn object(&mut self) -> Result<Map<String, Value>> {
        let (opened, mut object) = (self.open()?, Map::new());
        while let Some(first) = self.member('}', opened)? {
            let start = self.position();
            let key = if matches!(first, '"' | '\'') { self.string(first, "", false)? } else { self.word("a key")? };
            let outer = self.path.len();
            self.path.extend([if outer == 0 { "" } else { "." }, &key]);
            self.note_position(start);
            if self.token()? != Some(':') {
                // What was taken for a key may be the rest of a password with a quote in it.
                self.path.truncate(outer);
                return Err(self.unexpected("a : after the key"));
            }
            self.advance();
            let value = self.value(&key, false)?;
            if object.insert(key, value).is_some() {
                self.warn(start, "given twice; the last one counts");
            }
            self.path.truncate(outer);
        }
        Ok(object)
    }

    fn list(&mut self, key: &str) -> Result<Vec<Value>> {
        let (opened, mut items, placing) = (self.open()?, Vec::new(), self.placing);
        while self.member(']', opened)?.is_some() {
            let outer = self.path.len();
            self.path.push_str(&format!("[{}]", items.len()));
            self.placing = placing && items.len() < MOST_PLACED_ITEMS;
            self.note_position(self.position());
            items.push(self.value(key, true)?);
            self.path.truncate(outer);
        }
        self.placing = placing;
        Ok(items)
    }

    /// Steps into an object or list, and returns the line that it starts on.
    fn open(&mut self) -> Result<usize> {
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(self.error(format!("objects and lists may be nested at most {DEEPEST} deep")));
        }
        self.advance();
        Ok(self.line)
    }

    /// The first character of the next member; `None` once `close` is read. Commas are optional.
    fn member(&mut self, close: char, opened: usize) -> Result<Option<char>> {
        if self.token()? == Some(',') {
            self.advance();
        }
        match self.token()? {
            Some(next) if next == close => {
                self.advance();
                self.depth -= 1;
                Ok(None)
            }
            None | Some('}' | ']') => {
                Err(self.unexpected(&format!("a {close} to close what was opened on line {opened}")))
            }
            next => Ok(next),
        }
    }

    fn string(&mut self, quote: char, key: &str, in_list: bool) -> Result<String> {
        let (start, mut text) = (self.position(), String::new());
        self.advance();
        loop {
            if self.at_variable() && self.variable_in_string(&mut text, quote, key, in_list)? {
                continue;
            }
            match self.advance() {
                Some(next) if next == quote => return Ok(text),
                Some('\\') => match variables::escape(self.rest()) {
                    Some((escaped, length)) => {
                        text.push(escaped);
                        self.skip(length);
                    }
                    None => {
                        text.push('\\');
                        self.warn(self.position(), "a \\ that starts no escape is kept; JSON writes it as \\\\");
                    }
                },
                // A line end inside SQL is the same whichever system saved the file.
                Some('\r') if self.rest().starts_with('\n') => {}
                Some(next) => text.push(next),
                None => return Err(Error::user("the quote is never closed").context(self.place_at(start))),
            }
        }
    }

    /// False if the `$` that comes next starts no variable.
    fn variable_in_string(&mut self, text: &mut String, quote: char, key: &str, in_list: bool) -> Result<bool> {
        let Some((mention, variables)) = variables::mention(self.file).zip(self.variables) else { return Ok(false) };
        let value = match mention.value_in_string(variables, key, text, quote) {
            Ok(Some(value)) => value,
            Ok(None) => return Ok(false),
            Err(why) => {
                if self.problems.len() < MOST_REMARKS {
                    self.problems.push(self.error(why));
                }
                return Ok(false);
            }
        };
        self.paste(mention.name, mention.length, value)?;
        if !(in_list && variables::is_inside_of_list(value, quote)) {
            variables::append(std::mem::take(&mut self.pasted), key, text);
        }
        Ok(true)
    }

    /// An unquoted key, number or other word.
    fn word(&mut self, expected: &str) -> Result<String> {
        let mut word = String::new();
        while let Some(next) = self.peek_pasting()?.filter(|next| next.is_alphanumeric() || "_-+.$".contains(*next)) {
            word.push(next);
            self.advance();
        }
        if word.is_empty() { Err(self.unexpected(expected)) } else { Ok(word) }
    }

    /// The next character that is neither space nor comment.
    fn token(&mut self) -> Result<Option<char>> {
        loop {
            let (next, rest) = (self.peek_pasting()?, self.rest());
            if next.is_some_and(|next| next.is_whitespace() || matches!(next, '\u{200b}' | '\u{feff}' | '\u{1a}')) {
                self.advance();
            } else if rest.starts_with("//") {
                self.skip(rest.find(['\n', '\r']).unwrap_or(rest.len()));
            } else if let Some(comment) = rest.strip_prefix("/*") {
                self.skip(comment.find("*/").ok_or_else(|| self.error("the comment is never closed"))? + 4);
            } else {
                return Ok(next);
            }
        }
    }

    /// The next character outside a string, where a variable's value is read as JSON.
    fn peek_pasting(&mut self) -> Result<Option<char>> {
        if self.at_variable()
            && let Some((mention, variables)) = variables::mention(self.file).zip(self.variables)
        {
            let value = mention.value(variables).map_err(|why| self.error(why))?;
            self.paste(mention.name, mention.length, value)?;
        }
        Ok(self.rest().chars().next())
    }

    fn at_variable(&self) -> bool {
        self.pasted.is_empty() && self.file.starts_with('$')
    }

    fn paste(&mut self, name: &'a str, length: usize, value: &'a str) -> Result<()> {
        self.pasted_bytes += value.len();
        if self.pasted_bytes > MOST_BYTES {
            return Err(self.error(format!("variables may add at most {} MiB to a job", MOST_BYTES >> 20)));
        }
        self.skip(length);
        (self.pasted, self.pasted_name) = (value, name);
        Ok(())
    }

    fn rest(&self) -> &'a str {
        if self.pasted.is_empty() { self.file } else { self.pasted }
    }

    fn advance(&mut self) -> Option<char> {
        let next = self.rest().chars().next()?;
        if !self.pasted.is_empty() {
            self.pasted = &self.pasted[next.len_utf8()..];
            return Some(next);
        }
        self.file = &self.file[next.len_utf8()..];
        let ends_line = next == '\n' || (next == '\r' && !self.file.starts_with('\n'));
        (self.line, self.column) = if ends_line { (self.line + 1, 1) } else { (self.line, self.column + 1) };
        Some(next)
    }

    fn skip(&mut self, bytes: usize) {
        self.rest()[..bytes].chars().for_each(|_| _ = self.advance());
    }

    fn position(&self) -> Position {
        (self.line, self.column)
    }

    fn note_position(&mut self, position: Position) {
        if self.placing && self.path.len() <= LONGEST_PLACED_KEY && self.document.positions.len() < MOST_POSITIONS {
            self.document.positions.insert(self.path.clone(), position);
        }
    }

    fn place_at(&self, position: Position) -> String {
        place(&self.path, position)
    }

    fn warn(&mut self, position: Position, message: &str) {
        if self.document.warnings.len() < MOST_REMARKS {
            self.document.warnings.push(format!("{}: {message}", self.place_at(position)));
        }
    }

    fn error(&self, message: impl std::fmt::Display) -> Error {
        let inside =
            if self.pasted.is_empty() { String::new() } else { format!(", in the value of ${{{}}}", self.pasted_name) };
        Error::user(format!("{message}{inside}")).context(self.place_at(self.position()))
    }

    fn unexpected(&self, expected: &str) -> Error {
        self.error(match self.rest().chars().next() {
            None => format!("expected {expected}, but the file ends"),
            Some('\0') => "the file is not UTF-8; save it as UTF-8".to_owned(),
            Some('#') => format!("expected {expected}; a comment starts with //"),
            Some(wide @ ('，' | '：' | '；' | '“' | '”' | '‘' | '’' | '｛' | '｝' | '【' | '】')) => {
                format!("expected {expected}, not {wide}; JSON takes only ASCII punctuation")
            }
            Some(mark @ (',' | ':' | '{' | '}' | '[' | ']')) => format!("expected {expected}, not {mark}"),
            Some(_) => format!("expected {expected}"),
        })
    }
}

/// A number that JSON's types would change, such as `1.10` or one of 30 digits, is kept as text.
fn word_value(word: &str) -> Option<Value> {
    match word {
        "null" => return Some(Value::Null),
        "true" | "false" => return Some(Value::Bool(word == "true")),
        _ => word.parse::<f64>().ok().filter(|_| word.contains(|digit: char| digit.is_ascii_digit()))?,
    };
    let number = word.parse::<Number>().ok().filter(|number| word.contains(['e', 'E']) || number.to_string() == word);
    Some(number.map_or_else(|| word.into(), Value::Number))
}
