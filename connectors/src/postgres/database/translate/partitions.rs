//! The statements that partition a table.

use drover_connector_api::schema::{Column, Partitioning, PartitioningKind, TableSchema, Type};

use super::server::{Caseless, Server};
use super::table::Names;
use crate::postgres::{Dialect, identifier, identifiers, literal};

pub struct Partitions {
    /// It follows the list of the table's columns.
    pub clause: String,
    /// Quoted.
    pub names: Vec<String>,
    pub statements: Vec<String>,
}

/// The error says why the table must be a plain one.
pub fn plan(
    table: &TableSchema,
    by: &Partitioning,
    server: &Server,
    names: &mut Names,
) -> Result<Partitions, &'static str> {
    let columns: Vec<&Column> = by.columns.iter().filter_map(|name| table.column(name)).collect();
    check(table, by, &columns, server)?;
    let value = |value: &Option<String>, column: &Column, none: &str| match (value, &column.type_) {
        (Some(instant), Type::Instant(_)) => literal(&format!("{instant}+00")),
        (Some(text), _) => literal(text),
        (None, _) => none.to_owned(),
    };
    let (mut statements, mut quoted) = (Vec::new(), Vec::new());
    let mut lower = vec!["MINVALUE"; columns.len()].join(", ");
    for (place, (name, values)) in by.partitions.iter().enumerate() {
        let bounds = match by.kind {
            PartitioningKind::Hash => format!("FOR VALUES WITH (MODULUS {}, REMAINDER {place})", by.partitions.len()),
            PartitioningKind::List => {
                let values: Vec<String> = values.iter().map(|one| value(one, columns[0], "NULL")).collect();
                format!("FOR VALUES IN ({})", values.join(", "))
            }
            PartitioningKind::Range => {
                // What follows an unlimited column makes no difference, and must be unlimited too.
                let limited = values.iter().take_while(|value| value.is_some()).chain(std::iter::repeat(&None));
                let upper: Vec<String> =
                    columns.iter().zip(limited).map(|(column, one)| value(one, column, "MAXVALUE")).collect();
                let (lower, upper) = (std::mem::replace(&mut lower, upper.join(", ")), upper.join(", "));
                match (place, columns[0].is_nullable) {
                    // Only a default partition takes NULL. Its check keeps out what lies above all ranges.
                    (0, true) if upper != "MAXVALUE" => {
                        format!("(CHECK ({} < {upper})) DEFAULT", identifier(&columns[0].name))
                    }
                    (0, true) => "DEFAULT".to_owned(),
                    _ => format!("FOR VALUES FROM ({lower}) TO ({upper})"),
                }
            }
        };
        let name = names.free(&format!("{}_{name}", table.name));
        statements.push(format!("CREATE TABLE {name} PARTITION OF {} {bounds}", identifier(&table.name)));
        quoted.push(name);
    }
    let clause = format!(" PARTITION BY {} ({})", format!("{:?}", by.kind).to_uppercase(), identifiers(&by.columns));
    Ok(Partitions { clause, names: quoted, statements })
}

fn check(table: &TableSchema, by: &Partitioning, columns: &[&Column], server: &Server) -> Result<(), &'static str> {
    let is_any = |test: &dyn Fn(&Column) -> bool| columns.iter().any(|column| test(column));
    let is_text = is_any(&|column| matches!(column.type_, Type::Text(_)));
    let is_in_each_key = table.unique_keys().all(|key| by.columns.iter().all(|column| key.contains(&column)));
    let mut parts = table.indexes.iter().filter(|index| index.is_unique).flat_map(|index| &index.parts);
    let is_cut = parts.any(|part| part.prefix.is_some() && by.columns.contains(&part.column));
    let fits = |(_, values): &(String, Vec<Option<String>>)| {
        values
            .iter()
            .zip(columns.iter().cycle())
            .all(|(value, column)| value.as_ref().is_none_or(|text| holds(column, text)))
    };
    let obstacles = [
        (server.dialect == Dialect::Gauss || server.release < 11, "Drover makes no partitions in this server"),
        (is_any(&|column| column.is_retyped || column.is_generated), "a column of its key is cast or generated"),
        (is_any(&|column| column.is_stamped_on_update), "a trigger may not move a row to another partition"),
        (by.kind == PartitioningKind::Range && is_text, "the target puts text in another order"),
        (
            by.kind == PartitioningKind::Range && columns.len() > 1 && is_any(&|column| column.is_nullable),
            "a range takes no NULL",
        ),
        (
            is_any(&|column| column.ignores_case)
                && (server.caseless == Caseless::Lacking || by.kind == PartitioningKind::Hash && server.release < 13),
            "the target could not ignore case in its key",
        ),
        (
            !is_in_each_key || is_cut || table.expression_indexes.iter().any(|index| index.is_unique),
            "a unique key lacks its columns",
        ),
        (!by.partitions.iter().all(fits), "a limit is no value of its column's type"),
    ];
    obstacles.into_iter().find(|(is_there, _)| *is_there).map_or(Ok(()), |(_, why)| Err(why))
}

fn holds(column: &Column, value: &str) -> bool {
    match column.type_ {
        Type::Int8 | Type::Int16 => value.parse::<i16>().is_ok(),
        Type::Int32 => value.parse::<i32>().is_ok(),
        Type::Int64 | Type::UInt64 | Type::Decimal(_) => true,
        Type::Text(most) => most.is_none_or(|most| value.chars().count() <= most as usize),
        Type::Date | Type::Timestamp(_) | Type::Instant(_) => {
            value.get(..10).is_some_and(|day| day.parse::<jiff::civil::Date>().is_ok_and(|day| day.year() > 0))
        }
        _ => false,
    }
}
