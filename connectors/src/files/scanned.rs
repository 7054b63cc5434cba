//! The columns of a file in which each value has a type of its own: JSON Lines, or a sheet.
//!
//! The planner reads the whole file to find them, and each part carries them to its worker.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, StringBuilder, new_null_array};
use arrow::datatypes::{DataType, Field, Fields};
use drover_common::{Error, Result};
use drover_connector_api::convert::{self, Faults, Rules};
use drover_connector_api::untyped::{self, Bytes, Values};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::format::{Part, Projection};
use super::store::Input;

/// What a value is, or all the values of a column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    #[default]
    Null,
    Boolean,
    Number,
    Date,
    Time,
    Timestamp,
    Text,
    /// Values of several kinds, each as its text.
    Mixed,
    /// Some are objects or arrays, so each value is its JSON.
    Json,
}

impl Kind {
    #[inline]
    pub fn add(&mut self, other: Self) {
        *self = match (*self, other) {
            (known, Self::Null) | (Self::Null, known) => known,
            _ if *self == other => other,
            (Self::Json, _) | (_, Self::Json) => Self::Json,
            (Self::Date, Self::Timestamp) | (Self::Timestamp, Self::Date) => Self::Timestamp,
            _ => Self::Mixed,
        };
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
}

impl Column {
    /// `has_dates` tells whether the format has a type for dates. If not, they are among its texts.
    fn field(&self, has_dates: bool) -> Field {
        let typed = |data_type: DataType| convert::plain_field(&self.name, data_type);
        let text = || untyped::with_bytes(typed(DataType::Utf8), Bytes::Hex);
        match self.kind {
            Kind::Boolean => typed(DataType::Boolean),
            Kind::Number => untyped::mark(convert::number_field(&self.name, "numeric"), Values::Any),
            Kind::Date => typed(DataType::Date32),
            Kind::Time => typed(convert::TIME),
            Kind::Timestamp => typed(convert::WALL_CLOCK),
            Kind::Text if !has_dates => untyped::mark(text(), Values::TextOrDates),
            Kind::Text | Kind::Mixed => text(),
            Kind::Null => typed(DataType::Null),
            Kind::Json => convert::field(&self.name, DataType::Utf8, "json"),
        }
    }
}

/// Builds the projected columns from the texts of their values.
pub struct Builders {
    pub places: Vec<usize>,
    pub fields: Fields,
    pub texts: Vec<StringBuilder>,
}

impl Builders {
    pub fn new(columns: &[Column], has_dates: bool, projection: Projection) -> Result<Self> {
        let places = projection.map_or_else(|| (0..columns.len()).collect(), <[usize]>::to_vec);
        let field = |&place: &usize| {
            columns.get(place).map(|column| column.field(has_dates)).ok_or_else(|| {
                let count = columns.len();
                Error::user(format!("column has the index {place}, but the file has {count} columns, counted from 0"))
            })
        };
        let fields = places.iter().map(field).collect::<Result<Fields>>()?;
        Ok(Self { texts: places.iter().map(|_| StringBuilder::with_capacity(0, 0)).collect(), places, fields })
    }

    pub fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        let (mut columns, mut faults) = (Vec::new(), Faults::default());
        for (field, builder) in self.fields.iter().zip(&mut self.texts) {
            // The next batch is likely to be as large.
            let next =
                StringBuilder::with_capacity(builder.offsets_slice().len(), builder.values_slice().len() * 9 / 8);
            let texts: ArrayRef = Arc::new(std::mem::replace(builder, next).finish());
            let text_field = Field::new(field.name(), DataType::Utf8, true);
            columns.push(match field.data_type() {
                DataType::Null if texts.null_count() == texts.len() => new_null_array(&DataType::Null, texts.len()),
                DataType::Null => return Err(changed()),
                wanted => convert::cast(&text_field, &texts, wanted, &Rules::exact(), &mut faults)?,
            });
        }
        if faults.is_empty() { Ok(columns) } else { Err(changed()) }
    }
}

pub fn changed() -> Error {
    Error::user("the file has changed since the job was checked")
}

pub type Findings = Option<Arc<serde_json::Value>>;

/// A job surveys its files several times before it has a plan, but scans each once.
#[derive(Default)]
pub struct Scans(Mutex<HashMap<(String, u64, u64), Findings>>);

impl Scans {
    /// What is known of the text or sheet that starts with `part`. `scan` gives `None` if that has no columns.
    pub fn of<T: Serialize>(
        &self,
        file: &Input,
        part: &Part,
        scan: impl FnOnce() -> Result<Option<T>>,
    ) -> Result<Findings> {
        let key = (file.name().to_owned(), file.size(), part.start);
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(findings) = known().get(&key) {
            return Ok(findings.clone());
        }
        let findings = scan()?.map(serde_json::to_value).transpose().map_err(Error::internal)?.map(Arc::new);
        known().insert(key, findings.clone());
        Ok(findings)
    }
}

pub fn findings_of<T: DeserializeOwned>(part: &Part) -> Result<Option<T>> {
    part.columns.as_deref().map(T::deserialize).transpose().map_err(Error::internal)
}
