//! A column of a target table, from what `SHOW FULL COLUMNS` says of it.

use arrow::datatypes::{DataType, Field};
use drover_connector_api::convert::{TIME, WALL_CLOCK, decimal_type, field, instant_type};
use drover_connector_api::sql::unquote;

use super::labels::Labels;
use crate::mysql::wire::Reply;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Number(DataType),
    Year,
    Bits,
    /// `DATE`, `TIME` or `DATETIME`.
    Clock(DataType),
    Instant,
    /// Geometry too, in the server's own form.
    Bytes,
    /// The most characters, for a `VARCHAR`.
    Text(Option<usize>),
    /// `ENUM` or `SET`.
    Labels(Labels),
    /// MySQL's. MariaDB's is text.
    Json,
    /// UUID and whatever else the server makes from text.
    Other,
}

#[derive(Clone, Debug)]
pub struct TargetColumn {
    pub name: String,
    /// As the server writes it: `varchar(20)`.
    pub declared: String,
    pub kind: Kind,
    pub nullable: bool,
    /// Empty if it holds no text.
    pub charset: String,
    /// Its collation takes some different texts for equal, if only by the spaces at their ends.
    pub is_loosely_compared: bool,
    pub generated: bool,
    pub invisible: bool,
    pub auto_increment: bool,
    has_default: bool,
}

impl TargetColumn {
    pub fn read(columns: &Reply, row: usize) -> Self {
        let get = |name| columns.get(row, name).unwrap_or_default();
        let (declared, extra, collation) = (get("Type"), get("Extra"), get("Collation"));
        Self {
            name: get("Field").to_owned(),
            declared: declared.to_owned(),
            kind: Kind::of(declared),
            nullable: get("Null") == "YES",
            charset: collation.split('_').next().unwrap_or_default().to_owned(),
            is_loosely_compared: !["", "binary"].contains(&collation)
                && !["_nopad_bin", "_0900_bin"].iter().any(|exact| collation.ends_with(exact)),
            generated: ["VIRTUAL", "STORED", "PERSISTENT"].iter().any(|word| extra.contains(word)),
            auto_increment: extra.contains("auto_increment"),
            has_default: columns.get(row, "Default").is_some(),
            invisible: extra.contains("INVISIBLE"),
        }
    }

    /// As the reader would describe it, but for the zone.
    pub fn field(&self) -> Field {
        let data_type = match self.kind {
            Kind::Instant => instant_type("UTC"),
            Kind::Bits if self.declared == "bit(1)" => DataType::Boolean,
            _ => self.kind.data_type(),
        };
        let digits = if ["time", "datetime", "timestamp"].contains(&self.declared.as_str()) { "(0)" } else { "" };
        field(&self.name, data_type, &format!("{}{digits}", self.declared))
    }

    /// Whether a row that leaves it out is an error, unless a trigger fills it.
    pub fn is_required(&self) -> bool {
        self.lacks_default() && !self.declared.starts_with("enum")
    }

    /// An `ENUM` then gets its first label.
    pub fn lacks_default(&self) -> bool {
        !(self.nullable || self.has_default || self.auto_increment || self.generated)
    }

    /// Whether a NULL is an error, unless a trigger replaces it.
    pub fn refuses_null(&self) -> bool {
        !(self.nullable || self.auto_increment)
    }

    /// The same column, for values that are sent as bytes.
    pub fn as_bytes(&self) -> Self {
        Self { kind: Kind::Bytes, ..self.clone() }
    }

    /// `written` may be in quotes, and in any case.
    pub fn is_named(&self, written: &str) -> bool {
        unquote(written.trim()).to_lowercase() == self.name.to_lowercase()
    }
}

impl Kind {
    fn of(declared: &str) -> Self {
        use DataType::*;
        let mut words = declared.split(['(', ',', ')', ' ']);
        let name = words.next().unwrap_or_default();
        let mut size = || words.next().and_then(|word| word.parse::<u32>().ok());
        let integer = |signed, unsigned| Self::Number(if declared.contains("unsigned") { unsigned } else { signed });
        match name {
            "tinyint" => integer(Int8, UInt8),
            "smallint" => integer(Int16, UInt16),
            "mediumint" => Self::Number(Int32),
            "int" => integer(Int32, UInt32),
            "bigint" => integer(Int64, UInt64),
            "float" => Self::Number(Float32),
            "double" => Self::Number(Float64),
            "decimal" => {
                let (precision, scale) = (size().unwrap_or(10), size().unwrap_or(0));
                decimal_type(precision, scale.cast_signed()).map_or(Self::Other, Self::Number)
            }
            "year" => Self::Year,
            "bit" => Self::Bits,
            "date" => Self::Clock(Date32),
            "time" => Self::Clock(TIME),
            "datetime" => Self::Clock(WALL_CLOCK),
            "timestamp" => Self::Instant,
            "varchar" => Self::Text(size().map(|most| most as usize)),
            "char" | "tinytext" | "text" | "mediumtext" | "longtext" => Self::Text(None),
            "enum" | "set" => Self::Labels(Labels::of(declared)),
            "json" => Self::Json,
            _ if ["binary", "blob", "geom", "point", "linestring", "polygon", "vector"]
                .iter()
                .any(|part| name.contains(part)) =>
            {
                Self::Bytes
            }
            _ => Self::Other,
        }
    }

    /// What values are cast to before they are printed. An instant's zone is left to the caller.
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Number(data_type) | Self::Clock(data_type) => data_type.clone(),
            Self::Year => DataType::Int16,
            Self::Bits => DataType::UInt64,
            Self::Instant => WALL_CLOCK,
            Self::Bytes => DataType::Binary,
            Self::Text(_) | Self::Labels(_) | Self::Json | Self::Other => DataType::Utf8,
        }
    }
}
