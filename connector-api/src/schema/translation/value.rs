//! An expression in the target's SQL, with what is known of its values.

use crate::schema::{Column, Type};

/// The types as far as expressions tell them apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Integer,
    /// With the decimals that it shows, if they are the same in each row.
    Decimal(Option<u32>),
    Float,
    Text,
    Bytes,
    Date,
    Time,
    Timestamp,
    Instant,
    Json,
    Uuid,
    /// It can only be selected, counted and tested for NULL.
    #[default]
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct Value {
    /// It needs no parentheses around it.
    pub sql: String,
    pub kind: Kind,
    /// The text or the number, if it is a constant.
    pub constant: Option<String>,
    pub(super) text: TextRules,
    /// The target, too, compares `sql` without regard to case. Else it does so only under `IgnoringCase`.
    pub(super) is_caseless: bool,
    /// It is chosen from decimals of several scales. Servers differ on which scale it then computes and prints with.
    pub(super) has_mixed_scales: bool,
    /// These two are as a [`Column`] has them.
    pub(super) is_zero_filled: bool,
    pub(super) is_year: bool,
    /// It is never negative.
    pub(super) is_a_length: bool,
    /// A quotient, which has more decimals than it shows.
    pub(super) has_hidden_digits: bool,
    /// How many it has in all, if the source computes with those.
    pub(super) computed_scale: Option<u32>,
}

/// How the source treats a text.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TextRules {
    pub case: Case,
    pub ignores_trailing_spaces: bool,
    pub has_other_encoding: bool,
    /// It is a label, which sorts by its place in a list.
    pub is_label: bool,
}

/// Where texts meet, the greatest decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Case {
    /// It is no column's, and is compared as the other side is.
    #[default]
    Either,
    Ignored,
    Heeded,
}

impl Kind {
    pub fn of(type_: &Type) -> Self {
        match type_ {
            Type::Boolean => Self::Boolean,
            Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64 => Self::Integer,
            Type::UInt64 => Self::Decimal(Some(0)),
            Type::Decimal(size) => Self::Decimal(size.map(|(_, scale)| scale)),
            Type::Float32 | Type::Float64 => Self::Float,
            Type::Text(_) => Self::Text,
            Type::Bytes => Self::Bytes,
            Type::Date => Self::Date,
            Type::Time(_) => Self::Time,
            Type::Timestamp(_) => Self::Timestamp,
            Type::Instant(_) => Self::Instant,
            Type::Json => Self::Json,
            Type::Uuid => Self::Uuid,
            Type::Duration(_) | Type::List(_) | Type::Other => Self::Other,
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal(_) | Self::Float)
    }

    pub fn is_dated(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::Instant)
    }

    pub(super) fn scale(self) -> Option<u32> {
        match self {
            Self::Integer | Self::Null => Some(0),
            Self::Decimal(scale) => scale,
            _ => None,
        }
    }

    /// The kind that holds the values of both.
    pub(super) fn common(self, other: Self) -> Option<Self> {
        let is_either = |kind| self == kind || other == kind;
        Some(match (self, other) {
            (Self::Null, kind) | (kind, Self::Null) => kind,
            (Self::Other, _) => return None,
            _ if self == other => self,
            (Self::Boolean, kind) | (kind, Self::Boolean) if kind.is_number() => kind,
            _ if self.is_number() && other.is_number() && is_either(Self::Float) => Self::Float,
            _ if self.is_number() && other.is_number() => {
                Self::Decimal(self.scale().zip(other.scale()).map(|(one, other)| one.max(other)))
            }
            _ if self.is_dated() && other.is_dated() && is_either(Self::Instant) => Self::Instant,
            _ if self.is_dated() && other.is_dated() => Self::Timestamp,
            _ => return None,
        })
    }

    /// For people.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Null => "NULL",
            Self::Boolean => "a boolean",
            Self::Integer => "an integer",
            Self::Decimal(_) => "a decimal",
            Self::Float => "a float",
            Self::Text => "text",
            Self::Bytes => "bytes",
            Self::Date => "a date",
            Self::Time => "a time",
            Self::Timestamp => "a timestamp",
            Self::Instant => "an instant",
            Self::Json => "JSON",
            Self::Uuid => "a UUID",
            Self::Other => "a value that has another type in the target",
        }
    }
}

impl Value {
    pub(super) fn new(sql: String, kind: Kind) -> Self {
        Self { sql, kind, ..Self::default() }
    }

    /// A result, which is treated as the values that it is made of are.
    pub(super) fn made_of(sql: String, kind: Kind, parts: &[Self]) -> Self {
        let has_hidden_digits = matches!(kind, Kind::Decimal(_)) && parts.iter().any(|part| part.has_hidden_digits);
        let text = if kind == Kind::Text { TextRules::of(parts) } else { TextRules::default() };
        let computed_scale = parts.iter().filter_map(Self::scale_in_arithmetic).max().filter(|_| has_hidden_digits);
        let has_mixed_scales = has_hidden_digits && parts.iter().any(|part| part.has_mixed_scales);
        Self { text, has_hidden_digits, has_mixed_scales, computed_scale, ..Self::new(sql, kind) }
    }

    pub(super) fn scale_in_arithmetic(&self) -> Option<u32> {
        self.computed_scale.filter(|_| self.has_hidden_digits).or(self.kind.scale())
    }

    pub(super) fn integer(number: i64) -> Self {
        Self { constant: Some(number.to_string()), ..Self::new(number.to_string(), Kind::Integer) }
    }

    /// Without its SQL.
    pub(super) fn of_column(column: &Column) -> Self {
        let kind = Some(Kind::of(&column.type_)).filter(|kind| !(column.is_retyped && *kind == Kind::Text));
        let text = TextRules {
            case: if column.ignores_case { Case::Ignored } else { Case::Heeded },
            ignores_trailing_spaces: column.ignores_trailing_spaces,
            has_other_encoding: column.has_other_encoding,
            is_label: !column.labels.is_empty(),
        };
        Self {
            kind: kind.unwrap_or_default(),
            text,
            is_caseless: column.ignores_case,
            is_zero_filled: column.is_zero_filled,
            is_year: column.is_year,
            ..Self::default()
        }
    }

    /// The number, if it is a constant that counts something.
    pub(super) fn count(&self) -> Option<u32> {
        self.constant.as_ref().filter(|_| self.kind == Kind::Integer)?.parse().ok()
    }
}

impl TextRules {
    pub fn of(values: &[Value]) -> Self {
        let all =
            || values.iter().filter(|value| matches!(value.kind, Kind::Text | Kind::Json)).map(|value| value.text);
        Self {
            case: all().map(|text| text.case).max().unwrap_or_default(),
            ignores_trailing_spaces: all().any(|text| text.ignores_trailing_spaces),
            has_other_encoding: all().any(|text| text.has_other_encoding),
            is_label: false,
        }
    }
}
