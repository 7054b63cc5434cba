//! Lets the rows decide where a type may hold what other systems lack, such as `infinity` or `NaN`.

use drover_common::Result;
use drover_connector_api::migration::Losses;
use drover_connector_api::schema::{TableSchema, Type};

use super::Tables;
use super::columns::Attribute;
use super::defaults::Constants;
use crate::postgres::identifier;
use crate::postgres::net::Connection;

/// The precisions that a numeric without one may get. The first is quicker to copy.
const PRECISIONS: [u32; 2] = [38, MOST_DIGITS];
/// What a fixed-size decimal, or a number in a document, can have elsewhere.
const MOST_DIGITS: u32 = 65;
const MOST_DECIMALS: u32 = 30;
const DEEPEST_DOCUMENT: u32 = 100;

/// What some values of one column are like.
#[derive(Clone, Copy, Default)]
pub struct Findings {
    /// One of them is no value of the column's usual type elsewhere.
    pub has_misfits: bool,
    /// The most digits before and after the point. Only for a numeric without a usable size, and if there is a value.
    digits: Option<(u32, u32)>,
    longest: Option<u32>,
    has_trailing_spaces: bool,
}

impl Findings {
    /// An aggregate over `value` for [`Self::read`], or `None` if there is nothing to find.
    pub fn question(connection: &Connection, column: &Attribute, value: &str, is_in_key: bool) -> Option<String> {
        let (number, is_unsized) = (format!("{value}::numeric"), is_unsized(&column.usual));
        let is_text = matches!(column.usual, Type::Text(_) | Type::Json | Type::Other);
        // Unlike a cast, `concat` keeps the padding of a char.
        let length = if is_text { format!("length(concat({value}))") } else { format!("length({value})") };
        let aggregates = [
            misfit(connection, &column.usual, value).map(|condition| format!("bool_or({condition})")),
            is_unsized.then(|| format!("length(trunc(max(abs({number})))::text)")),
            is_unsized.then(|| format!("max({})", scale(connection, &number))),
            (is_in_key && (is_text || column.usual == Type::Bytes)).then(|| format!("coalesce(max({length}), 0)")),
            (is_in_key && is_text).then(|| format!("bool_or(right(concat({value}), 1) = ' ' COLLATE \"C\")")),
        ];
        aggregates.iter().any(Option::is_some).then(|| {
            let aggregates = aggregates.map(|sql| sql.unwrap_or_else(|| "NULL".to_owned()));
            format!("format('%s,%s,%s,%s,%s', {})", aggregates.join(", "))
        })
    }

    pub fn read(answer: &str) -> Self {
        let part = |place| answer.split(',').nth(place).unwrap_or_default();
        let number = |place| part(place).parse().ok();
        Self {
            has_misfits: part(0) == "t",
            digits: number(1).zip(number(2)),
            longest: number(3),
            has_trailing_spaces: part(4) == "t",
        }
    }
}

fn scale(connection: &Connection, number: &str) -> String {
    match connection.is_at_least(10) {
        true => format!("scale({number})"),
        false => format!("coalesce(length(split_part({number}::text, '.', 2)), 0)"),
    }
}

fn is_unsized(type_: &Type) -> bool {
    matches!(*type_, Type::Decimal(size) if size.is_none_or(|(all, decimals)| all > MOST_DIGITS || decimals > MOST_DECIMALS))
}

/// The condition that a value meets if other systems' nearest type lacks it.
fn misfit(connection: &Connection, type_: &Type, value: &str) -> Option<String> {
    let outside = |zone| format!("{value} NOT BETWEEN '0001-01-01 00:00{zone}' AND '9999-12-31 23:59:59.999999{zone}'");
    Some(match type_ {
        Type::Date | Type::Timestamp(_) => outside(""),
        Type::Instant(_) => outside("+00"),
        Type::Time(_) => format!("{value} = '24:00'"),
        Type::Float32 | Type::Float64 => format!("abs({value}) >= 'Infinity'"),
        // NaN and the infinities have no scale.
        Type::Decimal(_) if connection.is_at_least(10) => {
            format!("{value} IS NOT NULL AND scale({value}::numeric) IS NULL")
        }
        Type::Decimal(_) => format!("{value}::numeric = 'NaN'"),
        Type::Json => {
            let is_deep = match connection.is_at_least(12) {
                true => format!("jsonb_path_exists({value}, 'strict $.**{{{DEEPEST_DOCUMENT}}}')"),
                false => {
                    format!("length({value}::text) - length(translate({value}::text, '[{{', '')) >= {DEEPEST_DOCUMENT}")
                }
            };
            format!("{is_deep} OR {value}::text ~ '(^|[[ ])-?([0-9]+[.])?[0-9]{{{}}}'", MOST_DECIMALS + 1)
        }
        _ => return None,
    })
}

/// One scan of a table answers for all its columns. A numeric gets room for its default too.
pub async fn choose_types(
    connection: &mut Connection,
    tables: &mut Tables,
    columns: &[Attribute],
    defaults: &Constants,
    losses: &mut Losses,
) -> Result<()> {
    let mut asked = Vec::new();
    for columns in columns.chunk_by(|one, next| one.table == next.table) {
        let table = &tables[&columns[0].table];
        let ask = |column: &Attribute| {
            Findings::question(connection, column, &identifier(&column.name), is_in_key(&table.schema, &column.name))
        };
        let (columns, questions): (Vec<_>, Vec<_>) = columns.iter().filter_map(|one| Some((one, ask(one)?))).unzip();
        if !questions.is_empty() {
            connection.send(&format!("SELECT {} FROM {}", questions.join(", "), table.from));
            asked.push((table.name.clone(), columns));
        }
    }
    for ((name, columns), answer) in asked.into_iter().zip(connection.answers().await?) {
        let answer = answer.map_err(|fault| fault.at(format!("looking at the values of {name}")))?;
        for (place, attribute) in columns.into_iter().enumerate() {
            let found = Findings::read(answer.last()?.text(place));
            let Some((table, column)) = attribute.find_in(tables) else { continue };
            (column.longest, column.has_trailing_spaces) = (found.longest, found.has_trailing_spaces);
            let default = defaults.get(&(attribute.table, attribute.place)).and_then(|default| default.findings.digits);
            let chosen = match &attribute.usual {
                _ if found.has_misfits => None,
                usual if is_unsized(usual) => decimal_for(found.digits, default),
                _ => continue,
            };
            let what = match chosen {
                Some(_) => "numerics of any size, which get the decimals that their rows have",
                None => "types of which a row holds what other systems lack, so the values are copied as text",
            };
            losses.add(what, table, &column.name);
            column.is_retyped = chosen.is_none();
            column.type_ = chosen.unwrap_or(Type::Text(None));
        }
    }
    Ok(())
}

/// Whether an index must hold its values whole.
fn is_in_key(table: &TableSchema, column: &String) -> bool {
    let mut unique = table.indexes.iter().filter(|index| index.is_unique).flat_map(|index| &index.parts);
    table.key.contains(column)
        || unique.any(|part| part.column == *column)
        || table.foreign_keys.iter().any(|key| key.columns.contains(column))
}

fn decimal_for(rows: Option<(u32, u32)>, default: Option<(u32, u32)>) -> Option<Type> {
    let Some((whole, decimals)) = rows else { return Some(Type::Decimal(Some((MOST_DIGITS, MOST_DECIMALS)))) };
    let default = default.unwrap_or_default();
    let (whole, decimals) = (whole.max(default.0), decimals.max(default.1));
    let precision = PRECISIONS.into_iter().find(|precision| whole + decimals <= *precision)?;
    (decimals <= MOST_DECIMALS).then_some(Type::Decimal(Some((precision, decimals))))
}
