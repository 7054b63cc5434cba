//! ClickHouse's types, and how each travels.

use std::fmt;

use arrow::datatypes::{DataType, Field, TimeUnit};
use drover_connector_api::convert::{self, nested};
use drover_connector_api::schema;
use drover_connector_api::sql::{Token, TokenKind};

use super::{SYNTAX, quote};

/// In a column's comment: its strings are bytes, and not text. ClickHouse has one type for both.
pub const BYTES_MARK: &str = "drover:bytes";
const DEEPEST_NESTING: usize = 32;

const NUMBERS: [(&str, DataType); 10] = [
    ("Int8", DataType::Int8),
    ("Int16", DataType::Int16),
    ("Int32", DataType::Int32),
    ("Int64", DataType::Int64),
    ("UInt8", DataType::UInt8),
    ("UInt16", DataType::UInt16),
    ("UInt32", DataType::UInt32),
    ("UInt64", DataType::UInt64),
    ("Float32", DataType::Float32),
    ("Float64", DataType::Float64),
];

/// It prints as SQL, without its time zones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    Bool,
    /// Its bytes are Arrow's.
    Number(DataType),
    BFloat16,
    WideInteger {
        is_signed: bool,
        width: usize,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    FixedString(usize),
    Uuid,
    Ipv4,
    Ipv6,
    Date,
    Date32,
    /// With a scale it is `DateTime64`, and without a zone it has the server's.
    DateTime {
        scale: Option<u32>,
        zone: Option<String>,
    },
    /// With a scale it is `Time64`.
    Time {
        scale: Option<u32>,
    },
    Enum {
        width: usize,
        labels: Vec<(String, i16)>,
    },
    Nothing,
    Json,
    Nullable(Box<Type>),
    LowCardinality(Box<Type>),
    Array(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Tuple(Vec<(Option<String>, Type)>),
    /// Such as `Variant` or `AggregateFunction`, by that name alone.
    Other(String),
}

impl Type {
    /// Reads a type as the server prints it.
    pub fn parse(text: &str) -> Self {
        Self::of_tokens(&SYNTAX.tokens(text), 0)
    }

    fn of_tokens(tokens: &[Token], depth: usize) -> Self {
        let name = tokens.first().map_or("", |token| token.text);
        let known = (depth < DEEPEST_NESTING).then(|| Self::known(name, &arguments(tokens), depth + 1));
        known.flatten().unwrap_or_else(|| Self::Other(name.to_owned()))
    }

    fn known(name: &str, arguments: &[&[Token]], depth: usize) -> Option<Self> {
        let inner = |place: usize| Some(Box::new(Self::of_tokens(arguments.get(place)?, depth)));
        let word = |place: usize| Some(arguments.get(place)?.first()?.text);
        let scale = || word(0)?.parse().ok().filter(|scale| *scale <= 9);
        let element = |tokens: &&[Token]| match tokens {
            [name, next, ..] if next.kind == TokenKind::Word => {
                (Some(quote::unquote(name.text)), Self::of_tokens(&tokens[1..], depth))
            }
            _ => (None, Self::of_tokens(tokens, depth)),
        };
        Some(match name {
            "Bool" => Self::Bool,
            "BFloat16" => Self::BFloat16,
            "Int128" | "UInt128" => Self::WideInteger { is_signed: name == "Int128", width: 16 },
            "Int256" | "UInt256" => Self::WideInteger { is_signed: name == "Int256", width: 32 },
            "Decimal" => Self::Decimal { precision: word(0)?.parse().ok()?, scale: word(1)?.parse().ok()? },
            "String" => Self::String,
            "FixedString" => Self::FixedString(word(0)?.parse().ok().filter(|width| *width > 0)?),
            "UUID" => Self::Uuid,
            "IPv4" => Self::Ipv4,
            "IPv6" => Self::Ipv6,
            "Date" => Self::Date,
            "Date32" => Self::Date32,
            "DateTime" => Self::DateTime { scale: None, zone: word(0).map(quote::unquote) },
            "DateTime64" => Self::DateTime { scale: Some(scale()?), zone: word(1).map(quote::unquote) },
            "Time" => Self::Time { scale: None },
            "Time64" => Self::Time { scale: Some(scale()?) },
            "Enum8" | "Enum16" => {
                let mut labels = arguments.iter().map(|tokens| label(tokens)).collect::<Option<Vec<_>>>()?;
                labels.sort_by_key(|(_, code)| *code);
                Self::Enum { width: if name == "Enum8" { 1 } else { 2 }, labels }
            }
            "Nothing" => Self::Nothing,
            "JSON" => Self::Json,
            "Nullable" => Self::Nullable(inner(0)?),
            "LowCardinality" => Self::LowCardinality(inner(0)?),
            "SimpleAggregateFunction" => *inner(1)?,
            "Array" => Self::Array(inner(0)?),
            "Map" => Self::Map(inner(0)?, inner(1)?),
            "Tuple" if !arguments.is_empty() => Self::Tuple(arguments.iter().map(element).collect()),
            "Nested" => Self::Array(Box::new(Self::Tuple(arguments.iter().map(element).collect()))),
            "Point" => Self::parse("Tuple(Float64, Float64)"),
            "Ring" | "LineString" => Self::parse("Array(Point)"),
            "Polygon" | "MultiLineString" => Self::parse("Array(Ring)"),
            "MultiPolygon" => Self::parse("Array(Polygon)"),
            _ => Self::Number(NUMBERS.into_iter().find(|(own, _)| *own == name)?.1),
        })
    }

    /// Without the wrappers that change no value.
    pub fn bare(&self) -> &Self {
        match self {
            Self::Nullable(inner) | Self::LowCardinality(inner) => inner.bare(),
            bare => bare,
        }
    }

    pub fn is_nullable(&self) -> bool {
        match self {
            Self::LowCardinality(inner) => inner.is_nullable(),
            other => matches!(other, Self::Nullable(_)),
        }
    }

    pub fn may_be_made_nullable(&self) -> bool {
        self.children().is_empty() && !matches!(self, Self::Json | Self::Other(_))
    }

    pub fn children(&self) -> Vec<&Self> {
        match self {
            Self::Nullable(inner) | Self::LowCardinality(inner) | Self::Array(inner) => vec![&**inner],
            Self::Map(key, value) => vec![&**key, &**value],
            Self::Tuple(elements) => elements.iter().map(|(_, type_)| type_).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether it, or any type within it, is such.
    pub fn has(&self, is_such: fn(&Self) -> bool) -> bool {
        is_such(self) || self.children().into_iter().any(|child| child.has(is_such))
    }

    pub fn has_strings(&self) -> bool {
        self.has(|type_| matches!(type_, Self::String | Self::FixedString(_)))
    }

    /// Whether the server must print its values for them to be read.
    pub fn is_read_as_text(&self) -> bool {
        self.has(|type_| matches!(type_, Self::Json | Self::Time { .. } | Self::Other(_)))
    }

    /// `zone` is the server's.
    pub fn arrow(&self, zone: &str, is_bytes: bool) -> DataType {
        let arrow = |type_: &Self| type_.arrow(zone, is_bytes);
        match self {
            Self::Bool => DataType::Boolean,
            Self::Number(data_type) => data_type.clone(),
            Self::BFloat16 => DataType::Float32,
            &Self::Decimal { precision, scale } => {
                convert::decimal_type(precision.into(), scale.into()).unwrap_or(DataType::Null)
            }
            Self::String | Self::FixedString(_) if is_bytes => DataType::Binary,
            Self::Uuid => convert::UUID,
            Self::Date | Self::Date32 => DataType::Date32,
            Self::DateTime { scale, zone: own } => {
                let unit = if *scale > Some(6) { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
                DataType::Timestamp(unit, Some(own.as_deref().unwrap_or(zone).into()))
            }
            Self::Time { .. } => convert::TIME,
            Self::Nullable(inner) | Self::LowCardinality(inner) => arrow(inner),
            Self::Array(item) => DataType::new_list(arrow(item), true),
            Self::Map(key, value) => nested::map_type(arrow(key), arrow(value)),
            Self::Tuple(elements) => {
                let name = |place: usize| elements[place].0.clone().unwrap_or_else(|| (place + 1).to_string());
                nested::struct_type((0..elements.len()).map(|place| (name(place), arrow(&elements[place].1))))
            }
            _ => DataType::Utf8,
        }
    }
}

/// A column of a table or a result.
#[derive(Clone, Debug)]
pub struct TypedColumn {
    pub name: String,
    pub type_: Type,
    /// As the server prints it.
    pub declared: String,
    /// See [`BYTES_MARK`].
    pub is_bytes: bool,
}

impl TypedColumn {
    pub fn new(name: String, declared: &str, is_bytes: bool) -> Self {
        // A result's tuples are laid out over several lines.
        let lines: Vec<&str> = declared.lines().map(str::trim_start).collect();
        let declared = lines.join("\n").replace(",\n", ", ").replace('\n', "");
        Self { name, type_: Type::parse(&declared), declared, is_bytes }
    }

    /// As SQL, without `Nullable` and `LowCardinality` around it.
    pub fn bare_type(&self) -> &str {
        ["LowCardinality(", "Nullable("].into_iter().fold(self.declared.as_str(), |text, wrapper| {
            text.strip_prefix(wrapper).and_then(|rest| rest.strip_suffix(')')).unwrap_or(text)
        })
    }

    /// How the reader describes it.
    pub fn field(&self, zone: &str) -> Field {
        let field = |data_type| convert::field(&self.name, data_type, self.bare_type());
        match self.type_.bare() {
            type_ if type_.is_read_as_text() => field(DataType::Utf8),
            Type::WideInteger { .. } => convert::number_field(&self.name, self.bare_type()),
            type_ @ Type::DateTime { .. } => convert::on_server_clock(field(type_.arrow(zone, false))),
            type_ => convert::with_json_text(field(type_.arrow(zone, self.is_bytes))),
        }
    }

    /// Other systems' times would round it.
    pub fn is_finer_than_microseconds(&self) -> bool {
        self.type_
            .has(|type_| matches!(type_, Type::DateTime { scale: Some(7..), .. } | Type::Time { scale: Some(7..) }))
    }

    pub fn neutral(&self) -> schema::Type {
        match self.type_.bare() {
            type_ if self.is_finer_than_microseconds() && type_.children().is_empty() => schema::Type::Text(None),
            _ if self.is_finer_than_microseconds() => schema::Type::Json,
            Type::DateTime { scale, .. } => schema::Type::Instant(Some(scale.unwrap_or(0)).filter(|scale| *scale < 6)),
            Type::Time { scale } => schema::Type::Duration(Some(scale.unwrap_or(0)).filter(|scale| *scale < 6)),
            Type::Json => schema::Type::Json,
            _ => schema::Type::of_field(&self.field("UTC")),
        }
    }
}

/// What stands between the commas of `Name(…)`.
fn arguments<'a, 't>(tokens: &'a [Token<'t>]) -> Vec<&'a [Token<'t>]> {
    let [_, _, inside @ .., _] = tokens else { return Vec::new() };
    split_at_commas(inside)
}

/// Only at those outside parentheses.
pub fn split_at_commas<'a, 't>(tokens: &'a [Token<'t>]) -> Vec<&'a [Token<'t>]> {
    let mut depth = 0;
    let pieces = tokens.split(|token| {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        depth == 0 && token.is(",")
    });
    pieces.filter(|piece| !piece.is_empty()).collect()
}

/// `'low' = -1`.
fn label(tokens: &[Token]) -> Option<(String, i16)> {
    let [label, _, code @ ..] = tokens else { return None };
    Some((quote::unquote(label.text), code.iter().map(|token| token.text).collect::<String>().parse().ok()?))
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(data_type) => write!(f, "{data_type}"),
            Self::WideInteger { is_signed, width } => {
                write!(f, "{}Int{}", if *is_signed { "" } else { "U" }, width * 8)
            }
            Self::Decimal { precision, scale } => write!(f, "Decimal({precision}, {scale})"),
            Self::FixedString(width) => write!(f, "FixedString({width})"),
            Self::Uuid => f.write_str("UUID"),
            Self::Ipv4 => f.write_str("IPv4"),
            Self::Ipv6 => f.write_str("IPv6"),
            Self::DateTime { scale: None, .. } => f.write_str("DateTime"),
            Self::DateTime { scale: Some(scale), .. } => write!(f, "DateTime64({scale})"),
            Self::Time { scale: None } => f.write_str("Time"),
            Self::Time { scale: Some(scale) } => write!(f, "Time64({scale})"),
            Self::Enum { width, labels } => {
                let labels = labels.iter().map(|(label, code)| format!("{} = {code}", quote::text(label)));
                write!(f, "Enum{}({})", width * 8, labels.collect::<Vec<_>>().join(", "))
            }
            Self::Json => f.write_str("JSON"),
            Self::Nullable(inner) => write!(f, "Nullable({inner})"),
            Self::LowCardinality(inner) => write!(f, "LowCardinality({inner})"),
            Self::Array(item) => write!(f, "Array({item})"),
            Self::Map(key, value) => write!(f, "Map({key}, {value})"),
            Self::Tuple(elements) => {
                let element = |(name, type_): &(Option<String>, Self)| match name {
                    Some(name) => format!("{} {type_}", quote::name(name)),
                    None => type_.to_string(),
                };
                write!(f, "Tuple({})", elements.iter().map(element).collect::<Vec<_>>().join(", "))
            }
            Self::Other(name) => f.write_str(name),
            Self::Bool | Self::BFloat16 | Self::String | Self::Date | Self::Date32 | Self::Nothing => {
                write!(f, "{self:?}")
            }
        }
    }
}
