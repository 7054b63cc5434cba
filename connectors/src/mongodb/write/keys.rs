//! The writer's keys: DataX's own for MongoDB, or those of any database.

use std::collections::HashSet;

use drover_common::{Error, Params, Result};
use drover_connector_api::FileAccess;
use drover_connector_api::folder::Existing;
use drover_connector_api::sql::unquote;
use mongodb::bson::{Document, doc};
use serde_json::Value;

use crate::mongodb::address::Address;
use crate::mongodb::kind::{self, Kind};
use crate::mongodb::{ID, json};

pub struct Keys {
    pub address: Address,
    pub collection: String,
    /// Empty if the fields are the source's columns.
    pub columns: Vec<Column>,
    /// The fields by which a row replaces a document. Empty for inserts.
    pub merges_on: Vec<String>,
    pub clearing: Option<Clearing>,
    pub existing: Existing,
    pub allows_shrinking: bool,
    pub place: String,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    /// `None` leaves it to the source's type.
    pub kind: Option<Kind>,
    /// That of the items of a [`Kind::Joined`].
    pub item: Kind,
}

/// What `preSql` asks for.
pub enum Clearing {
    Drop,
    Remove(Document),
}

impl Column {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), kind: None, item: Kind::String }
    }
}

impl Keys {
    pub fn read(params: &Params, files: &FileAccess) -> Result<Self> {
        let tables = params.objects("connection").into_iter().flat_map(|connection| connection.texts("table"));
        let names: Vec<String> =
            params.text("collectionName").into_iter().chain(tables.map(|name| unquote(&name))).collect();
        if names.len() != 1 {
            params.refuse("collectionName", "one collection is required");
        }
        for key in ["postSql", "session"].into_iter().filter(|key| !params.values(key).is_empty()) {
            params.refuse(key, "MongoDB takes no SQL statements");
        }
        params.accept(&["batchSize"]);
        let (columns, merges_on, clearing) = (columns(params), merges_on(params), clearing(params));
        let (collection, place) = (names.into_iter().next().unwrap_or_default(), params.place("collectionName"));
        Ok(Self { columns, merges_on, clearing, ..Self::inserting(params, collection, place, files)? })
    }

    pub fn inserting(params: &Params, collection: String, place: String, files: &FileAccess) -> Result<Self> {
        Ok(Self {
            address: Address::read(params, files).ok_or_else(|| params.error("address", "is not valid"))?,
            collection,
            columns: Vec::new(),
            merges_on: Vec::new(),
            clearing: None,
            existing: Existing::AddTo,
            allows_shrinking: false,
            place,
        })
    }

    /// The field that takes each of the source's columns.
    pub fn columns_for(&self, source: &arrow::datatypes::Schema) -> Result<Vec<Column>> {
        let own = || source.fields().iter().map(|field| Column::named(field.name())).collect();
        let columns: Vec<Column> = if self.columns.is_empty() { own() } else { self.columns.clone() };
        let (given, taken, mut names) = (source.fields().len(), columns.len(), HashSet::new());
        if given != taken {
            return Err(Error::user(format!("the reader gives {given} columns, but the writer takes {taken}")));
        }
        if let Some(column) =
            columns.iter().find(|column| !names.insert(column.name.as_str()) || column.name.contains('\0'))
        {
            return Err(Error::user(format!("{:?} is the name of two columns, or has a zero byte", column.name)));
        }
        if let Some(name) =
            self.merges_on.iter().find(|name| !names.contains(name.as_str()) || name.contains(['.', '$']))
        {
            return Err(Error::user(format!(
                "documents are to be matched by {name}, which is no column, or has a dot or a $. Name the columns to \
                 match by in replaceKey, in a sync file's key, or with --key"
            )));
        }
        Ok(columns)
    }
}

fn columns(params: &Params) -> Vec<Column> {
    let column = |(place, entry): (usize, &Value)| {
        if let Some(name) = entry.as_str() {
            return Column::named(&unquote(name.trim()));
        }
        let column = params.nested(&format!("column[{place}]"), params.values("column").get(place));
        let item = column.text("itemtype").map_or(Some(Kind::String), |name| Kind::named(&name));
        if item.is_none() {
            column.refuse("itemtype", format!("is not one of {}", kind::NAMES));
        }
        let kind = match Kind::declared(&column) {
            // DataX takes it for a regular expression, in which a `|` or a `.` needs a backslash.
            Some(Kind::Joined(splitter)) => Some(Kind::Joined(match splitter.as_bytes() {
                b"\\t" => "\t".to_owned(),
                [b'\\', sign] if sign.is_ascii_punctuation() => splitter[1..].to_owned(),
                _ => splitter,
            })),
            kind => kind,
        };
        Column { name: column.required_text("name"), kind, item: item.unwrap_or(Kind::String) }
    };
    let columns: Vec<Column> = params.values("column").iter().enumerate().map(column).collect();
    if matches!(&columns[..], [only] if only.name == "*") { Vec::new() } else { columns }
}

/// The object at a key, which DataX also takes as the text of one.
fn object(params: &Params, key: &str) -> Option<Value> {
    match params.value(key)? {
        Value::String(text) if text.trim().is_empty() => None,
        Value::String(text) => Some(serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into())),
        Value::Array(items) if items.len() < 2 => items.first().cloned(),
        other => Some(other.clone()),
    }
}

fn merges_on(params: &Params) -> Vec<String> {
    // Older manuals have the second spellings.
    let mode = object(params, "writeMode").or(object(params, "upsertInfo")).unwrap_or_default();
    let given = |keys: [&str; 2]| keys.into_iter().find_map(|key| mode.get(key));
    let names = |list: &str| list.split(',').map(|name| unquote(name.trim())).filter(|name| !name.is_empty()).collect();
    if let Some(text) = mode.as_str() {
        let (word, key) = text.trim().trim_end_matches(')').split_once('(').unwrap_or((text, ID));
        match word.trim().to_lowercase().as_str() {
            "insert" => return Vec::new(),
            "replace" | "update" | "upsert" => return names(key),
            _ => {}
        }
    } else {
        let replaces = given(["isReplace", "isUpsert"]).map(|flag| flag.to_string().trim_matches('"').to_lowercase());
        let key = given(["replaceKey", "upsertKey"]).and_then(Value::as_str).filter(|key| !key.trim().is_empty());
        match (replaces.as_deref(), key) {
            (Some("true"), Some(key)) => return names(key),
            (Some("false"), _) => return Vec::new(),
            (None, _) if mode.as_object().is_none_or(|keys| keys.is_empty()) => return Vec::new(),
            _ => {}
        }
    }
    params.refuse("writeMode", r#"must be insert, replace (FIELD, …) or {"isReplace": "true", "replaceKey": "FIELD"}"#);
    Vec::new()
}

fn clearing(params: &Params) -> Option<Clearing> {
    let asked = object(params, "preSql").filter(|asked| asked.as_object().is_none_or(|keys| !keys.is_empty()))?;
    let read = || {
        const FORMS: &str = r#"must be {"type": "drop"}, or {"type": "remove", "json": FILTER}"#;
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let filter = asked.get("json").map(text).filter(|filter| !filter.trim().is_empty());
        match (asked["type"].as_str(), filter, asked.get("item").and_then(Value::as_array)) {
            (Some("drop"), ..) => Ok(Clearing::Drop),
            (Some("remove"), Some(filter), _) => json::document(&filter).map(Clearing::Remove),
            (Some("remove"), None, Some(items)) => {
                let test = |item: &Value| {
                    let (name, value) =
                        item["name"].as_str().zip(item.get("value")).ok_or("each item needs a name and a value")?;
                    let operator = item["condition"].as_str().filter(|operator| !operator.is_empty()).unwrap_or("$eq");
                    Ok(doc! {name: {operator: json::value(&value.to_string())?}})
                };
                let tests = items.iter().map(test).collect::<Result<Vec<Document>, String>>()?;
                Ok(Clearing::Remove(if tests.is_empty() {
                    doc! {}
                } else {
                    doc! {"$and": tests}
                }))
            }
            _ => Err(FORMS.to_owned()),
        }
    };
    read().map_err(|why| params.refuse("preSql", why)).ok()
}
