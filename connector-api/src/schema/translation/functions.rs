//! The arguments that each function takes, and the kind of its result.

use std::sync::LazyLock;

use drover_common::pattern;
use regex::Regex;
use sqlparser::ast::BinaryOperator;

use super::conversions::Comparison;
use super::value::Case;
use super::walk::Walk;
use super::{Function, Kind, Outcome, Step, Value};

impl Walk<'_> {
    pub fn function(&mut self, function: Function, mut arguments: Vec<Value>) -> Outcome<Value> {
        use Function::*;
        if let (Part(_) | DayNumber | Add(_) | FormatTime(_), Some(date)) = (&function, arguments.first_mut()) {
            *date = self.read_as(date.clone(), Kind::Date)?;
        }
        let kinds: Vec<Kind> = arguments.iter().map(|value| value.kind).collect();
        let count = |place: usize| arguments.get(place).and_then(Value::count);
        let (first, second, third) = (count(0), count(1), count(2));
        let is_utf8 = arguments.iter().all(|value| !value.text.has_other_encoding);
        let text_at = |place: usize| arguments.get(place).and_then(|value| value.constant.clone()).unwrap_or_default();
        let second_text = text_at(1);
        match (function, &kinds[..]) {
            (function, _) if self.language.has_no_empty_text && function.may_leave_nothing() => {
                Err("it may leave empty text, which is NULL in the source".to_owned())
            }
            (If, [_, _, _]) => {
                let results = arguments.split_off(1);
                self.choice(arguments, results)
            }
            (Coalesce, [_, ..]) => {
                let (values, kind) = self.choices(arguments)?;
                self.call(Coalesce, &values, kind)
            }
            (NullIf, [_, _]) => {
                let is_equal = self.comparison(arguments[0].clone(), &BinaryOperator::Eq, arguments.remove(1))?;
                arguments.insert(0, Value::new("NULL".to_owned(), Kind::Null));
                self.choice(vec![is_equal], arguments)
            }
            (function @ (Least | Greatest), [_, _, ..]) if !kinds.contains(&Kind::Text) => {
                let (values, kind) = self.choices(arguments)?;
                values.iter().try_for_each(|value| self.check_order(value))?;
                self.call(function, &values, kind)
            }
            (IsSame, [_, _]) => {
                let values = self.compared(arguments, Comparison::Equality)?;
                self.call(IsSame, &values, Kind::Boolean)
            }

            (function @ Concat, [_, ..])
            | (function @ ConcatWith, [_, _, ..])
            | (function @ (Upper | Lower | Trim | TrimStart | TrimEnd), [_])
            | (function @ Replace, [_, _, _]) => self.on_texts(function, arguments, usize::MAX, Kind::Text),
            (function @ (Left | Right), [_, _]) if second.is_some() => {
                self.on_texts(function, arguments, 1, Kind::Text)
            }
            (Substring, [_, _] | [_, _, _])
                if second > Some(0) && (kinds.len() == 2 || third.is_some() || arguments[2].is_a_length) =>
            {
                self.on_texts(Substring, arguments, 1, Kind::Text)
            }
            (Octets | Characters, [Kind::Bytes]) => self.call(Octets, &arguments, Kind::Integer),
            (Characters, [_]) => self.on_texts(Characters, arguments, 1, Kind::Integer),
            (Octets, [_]) if is_utf8 => self.on_texts(Octets, arguments, 1, Kind::Integer),
            (Md5, [_]) if is_utf8 => self.on_texts(Md5, arguments, 1, Kind::Text),
            (Unhex, [Kind::Text]) => self.on_texts(Unhex, arguments, 1, Kind::Bytes),
            (UuidBytes, []) => {
                let text = self.call(NewUuid, &[], Kind::Text)?;
                self.function(UuidBytes, vec![text])
            }
            (UuidBytes, [Kind::Text]) => {
                arguments.extend([self.constant("-", Kind::Text)?, self.constant("", Kind::Text)?]);
                let digits = self.on_texts(Replace, arguments, 1, Kind::Text)?;
                self.function(Unhex, vec![digits])
            }
            (Matches { ignores_case }, [Kind::Text, Kind::Text]) if arguments[1].constant.is_some() => {
                let same = (self.language.pattern)(&second_text);
                arguments[1] =
                    self.constant(&same.ok_or("its regular expression is of the source's own kind")?, Kind::Text)?;
                let ignores_case = ignores_case || self.ignores_case(arguments[0].text.case);
                self.on_texts(Matches { ignores_case }, arguments, 1, Kind::Boolean)
            }

            (Abs, [kind]) if kind.is_number() => self.call(Abs, &arguments, *kind),
            (Floor | Ceiling | Round, [Kind::Integer]) => Ok(arguments.remove(0)),
            (function @ (Floor | Ceiling), [kind @ (Kind::Decimal(_) | Kind::Float)]) => {
                let kind = if *kind == Kind::Float { *kind } else { Kind::Decimal(Some(0)) };
                self.call(function, &arguments, kind)
            }
            (Round, [Kind::Decimal(_)]) => self.function(Round, vec![arguments.remove(0), Value::integer(0)]),
            (function @ (Round | Truncate), [Kind::Decimal(_), _]) if second.is_some() => Ok(Value {
                has_hidden_digits: false,
                has_mixed_scales: false,
                ..self.call(function, &arguments, Kind::Decimal(second))?
            }),
            (Remainder, [Kind::Integer, Kind::Integer]) => self.call(Remainder, &arguments, Kind::Integer),
            (Random, []) => self.call(Random, &[], Kind::Float),

            (Now(digits), [] | [Kind::Integer]) => self.call(Now(first.unwrap_or(digits)), &[], Kind::Instant),
            (UtcNow(digits), [] | [Kind::Integer]) => self.call(UtcNow(first.unwrap_or(digits)), &[], Kind::Timestamp),
            (Today, []) => self.call(Today, &[], Kind::Date),
            (Convert(kind), [_]) => self.converted(arguments.remove(0), kind),
            (function @ (Part(_) | DayNumber), [kind]) if kind.is_dated() => {
                self.call(function, &arguments, Kind::Integer)
            }
            (Epoch, []) => {
                let now = self.call(Now(0), &[], Kind::Instant)?;
                self.call(Epoch, &[now], Kind::Integer)
            }
            (Add(unit), [kind, _]) if kind.is_dated() => {
                let count = self.numeric(arguments.remove(1))?;
                let kind = if *kind == Kind::Date && unit.is_within_a_day() { Kind::Timestamp } else { *kind };
                let whole = (count.kind == Kind::Integer).then_some(count).ok_or("it adds a part of a unit of time")?;
                self.call(Add(unit), &[arguments.remove(0), whole], kind)
            }
            (FormatTime(_), [kind, Kind::Text]) if kind.is_dated() && arguments[1].constant.is_some() => {
                let pattern = time_pattern(&second_text).ok_or("its pattern for a time has more than numbers")?;
                self.call(FormatTime(pattern), &arguments[..1], Kind::Text)
            }
            (NewUuid, []) => self.call(NewUuid, &[], Kind::Text),

            (EmptyJson(text), []) => self.constant(text, Kind::Json),
            (IsJson, [Kind::Json | Kind::Text]) => self.call(IsJson, &arguments, Kind::Boolean),
            (JsonText, [Kind::Json]) => self.json_text(JsonText, arguments.remove(0)),
            (function @ (JsonAt(_) | JsonScalar(_)), [Kind::Json, Kind::Text]) => {
                let path = json_path(&second_text).ok_or("its JSON path has more than keys and positions")?;
                let part = self.call(JsonAt(path), &arguments[..1], Kind::Json)?;
                if matches!(function, JsonAt(_)) { Ok(part) } else { self.json_text(function, part) }
            }
            (function, kinds) => {
                let kinds: Vec<&str> = kinds.iter().map(|kind| kind.name()).collect();
                Err(format!("{function:?} is not known to do the same with these arguments: {}", kinds.join(", ")))
            }
        }
    }

    /// The first `texts` arguments are made text.
    fn on_texts(&mut self, function: Function, arguments: Vec<Value>, texts: usize, kind: Kind) -> Outcome<Value> {
        // Some systems count the padding of a char, and others drop it.
        if !self.language.has_numeric_booleans && arguments.iter().any(|value| value.text.ignores_trailing_spaces) {
            return Err("it takes a padded text".to_owned());
        }
        let convert = |(place, value)| if place < texts { self.plain_text(value) } else { Ok(value) };
        let arguments = arguments.into_iter().enumerate().map(convert).collect::<Outcome<Vec<_>>>()?;
        Ok(Value { is_a_length: kind == Kind::Integer, ..self.call(function, &arguments, kind)? })
    }

    fn json_text(&mut self, function: Function, part: Value) -> Outcome<Value> {
        let mut text = self.call(function, &[part], Kind::Text)?;
        text.text.case = Case::Heeded;
        Ok(text)
    }
}

/// From `$.a."b c"[0]`.
fn json_path(path: &str) -> Option<Vec<Step>> {
    static STEP: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^(?:\.([\w$]+)|\."([^"\\]*)"|\[([0-9]+)\])"#));
    let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let found = STEP.captures(rest)?;
        steps.push(match found.get(1).or(found.get(2)) {
            Some(key) => Step::Key(key.as_str().to_owned()),
            None => Step::Item(found[3].parse().ok()?),
        });
        rest = &rest[found[0].len()..];
    }
    Some(steps)
}

/// From a pattern in which `%i` is the minute and `%s` the second.
fn time_pattern(written: &str) -> Option<String> {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:%[YmdHisST]|[-/:., _])+$"));
    PLAIN.is_match(written).then(|| written.replace("%T", "%H:%i:%s").replace("%i", "%M").replace("%s", "%S"))
}
