//! Converts the values of cast columns as they are read, for the copy and for its verification alike.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, Scalar, StringArray};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Date32Type, Field, Schema, SchemaRef, TimestampMicrosecondType};
use async_trait::async_trait;
use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::casts::named_type;
use crate::convert::{self, Faults, Number, Reason, Rules, days_from_civil};
use crate::database::texts;
use crate::schema::Type;
use crate::{Batch, Layout, ReadRequest, Reader, Rejects};

const DAY_MICROS: i64 = 86_400_000_000;

/// It is stored in a plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Conversion {
    /// As a rule names it.
    pub type_name: String,
    /// Whether a value that the type lacks is replaced. Otherwise its row is dirty.
    pub replaces: bool,
    /// `None` is NULL.
    pub replacement: Option<String>,
}

impl Conversion {
    fn type_(&self) -> Type {
        named_type(&self.type_name).unwrap_or_default()
    }

    fn field(&self, name: &str) -> Field {
        let data_type = match self.type_() {
            Type::Boolean => DataType::Boolean,
            Type::Int16 => DataType::Int16,
            Type::Int32 => DataType::Int32,
            Type::Int64 => DataType::Int64,
            Type::Decimal(size) => {
                match size.and_then(|(digits, scale)| convert::decimal_type(digits, scale.cast_signed())) {
                    Some(data_type) => data_type,
                    None => return convert::number_field(name, &self.type_name),
                }
            }
            Type::Float32 => DataType::Float32,
            Type::Float64 => DataType::Float64,
            Type::Bytes => DataType::Binary,
            Type::Date => DataType::Date32,
            Type::Time(_) => convert::TIME,
            Type::Timestamp(_) => convert::WALL_CLOCK,
            Type::Instant(_) => convert::instant_type("UTC"),
            Type::Uuid => convert::UUID,
            _ => DataType::Utf8,
        };
        convert::field(name, data_type, &self.type_name)
    }

    /// Whether the replacement is a value of the type.
    pub(super) fn check(&self) -> Result<(), Reason> {
        self.replacement(&Rules::exact()).map(drop).map_err(|error| error.to_string())
    }

    /// What a default becomes. `None` is NULL.
    pub(super) fn of_default(&self, text: &str) -> Result<Option<String>> {
        let (rules, mut faults) = (Rules::exact(), Faults::default());
        let field = convert::field("", DataType::Utf8, "text");
        let given = Arc::new(StringArray::from(vec![text])) as ArrayRef;
        let value = self.apply(&field, &given, &rules, &mut faults, &mut Rejects::default())?;
        if let Some((_, _, why)) = faults.iter().next() {
            return Err(Error::user(format!("its default {why}; say with `else` what stands in for it")));
        }
        let schema = Arc::new(Schema::new(vec![self.field("")]));
        let batch = RecordBatch::try_new(schema.clone(), vec![value]).map_err(Error::internal)?;
        Ok(texts(&schema, &batch, 0)?.pop().flatten())
    }

    /// An array of one.
    fn replacement(&self, rules: &Rules) -> Result<ArrayRef> {
        let text = Arc::new(StringArray::from(vec![self.replacement.clone()])) as ArrayRef;
        let mut faults = Faults::default();
        let value = self.cast(&convert::field("", DataType::Utf8, "text"), &text, rules, &mut faults)?;
        faults.iter().next().map_or(Ok(value), |(_, _, why)| Err(Error::user(why)))
    }

    /// Holds values to what every target's column of the type can have.
    fn cast(&self, field: &Field, given: &ArrayRef, rules: &Rules, faults: &mut Faults) -> Result<ArrayRef> {
        let values = convert::cast(field, given, self.field("").data_type(), rules, faults)?;
        let days = days_from_civil(1, 1, 1).unwrap_or_default()..=days_from_civil(9999, 12, 31).unwrap_or_default();
        let is_day = |day: i64| days.contains(&day);
        let (type_, text) = (self.type_(), |row| values.as_string::<i32>().value(row));
        let fits = |row| match type_ {
            Type::Text(most) => {
                !text(row).contains('\0') && most.is_none_or(|most| text(row).chars().count() <= most as usize)
            }
            Type::Json => is_plain_json(text(row)),
            Type::Decimal(None) => Number::scan(text(row).as_bytes()).is_some(),
            Type::Date => is_day(values.as_primitive::<Date32Type>().value(row).into()),
            Type::Timestamp(_) | Type::Instant(_) => {
                is_day(values.as_primitive::<TimestampMicrosecondType>().value(row).div_euclid(DAY_MICROS))
            }
            Type::Float32 => values.as_primitive::<arrow::datatypes::Float32Type>().value(row).is_finite(),
            Type::Float64 => values.as_primitive::<arrow::datatypes::Float64Type>().value(row).is_finite(),
            _ => true,
        };
        for row in (0..values.len()).filter(|row| values.is_valid(*row) && !fits(*row)) {
            faults.add(row, field.name(), format!("it is no value of {}", self.type_name));
        }
        Ok(values)
    }

    /// Rows whose value is neither converted nor replaced go to `faults`.
    pub fn apply(
        &self,
        field: &Field,
        given: &ArrayRef,
        rules: &Rules,
        faults: &mut Faults,
        rejects: &mut Rejects,
    ) -> Result<ArrayRef> {
        if !self.replaces {
            return self.cast(field, given, rules, faults);
        }
        let mut misfits = Faults::default();
        let values = self.cast(field, given, rules, &mut misfits)?;
        if misfits.is_empty() {
            return Ok(values);
        }
        rejects.tally("values replaced as a cast says", misfits.len() as u64);
        let is_misfit: BooleanArray = (0..values.len()).map(|row| Some(misfits.contains(row))).collect();
        zip(&is_misfit, &Scalar::new(self.replacement(rules)?), &values).map_err(Error::internal)
    }
}

/// A document without `\u0000`, which some systems cannot keep.
fn is_plain_json(text: &str) -> bool {
    let has_nul = text.contains(r"\u0000") && text.replace(r"\\", "").contains(r"\u0000");
    !has_nul && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// A reader whose columns have the types that they were cast to.
pub struct Converting<'a> {
    reader: Box<dyn Reader + 'a>,
    given: SchemaRef,
    /// Each with its column's place.
    conversions: Vec<(usize, Conversion)>,
    rules: Rules,
}

impl<'a> Converting<'a> {
    pub fn around(
        reader: Box<dyn Reader + 'a>,
        conversions: Vec<(usize, Conversion)>,
        rules: Rules,
    ) -> Box<dyn Reader + 'a> {
        if conversions.is_empty() {
            reader
        } else {
            Box::new(Self { given: reader.layout().schema, reader, conversions, rules })
        }
    }

    fn converted(&self, schema: &Schema) -> SchemaRef {
        let mut fields = schema.fields().to_vec();
        for (place, conversion) in &self.conversions {
            fields[*place] = Arc::new(conversion.field(fields[*place].name()));
        }
        Arc::new(Schema::new(fields))
    }
}

#[async_trait]
impl Reader for Converting<'_> {
    fn layout(&self) -> Layout {
        Layout { schema: self.converted(&self.given), native: Vec::new() }
    }

    async fn next(&mut self, ReadRequest { limit, rejects, .. }: ReadRequest<'_>) -> Result<Option<Batch>> {
        let batch = match self.reader.next(ReadRequest { native: None, limit, rejects: &mut *rejects }).await? {
            Some(Batch::Arrow(batch)) => batch,
            Some(Batch::Native { .. }) => return Err(Error::internal("native rows that nobody asked for")),
            None => return Ok(None),
        };
        let (mut columns, mut faults) = (batch.columns().to_vec(), Faults::default());
        for (place, conversion) in &self.conversions {
            columns[*place] =
                conversion.apply(self.given.field(*place), batch.column(*place), &self.rules, &mut faults, rejects)?;
        }
        faults.reject(&batch, rejects)?;
        let converted = RecordBatch::try_new(self.converted(batch.schema_ref()), columns).map_err(Error::internal)?;
        Ok(Some(Batch::Arrow(faults.drop_from(&converted)?)))
    }
}
