//! Masks: a column's values are replaced as they leave the reader, so nothing after it can show the true ones.

mod hash;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::{DataType, Field, Schema};
use async_trait::async_trait;
use drover_common::job::sync::Mask;
use drover_common::{Error, Result};
use drover_connector_api::batch::{WITH_RAW_TEXT, WITH_ZERO_DATES};
use drover_connector_api::convert::{self, Faults, Rules, fit};
use drover_connector_api::database::texts;
use drover_connector_api::schema::Type;
use drover_connector_api::{Batch, DirtyRow, Layout, ReadRequest, Reader, Rejects, originals};
use regex::Regex;

pub use self::hash::Hasher;
use crate::inspection::type_of;

/// By the columns' names.
pub type Masks = BTreeMap<String, Mask>;

/// A mask is better laid on a column too many than on one too few, so case never counts.
pub fn names_column(written: &str, column: &str) -> bool {
    written.to_lowercase() == column.to_lowercase()
}

/// Those of a job's masks that name one of the columns, by the columns' own names. Refuses one that does not suit.
pub fn resolve(masks: &Masks, columns: &Schema, key: &[String]) -> Result<Masks> {
    let mut resolved = Masks::new();
    for field in columns.fields() {
        let name = field.name();
        let by_any_case = || masks.iter().find(|(written, _)| names_column(written, name)).map(|(_, mask)| mask);
        let Some(mask) = masks.get(name).or_else(by_any_case) else { continue };
        let problem = match mask {
            Mask::Hash if Hashed::of(field).is_none() => Some(format!(
                "hash takes text, whole numbers, UUIDs and bytes, and not {}; use null or a constant",
                type_of(field)
            )),
            Mask::Hash => None,
            _ if key.contains(name) => Some("it is part of the key, whose values must differ; use hash".to_owned()),
            Mask::Constant(text) => fit::of_constant(text, field).err().map(|error| error.to_string()),
            Mask::Null => None,
        };
        if let Some(problem) = problem {
            return Err(Error::user(format!("the mask of {name}: {problem}")));
        }
        resolved.insert(name.clone(), mask.clone());
    }
    Ok(resolved)
}

/// `masks` are what [`resolve`] gave.
pub fn apply<'a>(reader: Box<dyn Reader + 'a>, masks: Masks, hasher: Option<&Hasher>) -> Result<Box<dyn Reader + 'a>> {
    if masks.is_empty() {
        return Ok(reader);
    }
    let Layout { schema, mut native } = reader.layout();
    if let Some(lost) = masks.keys().find(|name| schema.index_of(name).is_err()) {
        return Err(Error::user(format!("the source no longer has the masked column {lost}")));
    }
    let is_raw = |field: &Arc<Field>| masks.contains_key(field.name()) && convert::charset(field).is_some();
    let reads_raw_text = schema.fields().iter().any(is_raw);
    native.retain(|name| {
        originals::are_in(name) || *name == WITH_ZERO_DATES || *name == WITH_RAW_TEXT && !reads_raw_text
    });
    Ok(Box::new(MaskedReader { inner: reader, layout: Layout { schema, native }, masks, hasher: hasher.cloned() }))
}

/// A server's or a parser's error may quote a value.
pub fn without_values(error: Error) -> Error {
    static QUOTED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?s)(^|\W)["'].*["']"#).expect("the pattern is a constant"));
    Error::new(error.kind(), QUOTED.replace(&error.to_string(), "$1(not shown, since the table has masks)"))
}

struct MaskedReader<'a> {
    inner: Box<dyn Reader + 'a>,
    layout: Layout,
    masks: Masks,
    hasher: Option<Hasher>,
}

#[async_trait]
impl Reader for MaskedReader<'_> {
    fn layout(&self) -> Layout {
        self.layout.clone()
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        let (ReadRequest { native, limit, rejects }, mut unreadable) = (request, Rejects::default());
        let batch = self.inner.next(ReadRequest { native, limit, rejects: &mut unreadable }).await;
        unreadable.tallies().iter().for_each(|(what, count)| rejects.tally(what, *count));
        // The values of such a row may even stand in the wrong columns.
        for place in 0..unreadable.count() as usize {
            let row = unreadable.sample().get(place).and_then(|line| serde_json::from_str::<DirtyRow>(line).ok());
            let reason = "the row cannot be read, and is not shown, since its table has masks".to_owned();
            rejects.add(DirtyRow { column: row.and_then(|row| row.column), reason, values: Vec::new() })?;
        }
        match batch.map_err(without_values)? {
            None => Ok(None),
            Some(Batch::Arrow(batch)) => self.masked(batch).map(|batch| Some(Batch::Arrow(batch))),
            Some(Batch::Native { .. }) => Err(Error::internal("undecoded rows cannot be masked")),
        }
    }
}

impl MaskedReader<'_> {
    fn masked(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let (batch, mut originals) = originals::detach(batch, self.layout.schema.fields().len())?;
        let (mut fields, mut columns) = (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
        for (place, field) in self.layout.schema.fields().iter().enumerate() {
            columns[place] = match self.masks.get(field.name()) {
                None => continue,
                Some(Mask::Null) => new_null_array(field.data_type(), batch.num_rows()),
                Some(Mask::Constant(text)) => typed(field, vec![Some(text.clone()); batch.num_rows()])?,
                Some(Mask::Hash) => self.hashed(field, &batch, place)?,
            };
            originals::forget(&mut originals, place, &columns[place]);
            let data_type = columns[place].data_type().clone();
            fields[place] = Arc::new(field.as_ref().clone().with_data_type(data_type).with_nullable(true));
        }
        let masked = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(Error::internal)?;
        originals::attach(masked, originals)
    }

    fn hashed(&self, field: &Field, batch: &RecordBatch, place: usize) -> Result<ArrayRef> {
        let refuse = || Error::user(format!("a value of {} cannot be hashed; mask it with null", field.name()));
        let hasher = self.hasher.as_ref().ok_or_else(|| Error::user("the mask hash needs the job's maskKey"))?;
        let kind = Hashed::of(field).ok_or_else(refuse)?;
        if kind == Hashed::Bytes {
            let cut =
                |value: &[u8]| hasher.bytes(value).as_ref().iter().copied().take(value.len()).collect::<Vec<u8>>();
            let values = batch.column(place).as_binary_opt::<i32>().ok_or_else(refuse)?;
            return Ok(Arc::new(values.iter().map(|value| value.map(cut)).collect::<BinaryArray>()));
        }
        let hash = |text: String| match kind {
            Hashed::Integer => {
                let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
                let value = whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'));
                value.and_then(|value| hasher.integer(value)).map(|value| value.to_string()).ok_or_else(refuse)
            }
            Hashed::Text(longest) => Ok(hasher.text(&text, longest)),
            Hashed::Uuid | Hashed::Bytes => {
                let digits = hex::encode(hasher.bytes(text.as_bytes()));
                Ok([0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-"))
            }
        };
        let values = texts(&self.layout.schema, batch, place)?.into_iter().map(|value| value.map(hash).transpose());
        typed(field, values.collect::<Result<_>>()?)
    }
}

/// What a hash looks like, so that it fits its column.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hashed {
    Text(Option<u32>),
    Integer,
    Uuid,
    Bytes,
}

impl Hashed {
    fn of(field: &Field) -> Option<Self> {
        match Type::of_field(field) {
            Type::Text(longest) if fit::is_plain_text(field) => Some(Self::Text(longest)),
            Type::Decimal(None | Some((_, 0))) => Some(Self::Integer),
            Type::Uuid => Some(Self::Uuid),
            Type::Bytes => Some(Self::Bytes),
            other => other.is_integer().then_some(Self::Integer),
        }
    }
}

/// In the column's own type, or else as text, which any column may be in one batch.
fn typed(field: &Field, values: Vec<Option<String>>) -> Result<ArrayRef> {
    let (texts, mut faults): (ArrayRef, _) = (Arc::new(StringArray::from(values)), Faults::default());
    if matches!(field.data_type(), DataType::Utf8 | DataType::List(_)) {
        return Ok(texts);
    }
    let as_text = Field::new(field.name(), DataType::Utf8, true);
    let cast = convert::cast(&as_text, &texts, field.data_type(), &Rules::default(), &mut faults)?;
    Ok(if faults.is_empty() { cast } else { texts })
}
