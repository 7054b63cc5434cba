//! Spells out the conversions that a source makes by itself, and how it compares texts.

use std::sync::LazyLock;

use drover_common::pattern;
use regex::Regex;

use super::value::{Case, TextRules};
use super::walk::Walk;
use super::{Division, Function, Kind, Outcome, Rounding, Value};
use crate::convert::parse;
use crate::schema::{Column, Type};

/// A number as SQL writes it.
pub fn number(text: &str) -> Option<Value> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^-?[0-9]+(?:\.([0-9]+))?([eE][-+]?[0-9]+)?$"));
    let found = NUMBER.captures(text)?;
    let kind = match found.get(1) {
        _ if found.get(2).is_some() => Kind::Float,
        None if text.parse::<i64>().is_ok() => Kind::Integer,
        decimals => Kind::Decimal(Some(decimals.map_or(0, |decimals| decimals.len() as u32))),
    };
    let sql = if text.starts_with('-') { format!("({text})") } else { text.to_owned() };
    Some(Value { constant: Some(text.to_owned()), ..Value::new(sql, kind) })
}

/// The kind of which a text is the usual spelling.
fn spelled_kind(text: &str) -> Option<Kind> {
    static DATED: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(\d{4}-\d\d-\d\d)( \d\d:\d\d:\d\d(?:\.\d{1,6})?)?$"));
    static TIME: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\d\d:\d\d:\d\d(?:\.\d{1,6})?$"));
    match DATED.captures(text) {
        Some(found) if text.starts_with("0000") || found[1].parse::<jiff::civil::Date>().is_err() => None,
        Some(found) => Some(if found.get(2).is_some() { Kind::Timestamp } else { Kind::Date }),
        None if TIME.is_match(text) => parse::time(text.as_bytes()).map(|_| Kind::Time),
        None => (text.len() == 36 && uuid::Uuid::try_parse(text).is_ok()).then_some(Kind::Uuid),
    }
}

fn mismatch(given: Kind, wanted: Kind) -> String {
    format!("it takes {} for {}, which the target may do otherwise", given.name(), wanted.name())
}

impl Walk<'_> {
    /// A constant text as what it spells, where it meets a value of the kind `near`. Anything else stays as it is.
    pub fn read_as(&self, value: Value, near: Kind) -> Outcome<Value> {
        let Some(text) = value.constant.as_ref().filter(|_| value.kind == Kind::Text) else { return Ok(value) };
        let read = match (near, spelled_kind(text)) {
            (Kind::Text | Kind::Null, _) => return Ok(value),
            (Kind::Integer | Kind::Decimal(_) | Kind::Float | Kind::Boolean, _) => number(text),
            (Kind::Date | Kind::Timestamp, Some(kind @ (Kind::Date | Kind::Timestamp))) => {
                Some(self.constant(text, kind)?)
            }
            // A check would keep the instant that the text is in the migration's time zone.
            (Kind::Instant, Some(kind @ (Kind::Date | Kind::Timestamp))) if !self.is_on_a_row => {
                Some(self.constant(text, kind)?)
            }
            (_, Some(kind)) if kind == near => Some(self.constant(text, kind)?),
            _ => None,
        };
        read.ok_or_else(|| format!("it takes {text:?} for {}", near.name()))
    }

    /// As a condition.
    pub fn truth(&mut self, value: Value) -> Outcome<Value> {
        let sql = match (value.kind, value.count()) {
            (Kind::Boolean | Kind::Null, _) => return Ok(value),
            (_, Some(number)) => if number == 0 { "FALSE" } else { "TRUE" }.to_owned(),
            (kind, _) if kind.is_number() => format!("({} <> 0)", value.sql),
            (kind, _) => return Err(mismatch(kind, Kind::Boolean)),
        };
        Ok(Value::new(sql, Kind::Boolean))
    }

    pub fn numeric(&mut self, value: Value) -> Outcome<Value> {
        let value = self.read_as(value, Kind::Integer)?;
        match value.kind {
            Kind::Boolean | Kind::Null => self.call(Function::Convert(Kind::Integer), &[value], Kind::Integer),
            kind if kind.is_number() => Ok(value),
            kind => Err(mismatch(kind, Kind::Decimal(None))),
        }
    }

    /// As text of which the target heeds the case, for a function.
    pub fn plain_text(&mut self, value: Value) -> Outcome<Value> {
        let value = match value.kind {
            Kind::Text => return self.heeding_case(value),
            _ if value.is_zero_filled => return Err("it takes a ZEROFILL number for text".to_owned()),
            Kind::Boolean if self.language.has_numeric_booleans => self.numeric(value)?,
            Kind::Integer | Kind::Date | Kind::Uuid | Kind::Null => value,
            Kind::Decimal(Some(_)) if !value.has_mixed_scales => self.rounded(value)?,
            kind => return Err(mismatch(kind, Kind::Text)),
        };
        self.call(Function::Convert(Kind::Text), &[value], Kind::Text)
    }

    fn heeding_case(&mut self, value: Value) -> Outcome<Value> {
        match value.is_caseless && self.spelling.has_caseless_text() {
            true => self.call(Function::HeedingCase, &[value], Kind::Text),
            false => Ok(value),
        }
    }

    fn ignoring_case(&mut self, value: Value) -> Outcome<Value> {
        match value.is_caseless || value.kind != Kind::Text || !self.spelling.has_caseless_text() {
            true => Ok(value),
            false => Ok(Value { is_caseless: true, ..self.call(Function::IgnoringCase, &[value], Kind::Text)? }),
        }
    }

    /// With the decimals that the source shows.
    pub fn rounded(&mut self, value: Value) -> Outcome<Value> {
        let (Kind::Decimal(Some(scale)), true) = (value.kind, value.has_hidden_digits) else { return Ok(value) };
        let rounded = self.call(Function::Round, &[value, Value::integer(scale.into())], Kind::Decimal(Some(scale)))?;
        Ok(Value { has_hidden_digits: false, ..rounded })
    }

    /// As a result of a query, or as what rows are grouped, sorted or indexed by.
    pub fn shown(&mut self, value: Value) -> Outcome<Value> {
        match (value.kind, value.text.case) {
            (Kind::Text, Case::Ignored) => self.ignoring_case(value),
            (Kind::Text, _) => self.heeding_case(value),
            _ => self.rounded(value),
        }
    }

    /// Brings values that are compared or chosen from to kinds that go together, and returns the widest.
    pub fn unified(&mut self, values: Vec<Value>) -> Outcome<(Vec<Value>, Kind)> {
        let is_open = |value: &&Value| value.kind == Kind::Null || value.kind == Kind::Text && value.constant.is_some();
        let near = values.iter().find(|value| !is_open(value)).map_or(Kind::Text, |value| value.kind);
        let mut values = values.into_iter().map(|value| self.read_as(value, near)).collect::<Outcome<Vec<_>>>()?;
        let is_bit =
            |value: &Value| matches!(value.kind, Kind::Boolean | Kind::Null) || value.count().is_some_and(|n| n < 2);
        if values.iter().any(|value| value.kind == Kind::Boolean) && values.iter().all(is_bit) {
            values = values.into_iter().map(|value| self.truth(value)).collect::<Outcome<_>>()?;
        }
        let widen = |kind: Kind, value: &Value| kind.common(value.kind).ok_or_else(|| mismatch(value.kind, kind));
        let kind = values.iter().try_fold(Kind::Null, widen)?;
        let convert = |value: Value| match value.kind {
            Kind::Boolean if kind.is_number() => self.numeric(value),
            Kind::Date | Kind::Timestamp if kind == Kind::Instant => self.call(Function::Convert(kind), &[value], kind),
            _ => Ok(value),
        };
        Ok((values.into_iter().map(convert).collect::<Outcome<_>>()?, kind))
    }

    /// The values of which `CASE` or `COALESCE` gives one.
    pub fn choices(&mut self, values: Vec<Value>) -> Outcome<(Vec<Value>, Kind)> {
        let is_text = |value: &Value| value.kind == Kind::Text;
        // Where one of them is text, so is the result.
        let values = match self.language.has_numeric_booleans && values.iter().any(is_text) {
            true => values.into_iter().map(|value| self.plain_text(value)).collect::<Outcome<_>>()?,
            false => values,
        };
        let (values, kind) = self.unified(values)?;
        let plain = |mut value: Value| {
            // As a result, each has the decimals of the longest.
            if matches!(kind, Kind::Decimal(Some(_))) && value.kind != kind && self.language.has_numeric_booleans {
                value = Value {
                    computed_scale: value.scale_in_arithmetic(),
                    kind,
                    has_hidden_digits: true,
                    has_mixed_scales: true,
                    ..value
                };
            }
            self.heeding_case(value)
        };
        Ok((values.into_iter().map(plain).collect::<Outcome<_>>()?, kind))
    }

    /// Makes the target compare values as the source does.
    pub fn compared(&mut self, values: Vec<Value>, comparison: Comparison) -> Outcome<Vec<Value>> {
        let (values, kind) = self.unified(values)?;
        let rules = TextRules::of(&values);
        if values.iter().any(|value| value.is_year) && values.iter().filter_map(Value::count).any(|year| year < 100) {
            return Err("it has a year of two digits".to_owned());
        }
        if comparison == Comparison::Order {
            values.iter().try_for_each(|value| self.check_order(value))?;
        }
        let compared = |value: Value| match kind {
            Kind::Json | Kind::Other => Err(format!("it compares {}", kind.name())),
            Kind::Text if value.kind == Kind::Text => self.compared_text(value, rules, comparison),
            _ if self.language.division == Division::FourMoreDecimals(Rounding::WhenCompared) => self.rounded(value),
            _ => Ok(value),
        };
        values.into_iter().map(compared).collect()
    }

    fn compared_text(&mut self, mut value: Value, rules: TextRules, comparison: Comparison) -> Outcome<Value> {
        // A view compares as its tables' columns do, and so keeps the use of their indexes.
        let trims = rules.ignores_trailing_spaces && self.is_on_a_row && comparison != Comparison::Pattern;
        if trims && value.constant.as_ref().is_none_or(|text| text.ends_with(' ')) {
            let plain = self.heeding_case(value)?;
            value = self.call(Function::Unpadded, &[plain], Kind::Text)?;
        }
        if !self.ignores_case(rules.case) {
            return self.heeding_case(value);
        }
        self.is_exact = false;
        match self.spelling.has_caseless_text() {
            true => self.ignoring_case(value),
            false => self.call(Function::Lower, &[value], Kind::Text),
        }
    }

    pub fn ignores_case(&self, case: Case) -> bool {
        case == Case::Ignored || case == Case::Either && self.language.ignores_case_of_constants
    }

    /// A view may sort text as the target does, since the application's own queries will.
    pub fn check_order(&self, value: &Value) -> Outcome<()> {
        match value.kind {
            Kind::Text if value.text.is_label => Err("it sorts an enum, which is text in the target".to_owned()),
            Kind::Text if !self.is_on_a_row => Ok(()),
            Kind::Text | Kind::Json | Kind::Uuid | Kind::Other => {
                Err(format!("it depends on the order of {}, which differs between systems", value.kind.name()))
            }
            _ => Ok(()),
        }
    }

    /// As a cast or an assignment gives it, but for the limits of the type.
    pub fn converted(&mut self, value: Value, kind: Kind) -> Outcome<Value> {
        let value = match (&value.constant, value.kind, kind) {
            (Some(text), Kind::Text, Kind::Json) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
                return self.constant(text, kind);
            }
            (Some(text), Kind::Text, Kind::Bytes) if text.is_ascii() && !text.contains('\\') => {
                return self.constant(&hex::encode(text), kind);
            }
            _ => self.read_as(value, kind)?,
        };
        let value = match (value.kind, kind) {
            (Kind::Other, _) => return Err(mismatch(Kind::Other, kind)),
            (_, Kind::Text) => return self.plain_text(value),
            (_, Kind::Boolean) => return self.truth(value),
            (Kind::Boolean, _) if kind.is_number() => self.numeric(value)?,
            (Kind::Text, Kind::Uuid) | (Kind::Null, _) => value,
            (given, _) if given.is_number() && kind.is_number() || given.is_dated() && kind.is_dated() => value,
            (given, _) if given == kind => value,
            (given, _) => return Err(mismatch(given, kind)),
        };
        match value.kind == kind || matches!((value.kind, kind), (Kind::Decimal(_), Kind::Decimal(_))) {
            true => Ok(value),
            false => self.call(Function::Convert(kind), &[value], kind),
        }
    }

    /// The SQL for a default or a generated column.
    pub fn assigned(&mut self, mut value: Value, column: &Column) -> Outcome<String> {
        let kind = Kind::of(&column.type_);
        // Systems differ in how they drop a time's last digits.
        self.is_exact &= !matches!(column.type_, Type::Timestamp(_) | Type::Time(_) | Type::Float32 | Type::Float64);
        if value.kind == Kind::Json && kind.is_number() {
            value = self.call(Function::JsonText, &[value], Kind::Text)?;
        }
        // What is no number fails the statement in both.
        if value.kind == Kind::Text && value.constant.is_none() && kind.is_number() {
            let text = self.heeding_case(value)?;
            self.is_exact = false;
            value = self.call(Function::Convert(Kind::Decimal(None)), &[text], Kind::Decimal(None))?;
        }
        Ok(self.converted(value, kind)?.sql)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Equality,
    Order,
    Pattern,
}
