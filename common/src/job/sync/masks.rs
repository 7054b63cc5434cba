//! What takes the place of a column's values.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Params;

/// The key, and the variable, that holds the secret of `hash`.
pub const MASK_KEY: &str = "maskKey";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mask {
    Hash,
    Null,
    Constant(String),
}

impl Mask {
    /// The key `mask`, by the columns' names.
    pub fn read_all(params: &Params) -> BTreeMap<String, Self> {
        const FORMS: &str = "hash, null, or a constant such as {value: hidden}";
        let Some(given) = params.value("mask") else { return BTreeMap::new() };
        let Some(columns) = given.as_object() else {
            params.refuse("mask", format!("takes columns' names, each with {FORMS}"));
            return BTreeMap::new();
        };
        let read = |(column, value): (&String, &Value)| {
            let mask = Self::of(value);
            if mask.is_none() {
                params.refuse(&format!("mask.{column}"), format!("must be {FORMS}"));
            }
            Some((column.clone(), mask?))
        };
        columns.iter().filter_map(read).collect()
    }

    fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Null => Some(Self::Null),
            Value::String(word) if word == "null" => Some(Self::Null),
            Value::String(word) if word == "hash" => Some(Self::Hash),
            Value::Object(keys) if keys.len() == 1 => match keys.get("value")? {
                Value::String(text) => Some(Self::Constant(text.clone())),
                plain @ (Value::Number(_) | Value::Bool(_)) => Some(Self::Constant(plain.to_string())),
                _ => None,
            },
            _ => None,
        }
    }
}
