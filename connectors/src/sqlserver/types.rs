//! SQL Server's column types, and those that they travel as.

use arrow::datatypes::{DataType, Field};
use drover_connector_api::convert::{TIME, UUID, WALL_CLOCK, field, instant_type, number_field};
use drover_connector_api::schema::{Type, decimals};

/// A time has at most so many decimals.
pub const FINEST: u8 = 7;
pub const MONEY_SCALE: u8 = 4;

/// A time's number is that of its decimals. A length is `None` for `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SqlType {
    Bit,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Real,
    Float,
    /// `None` in a result that the server could not describe.
    Decimal(Option<(u8, u8)>),
    SmallMoney,
    Money,
    Date,
    Time(u8),
    SmallDateTime,
    DateTime,
    DateTime2(u8),
    DateTimeOffset(u8),
    Uuid,
    Text {
        is_unicode: bool,
        is_fixed: bool,
        length: Option<u32>,
    },
    Binary {
        is_fixed: bool,
        length: Option<u32>,
    },
    RowVersion,
    Xml,
    Variant,
    /// `geography`, `geometry`, `hierarchyid` and users' own, which travel as their bytes.
    Clr,
}

impl SqlType {
    /// `declared` is such as `decimal(10,2)` or `nvarchar(max)`.
    pub fn parse(declared: &str) -> Self {
        let (name, size) = declared.split_once('(').unwrap_or((declared, ""));
        let size = size.split(')').next().unwrap_or_default().replace(' ', "");
        let (length, digits) = (size.parse().ok(), size.parse().unwrap_or(FINEST).min(FINEST));
        let text = |is_unicode, is_fixed| Self::Text { is_unicode, is_fixed, length };
        match name.trim().to_lowercase().as_str() {
            "bit" => Self::Bit,
            "tinyint" => Self::TinyInt,
            "smallint" => Self::SmallInt,
            "int" => Self::Int,
            "bigint" => Self::BigInt,
            "real" => Self::Real,
            "float" => Self::Float,
            "decimal" | "numeric" => {
                Self::Decimal(size.split_once(',').and_then(|(all, scale)| all.parse().ok().zip(scale.parse().ok())))
            }
            "smallmoney" => Self::SmallMoney,
            "money" => Self::Money,
            "date" => Self::Date,
            "time" => Self::Time(digits),
            "smalldatetime" => Self::SmallDateTime,
            "datetime" => Self::DateTime,
            "datetime2" => Self::DateTime2(digits),
            "datetimeoffset" => Self::DateTimeOffset(digits),
            "uniqueidentifier" => Self::Uuid,
            "char" => text(false, true),
            "varchar" | "text" => text(false, false),
            "nchar" => text(true, true),
            "nvarchar" | "ntext" | "sysname" => text(true, false),
            "json" | "vector" => Self::Text { is_unicode: true, is_fixed: false, length: None },
            "binary" => Self::Binary { is_fixed: true, length },
            "varbinary" | "image" => Self::Binary { is_fixed: false, length },
            "timestamp" | "rowversion" => Self::RowVersion,
            "xml" => Self::Xml,
            "sql_variant" => Self::Variant,
            _ => Self::Clr,
        }
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Bit => DataType::Boolean,
            Self::TinyInt | Self::SmallInt => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Real => DataType::Float32,
            Self::Float => DataType::Float64,
            Self::Decimal(Some((precision, scale))) => DataType::Decimal128(precision, scale.cast_signed()),
            Self::SmallMoney => DataType::Decimal128(10, MONEY_SCALE.cast_signed()),
            Self::Money => DataType::Decimal128(19, MONEY_SCALE.cast_signed()),
            Self::Date => DataType::Date32,
            Self::Time(_) => TIME,
            Self::SmallDateTime | Self::DateTime | Self::DateTime2(_) => WALL_CLOCK,
            Self::DateTimeOffset(_) => instant_type("UTC"),
            Self::Uuid => UUID,
            Self::Decimal(None) | Self::Text { .. } | Self::Xml | Self::Variant => DataType::Utf8,
            Self::Binary { .. } | Self::RowVersion | Self::Clr => DataType::Binary,
        }
    }

    pub fn field(self, name: &str, declared: &str) -> Field {
        match self {
            Self::Decimal(None) => number_field(name, declared),
            Self::Time(FINEST) | Self::DateTime2(FINEST) | Self::DateTimeOffset(FINEST) => {
                decimals::marked(field(name, self.data_type(), declared), FINEST.into())
            }
            _ => field(name, self.data_type(), declared),
        }
    }

    pub fn neutral(self) -> Type {
        let limited = |digits: u8| (digits < FINEST).then_some(digits.into());
        match self {
            Self::Time(digits) => Type::Time(limited(digits)),
            Self::SmallDateTime => Type::Timestamp(Some(0)),
            Self::DateTime => Type::Timestamp(Some(3)),
            Self::DateTime2(digits) => Type::Timestamp(limited(digits)),
            Self::DateTimeOffset(digits) => Type::Instant(limited(digits)),
            Self::Text { length, .. } => Type::Text(length),
            Self::Xml | Self::Variant => Type::Other,
            _ => Type::of_field(&self.field("", "")),
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt)
    }
}

/// Babelfish gives this size to a computed decimal of any other.
pub fn unless_made_up(declared: String) -> String {
    if declared.ends_with("(38,38)") { "decimal".to_owned() } else { declared }
}

/// Puts a type together from what `sys.columns` has, which counts lengths in bytes and gives -1 for `max`.
pub fn declared(name: &str, bytes: i32, precision: &str, scale: &str) -> String {
    match name {
        "varchar" | "nvarchar" | "varbinary" if bytes < 0 => format!("{name}(max)"),
        "char" | "varchar" | "binary" | "varbinary" => format!("{name}({bytes})"),
        "nchar" | "nvarchar" => format!("{name}({})", bytes / 2),
        "decimal" | "numeric" => format!("{name}({precision},{scale})"),
        "time" | "datetime2" | "datetimeoffset" => format!("{name}({scale})"),
        _ => name.to_owned(),
    }
}
