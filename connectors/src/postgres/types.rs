//! What each column type is to Drover: its Arrow type, and whether its bytes can pass from server to server.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use drover_connector_api::convert;
use tokio_postgres::types::{self, Type};

use super::Dialect;
use super::net::Described;
use super::transaction::Locale;

/// In a field's metadata. Columns with equal signatures take each other's COPY data.
const SIGNATURE: &str = "drover.postgres.signature";
/// In a field's metadata: the place after which a value has no space that counts.
const LENGTH: &str = "drover.postgres.length";
/// Ends the signature of intervals that may be infinite. They take the others' data, but not the reverse.
const WITH_INFINITIES: &str = " with infinities";

/// Built-in types that Drover does not decode, but whose binary form means the same on every server.
#[rustfmt::skip]
const PORTABLE: &[Type] = &[
    Type::INTERVAL, Type::TIMETZ, Type::INET, Type::CIDR, Type::MACADDR, Type::CHAR, Type::XML, Type::POINT,
    Type::LSEG, Type::BOX, Type::PATH, Type::POLYGON, Type::CIRCLE, Type::INT4_RANGE, Type::INT8_RANGE,
    Type::NUM_RANGE, Type::DATE_RANGE, Type::TS_RANGE, Type::TSTZ_RANGE,
];

/// A binary form that Drover can read and write.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Bool,
    Int2,
    Int4,
    Int8,
    Oid,
    Float4,
    Float8,
    Numeric,
    /// With the digits after the point.
    Money(i8),
    Text,
    Jsonb,
    Bytea,
    /// GaussDB's bytes, whose text is bare hex.
    Raw,
    Uuid,
    /// With the declared length of a `bit(n)`.
    Bits(Option<usize>),
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Array(Box<Kind>),
    /// Read and written as the server's own text.
    Other,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub type_: Type,
    modifier: i32,
    pub kind: Kind,
    /// What makes a value of the column into one of its kind: the SQL before and after it.
    conversion: Option<(&'static str, &'static str)>,
    /// Whether the column's own binary form can go to another server.
    pub is_portable: bool,
    signature: String,
    /// A target's `AUTO_INCREMENT` in GaussDB, which takes 0 as a request for the next number.
    pub renumbers_zero: bool,
}

impl Column {
    pub fn all_of(described: &[Described], dialect: Dialect, locale: &Locale) -> Vec<Self> {
        let column = |column: &Described| {
            let (type_, modifier) = (&column.type_, column.modifier);
            let own = if dialect == Dialect::Gauss { gauss_kind(type_) } else { None };
            let kind = own.as_ref().map_or_else(|| kind_of(type_, modifier, locale), |(kind, _)| kind.clone());
            let as_text = (kind == Kind::Other).then_some(("", "::text"));
            let element = element_of(type_);
            let signature = match kind {
                _ if *element == Type::MONEY => format!("{} {}", type_.name(), locale.money),
                _ if *element == Type::INTERVAL && locale.has_infinite_intervals => {
                    format!("{}{WITH_INFINITIES}", type_.name())
                }
                Kind::Text if own.is_none() && *type_ != Type::NAME => "text".to_owned(),
                Kind::Bits(_) => "bits".to_owned(),
                _ => type_.name().to_owned(),
            };
            Self {
                name: column.name.clone(),
                type_: type_.clone(),
                modifier,
                is_portable: own.is_none() && (kind != Kind::Other || PORTABLE.contains(element)),
                // A cast to text would add a netmask that the value's own text does not have.
                conversion: match *type_ {
                    Type::INET => Some(("textin(inet_out(", "))")),
                    _ => own.map(|(_, conversion)| conversion).or(as_text),
                },
                kind,
                signature,
                renumbers_zero: false,
            }
        };
        described.iter().map(column).collect()
    }

    /// Whether the column's own binary form is that of its kind.
    pub fn is_decodable(&self) -> bool {
        self.conversion.is_none()
    }

    /// Whether the server takes the binary form of the column's kind, as GaussDB does for its own bytes and texts.
    pub fn is_encodable(&self) -> bool {
        self.is_decodable() || matches!(self.kind, Kind::Raw | Kind::Text)
    }

    /// SQL for the column, called `name`, in the binary form of its kind.
    pub fn decodable(&self, name: &str) -> String {
        let (before, after) = self.conversion.unwrap_or_default();
        format!("{before}{name}{after}")
    }

    /// Whether COPY data of the source's `field` means the same in this column.
    pub fn takes_bytes_of(&self, field: &Field) -> bool {
        let theirs = field.metadata().get(SIGNATURE);
        theirs.is_some_and(|theirs| {
            *theirs == self.signature || theirs == self.signature.trim_end_matches(WITH_INFINITIES)
        })
    }

    fn length(&self) -> Option<usize> {
        usize::try_from(self.modifier - 4)
            .ok()
            .filter(|_| matches!(element_of(&self.type_).name(), "varchar" | "nvarchar2"))
    }

    /// The length of a `varchar(n)` that the source's `field` may exceed. The server would drop spaces beyond it
    /// without a word, which does no harm only if they pad a `char(n)`.
    pub fn cuts_spaces_of(&self, field: &Field) -> Option<usize> {
        let theirs = field.metadata().get(LENGTH).and_then(|length| length.parse::<usize>().ok());
        self.length().filter(|ours| theirs.is_none_or(|theirs| theirs > *ours))
    }

    /// The size of a `"char"` or a `name`. The server would cut longer text to it without a word.
    pub fn most_bytes(&self) -> Option<usize> {
        match *element_of(&self.type_) {
            Type::CHAR => Some(1),
            Type::NAME => Some(63),
            _ => None,
        }
    }

    pub fn is_array(&self) -> bool {
        matches!(self.type_.kind(), types::Kind::Array(_))
    }

    pub fn type_name(&self) -> String {
        let (name, brackets) = match self.type_.kind() {
            types::Kind::Array(element) => (element.name(), "[]"),
            _ => (self.type_.name(), ""),
        };
        match (name, self.modifier) {
            ("numeric", 4..) => format!("numeric({},{}){brackets}", self.precision(), self.scale()),
            ("varchar", 4..) => format!("varchar({}){brackets}", self.modifier - 4),
            ("bpchar", 4..) => format!("char({}){brackets}", self.modifier - 4),
            ("bit" | "varbit" | "time" | "timetz" | "timestamp" | "timestamptz", 0..) => {
                format!("{name}({}){brackets}", self.modifier)
            }
            _ => format!("{name}{brackets}"),
        }
    }

    fn precision(&self) -> u32 {
        (self.modifier - 4).max(0) as u32 >> 16
    }

    /// Eleven bits, with a sign.
    fn scale(&self) -> i32 {
        (((self.modifier - 4) & 0x7ff) ^ 0x400) - 0x400
    }

    pub fn data_type(&self, locale: &Locale) -> DataType {
        self.data_type_of(&self.kind, locale)
    }

    fn data_type_of(&self, kind: &Kind, locale: &Locale) -> DataType {
        match kind {
            Kind::Bool | Kind::Bits(Some(1)) => DataType::Boolean,
            Kind::Int2 => DataType::Int16,
            Kind::Int4 => DataType::Int32,
            Kind::Int8 => DataType::Int64,
            Kind::Oid => DataType::UInt32,
            Kind::Float4 => DataType::Float32,
            Kind::Float8 => DataType::Float64,
            Kind::Numeric => convert::decimal_type(self.precision(), self.scale()).unwrap_or(DataType::Utf8),
            Kind::Money(scale) => DataType::Decimal128(19, *scale),
            Kind::Bytea | Kind::Raw => DataType::Binary,
            Kind::Uuid => convert::UUID,
            Kind::Date => DataType::Date32,
            Kind::Time => convert::TIME,
            Kind::Timestamp => convert::WALL_CLOCK,
            Kind::Timestamptz => convert::instant_type(&locale.zone),
            Kind::Array(element) if !matches!(**element, Kind::Bits(_)) => {
                DataType::List(Arc::new(Field::new_list_field(self.data_type_of(element, locale), true)))
            }
            Kind::Text | Kind::Jsonb | Kind::Bits(_) | Kind::Array(_) | Kind::Other => DataType::Utf8,
        }
    }

    pub fn field(&self, locale: &Locale) -> Field {
        let mut field = match self.data_type(locale) {
            DataType::Utf8 if self.kind == Kind::Numeric => convert::number_field(&self.name, &self.type_name()),
            data_type => convert::field(&self.name, data_type, &self.type_name()),
        };
        field.metadata_mut().insert(SIGNATURE.to_owned(), self.signature.clone());
        let length = if *element_of(&self.type_) == Type::BPCHAR { Some(0) } else { self.length() };
        field.metadata_mut().extend(length.map(|length| (LENGTH.to_owned(), length.to_string())));
        field
    }
}

/// Whether a source's field is of [`Kind::Text`].
pub fn is_plain_text(field: &Field) -> bool {
    matches!(field.metadata().get(SIGNATURE).map(String::as_str), Some("text" | "name" | "nvarchar2" | "clob"))
}

pub fn schema(columns: &[Column], locale: &Locale) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(|column| column.field(locale)).collect::<Vec<_>>()))
}

/// The type of an array's items, or else the type itself.
fn element_of(type_: &Type) -> &Type {
    match type_.kind() {
        types::Kind::Array(element) => element,
        _ => type_,
    }
}

/// The server describes a column of a domain by its base type.
fn kind_of(type_: &Type, modifier: i32, locale: &Locale) -> Kind {
    match *type_ {
        Type::BOOL => Kind::Bool,
        Type::INT2 => Kind::Int2,
        Type::INT4 => Kind::Int4,
        Type::INT8 => Kind::Int8,
        Type::OID => Kind::Oid,
        Type::FLOAT4 => Kind::Float4,
        Type::FLOAT8 => Kind::Float8,
        Type::NUMERIC => Kind::Numeric,
        Type::MONEY => Kind::Money(locale.money_scale),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON => Kind::Text,
        Type::JSONB => Kind::Jsonb,
        Type::BYTEA => Kind::Bytea,
        Type::UUID => Kind::Uuid,
        Type::BIT => Kind::Bits(usize::try_from(modifier).ok()),
        Type::VARBIT => Kind::Bits(None),
        Type::DATE => Kind::Date,
        Type::TIME => Kind::Time,
        Type::TIMESTAMP => Kind::Timestamp,
        Type::TIMESTAMPTZ => Kind::Timestamptz,
        Type::INT2_VECTOR | Type::OID_VECTOR => Kind::Other,
        _ => match type_.kind() {
            types::Kind::Enum(_) => Kind::Text,
            types::Kind::Simple if type_.name() == "citext" => Kind::Text,
            // An array names its element type by a number, which only a built-in type keeps across servers.
            types::Kind::Array(element) if Type::from_oid(element.oid()).is_some() => {
                match kind_of(element, modifier, locale) {
                    Kind::Other => Kind::Other,
                    element => Kind::Array(Box::new(element)),
                }
            }
            _ => Kind::Other,
        },
    }
}

/// GaussDB's own types are read through standard ones, and written as text.
fn gauss_kind(type_: &Type) -> Option<(Kind, (&'static str, &'static str))> {
    Some(match type_.name() {
        "int1" => (Kind::Int2, ("", "::int2")),
        "int16" => (Kind::Numeric, ("", "::numeric")),
        "nvarchar2" | "clob" => (Kind::Text, ("", "::text")),
        "smalldatetime" => (Kind::Timestamp, ("", "::text::timestamp")),
        "raw" | "blob" => (Kind::Raw, ("decode(", "::text, 'hex')")),
        _ => return None,
    })
}
