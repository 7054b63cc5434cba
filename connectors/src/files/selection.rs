//! A reader's `column`: which of a file's columns are read, as what, and the constants beside them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::{self, Faults, Number, Parser, Rules};
use drover_connector_api::{BatchLimit, Rejects, columns};
use serde_json::Value;

use super::declared::hive_type;
use super::format::Decoded;
use super::{limits, moments, nanoseconds};

/// How a job names a column of its files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Index(usize),
    Name(String),
}

enum Origin {
    /// A place among the selection's keys.
    Column(usize),
    Constant(String),
}

struct Pick {
    origin: Origin,
    name: Option<String>,
    data_type: Option<DataType>,
    has_pattern: bool,
    rules: Rules,
}

/// With no picks, all columns are read as they are.
pub struct Selection {
    picks: Vec<Pick>,
    /// The columns that the picks need, each once: indexes in ascending order, and then names.
    keys: Vec<Key>,
}

impl Selection {
    pub fn all() -> Self {
        Self { picks: Vec::new(), keys: Vec::new() }
    }

    pub fn new(params: &Params, rules: &Rules) -> Self {
        let entries = params.values("column");
        if let Err(error) = limits::check_columns(entries.len()) {
            params.refuse("column", error);
        }
        let picked: Vec<(Pick, Option<Key>)> = match entries {
            [only] if only == "*" => Vec::new(),
            _ if entries.iter().any(Value::is_string) => {
                let pick = |(place, entry): (usize, _)| match Value::as_str(entry) {
                    Some(name) => (Pick::as_stored(rules), Some(Key::Name(name.to_owned()))),
                    None => Pick::new(&params.nested(&format!("column[{place}]"), Some(entry)), rules),
                };
                entries.iter().enumerate().map(pick).collect()
            }
            _ => params.objects("column").iter().map(|column| Pick::new(column, rules)).collect(),
        };
        let mut keys: Vec<Key> = picked.iter().filter_map(|(_, key)| key.clone()).collect();
        keys.sort_unstable();
        keys.dedup();
        let place = |(pick, key): (Pick, Option<Key>)| match key {
            Some(key) => Pick { origin: Origin::Column(keys.partition_point(|other| *other < key)), ..pick },
            None => pick,
        };
        let picks: Vec<Pick> = picked.into_iter().map(place).collect();
        // Constants alone still need the file's rows counted.
        if keys.is_empty() && !picks.is_empty() {
            keys.push(Key::Index(0));
        }
        Self { picks, keys }
    }

    /// Empty if all columns are read.
    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    /// How much to read of a file, so that it makes one batch with the constants and the repeated columns.
    pub fn share_of(&self, limit: BatchLimit) -> BatchLimit {
        let (mut constant_bytes, mut columns) = (0, 0_usize);
        for pick in &self.picks {
            match &pick.origin {
                Origin::Constant(text) => constant_bytes += text.len() + 4,
                Origin::Column(_) => columns += 1,
            }
        }
        let repeats = columns.div_ceil(self.keys.len().max(1)).max(1);
        let rows = limit.rows.min(limit.bytes / constant_bytes.max(1)).max(1);
        BatchLimit { rows, bytes: (limit.bytes / repeats).max(1) }
    }

    /// `fields` are the table's columns: one for each key, or all.
    pub fn schema(&self, fields: &Fields) -> SchemaRef {
        if self.picks.is_empty() {
            let marked = fields.iter().map(|field| convert::with_json_text(Field::clone(field)));
            return Arc::new(Schema::new(marked.collect::<Fields>()));
        }
        let describe = |(place, pick): (usize, &Pick)| {
            let stored = pick.stored(place, fields);
            // DataX's types are coarse. They say how to read text, but a typed file knows better.
            let data_type = match (&pick.data_type, stored.data_type()) {
                (Some(wanted), DataType::Utf8) | (Some(wanted @ DataType::Utf8), _) => wanted,
                (_, stored) => stored,
            };
            let name = pick.name.as_ref().unwrap_or(stored.name());
            if data_type != stored.data_type() || matches!(pick.origin, Origin::Constant(_)) {
                return moments::with_nanoseconds(convert::with_json_text(convert::plain_field(
                    name,
                    data_type.clone(),
                )));
            }
            let mut field = stored.clone().with_name(name);
            if pick.name.is_some() {
                field.metadata_mut().remove(columns::UNNAMED);
            }
            field
        };
        Arc::new(Schema::new(self.picks.iter().enumerate().map(describe).collect::<Fields>()))
    }

    pub fn apply(
        &self,
        fields: &Fields,
        schema: &SchemaRef,
        rows: Decoded,
        rejects: &mut Rejects,
    ) -> Result<RecordBatch> {
        if self.picks.is_empty() {
            return batch_of(schema, rows.columns);
        }
        let (mut faults, mut originals, mut converted) = (Faults::default(), Vec::new(), Vec::new());
        for (pick, wanted) in self.picks.iter().zip(schema.fields()) {
            let array: ArrayRef = match &pick.origin {
                Origin::Column(index) => rows.columns[*index].clone(),
                Origin::Constant(text) => Arc::new(StringArray::from_iter_values(std::iter::repeat_n(text, rows.rows))),
            };
            let stored = pick.stored(0, fields).with_name(wanted.name());
            converted.push(pick.convert(&stored, &array, wanted.data_type(), &mut faults)?);
            originals.push(array);
        }

        if !faults.is_empty() {
            faults.reject(&batch_of(schema, originals)?, rejects)?;
        }
        faults.drop_from(&batch_of(schema, converted)?)
    }
}

/// A batch of the layout's columns, any of which may be text.
fn batch_of(layout: &SchemaRef, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    let retype = |(field, array): (&FieldRef, &ArrayRef)| {
        let is_same = field.data_type() == array.data_type();
        if is_same { field.clone() } else { Arc::new(Field::clone(field).with_data_type(array.data_type().clone())) }
    };
    let fields: Fields = layout.fields().iter().zip(&columns).map(retype).collect();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(Error::internal)
}

impl Pick {
    fn as_stored(rules: &Rules) -> Self {
        Self { origin: Origin::Column(0), name: None, data_type: None, has_pattern: false, rules: rules.clone() }
    }

    /// With the key of its column, if it is no constant.
    fn new(column: &Params, rules: &Rules) -> (Self, Option<Key>) {
        let format = column.text("format");
        let data_type = column.text("type").map(|name| match hive_type(&name) {
            // DataX's `date` has a time of day too. With an offset in its pattern, it is an instant.
            Some((DataType::Date32 | DataType::Timestamp(..), _)) => match &format {
                Some(format) if format.split('\'').step_by(2).any(|part| part.contains(['X', 'Z', 'z'])) => {
                    convert::instant_type("UTC")
                }
                _ => convert::WALL_CLOCK,
            },
            Some((data_type, _)) => data_type,
            None => {
                column.refuse("type", format!("{name:?} is not one of string, long, double, boolean, date, bytes"));
                DataType::Utf8
            }
        });
        let pattern = format.filter(|_| matches!(data_type, Some(DataType::Timestamp(..))));
        let has_pattern = pattern.is_some();
        let with_pattern = pattern.map(|pattern| rules.clone().with_pattern(&pattern)).transpose();
        let rules =
            with_pattern.map_err(|error| column.refuse("format", error)).ok().flatten().unwrap_or(rules.clone());
        let name = column.text("name");
        let (origin, key) = match (column.number("index"), column.exact_text("value"), &name) {
            (Some(index), None, _) => (Origin::Column(0), Some(Key::Index(index))),
            (None, None, Some(name)) => (Origin::Column(0), Some(Key::Name(name.clone()))),
            (None, Some(text), _) => {
                let parser = data_type.as_ref().and_then(|data_type| Parser::new(data_type, &rules).ok());
                if let Some(Err(reason)) = parser.map(|mut parser| parser.push(text.as_bytes()))
                    && !data_type.as_ref().is_some_and(|data_type| is_too_long_for(data_type, &text))
                {
                    column.refuse("value", reason);
                }
                (Origin::Constant(text), None)
            }
            _ => {
                column.refuse("index", "a column needs either index or value, or else a name alone");
                (Origin::Column(0), Some(Key::Index(0)))
            }
        };
        (Self { origin, name, data_type, has_pattern, rules }, key)
    }

    fn stored(&self, place: usize, fields: &Fields) -> Field {
        match self.origin {
            Origin::Column(index) => convert::with_json_text(fields[index].as_ref().clone()),
            Origin::Constant(_) => Field::new(format!("constant{place}"), DataType::Utf8, true),
        }
    }

    fn convert(&self, stored: &Field, array: &ArrayRef, wanted: &DataType, faults: &mut Faults) -> Result<ArrayRef> {
        if stored.data_type() == wanted {
            return Ok(array.clone());
        }
        let texts = array.as_string_opt::<i32>();
        // Microseconds would round them, so they travel as text: in the usual form, if they have a pattern of their own.
        let has_nanoseconds = matches!(wanted, DataType::Timestamp(..)) && texts.is_some_and(nanoseconds::are_in);
        if let (DataType::Timestamp(_, zone), true) = (wanted, has_nanoseconds && self.has_pattern) {
            let finer = stored.clone().with_data_type(DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()));
            let parsed = convert::cast(stored, array, finer.data_type(), &self.rules, faults)?;
            return convert::cast(&finer, &parsed, &DataType::Utf8, &Rules::exact(), faults);
        }
        let mut failed = Faults::default();
        let cast = convert::cast(stored, array, wanted, &self.rules, &mut failed)?;
        // Only the target knows whether it wants the clock or the instant of such a text.
        let lacks_pattern = *wanted == convert::WALL_CLOCK && !self.has_pattern;
        let mut travels_as_text =
            has_nanoseconds || lacks_pattern && texts.is_some_and(|texts| texts.iter().flatten().any(has_offset));
        for (row, column, reason) in failed.iter() {
            match texts {
                Some(texts) if is_too_long_for(wanted, texts.value(row)) => travels_as_text = true,
                _ if lacks_pattern => {
                    faults.add(row, column, format!("{reason}; the column's format can give its pattern"))
                }
                _ => faults.add(row, column, reason),
            }
        }
        let Some(texts) = texts.filter(|_| travels_as_text) else { return Ok(cast) };
        let trimmed = texts.iter().map(|text| text.map(str::trim).filter(|text| !text.is_empty()));
        Ok(Arc::new(trimmed.collect::<StringArray>()))
    }
}

/// DataX's `long` and `double` take any number of digits, which a decimal in the target may well hold.
fn is_too_long_for(data_type: &DataType, text: &str) -> bool {
    Number::scan(text.as_bytes()).is_some_and(|number| match data_type {
        DataType::Int64 => number.scaled(0).is_some_and(|(_, is_exact)| is_exact),
        other => *other == DataType::Float64,
    })
}

fn has_offset(text: &str) -> bool {
    text.split_once(':').is_some_and(|(_, rest)| rest.contains(['+', '-', 'Z']))
}
