//! Reads YAML into the same tree as a JSON job, with the position of each key.
//!
//! Variables are filled in after parsing, so a value can never change the file's structure. Errors never quote the
//! text, which holds passwords.

use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::params::join;
use super::text::{DEEPEST, Document, LONGEST_PLACED_KEY, MOST_BYTES, MOST_POSITIONS, Position, check_size, place};
use super::variables::{Variables, mention};
use crate::{Error, Result};

/// Of the tree, once its aliases and variables are filled in. Each value counts for some bytes beside its text.
const MOST_EXPANDED_BYTES: usize = 8 * MOST_BYTES;
const BYTES_PER_VALUE: usize = 16;
const MERGE_KEY: &str = "<<";

pub fn read(text: &str, variables: &Variables) -> Result<Document> {
    check_size(text)?;
    let mut reader = Reader {
        parser: Parser::new_from_str(text.trim_start_matches('\u{feff}')),
        variables,
        position: (1, 1),
        anchors: HashMap::new(),
        bytes: 0,
        document: Document::default(),
    };
    let first = reader.next()?;
    let Value::Object(root) = reader.value(first, "", 0)? else {
        return Err(reader.error("", "expected keys such as source, target and tables"));
    };
    match reader.next()? {
        Event::StreamEnd { .. } if text.starts_with(super::sync::GENERATED) => {
            Ok(Document { root, ..Document::default() })
        }
        Event::StreamEnd { .. } => Ok(Document { root, ..reader.document }),
        _ => Err(reader.error("", "a second document starts here, but a file holds one job")),
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    variables: &'a Variables,
    /// Of the last event.
    position: Position,
    /// Each with its weight in bytes.
    anchors: HashMap<usize, (Value, usize)>,
    bytes: usize,
    document: Document,
}

impl<'a> Reader<'a> {
    /// The next event that is part of a value, or the end of the text.
    fn next(&mut self) -> Result<Event<'a>> {
        loop {
            let next = self.parser.next().ok_or_else(|| Error::user("the file holds no job"))?;
            let (event, span) = next.map_err(|error| {
                let (line, column) = (error.marker().line(), error.marker().col() + 1);
                let advice = "Indent with spaces, and put in quotes any text that starts with * or holds ${, : or #";
                Error::user(format!("line {line}, column {column}: {}. {advice}", error.info()))
            })?;
            self.position = (span.start.line(), span.start.col() + 1);
            let is_structure = matches!(
                event,
                Event::SequenceStart { .. }
                    | Event::SequenceEnd { .. }
                    | Event::MappingStart { .. }
                    | Event::MappingEnd { .. }
            );
            if is_structure || matches!(event, Event::Scalar { .. } | Event::Alias { .. } | Event::StreamEnd { .. }) {
                return Ok(event);
            }
        }
    }

    fn value(&mut self, first: Event<'a>, path: &str, depth: usize) -> Result<Value> {
        if depth > DEEPEST {
            return Err(self.too_deep(path));
        }
        let bytes_before = self.bytes;
        self.spend(BYTES_PER_VALUE)?;
        let (value, anchor) = match first {
            Event::Scalar { value, style, anchor_id, .. } => {
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                let is_null = is_plain && ["", "~", "null", "Null", "NULL"].contains(&&*value);
                // Every other value stays text, so that `007` and `no` mean what they say.
                (if is_null { Value::Null } else { self.filled(&value, path)?.into() }, anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => (self.list(path, depth)?.into(), anchor_id),
            Event::MappingStart { anchor_id, .. } => (self.object(path, depth)?.into(), anchor_id),
            Event::Alias { anchor_id, .. } => {
                let known = self.anchors.get(&anchor_id).cloned();
                let (value, bytes) =
                    known.ok_or_else(|| self.error(path, "an alias cannot be part of its own value"))?;
                self.spend(bytes)?;
                if depth + depth_of(&value) > DEEPEST {
                    return Err(self.too_deep(path));
                }
                return Ok(value);
            }
            _ => return Err(Error::user("the file holds no job")),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, (value.clone(), self.bytes - bytes_before));
        }
        Ok(value)
    }

    fn list(&mut self, path: &str, depth: usize) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => return Ok(items),
                first => items.push(self.value(first, path, depth + 1)?),
            }
        }
    }

    fn object(&mut self, path: &str, depth: usize) -> Result<Map<String, Value>> {
        let mut object = Map::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd { .. } => break,
                Event::Scalar { value, .. } => self.filled(&value, path)?,
                _ => return Err(self.error(path, "a key must be plain text; put it in quotes")),
            };
            let inner = join(&path[..path.floor_char_boundary(LONGEST_PLACED_KEY)], &key);
            if object.contains_key(&key) {
                return Err(self.error(&inner, "is given twice"));
            }
            if inner.len() <= LONGEST_PLACED_KEY && self.document.positions.len() < MOST_POSITIONS {
                self.document.positions.insert(inner.clone(), self.position);
            }
            let first = self.next()?;
            object.insert(key, self.value(first, &inner, depth + 1)?);
        }
        let merged = match object.shift_remove(MERGE_KEY) {
            Some(Value::Array(items)) => items,
            lone => Vec::from_iter(lone),
        };
        for keys in merged {
            let Value::Object(keys) = keys else { return Err(self.error(path, "<< takes keys, or a list of them")) };
            for (key, value) in keys {
                object.entry(key).or_insert(value);
            }
        }
        Ok(object)
    }

    /// `${name}` is a variable, and `$${` stands for `${`. Any other `$` is only a character.
    fn filled(&mut self, mut text: &str, path: &str) -> Result<String> {
        let mut filled = String::new();
        self.spend(text.len())?;
        while let Some(start) = text.find("${") {
            let (before, rest) = text.split_at(start);
            let (before, value, length) = match (before.strip_suffix('$'), mention(rest)) {
                (None, Some(variable)) => {
                    (before, variable.value(self.variables).map_err(|why| self.error(path, why))?, variable.length)
                }
                (unescaped, _) => (unescaped.unwrap_or(before), "${", 2),
            };
            self.spend(value.len())?;
            filled.extend([before, value]);
            text = &rest[length..];
        }
        Ok(filled + text)
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes > MOST_EXPANDED_BYTES {
            let limit = MOST_EXPANDED_BYTES >> 20;
            return Err(self.error("", format!("aliases and variables make the file larger than {limit} MiB")));
        }
        Ok(())
    }

    fn too_deep(&self, path: &str) -> Error {
        self.error(path, format!("keys and lists may be nested at most {DEEPEST} deep"))
    }

    fn error(&self, path: &str, message: impl std::fmt::Display) -> Error {
        Error::user(message).context(place(path, self.position))
    }
}

fn depth_of(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth_of).max().unwrap_or(0),
        Value::Object(keys) => 1 + keys.values().map(depth_of).max().unwrap_or(0),
        _ => 0,
    }
}
