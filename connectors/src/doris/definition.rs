//! A table's columns and key, from `information_schema`. `DESC` would not do: some releases show a decimal without its size.

use arrow::datatypes::{DataType, Field};
use drover_common::{Error, Result};
use drover_connector_api::convert::{WALL_CLOCK, decimal_type, field};
use drover_connector_api::database::TextRow;
use drover_connector_api::database::tables::cells;
use drover_connector_api::schema::{self, TableSchema, Type};

use super::{System, literal, quote};
use crate::mysql::wire::Client;

/// The longest `VARCHAR` of Doris, and the `STRING` of StarRocks.
pub const LONGEST_VARCHAR: u32 = 65_533;
/// How the names of the properties begin that give a table of Doris a sequence column.
const SEQUENCE_PROPERTIES: [&str; 2] = ["\"function_column.sequence_", "\"sequence_mapping."];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    Integer(DataType),
    Float(DataType),
    Decimal(u32, u32),
    Date,
    /// With the decimals of its seconds.
    DateTime(u32),
    /// With its most bytes.
    Char(u32),
    Text(Option<u32>),
    Json,
    Other,
}

impl Kind {
    pub fn parse(system: System, declared: &str) -> Self {
        let declared = declared.to_lowercase();
        let mut parts = declared.split(['(', ',', ')']).map(str::trim);
        let name = parts.next().unwrap_or_default();
        let sizes: Vec<u32> = parts.map_while(|size| size.parse().ok()).collect();
        match (name, &sizes[..]) {
            ("boolean", _) | ("tinyint", [1]) => Self::Boolean,
            // It has a 39th digit, but only for some values.
            _ if name == "largeint" || name.starts_with("bigint") && declared.ends_with("unsigned") => {
                Self::Decimal(38, 0)
            }
            ("tinyint", _) => Self::Integer(DataType::Int8),
            ("smallint", _) => Self::Integer(DataType::Int16),
            ("int", _) => Self::Integer(DataType::Int32),
            ("bigint", _) => Self::Integer(DataType::Int64),
            ("float", _) => Self::Float(DataType::Float32),
            ("double", _) => Self::Float(DataType::Float64),
            ("decimal" | "decimalv3", &[precision, scale]) => Self::Decimal(precision, scale),
            ("date" | "datev2", _) => Self::Date,
            ("datetime", _) if system == System::StarRocks => Self::DateTime(6),
            ("datetime" | "datetimev2", digits) => Self::DateTime(digits.first().copied().unwrap_or(0)),
            ("char", &[bytes]) => Self::Char(bytes),
            ("varchar", &[bytes]) => Self::Text(Some(bytes)),
            ("string" | "text", _) => Self::Text(None),
            ("json" | "jsonb", _) => Self::Json,
            _ => Self::Other,
        }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer(data_type) | Self::Float(data_type) => data_type.clone(),
            Self::Decimal(precision, scale) => decimal_type(*precision, scale.cast_signed()).unwrap_or(DataType::Utf8),
            Self::Date => DataType::Date32,
            Self::DateTime(_) => WALL_CLOCK,
            Self::Char(_) | Self::Text(_) | Self::Json | Self::Other => DataType::Utf8,
        }
    }

    fn neutral(&self) -> Type {
        match *self {
            Self::DateTime(digits) => Type::Timestamp(Some(digits)),
            Self::Char(bytes) => Type::Text(Some(bytes)),
            Self::Text(bytes) => Type::Text(bytes.filter(|bytes| *bytes < LONGEST_VARCHAR)),
            Self::Json => Type::Json,
            Self::Other => Type::Other,
            _ => Type::of_field(&Field::new("", self.data_type(), true)),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub declared: String,
    pub kind: Kind,
    pub is_nullable: bool,
    /// Rows with the same values in all such columns are one row.
    pub is_key: bool,
    pub is_generated: bool,
}

impl Column {
    pub fn field(&self) -> Field {
        field(&self.name, self.kind.data_type(), &self.declared)
    }
}

#[derive(Clone, Debug)]
pub struct Definition {
    pub system: System,
    /// Empty if the job's name has none.
    pub database: String,
    pub name: String,
    /// None if there is no such table. Those of the key come first.
    pub columns: Vec<Column>,
    /// Rows with one key are summed, or combined in another way.
    pub is_aggregate: bool,
    /// Of the rows with one key it keeps that with the highest value in some column, and not the last. Only
    /// [`Self::read`] finds this out.
    pub has_sequence: bool,
}

impl Definition {
    pub fn query(database: Option<&str>, table: &str) -> String {
        format!(
            "SELECT COLUMN_NAME, COLUMN_TYPE, IS_NULLABLE, COLUMN_KEY, GENERATION_EXPRESSION \
             FROM information_schema.columns WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {} ORDER BY ORDINAL_POSITION",
            database.map_or("DATABASE()".to_owned(), literal),
            literal(table)
        )
    }

    pub fn from_rows(system: System, database: String, name: String, rows: &[TextRow]) -> Self {
        let (mut columns, mut is_aggregate) = (Vec::new(), false);
        for [name, declared, nullable, key, generation] in rows.iter().map(cells) {
            is_aggregate |= key == "AGG";
            if !name.starts_with("__DORIS_") {
                columns.push(Column {
                    name,
                    kind: Kind::parse(system, &declared),
                    declared,
                    is_nullable: nullable == "YES",
                    is_key: key == "UNI" || key == "PRI",
                    is_generated: !generation.is_empty(),
                });
            }
        }
        Self { system, database, name, columns, is_aggregate, has_sequence: false }
    }

    pub async fn read(system: System, client: &mut Client, (database, name): (String, String)) -> Result<Self> {
        let rows = client.query(&Self::query(Some(&database), &name)).await?.rows;
        let mut table = Self::from_rows(system, database, name, &rows);
        if system == System::Doris && !table.key().is_empty() {
            let shown =
                client.query(&format!("SHOW CREATE TABLE {}.{}", quote(&table.database), quote(&table.name))).await?;
            let has_property = |sql: String| SEQUENCE_PROPERTIES.iter().any(|start| sql.contains(start));
            table.has_sequence = shown.into_values().any(has_property);
        }
        Ok(table)
    }

    /// For a job whose rows must replace those with their key.
    pub fn refuse_sequence(&self, advice: &str) -> Result<()> {
        match self.has_sequence {
            true => Err(Error::user(format!(
                "{} has a sequence column, and would keep its old row where the new one has a lower value there. {advice}",
                self.name
            ))),
            false => Ok(()),
        }
    }

    pub fn existing(self) -> Result<Self> {
        match self.columns.is_empty() {
            true => {
                Err(Error::user(format!("there is no table {}.{} that this user may see", self.database, self.name)))
            }
            false => Ok(self),
        }
    }

    pub fn key(&self) -> Vec<String> {
        self.columns.iter().filter(|column| column.is_key).map(|column| column.name.clone()).collect()
    }

    /// Whether these, in any order, are the columns of its key.
    pub fn has_key(&self, names: &[String]) -> bool {
        let is_of_key = |name: &String| self.place_of(name).is_ok_and(|place| self.columns[place].is_key);
        !names.is_empty() && names.len() == self.key().len() && names.iter().all(is_of_key)
    }

    pub fn place_of(&self, name: &str) -> Result<usize> {
        let place = self.columns.iter().position(|column| column.name.to_lowercase() == name.to_lowercase());
        place.ok_or_else(|| Error::user(format!("{} has no column {name}", self.name)))
    }

    /// The places of columns that a load is to fill. Refuses those that it cannot.
    pub fn places_for_load(&self, names: &[String]) -> Result<Vec<usize>> {
        let mut places = Vec::new();
        for name in names {
            let place = self.place_of(name)?;
            let Column { name, declared, kind, is_generated, .. } = &self.columns[place];
            let why = if *kind == Kind::Other {
                format!(
                    "has the type {declared}, which Drover cannot load; load a text column, and convert it in postSql"
                )
            } else if *is_generated {
                "is generated; leave it out".to_owned()
            } else if name.contains(|letter: char| letter == '`' || letter.is_control()) {
                "has a name that a load's header cannot carry".to_owned()
            } else if places.contains(&place) {
                "is listed twice".to_owned()
            } else {
                places.push(place);
                continue;
            };
            return Err(Error::user(format!("the column {name:?} of {} {why}", self.name)));
        }
        Ok(places)
    }

    pub fn neutral(&self) -> TableSchema {
        let column = |column: &Column| schema::Column {
            name: column.name.clone(),
            type_: column.kind.neutral(),
            declared: column.declared.clone(),
            is_nullable: column.is_nullable,
            is_generated: column.is_generated,
            ..schema::Column::default()
        };
        TableSchema {
            name: self.name.clone(),
            dialect: self.system.name(),
            columns: self.columns.iter().map(column).collect(),
            key: self.key(),
            ..TableSchema::default()
        }
    }
}
