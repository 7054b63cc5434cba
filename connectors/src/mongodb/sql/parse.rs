//! Reads a query. A filter in MongoDB's own language may stand wherever a condition does.

use drover_common::{Error, Result};
use drover_connector_api::convert::Reason;
use mongodb::bson::Bson;

use super::{Condition, Expression, Item, Path, Relation, Select};
use crate::mongodb::json::{self, Scanner};
use crate::mongodb::kind::{self, Kind};

#[rustfmt::skip]
const OPERATORS: [(&str, &str); 7] =
    [("<=", "$lte"), (">=", "$gte"), ("<>", "$ne"), ("!=", "$ne"), ("=", "$eq"), ("<", "$lt"), (">", "$gt")];
const TOTALS: [(&str, &str); 3] = [("MIN", "$min"), ("MAX", "$max"), ("SUM", "$sum")];

type Parsed<T> = Result<T, Reason>;

pub fn select(sql: &str) -> Result<Select> {
    let mut scanner = Scanner::new(sql);
    query(&mut scanner).and_then(|select| scanner.end().map(|()| select)).map_err(|why| {
        Error::user(format!(
            "{why}. From MongoDB, Drover selects fields and constants. A condition is a filter such as \
             {{\"status\": \"paid\"}}, or compares fields with constants by =, <>, <, >, IN, BETWEEN and IS NULL"
        ))
    })
}

/// Takes these words if all of them come next, in any case.
fn keyword(scanner: &mut Scanner, words: &str) -> bool {
    let mut ahead = *scanner;
    let is_next = words.split(' ').all(|word| ahead.word().eq_ignore_ascii_case(word));
    *scanner = if is_next { ahead } else { *scanner };
    is_next
}

fn required(scanner: &mut Scanner, words: &str) -> Parsed<()> {
    if keyword(scanner, words) { Ok(()) } else { Err(scanner.expected(words)) }
}

/// Takes a function's name and its opening bracket.
fn call(scanner: &mut Scanner, function: &str) -> bool {
    let mut ahead = *scanner;
    let is_next = keyword(&mut ahead, function) && ahead.take("(");
    *scanner = if is_next { ahead } else { *scanner };
    is_next
}

fn list<T>(
    scanner: &mut Scanner,
    goes_on: impl Fn(&mut Scanner) -> bool,
    read: impl Fn(&mut Scanner) -> Parsed<T>,
) -> Parsed<Vec<T>> {
    let mut all = vec![read(scanner)?];
    while goes_on(scanner) {
        all.push(read(scanner)?);
    }
    Ok(all)
}

fn comma(scanner: &mut Scanner) -> bool {
    scanner.take(",")
}

fn query(scanner: &mut Scanner) -> Parsed<Select> {
    required(scanner, "SELECT")?;
    let items = list(scanner, comma, item)?;
    required(scanner, "FROM")?;
    let relation = if scanner.take("(") {
        let inner = scanner.nested(query)?;
        scanner.expect(")")?;
        name(scanner)?;
        Relation::Query(Box::new(inner))
    } else if matches!(scanner.peek(), Some('"' | '`')) {
        Relation::Collection(scanner.quoted()?)
    } else {
        Relation::Collection(scanner.take_while(|letter| !letter.is_whitespace() && letter != ')').to_owned())
    };
    let filter = if keyword(scanner, "WHERE") { condition(scanner)? } else { Condition::Always(true) };
    let groups = if keyword(scanner, "GROUP BY") { list(scanner, comma, path)? } else { Vec::new() };
    let limit = keyword(scanner, "LIMIT").then(|| scanner.word().parse().map_err(|_| "LIMIT takes a whole number"));
    Ok(Select { items, relation, filter, groups, limit: limit.transpose()? })
}

fn item(scanner: &mut Scanner) -> Parsed<Item> {
    let value = if scanner.take("*") { Expression::Star } else { expression(scanner)? };
    let name = match &value {
        _ if keyword(scanner, "AS") => name(scanner)?,
        Expression::Field(path, _) => path.join("."),
        _ => "value".to_owned(),
    };
    Ok(Item { name, value })
}

fn expression(scanner: &mut Scanner) -> Parsed<Expression> {
    let called = if call(scanner, "COUNT") {
        scanner.expect("*")?;
        Expression::Total("$sum", Box::new(Expression::Constant(Bson::Int64(1))))
    } else if let Some((_, accumulator)) = TOTALS.iter().find(|(function, _)| call(scanner, function)) {
        Expression::Total(accumulator, Box::new(scanner.nested(expression)?))
    } else if call(scanner, "CAST") {
        let path = path(scanner)?;
        required(scanner, "AS")?;
        Expression::Field(path, Some(Kind::named(scanner.word()).ok_or(format!("the types are {}", kind::NAMES))?))
    } else if keyword(scanner, "CASE WHEN") {
        return case(scanner);
    } else {
        return match constant(scanner)? {
            Some(value) => Ok(Expression::Constant(value)),
            None => Ok(Expression::Field(path(scanner)?, None)),
        };
    };
    scanner.expect(")").map(|()| called)
}

fn case(scanner: &mut Scanner) -> Parsed<Expression> {
    let whole = |scanner: &mut Scanner| {
        scanner.word().parse().map(Bson::Int64).map_err(|_| "CASE gives only whole numbers".to_owned())
    };
    let branch = |scanner: &mut Scanner| {
        let test = condition(scanner)?;
        required(scanner, "THEN")?;
        Ok((test, whole(scanner)?))
    };
    let branches = list(scanner, |scanner| keyword(scanner, "WHEN"), branch)?;
    let otherwise = if keyword(scanner, "ELSE") { whole(scanner)? } else { Bson::Null };
    required(scanner, "END").map(|()| Expression::Case(branches, otherwise))
}

fn name(scanner: &mut Scanner) -> Parsed<String> {
    if matches!(scanner.peek(), Some('"' | '`')) {
        return scanner.quoted();
    }
    Some(scanner.word().to_owned()).filter(|word| !word.is_empty()).ok_or_else(|| scanner.expected("a name"))
}

fn path(scanner: &mut Scanner) -> Parsed<Path> {
    list(scanner, |scanner| scanner.take("."), name)
}

/// `None` if a field comes next.
fn constant(scanner: &mut Scanner) -> Parsed<Option<Bson>> {
    for introducer in ["TIMESTAMP WITH TIME ZONE", "TIMESTAMP", "DATE"] {
        let mut ahead = *scanner;
        if keyword(&mut ahead, introducer) && ahead.peek() == Some('\'') {
            *scanner = ahead;
            return json::date(&scanner.quoted()?).map(Some);
        }
    }
    let words = [("TRUE", Bson::Boolean(true)), ("FALSE", Bson::Boolean(false)), ("NULL", Bson::Null)];
    if let Some((_, value)) = words.into_iter().find(|(word, _)| keyword(scanner, word)) {
        return Ok(Some(value));
    }
    let mut ahead = *scanner;
    match scanner.peek() {
        Some('\'') => scanner.quoted().map(|text| Some(text.into())),
        Some('-' | '0'..='9') => scanner.value().map(Some),
        _ if !ahead.word().is_empty() && ahead.take("(") => scanner.value().map(Some),
        _ => Ok(None),
    }
}

fn condition(scanner: &mut Scanner) -> Parsed<Condition> {
    let all = |scanner: &mut Scanner| {
        list(scanner, |scanner| keyword(scanner, "AND"), test).map(|parts| Condition::joined(parts, true))
    };
    list(scanner, |scanner| keyword(scanner, "OR"), all).map(|parts| Condition::joined(parts, false))
}

fn test(scanner: &mut Scanner) -> Parsed<Condition> {
    if keyword(scanner, "NOT") {
        return scanner.nested(test).map(Condition::negated);
    } else if scanner.take("(") {
        let inner = scanner.nested(condition)?;
        return scanner.expect(")").map(|()| inner);
    } else if scanner.peek() == Some('{') {
        let filter = scanner.value()?.as_document().cloned();
        return filter.map(Condition::Filter).ok_or_else(|| "a value stands where a filter is expected".to_owned());
    } else if let Some(left) = constant(scanner)? {
        scanner.expect("=")?;
        return Ok(Condition::Always(compared_values(scanner)?.contains(&left)));
    }
    let field = path(scanner)?.join(".");
    let compare = |scanner: &mut Scanner, operator| {
        compared_values(scanner).map(|values| Condition::Compare(field.clone(), operator, values))
    };
    if let Some((_, operator)) = OPERATORS.iter().find(|(symbol, _)| scanner.take(symbol)) {
        return compare(scanner, *operator);
    }
    let is_negated = keyword(scanner, "IS NOT") || keyword(scanner, "NOT");
    let tested = if keyword(scanner, "IS NULL") || is_negated && keyword(scanner, "NULL") {
        Condition::IsNull(field.clone(), true)
    } else if call(scanner, "IN") {
        let choices = list(scanner, comma, |scanner| compare(scanner, "$eq"))?;
        scanner.expect(")").map(|()| Condition::Any(choices))?
    } else if keyword(scanner, "BETWEEN") {
        let lower = compare(scanner, "$gte")?;
        required(scanner, "AND")?;
        Condition::All(vec![lower, compare(scanner, "$lte")?])
    } else {
        return Err(scanner.expected("a comparison"));
    };
    Ok(if is_negated { tested.negated() } else { tested })
}

/// MongoDB compares only values of one type, and SQL writes dates and ids as text too.
fn compared_values(scanner: &mut Scanner) -> Parsed<Vec<Bson>> {
    let start = *scanner;
    let value = constant(scanner)?.filter(|value| *value != Bson::Null).ok_or_else(|| start.expected("a constant"))?;
    let typed = value.as_str().and_then(json::typed);
    Ok([value].into_iter().chain(typed).collect())
}
