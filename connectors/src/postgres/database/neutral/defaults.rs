//! Defaults that are constants or the clock, and counters.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use drover_common::{Result, pattern};
use drover_connector_api::migration::Losses;
use drover_connector_api::schema::{DefaultValue, Sequence, Type};
use regex::Regex;

use super::Tables;
use super::columns::Attribute;
use super::survey::Findings;
use crate::postgres::net::Connection;

/// By their table's oid and their column's place.
pub type Constants = HashMap<(u32, usize), Constant>;

pub struct Constant {
    /// Bytes are in hexadecimal, and instants in UTC.
    text: String,
    pub findings: Findings,
}

fn is_constant(column: &&Attribute) -> bool {
    static CONSTANT: LazyLock<Regex> = LazyLock::new(|| {
        let value = r"(?:'(?:[^']|'')*'|-?[\d.]+|true|false)";
        let cast = r#"\)?::(?:[\w.]|"[^"]*"| (?:varying|precision|with|without|time|zone)\b|\([-\d,]+\)|\[\])+"#;
        pattern(&format!(r"^(?:\(*{value}(?:{cast})*|ARRAY\[(?:{value}(?:{cast})*(?:, )?)*\](?:{cast})?)$"))
    });
    // `'now'::text` becomes a time only when a row is inserted.
    CONSTANT.is_match(&column.default) && !column.default.contains("'::text)::")
}

/// The server casts each constant to its column's type, since `1.5` is 2 in a column of integers.
pub async fn evaluate(connection: &mut Connection, columns: &[Attribute]) -> Result<Constants> {
    let mut askers = BTreeMap::<String, Vec<&Attribute>>::new();
    for column in columns.iter().filter(is_constant) {
        let text = match column.usual {
            Type::Bytes => "encode(value, 'hex')",
            Type::Instant(_) => "(value AT TIME ZONE 'UTC')::text",
            Type::Decimal(_) => "value::numeric::text",
            _ => "concat(value)",
        };
        let findings = Findings::question(connection, column, "value", false).unwrap_or_else(|| "NULL".to_owned());
        let from = format!("(SELECT ({})::{}) AS constants(value)", column.default, column.base);
        askers.entry(format!("SELECT max({text}), {findings} FROM {from}")).or_default().push(column);
    }
    // The server takes a default that its column cannot hold, and fails only when it is used.
    connection.query("SAVEPOINT constants").await?;
    for sql in askers.keys() {
        connection.send(sql);
        connection.send("ROLLBACK TO constants");
    }
    let answers = connection.answers().await?;
    connection.query("RELEASE constants").await?;
    let mut constants = Constants::new();
    for (columns, answer) in askers.into_values().zip(answers.into_iter().step_by(2)) {
        let Ok(answer) = answer else { continue };
        let row = answer.last()?;
        for column in columns {
            let constant = Constant { text: row.text(0).to_owned(), findings: Findings::read(row.text(1)) };
            constants.insert((column.table, column.place), constant);
        }
    }
    Ok(constants)
}

/// The columns have their final types by now.
pub fn add(
    tables: &mut Tables,
    columns: &[Attribute],
    constants: &Constants,
    shares_dialect: bool,
    losses: &mut Losses,
) {
    static NULL: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:$|NULL(?:$|::))"));
    for attribute in columns.iter().filter(|column| column.sequence == 0 && !NULL.is_match(&column.default)) {
        let Some((table, column)) = attribute.find_in(tables) else { continue };
        column.default = match (constants.get(&(attribute.table, attribute.place)), &column.type_) {
            (None, type_) => clock(&attribute.default, type_),
            (Some(Constant { text, .. }), Type::Text(_)) => Some(DefaultValue::Text(text.clone())),
            (Some(Constant { findings, .. }), _) if findings.has_misfits && !shares_dialect => None,
            (Some(Constant { text, .. }), Type::Boolean) => Some(DefaultValue::Boolean(text == "t" || text == "1")),
            (Some(Constant { text, .. }), Type::Bytes) => hex::decode(text).ok().map(DefaultValue::Bytes),
            (Some(Constant { text, .. }), _) => Some(DefaultValue::Text(text.clone())),
        };
        if column.default.is_none() && is_constant(&attribute) {
            let original = format!("DEFAULT {}", attribute.default);
            losses.leave("defaults", (table, &column.name), &original, "the column cannot hold it");
        } else if column.default.is_none() {
            column.default_sql = Some(attribute.default.clone());
        }
    }
}

fn clock(sql: &str, type_: &Type) -> Option<DefaultValue> {
    static NOW: LazyLock<Regex> = LazyLock::new(|| {
        let now = r"(?:now|(?:transaction|statement|clock)_timestamp)\(\)|(?:CURRENT_|LOCAL)TIMESTAMP(?:\(\d\))?|pg_systimestamp\(\)|(?i:sysdate)";
        pattern(&format!(r"^\(?(?:{now})(?:\)::(?:date|timestamp(?:\(\d\))? with(?:out)? time zone))?$"))
    });
    // That is how GaussDB writes the standard's words.
    let sql = if sql.starts_with("('now'::text)::") { &sql.replacen("'now'::text", "now()", 1) } else { sql };
    let sql = if sql == "text_date('now'::text)" { "CURRENT_DATE" } else { sql };
    let (is_now, is_today) = (NOW.is_match(sql), sql == "CURRENT_DATE" || sql.ends_with("::date"));
    match type_ {
        _ if !is_now && sql != "CURRENT_DATE" => None,
        Type::Date => Some(DefaultValue::CurrentDate),
        Type::Timestamp(_) if is_today => Some(DefaultValue::CurrentDate),
        Type::Timestamp(_) | Type::Instant(_) if !is_today => Some(DefaultValue::CurrentTimestamp),
        _ => None,
    }
}

/// Takes the sequences that become counters out of `sequences`. The columns of any other keep it in their default.
pub fn add_counters(
    tables: &mut Tables,
    columns: &[Attribute],
    sequences: &mut HashMap<u32, (Sequence, Option<i64>)>,
    losses: &mut Losses,
) {
    let columns: Vec<&Attribute> = columns.iter().filter(|column| column.sequence != 0).collect();
    let mut users = HashMap::<u32, u32>::new();
    columns.iter().for_each(|column| *users.entry(column.sequence).or_default() += 1);
    let mut counted = Vec::new();
    for attribute in columns {
        let Some((table, column)) = attribute.find_in(tables) else { continue };
        let mut lose = |what| losses.add(what, table, &column.name);
        // Elsewhere a counter takes NULL as a request for the next number.
        let can_count = column.type_.is_integer() && !column.is_nullable;
        let Some((sequence, next)) = sequences.get(&attribute.sequence).filter(|(one, _)| can_count && one.step > 0)
        else {
            column.default_sql = Some(attribute.default.clone());
            continue;
        };
        if sequence.step != 1 || sequence.cycles || users[&attribute.sequence] > 1 {
            lose("the steps, cycles and sharing of sequences, so each column counts up by itself");
        }
        if next.is_none() {
            lose("the positions of sequences that the user may not read, so these go on from their highest row");
        }
        column.counter = Some(sequence.next.max(1).cast_unsigned());
        counted.push(attribute.sequence);
    }
    counted.iter().for_each(|oid| drop(sequences.remove(oid)));
}
