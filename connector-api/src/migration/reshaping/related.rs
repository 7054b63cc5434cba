//! Gives one type to the columns that foreign keys join, since a target may relate no others.

use std::collections::{BTreeMap, HashMap, HashSet};

use drover_common::{Error, Result};

use super::casts::{Place, retype};
use crate::migration::SourceTable;
use crate::schema::{Column, Type};

/// A column that was `cast` decides for those that it is joined to.
pub fn unify(tables: &mut [SourceTable], cast: &HashSet<Place>) -> Result<()> {
    let mut problems = Vec::new();
    for group in groups(tables) {
        let column = |(table, column): &Place| &tables[*table].schema.columns[*column];
        let chosen: Vec<&Place> = group.iter().filter(|place| cast.contains(place)).collect();
        let deciding: Vec<&Column> = if chosen.is_empty() {
            group.iter().map(column).collect()
        } else {
            chosen.iter().copied().map(column).collect()
        };
        let is_text = |type_: &Type| matches!(type_, Type::Text(_));
        let is_at_odds = |other: &&&Place| {
            let (one, other) = (&column(chosen[0]).type_, &column(other).type_);
            one != other && !(is_text(one) && is_text(other))
        };
        if let Some(other) = chosen.iter().find(is_at_odds) {
            let [one, other] =
                [chosen[0], *other].map(|place| format!("{}.{}", tables[place.0].name, column(place).name));
            problems.push(Error::user(format!("foreign keys join {one} and {other}, so cast them to one type")));
            continue;
        }
        // A counter that fits a signed integer has been given one, and what refers to it fits too.
        let counter = deciding.iter().find(|column| column.counter.is_some() && column.type_ == Type::Int64);
        let widest = deciding.iter().try_fold(deciding[0].type_.clone(), |type_, column| wider(&type_, &column.type_));
        let type_ = counter.filter(|_| widest != Some(Type::Text(None))).map(|column| column.type_.clone()).or(widest);
        let Column { ignores_case, ignores_accents, .. } = *deciding[0];
        let is_cast = !chosen.is_empty();
        for (table, column) in group {
            let column = &mut tables[table].schema.columns[column];
            if let Some(type_) = type_.as_ref().filter(|type_| !(is_text(type_) && is_text(&column.type_))) {
                column.has_replaced_values |= is_cast && column.type_ != *type_;
                retype(column, type_);
            }
            if is_text(&column.type_) {
                (column.ignores_case, column.ignores_accents) = (ignores_case, ignores_accents);
            }
        }
    }
    Error::join(problems)
}

/// The columns that are joined directly or through others. Each group starts with one that is referred to.
fn groups(tables: &[SourceTable]) -> Vec<Vec<Place>> {
    let places: HashMap<&str, usize> = tables.iter().map(|table| table.schema.name.as_str()).zip(0..).collect();
    let place = |table: usize, name: &String| {
        Some((table, tables[table].schema.columns.iter().position(|column| column.name == *name)?))
    };
    let (mut neighbours, mut parents) = (BTreeMap::<Place, Vec<Place>>::new(), Vec::new());
    for (child, table) in tables.iter().enumerate() {
        for key in &table.schema.foreign_keys {
            let Some(&parent) = places.get(key.parent.as_str()) else { continue };
            let names = key.columns.iter().zip(&key.parent_columns);
            for (own, other) in names.filter_map(|(own, other)| place(child, own).zip(place(parent, other))) {
                neighbours.entry(own).or_default().push(other);
                neighbours.entry(other).or_default().push(own);
                parents.push(other);
            }
        }
    }
    let group = |first: Place| {
        let (mut group, mut pending) = (Vec::new(), vec![first]);
        while let Some(place) = pending.pop() {
            if let Some(next) = neighbours.remove(&place) {
                group.push(place);
                pending.extend(next);
            }
        }
        group
    };
    parents.into_iter().map(group).filter(|group| !group.is_empty()).collect()
}

/// The type that holds the values of both.
fn wider(one: &Type, other: &Type) -> Option<Type> {
    use Type::*;
    const INTEGERS: [(Type, u32); 6] = [(Boolean, 1), (Int8, 3), (Int16, 5), (Int32, 10), (Int64, 19), (UInt64, 20)];
    let digits = |type_: &Type| INTEGERS.into_iter().find(|(integer, _)| integer == type_).map(|(_, digits)| digits);
    let size = |type_: &Type| match type_ {
        Decimal(size) => Some(*size),
        integer => digits(integer).map(|digits| Some((digits, 0))),
    };
    let finer = |one: &Option<u32>, other: &Option<u32>| one.zip(*other).map(|(one, other)| one.max(other));
    Some(match (one, other, digits(one).zip(digits(other))) {
        _ if one == other => one.clone(),
        (.., Some((own, others))) if *one != UInt64 && *other != UInt64 => {
            if own > others { one } else { other }.clone()
        }
        (Text(_), ..) | (_, Text(_), _) => Text(None),
        (Float32 | Float64, Float32 | Float64, _) => Float64,
        (Time(one) | Duration(one), Duration(other), _) | (Duration(one), Time(other), _) => {
            Duration(finer(one, other))
        }
        (Time(one), Time(other), _) => Time(finer(one, other)),
        (Timestamp(one), Timestamp(other), _) => Timestamp(finer(one, other)),
        (Instant(one), Instant(other), _) => Instant(finer(one, other)),
        _ => Decimal(size(one)?.zip(size(other)?).map(|((digits, scale), (other_digits, other_scale))| {
            let decimals = scale.max(other_scale);
            (digits.saturating_sub(scale).max(other_digits.saturating_sub(other_scale)) + decimals, decimals)
        })),
    })
}
