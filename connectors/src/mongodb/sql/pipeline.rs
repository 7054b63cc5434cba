//! Turns a query into the stages of an aggregation.

use drover_common::{Error, Result};
use mongodb::bson::{Bson, Document, doc};

use super::{Condition, Expression, Item, Relation, Select};
use crate::mongodb::ID;

impl Select {
    /// Also gives its items as they are found in the resulting documents: none is computed any more.
    pub fn pipeline(&self) -> Result<(Vec<Document>, Vec<Item>)> {
        let (mut stages, inner_items) = match &self.relation {
            Relation::Collection(_) => (Vec::new(), None),
            Relation::Query(inner) => inner.named_pipeline()?,
        };
        let filter = if self.limit == Some(0) { &Condition::Always(false) } else { &self.filter };
        stages.push(doc! {"$match": filter.filter()});
        let (mut computed, mut items) = (Document::new(), Vec::new());
        for (place, Item { name, value }) in self.items.iter().enumerate() {
            let own = format!("drover_{place}");
            let value = match value {
                Expression::Total(accumulator, argument) => {
                    computed.insert(&own, doc! {*accumulator: expression(argument)?});
                    Expression::Field(vec![own], None)
                }
                Expression::Field(path, kind) if let Some(group) = self.groups.iter().position(|one| one == path) => {
                    Expression::Field(vec![ID.to_owned(), format!("by_{group}")], kind.clone())
                }
                _ if self.has_totals() => return Err(Error::user(format!("{name} is neither grouped nor a total"))),
                Expression::Star if let Some(inner_items) = &inner_items => {
                    items.extend(inner_items.iter().cloned());
                    continue;
                }
                Expression::Case(..) => {
                    computed.insert(&own, expression(value)?);
                    Expression::Field(vec![own], Some(crate::mongodb::kind::Kind::Long))
                }
                _ => value.clone(),
            };
            items.push(Item { name: name.clone(), value });
        }
        if self.has_totals() {
            let group = |(place, path): (usize, &Vec<String>)| (format!("by_{place}"), field(path));
            computed.insert(ID, self.groups.iter().enumerate().map(group).collect::<Document>());
            stages.push(doc! {"$group": computed});
        } else if !computed.is_empty() {
            stages.push(doc! {"$addFields": computed});
        }
        stages.extend(self.limit.filter(|limit| *limit > 0).map(|limit| doc! {"$limit": limit}));
        Ok((stages, items))
    }

    /// What SQL gives for totals of no rows, where `$group` gives no document.
    pub fn totals_of_nothing(&self) -> Option<Document> {
        let total = |(place, item): (usize, &Item)| {
            let is_count =
                matches!(&item.value, Expression::Total("$sum", of) if matches!(**of, Expression::Constant(_)));
            (format!("drover_{place}"), if is_count { Bson::Int64(0) } else { Bson::Null })
        };
        (self.has_totals() && self.groups.is_empty()).then(|| self.items.iter().enumerate().map(total).collect())
    }

    /// For a query within another, which knows its items by their names. Also gives those, unless it selects `*`.
    fn named_pipeline(&self) -> Result<(Vec<Document>, Option<Vec<Item>>)> {
        let (mut stages, items) = self.pipeline()?;
        if matches!(&items[..], [Item { value: Expression::Star, .. }]) {
            return Ok((stages, None));
        }
        let (mut root, mut named) = (Document::new(), Vec::new());
        for Item { name, value } in items {
            let (computed, kind) = match value {
                // A field that a document lacks stays absent.
                Expression::Field(path, kind) => (Bson::from(format!("${}", path.join("."))), kind),
                other => (expression(&other)?, None),
            };
            root.insert(&name, computed);
            named.push(Item { value: Expression::Field(vec![name.clone()], kind), name });
        }
        stages.push(doc! {"$replaceRoot": {"newRoot": root}});
        Ok((stages, Some(named)))
    }
}

fn field(path: &[String]) -> Bson {
    doc! {"$ifNull": [format!("${}", path.join(".")), Bson::Null]}.into()
}

fn expression(value: &Expression) -> Result<Bson> {
    match value {
        Expression::Field(path, _) => Ok(field(path)),
        Expression::Constant(value) => Ok(doc! {"$literal": value}.into()),
        Expression::Case(branches, otherwise) => {
            let branch = |(test, result): &(Condition, Bson)| Some(doc! {"case": test.expression()?, "then": result});
            let branches = branches.iter().map(branch).collect::<Option<Vec<_>>>();
            let branches = branches.ok_or_else(|| Error::user("CASE compares only with whole numbers and times"))?;
            Ok(doc! {"$switch": {"branches": branches, "default": otherwise}}.into())
        }
        Expression::Star | Expression::Total(..) => Err(Error::user("a * or a total cannot stand within a value")),
    }
}
