//! The columns that a query gives: where each one's value is in a document, and its type.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use drover_common::Result;
use drover_connector_api::convert::Reason;
use mongodb::bson::{RawBsonRef, RawDocumentBuf, doc};
use serde::{Deserialize, Serialize};

use super::survey::Survey;
use crate::mongodb::ID;
use crate::mongodb::json;
use crate::mongodb::kind::Kind;
use crate::mongodb::sql::{Expression, Item, Path};

/// These are stored in splits.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Columns {
    pub list: Vec<Column>,
    /// The job asks for all fields, so one that has no column must not be passed over.
    pub are_all: bool,
    /// They are fields of the top level under their own names and types, so documents can stay as they are.
    pub are_verbatim: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Column {
    pub name: String,
    pub origin: Origin,
    pub kind: Kind,
    /// The job asks for no type, or for JSON. So another collection gets each value in the type that it has.
    #[serde(default)]
    pub keeps_types: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Field(Path),
    /// As text. `None` is NULL.
    Constant(Option<String>),
}

/// The deeper fields whose types the documents must show. `None` if they need show nothing at all.
pub fn paths_to_survey(items: &[Item]) -> Option<Vec<Path>> {
    let is_untyped = |item: &&Item| matches!(item.value, Expression::Star | Expression::Field(_, None));
    let nested = items.iter().filter_map(|item| match &item.value {
        Expression::Field(path, None) if path.len() > 1 => Some(path.clone()),
        _ => None,
    });
    items.iter().find(is_untyped).map(|_| nested.collect())
}

impl Column {
    pub fn is_mixed_id(&self) -> bool {
        self.kind == Kind::Mixed && matches!(&self.origin, Origin::Field(path) if path[..] == [ID])
    }
}

impl Columns {
    /// `items` are those of a pipeline. A field that no document has is text.
    pub fn new(items: &[Item], survey: &Survey) -> Result<Self> {
        Self::typed_by(items, &|| survey.fields(), &|_, path| survey.kind(path))
    }

    /// The same, with the types that were found before.
    pub fn of_schema(items: &[Item], schema: &Schema) -> Result<Self> {
        let all = || Ok(schema.fields().iter().map(|field| (field.name().clone(), Kind::of_field(field))).collect());
        Self::typed_by(items, &all, &|name, _| Ok(schema.field_with_name(name).ok().map(Kind::of_field)))
    }

    fn typed_by(
        items: &[Item],
        all_fields: &dyn Fn() -> Result<Vec<(String, Kind)>>,
        kind_of: &dyn Fn(&str, &Path) -> Result<Option<Kind>>,
    ) -> Result<Self> {
        let mut columns = Self { list: Vec::new(), are_all: false, are_verbatim: true };
        for Item { name, value } in items {
            let (origin, kind) = match value {
                Expression::Field(path, declared) => {
                    columns.are_verbatim &= declared.is_none() && path[..] == *std::slice::from_ref(name);
                    let kind = if declared.is_some() { declared.clone() } else { kind_of(name, path)? };
                    (Origin::Field(path.clone()), kind)
                }
                Expression::Constant(value) => {
                    let holder = RawDocumentBuf::try_from(&doc! {name: value}).unwrap_or_default();
                    let mut survey = Survey::default();
                    survey.add(&holder);
                    let value = holder.get(name).ok().flatten().filter(|value| *value != RawBsonRef::Null);
                    columns.are_verbatim = false;
                    (Origin::Constant(value.map(json::shown)), survey.kind(std::slice::from_ref(name))?)
                }
                _ => {
                    let column = |(name, kind): (String, Kind)| Column {
                        origin: Origin::Field(vec![name.clone()]),
                        name,
                        kind,
                        keeps_types: true,
                    };
                    columns.list.extend(all_fields()?.into_iter().map(column));
                    columns.are_all = true;
                    continue;
                }
            };
            let keeps_types = matches!(value, Expression::Field(_, None | Some(Kind::Json)));
            columns.list.push(Column { name: name.clone(), origin, kind: kind.unwrap_or(Kind::String), keeps_types });
        }
        columns.are_verbatim &= columns.list.iter().any(|column| column.name == ID);
        Ok(columns)
    }

    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.list.iter().map(|column| column.kind.field(&column.name)).collect::<Vec<_>>()))
    }

    /// The fields that the server need send. `None` for all, also where a name would mean something else there.
    pub fn projection(&self) -> Option<mongodb::bson::Document> {
        let mut projection = doc! {ID: 1};
        for column in &self.list {
            match &column.origin {
                Origin::Field(path) => match &path[..] {
                    [name] if !name.is_empty() && !name.contains(['.', '$']) => _ = projection.insert(name, 1),
                    _ => return None,
                },
                Origin::Constant(_) => {}
            }
        }
        (!self.are_all).then_some(projection)
    }
}

/// The value at a path below `value`. As in DataX, a field whose own name has the path's dots comes first.
pub fn descend<'a>(value: RawBsonRef<'a>, path: &[String]) -> Result<Option<RawBsonRef<'a>>, Reason> {
    let Some((name, rest)) = path.split_first() else { return Ok(Some(value)) };
    let inner = match value {
        RawBsonRef::Document(document) => {
            if !rest.is_empty()
                && let Ok(Some(value)) = document.get(path.join("."))
            {
                return Ok(Some(value));
            }
            document.get(name)
        }
        RawBsonRef::Array(items) => match name.parse() {
            Ok(place) => items.get(place),
            Err(_) => return Err(format!("{name} is below an array, which has many values; read the array as json")),
        },
        _ => Ok(None),
    };
    inner.map_err(|error| error.to_string())?.map_or(Ok(None), |inner| descend(inner, rest))
}
