//! Reads JSON Lines. Any line may bring a new key, so the whole file is scanned for its columns first.

use std::borrow::Cow;
use std::thread;

use arrow::datatypes::Fields;
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::repeats_a_key;
use drover_connector_api::{BatchLimit, DirtyRow};
use serde::de::IgnoredAny;

use super::object::{self, Keys, Text};
use crate::files::format::{Decoded, Decoder, Part, Projection, ReadFormat};
use crate::files::limits;
use crate::files::scanned::{self, Builders, Column, Kind, Scans};
use crate::files::store::Input;
use crate::files::text::{Dialect, Records, Storage, TextFile};

/// The least that a thread of its own is given to scan.
const SMALLEST_SCAN: u64 = 4 << 20;
const MOST_SCANNERS: u64 = 8;

pub struct JsonIn {
    storage: Storage,
    scans: Scans,
}

impl JsonIn {
    pub fn new(params: &Params) -> Self {
        Self { storage: Storage::new(params), scans: Scans::default() }
    }
}

/// The parts of one text of a file.
fn cut(file: &TextFile, text: &Part, bytes: u64) -> Result<Vec<Part>> {
    if file.is_plain() { file.cut(&Dialect::lines(), 0, 0, bytes) } else { Ok(vec![text.clone()]) }
}

fn scan(file: &TextFile, text: &Part, scanners: u64) -> Result<Option<Vec<Column>>> {
    let mut lines = file.first_records(text, &Dialect::lines())?;
    if !lines.advance_to_row()? {
        return Ok(None);
    }
    let first_problem = object::parse(lines.line(), |_, _| {}).err();
    if matches!(lines.line().trim_ascii(), [b'[', ..] | [b'{']) {
        return Err(Error::user(
            "the file is one JSON document, but Drover reads JSON Lines, with an object on each line; \
             `jq -c '.[]'` makes those of an array",
        ));
    }
    let parts = cut(file, text, (text.end - text.start).div_ceil(scanners).max(SMALLEST_SCAN))?;
    let found: Vec<Result<Keys>> = thread::scope(|scope| {
        let scans: Vec<_> = parts.iter().map(|part| scope.spawn(move || scan_part(file, part))).collect();
        scans.into_iter().map(|scan| scan.join().unwrap_or_else(|_| Err(Error::user("the file is damaged")))).collect()
    });
    let mut keys = Keys::default();
    for part in found {
        part?.columns.iter().for_each(|column| keys.add(&column.name, column.kind));
    }
    limits::check_columns(keys.columns.len())?;
    if keys.columns.is_empty() {
        return Err(Error::user(first_problem.as_deref().unwrap_or("no object has a key")).context(lines.place()));
    }
    Ok(Some(keys.columns))
}

fn scan_part(file: &TextFile, part: &Part) -> Result<Keys> {
    let (mut lines, mut keys) = (file.all_records(part, &Dialect::lines())?, Keys::default());
    // The members of a line count only once all of it is known to be sound.
    let (mut known, mut new) = (Vec::new(), Vec::new());
    while lines.advance_to_row()? {
        let parsed = object::parse(lines.line(), |key, json| match keys.place(key) {
            Some(place) if keys.columns[place].kind == object::kind(json) => {}
            Some(place) => known.push((place, object::kind(json))),
            None if new.len() > limits::MOST_COLUMNS => {}
            None => new.push((key.to_owned(), object::kind(json))),
        });
        if parsed.is_ok() {
            known.iter().for_each(|&(place, kind)| keys.columns[place].kind.add(kind));
            new.iter().for_each(|(key, kind)| keys.add(key, *kind));
            limits::check_columns(keys.columns.len())?;
        }
        known.clear();
        new.clear();
    }
    Ok(keys)
}

impl ReadFormat for JsonIn {
    fn parts(&self, input: &Input, bytes: u64) -> Result<Vec<Part>> {
        let (file, mut parts) = (self.storage.open(input)?, Vec::new());
        let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
        let scanners = if input.is_local() { cores.min(MOST_SCANNERS) } else { 1 };
        for text in file.texts()? {
            let columns = self.scans.of(input, &text, || scan(&file, &text, scanners))?;
            parts.extend(cut(&file, &text, bytes)?.into_iter().map(|part| Part { columns: columns.clone(), ..part }));
        }
        Ok(parts)
    }

    fn most_parts(&self, input: &Input, bytes: u64) -> Result<u64> {
        self.storage.open(input)?.most_parts(bytes)
    }

    fn decoder(&self, input: &Input, part: Part, projection: Projection) -> Result<Option<Box<dyn Decoder>>> {
        let Some(columns) = scanned::findings_of::<Vec<Column>>(&part)? else { return Ok(None) };
        Ok(Some(Box::new(JsonDecoder {
            lines: self.storage.open(input)?.all_records(&part, &Dialect::lines())?,
            builders: Builders::new(&columns, false, projection)?,
            for_json: columns.iter().map(|column| part.for_json.contains(&column.name.to_lowercase())).collect(),
            keys: Keys::new(columns),
        })))
    }
}

struct JsonDecoder {
    lines: Records,
    keys: Keys,
    /// For each key: whether it goes into a column of JSON.
    for_json: Vec<bool>,
    builders: Builders,
}

impl JsonDecoder {
    /// Adds the current line as a row, or says why it cannot be one.
    fn push(&mut self) -> Result<(), String> {
        let Self { lines, keys, for_json, builders } = self;
        // The outer `None` is a key that the line lacks.
        let mut row: Vec<Option<Option<Cow<str>>>> = vec![None; keys.columns.len()];
        let mut problem = None;
        object::parse(lines.line(), |key, json| {
            let value = match keys.place(key) {
                Some(place) if row[place].is_some() => Err("comes twice".to_owned()),
                Some(place) => {
                    let kind = keys.columns[place].kind;
                    let keeps_quotes = for_json[place] && !(kind == Kind::Text && is_serialized(json));
                    text_of(json, if keeps_quotes { Kind::Json } else { kind }).map(|text| row[place] = Some(text))
                }
                None => Err("was not in the file when the job was checked".to_owned()),
            };
            if let Err(why) = value {
                problem = Some(format!("the key {key:?} {why}"));
            }
        })?;
        problem.map_or(Ok(()), Err)?;
        for (&place, texts) in builders.places.iter().zip(&mut builders.texts) {
            texts.append_option(row[place].as_ref().and_then(Option::as_deref));
        }
        Ok(())
    }
}

/// Whether a string holds an object or an array, as when JSON was exported from a column of text.
fn is_serialized(json: &str) -> bool {
    serde_json::from_str::<Text>(json).is_ok_and(|Text(text)| {
        text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(&text).is_ok()
    })
}

#[inline]
fn text_of(json: &str, column: Kind) -> Result<Option<Cow<'_, str>>, String> {
    Ok(match object::kind(json) {
        Kind::Null => None,
        Kind::Text if column != Kind::Json && !json.contains('\\') => Some(json[1..json.len() - 1].into()),
        Kind::Text if column != Kind::Json => {
            Some(serde_json::from_str::<Text>(json).map_err(|_| "has an escape that stands for no character")?.0)
        }
        Kind::Json if repeats_a_key(json) => return Err("has an object in which a key comes twice".to_owned()),
        _ => Some(json.into()),
    })
}

impl Decoder for JsonDecoder {
    fn names(&self) -> Vec<String> {
        self.keys.columns.iter().map(|column| column.name.clone()).collect()
    }

    fn fields(&self) -> Fields {
        self.builders.fields.clone()
    }

    fn next(&mut self, limit: BatchLimit) -> Result<Option<Decoded>> {
        let (mut decoded, mut bytes) = (Decoded::default(), 0);
        while decoded.rows + decoded.dirty.len() < limit.rows && bytes < limit.bytes && self.lines.advance_to_row()? {
            // A key that the line lacks takes room too.
            bytes += self.lines.line().len().max(4 * self.builders.places.len());
            match self.push() {
                Ok(()) => decoded.rows += 1,
                Err(problem) => decoded.dirty.push(DirtyRow {
                    column: None,
                    reason: format!("{}: {problem}", self.lines.place()),
                    values: vec![Some(String::from_utf8_lossy(self.lines.line().trim_ascii_end()).into_owned())],
                }),
            }
        }
        decoded.columns = self.builders.finish()?;
        Ok((bytes > 0).then_some(decoded))
    }
}
