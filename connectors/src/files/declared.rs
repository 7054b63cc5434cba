//! A writer's `column`: names with Hive types.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use drover_common::Params;
use drover_connector_api::convert::{self, Faults, nested};

#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub name: String,
    pub data_type: DataType,
    pub length: Option<Length>,
}

/// The most characters of a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Varchar(u32),
    Char(u32),
}

impl Declared {
    /// Hive would cut such a text when it reads it.
    pub fn refuse_long_texts(&self, array: &ArrayRef, faults: &mut Faults) {
        let (Some(length), Some(texts)) = (self.length, array.as_string_opt::<i32>()) else { return };
        let (Length::Varchar(most) | Length::Char(most)) = length;
        for (row, text) in texts.iter().enumerate() {
            let text = text.unwrap_or_default();
            let text = if length == Length::Char(most) { text.trim_end_matches(' ') } else { text };
            if text.len() > most as usize && text.chars().count() > most as usize {
                faults.add(row, &self.name, format!("the text is longer than the column's {most} characters"));
            }
        }
    }
}

/// Empty if the columns are to be those of the source.
pub fn columns(params: &Params) -> Vec<Declared> {
    if matches!(params.values("column"), [only] if only == "*") {
        return Vec::new();
    }
    let declare = |column: &Params| {
        let text = column.required_text("type");
        let (data_type, length) = hive_type(&text).unwrap_or_else(|| {
            column.refuse("type", format!("{text:?} is not one of {HIVE_TYPES}"));
            (DataType::Utf8, None)
        });
        Declared { name: column.required_text("name"), data_type, length }
    };
    params.objects("column").iter().map(declare).collect()
}

const HIVE_TYPES: &str = "tinyint, smallint, int, bigint, float, double, decimal(p,s), string, varchar(n), char(n), \
                          boolean, date, timestamp, binary, array<type>, map<type,type> or struct<name:type,…>";

pub fn hive_type(text: &str) -> Option<(DataType, Option<Length>)> {
    if let Some((kind, rest)) = text.split_once('<') {
        return Some((nested_type(&kind.trim().to_ascii_lowercase(), rest.trim_end().strip_suffix('>')?)?, None));
    }
    let text: String = text.split_whitespace().collect::<String>().to_ascii_lowercase();
    let (name, sizes) = match text.split_once('(') {
        Some((name, rest)) => {
            (name, rest.strip_suffix(')')?.split(',').map(|size| size.parse().ok()).collect::<Option<Vec<u32>>>()?)
        }
        None => (text.as_str(), Vec::new()),
    };
    let data_type = match (name, sizes.as_slice()) {
        ("varchar", &[most]) => return Some((DataType::Utf8, Some(Length::Varchar(most)))),
        ("char", &[most]) => return Some((DataType::Utf8, Some(Length::Char(most)))),
        ("string" | "varchar" | "char", []) => DataType::Utf8,
        ("tinyint", []) => DataType::Int8,
        ("smallint", []) => DataType::Int16,
        ("int" | "integer", []) => DataType::Int32,
        ("bigint" | "long", []) => DataType::Int64,
        ("float", []) => DataType::Float32,
        ("double", []) => DataType::Float64,
        ("decimal" | "numeric", &[precision @ ..=38]) => convert::decimal_type(precision, 0)?,
        ("decimal" | "numeric", &[precision @ ..=38, scale]) => {
            convert::decimal_type(precision, scale.try_into().ok()?)?
        }
        ("boolean" | "bool", []) => DataType::Boolean,
        ("date", []) => DataType::Date32,
        ("timestamp", []) => convert::WALL_CLOCK,
        ("binary" | "bytes", []) => DataType::Binary,
        _ => return None,
    };
    Some((data_type, None))
}

/// `within` is what stands between the angle brackets.
fn nested_type(kind: &str, within: &str) -> Option<DataType> {
    let (mut depth, mut deepest) = (0_usize, 0);
    let parts = within.split(|sign: char| {
        depth = match sign {
            '<' | '(' => depth + 1,
            '>' | ')' => depth.saturating_sub(1),
            _ => depth,
        };
        deepest = depth.max(deepest);
        sign == ',' && depth == 0
    });
    let parts: Vec<&str> = parts.collect();
    let child = |text: &str| hive_type(text).filter(|(_, length)| length.is_none()).map(|(data_type, _)| data_type);
    match (kind, &parts[..]) {
        _ if deepest >= super::limits::DEEPEST_NESTING => None,
        ("array", [item]) => Some(DataType::new_list(child(item)?, true)),
        ("map", [key, value]) => Some(nested::map_type(child(key)?, child(value)?)),
        ("struct", fields) => {
            let field = |text: &&str| {
                let (name, data_type) = text.split_once(':')?;
                Some((name.trim().trim_matches('`').to_owned(), child(data_type)?))
            };
            Some(nested::struct_type(fields.iter().map(field).collect::<Option<Vec<_>>>()?))
        }
        _ => None,
    }
}

/// The Hive type that holds every value of a source's type.
pub fn nearest_hive_type(source: &DataType) -> DataType {
    nested::map_leaf_types(source, &mut |leaf| match leaf {
        DataType::UInt8 => DataType::Int16,
        DataType::UInt16 => DataType::Int32,
        DataType::UInt32 => DataType::Int64,
        DataType::UInt64 => DataType::Decimal128(20, 0),
        DataType::Timestamp(..) => convert::WALL_CLOCK,
        DataType::Null | DataType::Decimal256(..) | DataType::Time64(_) | DataType::FixedSizeBinary(_) => {
            DataType::Utf8
        }
        other => other.clone(),
    })
}
