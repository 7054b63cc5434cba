//! SQL's conditions as MongoDB's. As in SQL, no comparison holds for a field that is null or absent, even under `NOT`.

use mongodb::bson::{Bson, Document, doc};

use crate::mongodb::ID;

#[derive(Clone, Debug)]
pub enum Condition {
    Always(bool),
    All(Vec<Condition>),
    Any(Vec<Condition>),
    /// A field, an operator such as `$lt`, and a constant in each type that it may stand for.
    Compare(String, &'static str, Vec<Bson>),
    IsNull(String, bool),
    /// In MongoDB's own language.
    Filter(Document),
}

const OPPOSITES: [[&str; 2]; 3] = [["$eq", "$ne"], ["$lt", "$gte"], ["$gt", "$lte"]];

impl Condition {
    /// Constants are folded, so that a query for no rows reads none.
    pub fn joined(parts: Vec<Self>, needs_all: bool) -> Self {
        let mut kept = Vec::new();
        for part in parts {
            match part {
                Self::Always(holds) if holds == needs_all => {}
                Self::Always(_) => return part,
                _ => kept.push(part),
            }
        }
        match kept.len() {
            0 => Self::Always(needs_all),
            1 => kept.remove(0),
            _ if needs_all => Self::All(kept),
            _ => Self::Any(kept),
        }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Always(holds) => Self::Always(!holds),
            Self::All(parts) => Self::Any(parts.into_iter().map(Self::negated).collect()),
            Self::Any(parts) => Self::All(parts.into_iter().map(Self::negated).collect()),
            Self::Compare(field, operator, values) => {
                let pair = OPPOSITES.iter().find(|pair| pair.contains(&operator)).unwrap_or(&OPPOSITES[0]);
                Self::Compare(field, pair[usize::from(pair[0] == operator)], values)
            }
            Self::IsNull(field, holds) => Self::IsNull(field, !holds),
            Self::Filter(filter) => Self::Filter(doc! {"$nor": [filter]}),
        }
    }

    /// For `find` and `$match`, which can use an index.
    pub fn filter(&self) -> Document {
        let each = |parts: &[Self]| parts.iter().map(Self::filter).collect::<Vec<_>>();
        match self {
            Self::Always(true) => doc! {},
            Self::Always(false) => doc! {ID: {"$in": []}},
            Self::All(parts) => doc! {"$and": each(parts)},
            Self::Any(parts) => doc! {"$or": each(parts)},
            Self::Compare(field, "$ne", values) => doc! {field: {"$nin": values, "$ne": Bson::Null}},
            Self::Compare(field, operator, values) => {
                let test = |value: &Bson| doc! {field: {*operator: value}};
                doc! {"$or": values.iter().map(test).collect::<Vec<_>>()}
            }
            Self::IsNull(field, true) => doc! {field: Bson::Null},
            Self::IsNull(field, false) => doc! {field: {"$ne": Bson::Null}},
            Self::Filter(filter) => filter.clone(),
        }
    }

    /// For `CASE`, which tests only the numbers and times that a watermark follows.
    pub fn expression(&self) -> Option<Bson> {
        let each = |parts: &[Self]| parts.iter().map(Self::expression).collect::<Option<Vec<_>>>();
        // Whatever is absent, null or undefined sorts before every value.
        let has_value = |field: &str| doc! {"$gt": [format!("${field}"), Bson::Null]};
        Some(match self {
            Self::Always(holds) => Bson::Boolean(*holds),
            Self::All(parts) => doc! {"$and": each(parts)?}.into(),
            Self::Any(parts) => doc! {"$or": each(parts)?}.into(),
            Self::Compare(field, operator, values) => {
                let [value @ (Bson::Int32(_) | Bson::Int64(_) | Bson::DateTime(_))] = &values[..] else { return None };
                doc! {"$and": [has_value(field), {*operator: [format!("${field}"), value]}]}.into()
            }
            Self::IsNull(field, holds) => doc! {"$ne": [has_value(field), *holds]}.into(),
            Self::Filter(_) => return None,
        })
    }
}
