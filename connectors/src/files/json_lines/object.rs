//! The members of one line. Values stay as the file has them, so that no number passes through a float.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::files::scanned::{Column, Kind};

/// A JSON string, which is copied only if it has escapes.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Gives `member` each key, with the JSON of its value.
pub fn parse<'a>(line: &'a [u8], member: impl FnMut(&str, &'a str)) -> Result<(), String> {
    let line = simdutf8::basic::from_utf8(line)
        .map_err(|_| "the text is not valid UTF-8; set encoding to that of the file")?;
    let mut parser = serde_json::Deserializer::from_str(line);
    let parsed = parser.deserialize_map(Members(member)).and_then(|()| parser.end());
    parsed.map_err(|error| {
        // The library counts lines from this one.
        let message = error.to_string();
        format!("this is not one JSON object: {}", message.split(" at line ").next().unwrap_or_default())
    })
}

struct Members<F>(F);

impl<'a, F: FnMut(&str, &'a str)> Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some((key, value)) = map.next_entry::<Text<'a>, &'a RawValue>()? {
            self.0(&key.0, value.get());
        }
        Ok(())
    }
}

#[inline]
pub fn kind(json: &str) -> Kind {
    match json.as_bytes().first() {
        Some(b'"') => Kind::Text,
        Some(b'{' | b'[') => Kind::Json,
        Some(b't' | b'f') => Kind::Boolean,
        Some(b'n') | None => Kind::Null,
        Some(_) => Kind::Number,
    }
}

/// Columns in the order in which their keys first come.
#[derive(Default)]
pub struct Keys {
    pub columns: Vec<Column>,
    places: HashMap<String, usize>,
    /// Most lines have their keys in one order, which spares a look in `places`.
    likely: usize,
}

impl Keys {
    pub fn new(columns: Vec<Column>) -> Self {
        let places = columns.iter().enumerate().map(|(place, column)| (column.name.clone(), place)).collect();
        Self { columns, places, likely: 0 }
    }

    #[inline]
    pub fn place(&mut self, key: &str) -> Option<usize> {
        let is_likely = self.columns.get(self.likely).is_some_and(|column| column.name == key);
        let place = if is_likely { self.likely } else { *self.places.get(key)? };
        self.likely = if place + 1 == self.columns.len() { 0 } else { place + 1 };
        Some(place)
    }

    #[inline]
    pub fn add(&mut self, key: &str, kind: Kind) {
        match self.place(key) {
            Some(place) => self.columns[place].kind.add(kind),
            None => {
                self.places.insert(key.to_owned(), self.columns.len());
                self.columns.push(Column { name: key.to_owned(), kind });
            }
        }
    }
}
