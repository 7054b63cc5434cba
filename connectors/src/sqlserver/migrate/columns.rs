//! What another system can make of columns beside their types: defaults, identities and formulas.

use drover_common::Result;
use drover_connector_api::convert::{Number, parse, print};
use drover_connector_api::database::Probe;
use drover_connector_api::migration::Losses;
use drover_connector_api::schema::{Column, DefaultValue, Type};
use drover_connector_api::sql::{Token, TokenKind};

use super::Tables;
use crate::sqlserver::dictionary::ask;
use crate::sqlserver::types::{FINEST, SqlType};
use crate::sqlserver::{SYNTAX, quote};

pub const UNSEEN: &str = "the account may not see it, which takes the right VIEW DEFINITION";

/// The name of a table in the target, and one of its columns, by their ids.
pub fn find<'a>(tables: &'a mut Tables, table: &str, column: &str) -> Option<(&'a str, &'a mut Column)> {
    let (definition, table) = tables.get_mut(table)?;
    let place = definition.columns.iter().position(|own| own.id == column)?;
    Some((&table.schema.name, &mut table.schema.columns[place]))
}

/// No other system has a seventh decimal, so a column in which a row has one becomes text.
pub async fn keep_seventh_decimals(probe: &mut Probe<'_>, tables: &mut Tables, losses: &mut Losses) -> Result<()> {
    for (definition, table) in tables.values_mut() {
        for (own, column) in definition.columns.iter().zip(&mut table.schema.columns) {
            use SqlType::{DateTime2, DateTimeOffset, Time};
            if !matches!(own.type_, Time(FINEST) | DateTime2(FINEST) | DateTimeOffset(FINEST)) {
                continue;
            }
            let is_finer = format!("DATEPART(nanosecond, {}) % 1000 <> 0", quote::name(&own.name));
            column.is_cut_to_microseconds =
                ask::<1>(probe, &format!("SELECT TOP 1 1 FROM {} WHERE {is_finer}", table.from)).await?.is_empty();
            if !column.is_cut_to_microseconds {
                (column.type_, column.is_retyped) = (Type::Text(None), true);
                let what = "times with a seventh decimal, which are copied as text unless --cast rounds them";
                losses.add(what, &table.schema.name, &column.name);
            }
        }
    }
    Ok(())
}

/// `is_same_system` keeps each column's type and collation.
pub async fn add_details(
    probe: &mut Probe<'_>,
    tables: &mut Tables,
    is_same_system: bool,
    losses: &mut Losses,
) -> Result<()> {
    for (definition, table) in tables.values_mut() {
        for (own, column) in definition.columns.iter().zip(&mut table.schema.columns) {
            let lost = match own.type_ {
                SqlType::Variant => "the types of the values of sql_variant, which are copied as text",
                SqlType::Text { .. } if is_same_system && !own.collation.is_empty() => {
                    column.declared += &format!(" COLLATE {}", own.collation);
                    continue;
                }
                _ if is_same_system => continue,
                SqlType::DateTimeOffset(_) => "each value's own offset, though its instant is kept",
                SqlType::Xml => "types that other systems lack, whose values are copied as text",
                SqlType::Clr => "spatial and other CLR types, whose values are copied as SQL Server's bytes",
                _ => continue,
            };
            losses.add(lost, &table.schema.name, &column.name);
        }
    }
    let sql = "SELECT parent_object_id, parent_column_id, definition FROM sys.default_constraints";
    for [table, column, sql] in ask(probe, sql).await? {
        let Some((table, column)) = find(tables, &table, &column) else { continue };
        match bare(&SYNTAX.tokens(&sql)) {
            [] => losses.leave("defaults", (table, &column.name), "", UNSEEN),
            [null] if null.is("null") => {}
            tokens => {
                column.default = default_value(tokens, &column.type_);
                column.default_sql = column.default.is_none().then(|| sql.clone());
            }
        }
    }
    for [table, column, sql] in ask(probe, "SELECT object_id, column_id, definition FROM sys.computed_columns").await? {
        if let Some((_, column)) = find(tables, &table, &column) {
            column.generation = Some(sql).filter(|sql| !sql.is_empty());
        }
    }
    add_identities(probe, tables, losses).await
}

async fn add_identities(probe: &mut Probe<'_>, tables: &mut Tables, losses: &mut Losses) -> Result<()> {
    let sql = "SELECT object_id, column_id, CAST(seed_value AS decimal(38,0)), CAST(increment_value AS decimal(38,0)), \
        CAST(last_value AS decimal(38,0)) FROM sys.identity_columns";
    let mut rows: Vec<[String; 5]> = ask(probe, sql).await?;
    rows.sort();
    for rows in rows.chunk_by(|one, next| one[0] == next[0]) {
        let [table, column, mut numbers @ ..] = rows[0].clone();
        // Babelfish lists a column with the numbers of every identity of its name.
        if let Some((definition, _)) = tables.get(&table).filter(|_| rows.len() > 1) {
            let number = |which| format!("CAST(IDENT_{which}({}) AS decimal(38,0))", quote::text(&definition.sql()));
            let sql = format!("SELECT {}", ["SEED", "INCR", "CURRENT"].map(number).join(", "));
            numbers = ask(probe, &sql).await?.pop().unwrap_or_default();
        }
        let Some((table, column)) = find(tables, &table, &column) else { continue };
        let [seed, step, last] = numbers.map(|number| number.parse::<i128>().ok());
        let (seed, step) = (seed.unwrap_or(1), step.unwrap_or(1));
        let next = last.map_or(seed, |last| last.saturating_add(step));
        column.counter = u64::try_from(next.max(1)).ok().filter(|_| step > 0);
        if step != 1 || next < 1 {
            let why = if step > 0 { "the target counts by 1, from 1 or above" } else { "the target gives no numbers" };
            losses.leave("the steps of identities", (table, &column.name), &format!("IDENTITY({seed},{step})"), why);
        }
    }
    Ok(())
}

/// Without the parentheses that the server puts around a default, and around each number in it.
fn bare<'t, 's>(mut tokens: &'t [Token<'s>]) -> &'t [Token<'s>] {
    while let [open, inner @ .., close] = tokens
        && open.is("(")
        && close.is(")")
        && inner.iter().try_fold(0_usize, depth_after) == Some(0)
    {
        tokens = inner;
    }
    tokens
}

fn depth_after(depth: usize, token: &Token) -> Option<usize> {
    (depth + usize::from(token.is("("))).checked_sub(usize::from(token.is(")")))
}

/// `None` unless it is the clock, or a constant of the column's type.
fn default_value(tokens: &[Token], type_: &Type) -> Option<DefaultValue> {
    let text = match tokens {
        [clock, ..] if tokens.len() <= 3 && clock.is("getdate sysdatetime current_timestamp sysdatetimeoffset") => {
            return match type_ {
                Type::Date => Some(DefaultValue::CurrentDate),
                Type::Timestamp(_) => Some(DefaultValue::CurrentTimestamp),
                Type::Instant(_) if clock.is("sysdatetimeoffset") => Some(DefaultValue::CurrentTimestamp),
                _ => None,
            };
        }
        // Entity Framework writes `CONVERT([bit],(0))`.
        [convert, _, name, comma, value @ .., _] if convert.is("convert") && comma.is(",") => {
            let is_own_type = SqlType::parse(name.text.trim_matches(['[', ']'])).neutral() == *type_;
            return default_value(bare(value), type_).filter(|_| is_own_type);
        }
        [text] | [Token { text: "N", .. }, text] if text.kind == TokenKind::String => {
            text.text.get(1..text.text.len() - 1)?.replace("''", "'")
        }
        [digits] if *type_ == Type::Bytes => {
            return hex::decode(digits.text.strip_prefix("0x")?).ok().map(DefaultValue::Bytes);
        }
        _ => {
            let number: String = tokens.iter().map(|token| token.text).collect();
            Number::scan(number.as_bytes())?;
            // A number is a count of days beside a time, and loses its zeros as text.
            let is_numeric = !matches!(type_, Type::Text(_) | Type::Date | Type::Timestamp(_));
            is_numeric.then(|| number.trim_end_matches('.').to_owned())?
        }
    };
    let bytes = text.as_bytes();
    let fits = match type_ {
        Type::Boolean => return parse::boolean(bytes).map(DefaultValue::Boolean),
        Type::Timestamp(_) => {
            let mut printed = Vec::new();
            print::timestamp(parse::timestamp(bytes)?, &mut printed);
            return String::from_utf8(printed).ok().map(DefaultValue::Text);
        }
        Type::Decimal(_) | Type::Float32 | Type::Float64 => Number::scan(bytes).is_some(),
        Type::Date => text.len() == 10 && parse::date(bytes).is_some(),
        Type::Time(_) => parse::time(bytes).is_some(),
        Type::Uuid => parse::uuid(bytes).is_some(),
        Type::Text(_) | Type::Other => true,
        integer => integer.is_integer() && text.parse::<i64>().is_ok(),
    };
    fits.then_some(DefaultValue::Text(text))
}
