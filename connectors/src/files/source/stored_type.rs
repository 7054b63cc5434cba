//! A column's type, as plans and notes store it.

use arrow::datatypes::DataType;
use drover_common::{Error, Result};
use drover_connector_api::convert::nested;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum StoredType {
    /// As Arrow prints it.
    Leaf(String),
    List {
        item: Box<StoredType>,
    },
    Map {
        key: Box<StoredType>,
        value: Box<StoredType>,
    },
    Struct {
        names: Vec<String>,
        types: Vec<StoredType>,
    },
}

impl StoredType {
    pub fn of(data_type: &DataType) -> Self {
        let child = |place: usize| Box::new(Self::of(nested::child_fields(data_type)[place].data_type()));
        match data_type {
            DataType::List(_) => Self::List { item: child(0) },
            DataType::Map(..) => Self::Map { key: child(0), value: child(1) },
            DataType::Struct(fields) => {
                let (names, types) =
                    fields.iter().map(|field| (field.name().clone(), Self::of(field.data_type()))).unzip();
                Self::Struct { names, types }
            }
            leaf => Self::Leaf(leaf.to_string()),
        }
    }

    pub fn data_type(&self) -> Result<DataType> {
        Ok(match self {
            Self::Leaf(text) => text.parse().map_err(Error::internal)?,
            Self::List { item } => DataType::new_list(item.data_type()?, true),
            Self::Map { key, value } => nested::map_type(key.data_type()?, value.data_type()?),
            Self::Struct { names, types } => {
                let types = types.iter().map(Self::data_type).collect::<Result<Vec<_>>>()?;
                nested::struct_type(names.iter().cloned().zip(types))
            }
        })
    }
}
