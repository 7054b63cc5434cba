//! The rules of `--cast`: `WHAT=TYPE [exact] [else VALUE]`.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

use drover_common::{Error, Result, pattern};
use globset::{GlobBuilder, GlobMatcher};
use regex::Regex;

use super::Conversion;
use crate::convert::Reason;
use crate::migration::SourceTable;
use crate::schema::translation::Kind;
use crate::schema::{Column, DefaultValue, Type};

const TYPES: &str = "boolean, smallint, integer, bigint, decimal, decimal(p,s), real, double, text, varchar(n), bytes, \
    date, time, timestamp, timestamptz, json, uuid";

/// The places of a table and of its column.
pub type Place = (usize, usize);

#[derive(Clone)]
pub struct Cast {
    written: String,
    subject: Subject,
    /// As written, and as read.
    type_: Option<(String, Type)>,
    /// Its text is to heed case.
    is_exact: bool,
    /// What stands in for a value that the type lacks. `Some(None)` is NULL.
    fallback: Option<Option<String>>,
}

#[derive(Clone)]
enum Subject {
    /// As the source declares it, in lower case.
    Type(String),
    /// Matches `table.column`.
    Columns(GlobMatcher),
}

impl Cast {
    pub fn parse(written: &str) -> Result<Self, Reason> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            let form =
                r"(?is)^\s*([^=]+?)\s*=\s*([^']*?)\s*(\bexact)?\s*(?:\belse\s+(null|'(?:[^']|'')*'|[-+.\w]+))?\s*$";
            pattern(form)
        });
        let found = FORM
            .captures(written)
            .ok_or("write it as TYPE=TYPE or TABLE.COLUMN=TYPE, which `else null` or `else 'text'` may follow")?;
        let subject = match &found[1] {
            columns if columns.contains('.') => {
                Subject::Columns(GlobBuilder::new(columns).build().map_err(|why| why.to_string())?.compile_matcher())
            }
            type_ => Subject::Type(type_.to_lowercase()),
        };
        let (is_exact, name) = (found.get(3).is_some(), found[2].to_lowercase());
        let type_ = match named_type(&name) {
            None if name.is_empty() && is_exact && found.get(4).is_none() => None,
            None => return Err(format!("name one of these types after the =: {TYPES}")),
            Some(type_) => Some((name, type_)),
        };
        let fallback = found.get(4).map(|value| match value.as_str() {
            null if null.eq_ignore_ascii_case("null") => None,
            text if text.starts_with('\'') => Some(text[1..text.len() - 1].replace("''", "'")),
            word => Some(word.to_owned()),
        });
        let cast = Self { written: written.to_owned(), subject, type_, is_exact, fallback };
        cast.conversion().map_or(Ok(()), |conversion| conversion.check())?;
        Ok(cast)
    }

    fn conversion(&self) -> Option<Conversion> {
        let (type_name, fallback) = (self.type_.as_ref()?.0.clone(), self.fallback.clone());
        Some(Conversion { type_name, replaces: fallback.is_some(), replacement: fallback.flatten() })
    }

    fn is_for(&self, table_names: [&str; 2], column: &Column) -> bool {
        match &self.subject {
            Subject::Type(name) => [column.declared.to_lowercase(), without_size(&column.declared)].contains(name),
            Subject::Columns(glob) => table_names.iter().any(|table| glob.is_match(format!("{table}.{}", column.name))),
        }
    }

    /// A database converts values by itself, and refuses those that its column cannot hold. Files have no types yet.
    fn apply(&self, column: &mut Column, is_for_files: bool) -> Result<(), Reason> {
        if let Some((name, type_)) = &self.type_ {
            if !can_become(&column.type_, type_) {
                return Err(format!("no value of {} is one of {name}", column.declared));
            }
            column.has_replaced_values |= self.fallback.is_some() || column.type_ != *type_;
            column.is_nullable |= self.fallback == Some(None);
            column.conversion = self.conversion().filter(|conversion| conversion.replaces || is_for_files);
            column.is_cut_to_microseconds = false;
            retype(column, type_);
            let kind = Kind::of(type_);
            if let (Some(DefaultValue::Text(text)), Some(conversion)) = (&column.default, self.conversion())
                && (kind.is_number() || matches!(kind, Kind::Date | Kind::Timestamp | Kind::Uuid | Kind::Json))
            {
                column.default =
                    conversion.of_default(text).map_err(|error| error.to_string())?.map(DefaultValue::Text);
            }
        }
        if self.is_exact {
            (column.ignores_case, column.ignores_accents, column.ignores_trailing_spaces) = (false, false, false);
        }
        Ok(())
    }
}

/// A rule for columns comes before one for a type, and of two alike the later. Returns the columns that were cast.
pub fn apply(casts: &[Cast], tables: &mut [SourceTable], is_for_files: bool) -> Result<HashSet<Place>> {
    let (mut cast, mut used, mut types, mut problems) = (HashSet::new(), HashSet::new(), BTreeSet::new(), Vec::new());
    for (table_place, SourceTable { name, schema, .. }) in tables.iter_mut().enumerate().filter(|_| !casts.is_empty()) {
        for (place, column) in schema.columns.iter_mut().enumerate() {
            types.insert(without_size(&column.declared));
            let rules: Vec<&Cast> = casts.iter().filter(|rule| rule.is_for([name, &schema.name], column)).collect();
            used.extend(rules.iter().map(|rule| &rule.written));
            let Some(rule) = rules.into_iter().max_by_key(|rule| matches!(rule.subject, Subject::Columns(_))) else {
                continue;
            };
            let refuse =
                |why| Error::user(format!("the cast {} cannot be made of {name}.{}: {why}", rule.written, column.name));
            let mut changed = column.clone();
            problems.extend(rule.apply(&mut changed, is_for_files).err().map(refuse));
            *column = changed;
            cast.insert((table_place, place));
        }
    }
    for rule in casts.iter().filter(|rule| !used.contains(&rule.written)) {
        let types = Vec::from_iter(types.iter().filter(|name| !name.is_empty()).cloned()).join(", ");
        let hint =
            if matches!(rule.subject, Subject::Type(_)) { format!(", whose types are {types}") } else { String::new() };
        problems.push(Error::user(format!("the cast {} matches no column of the source{hint}", rule.written)));
    }
    Error::join(problems).map(|()| cast)
}

/// `int unsigned` for `int(10) unsigned`.
fn without_size(declared: &str) -> String {
    let parts = declared.split_once('(').zip(declared.rsplit_once(')'));
    parts.map_or(declared.to_owned(), |((start, _), (_, end))| format!("{start}{end}")).to_lowercase()
}

pub fn named_type(name: &str) -> Option<Type> {
    let (name, size) = name
        .strip_suffix(')')
        .and_then(|name| name.split_once('('))
        .map_or((name, None), |(name, size)| (name, Some(size)));
    let size = size.into_iter().flat_map(|size| size.split(',')).map(|number| number.trim().parse().ok());
    Some(match (name.trim(), &size.collect::<Option<Vec<u32>>>()?[..]) {
        ("boolean" | "bool", []) => Type::Boolean,
        ("smallint", []) => Type::Int16,
        ("integer" | "int", []) => Type::Int32,
        ("bigint", []) => Type::Int64,
        ("decimal" | "numeric", []) => Type::Decimal(None),
        ("decimal" | "numeric", &[digits @ 1..=76]) => Type::Decimal(Some((digits, 0))),
        ("decimal" | "numeric", &[digits @ 1..=76, scale]) if scale <= digits => Type::Decimal(Some((digits, scale))),
        ("real", []) => Type::Float32,
        ("double" | "double precision", []) => Type::Float64,
        ("text", []) => Type::Text(None),
        ("varchar", &[length @ 1..=u32::MAX]) => Type::Text(Some(length)),
        ("bytes" | "bytea", []) => Type::Bytes,
        ("date", []) => Type::Date,
        ("time", []) => Type::Time(None),
        ("timestamp" | "datetime", []) => Type::Timestamp(None),
        ("timestamptz", []) => Type::Instant(None),
        ("json" | "jsonb", []) => Type::Json,
        ("uuid", []) => Type::Uuid,
        _ => return None,
    })
}

fn is_numeric(kind: Kind) -> bool {
    kind.is_number() || kind == Kind::Boolean
}

fn can_become(from: &Type, to: &Type) -> bool {
    match (Kind::of(from), Kind::of(to)) {
        (Kind::Text | Kind::Bytes | Kind::Other, _) | (_, Kind::Text | Kind::Bytes) => true,
        (from, to) => from == to || is_numeric(from) && is_numeric(to) || from.is_dated() && to.is_dated(),
    }
}

/// Also takes away what makes no sense for the new type.
pub fn retype(column: &mut Column, type_: &Type) {
    let (old, new) = (Kind::of(&column.type_), Kind::of(type_));
    column.is_retyped |= old != new && !(is_numeric(old) && is_numeric(new));
    column.default = match (column.default.take(), new) {
        (Some(DefaultValue::Boolean(value)), _) if new != Kind::Boolean => {
            Some(DefaultValue::Text(if new.is_number() { u8::from(value).to_string() } else { value.to_string() }))
        }
        (Some(DefaultValue::Text(text)), Kind::Boolean) if text == "0" || text == "1" => {
            Some(DefaultValue::Boolean(text == "1"))
        }
        (Some(DefaultValue::Text(text)), Kind::Bytes) => Some(DefaultValue::Bytes(text.into_bytes())),
        (default, _) => default,
    };
    if new != Kind::Text {
        (column.ignores_case, column.ignores_accents, column.ignores_trailing_spaces) = (false, false, false);
        column.labels.clear();
    }
    if std::mem::replace(&mut column.type_, type_.clone()) != *type_ {
        column.declared.clear();
        column.is_padded = false;
    }
}
