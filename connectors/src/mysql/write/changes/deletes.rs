//! Deletes rows by their keys, or by all their values.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use drover_common::Result;
use drover_connector_api::Rejects;
use drover_connector_api::changes::ChangedRows;

use super::literals::{Constants, Literals, Operand, all_equal};
use super::missing_rows;
use crate::mysql::wire::Client;
use crate::mysql::write::Shared;
use crate::mysql::write::column::Kind;
use crate::mysql::write::link::Link;
use crate::mysql::write::table::Table;

/// The server takes longer to plan a longer list than to get another.
const KEYS_AT_ONCE: usize = 2000;
/// A shorter one is not worth a statement of its own.
const SHORTEST_RUN: usize = 200;
const AND: &[u8] = b" AND ";

pub async fn run(
    sink: &Shared,
    link: &mut Link,
    table: &Table,
    has_key: bool,
    rows: ChangedRows,
    rejects: &mut Rejects,
) -> Result<()> {
    let mut literals = Literals::open(sink, link, table, rows).await?;
    while let Some(rows) = literals.next(rejects).await? {
        match has_key {
            true => by_keys(link.client(), table, &literals.columns, &rows).await?,
            false => by_values(link.client(), table, &literals.columns, rows).await?,
        }
    }
    Ok(())
}

/// Returns how many rows met the condition.
async fn delete(client: &mut Client, table: &Table, condition: &[u8]) -> Result<usize> {
    client.send(&[format!("DELETE FROM {} WHERE ", table.name).as_bytes(), condition].concat()).await?;
    Ok(client.reply().await.map_err(|failure| failure.at(&table.name))?.affected as usize)
}

fn list<T: std::borrow::Borrow<[u8]>>(items: impl Iterator<Item = T>) -> Vec<u8> {
    [&b"("[..], &items.collect::<Vec<T>>().join(&b","[..])[..], &b")"[..]].concat()
}

/// Parts keys into long runs of whole numbers, and the rest. The server reads a run in one pass, and a list by a search
/// for each key.
fn runs_of<'a>(columns: &[Operand], keys: &'a [Constants]) -> (Vec<RangeInclusive<i128>>, Vec<&'a Constants>) {
    let is_integer =
        matches!(columns, [only] if matches!(&only.column.kind, Kind::Number(type_) if type_.is_integer()));
    let number = |key: &Constants| -> Option<i128> {
        str::from_utf8(key.first().filter(|_| is_integer)?.as_ref()?).ok()?.parse().ok()
    };
    let mut numbered: Vec<(Option<i128>, &Constants)> = keys.iter().map(|key| (number(key), key)).collect();
    numbered.sort_by_key(|(number, _)| *number);
    let (mut runs, mut rest) = (Vec::new(), Vec::new());
    for run in numbered.chunk_by(|(one, _), (next, _)| one.is_some_and(|one| Some(one + 1) == *next)) {
        match run {
            [(Some(first), _), .., (Some(last), _)] if run.len() >= SHORTEST_RUN => runs.push(*first..=*last),
            _ => rest.extend(run.iter().map(|(_, key)| *key)),
        }
    }
    (runs, rest)
}

/// Conditions that together pick the rows with these keys, each with its number of rows.
pub fn key_conditions(columns: &[Operand], keys: &[Constants]) -> Vec<(Vec<u8>, usize)> {
    let (runs, keys) = runs_of(columns, keys);
    let between = |run: RangeInclusive<i128>| {
        (format!("{} BETWEEN {} AND {}", columns[0].name(), run.start(), run.end()).into_bytes(), run.count())
    };
    let listed = |keys: &[&Constants]| {
        let condition = match columns {
            [only] => [
                format!("{} IN ", only.name()).into_bytes(),
                list(keys.iter().copied().flatten().flatten().map(Vec::as_slice)),
            ]
            .concat(),
            // A list of rows would be compared without regard to the columns' character sets.
            _ => keys.iter().map(|key| all_equal(columns, key)).collect::<Vec<_>>().join(&b" OR "[..]),
        };
        (condition, keys.len())
    };
    runs.into_iter().map(between).chain(keys.chunks(KEYS_AT_ONCE).map(listed)).collect()
}

async fn by_keys(client: &mut Client, table: &Table, columns: &[Operand], keys: &[Constants]) -> Result<()> {
    for (condition, count) in key_conditions(columns, keys) {
        if delete(client, table, &condition).await? != count {
            return Err(missing_rows(table));
        }
    }
    Ok(())
}

/// Each statement reads the whole table, so one takes many rows. If that removes more than it should, some of them have
/// equals that must stay. It is then undone, and its halves are tried, down to single rows with a `LIMIT`.
async fn by_values(client: &mut Client, table: &Table, columns: &[Operand], rows: Vec<Constants>) -> Result<()> {
    let mut counts: BTreeMap<Constants, usize> = BTreeMap::new();
    rows.into_iter().for_each(|row| *counts.entry(row).or_default() += 1);
    let counts: Vec<(Constants, usize)> = counts.into_iter().collect();
    let mut lists = vec![&counts[..]];
    while let Some(rows) = lists.pop() {
        let (condition, wanted) = (any_of(columns, rows), rows.iter().map(|(_, count)| count).sum::<usize>());
        if rows.len() == 1 {
            if delete(client, table, &[condition, format!(" LIMIT {wanted}").into_bytes()].concat()).await? != wanted {
                return Err(missing_rows(table));
            }
            continue;
        }
        client.execute("SAVEPOINT drover").await?;
        if delete(client, table, &[condition, format!(" LIMIT {}", wanted + 1).into_bytes()].concat()).await? != wanted
        {
            client.execute("ROLLBACK TO SAVEPOINT drover").await?;
            lists.extend(rows.chunks(rows.len().div_ceil(2)));
        }
    }
    Ok(())
}

/// The server searches a list of rows quickly, but finds no NULL in it. So there is a list for each pattern of NULLs.
fn any_of(columns: &[Operand], rows: &[(Constants, usize)]) -> Vec<u8> {
    let mut by_nulls: BTreeMap<Vec<bool>, Vec<&Constants>> = BTreeMap::new();
    for (row, _) in rows {
        by_nulls.entry(row.iter().map(Option::is_none).collect()).or_default().push(row);
    }
    let values = |row: &Constants| -> Vec<Vec<u8>> {
        columns.iter().zip(row).filter_map(|(column, value)| Some(column.exact(value.as_ref()?))).collect()
    };
    let condition = |(nulls, rows): (Vec<bool>, Vec<&Constants>)| {
        let those = |wanted: bool| columns.iter().zip(&nulls).filter(move |(_, is_null)| **is_null == wanted);
        let mut terms: Vec<Vec<u8>> =
            those(true).map(|(column, _)| format!("{} IS NULL", column.name()).into()).collect();
        let names: Vec<Vec<u8>> = those(false).map(|(column, _)| column.exact(column.name().as_bytes())).collect();
        match rows[..] {
            [row] => terms.extend(names.into_iter().zip(values(row)).map(|(name, value)| [name, value].join(&b'='))),
            _ => {
                let rows = list(rows.iter().map(|row| list(values(row).into_iter())));
                terms.push([list(names.into_iter()), rows].join(&b" IN "[..]));
            }
        }
        terms.join(AND)
    };
    by_nulls.into_iter().map(condition).collect::<Vec<_>>().join(&b" OR "[..])
}
