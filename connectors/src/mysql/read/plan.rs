//! Cuts tables into ranges of a key.

use drover_common::work::{Spec, Split};
use drover_common::{Error, Result};
use drover_connector_api::sql::{Input, KeyRange, ReaderKeys, Relation, Size, SplitKey, Splitting, Syntax, unquote};
use drover_connector_api::{Plan, PlanRequest};
use mysql_common::constants::{ColumnFlags, ColumnType};

use super::boundaries::{Index, Key, estimate};
use super::{Shared, SplitSpec};
use crate::mysql::address::Address;
use crate::mysql::catalog::estimated_size;
use crate::mysql::quote;
use crate::mysql::server::Connection;
use crate::mysql::wire::{Client, Column, optional};

/// With more tables than this, the report does not tell of each.
const MOST_TABLES_NOTED: usize = 10;

/// How one table is read.
struct Cut {
    /// The label and condition of each split.
    parts: Vec<(String, Option<String>)>,
    rows: u64,
    rows_stay_put: bool,
    note: String,
}

pub(super) async fn plan(source: &Shared, request: &PlanRequest<'_>) -> Result<Plan> {
    let (mut plan, mut kept) = (Plan { rows_stay_put: true, ..Plan::default() }, None);
    for (table, input) in source.keys.inputs.iter().enumerate() {
        let mut connection = source.servers[input.connection].reuse(&mut kept).await?;
        let cut = cut(&source.keys, input, request, &mut connection).await;
        let cut = cut.map_err(|error| error.context(format!("splitting {}", input.name)))?;
        let estimated_rows = cut.rows / cut.parts.len() as u64;
        for (label, condition) in cut.parts {
            plan.splits.push(Split { table, label, estimated_rows, spec: Spec::new(&SplitSpec { condition })? });
        }
        plan.rows_stay_put &= cut.rows_stay_put;
        plan.notes.extend((source.keys.inputs.len() <= MOST_TABLES_NOTED).then_some(cut.note));
        kept = Some(connection);
    }
    Ok(plan)
}

/// Refuses a `splitPk` that cannot be used, while the target is still untouched.
pub async fn check_key(keys: &ReaderKeys<Address>, input: &Input, client: &mut Client) -> Result<()> {
    if let (SplitKey::Column(key), Relation::Table(table)) = (&keys.split_key.value, &input.relation) {
        describe_key(client, table, key).await.map_err(|error| error.context(&keys.split_key.place))?;
    }
    Ok(())
}

/// The key as SQL, and its type.
async fn describe_key(client: &mut Client, table: &str, written: &str) -> Result<(String, Column)> {
    let sql = quote::written_name(written).unwrap_or_else(|| format!("({written})"));
    // In a filter too, where an aggregate is an error.
    let column = client.describe(&format!("SELECT {sql} FROM {table}\nWHERE {sql} IS NULL")).await?.pop();
    let unordered = [ColumnType::MYSQL_TYPE_JSON, ColumnType::MYSQL_TYPE_GEOMETRY, ColumnType::MYSQL_TYPE_VECTOR];
    let column = column.filter(|column| !unordered.contains(&column.column_type()));
    Ok((sql, column.ok_or_else(|| Error::user(format!("{written} has no order; choose a number, text or date")))?))
}

async fn cut(
    keys: &ReaderKeys<Address>,
    input: &Input,
    request: &PlanRequest<'_>,
    connection: &mut Connection,
) -> Result<Cut> {
    let whole = |rows, why: &str| Cut {
        parts: vec![(input.name.clone(), None)],
        rows,
        rows_stay_put: true,
        note: format!("{} is read as one split, since {why}", input.name),
    };
    let Relation::Table(table) = &input.relation else { return Ok(whole(0, "it is a query")) };
    let client = &mut connection.client;
    let stored_size = stored_size(client, table).await?;
    let stored_rows = stored_size.unwrap_or_default().rows;
    let written = match keys.splitting(input, request, false) {
        Splitting::Whole(why) => return Ok(whole(stored_rows, why)),
        Splitting::OnKey(key) => Some(key),
        Splitting::Free => None,
    };
    if stored_size.is_none()
        && let Some(why) = why_view_is_unsteady(client, table).await?
    {
        return Ok(whole(0, why));
    }
    let indexes = Index::all_of(client, table).await?;
    let Some(written) = written.or_else(|| indexes.first().map(|index| quote::name(&index.column))) else {
        return Ok(whole(stored_rows, "it has no index to split on"));
    };
    let (sql, column) = describe_key(client, table, &written).await?;
    let size = match stored_size {
        Some(size) => size,
        None => {
            let rows = client.query(&keys.select_from("COUNT(*)", table, None)).await?.value().unwrap_or_default();
            estimated_size(rows, 0)
        }
    };
    let index = indexes.iter().find(|index| quote::name(&index.column).eq_ignore_ascii_case(&sql));
    let nullable = !column.flags().contains(ColumnFlags::NOT_NULL_FLAG);
    let key = Key::new(keys, table, sql, column, index);
    let (boundaries, rows) = key.boundaries(connection, size, request.channels).await?;
    if boundaries.is_empty() {
        return Ok(whole(rows, "it has few rows, or few values of its key"));
    }
    let name = unquote(&written);
    let ranges = KeyRange::cover(boundaries, nullable);
    let scans = if key.is_indexed() { "" } else { ", which no index serves, so each split scans the table" };
    Ok(Cut {
        parts: ranges.iter().map(|range| (range.label(&input.name, &name), range.condition(&key.sql))).collect(),
        rows,
        rows_stay_put: index.is_some_and(Index::is_primary),
        note: format!("{} is read as {} splits on {name}{scans}", input.name, ranges.len()),
    })
}

/// Only an account with `SHOW VIEW` sees a view's SQL.
async fn why_view_is_unsteady(client: &mut Client, view: &str) -> Result<Option<&'static str>> {
    let shown = optional(client.query(&format!("SHOW CREATE VIEW {view}")).await)?.unwrap_or_default();
    let query = shown.get(0, "Create View").and_then(|definition| definition.split_once("` AS "));
    Ok(query.and_then(|(_, query)| Syntax::Mysql.why_unsteady(&format!("({query})"))))
}

/// `None` for a view or a subquery.
async fn stored_size(client: &mut Client, table: &str) -> Result<Option<Size>> {
    let Some((schema, name)) = quote::schema_and_name(table) else { return Ok(None) };
    let name = quote::text(&name);
    let sql = format!(
        "SELECT DATA_LENGTH FROM information_schema.TABLES \
         WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {name} AND TABLE_TYPE <> 'VIEW'"
    );
    let Some(bytes) = optional(client.query(&sql).await)?.and_then(|reply| reply.value::<u64>()) else {
        return Ok(None);
    };
    let rows = estimate(client, &format!("SELECT 1 FROM {table}")).await?;
    Ok(rows.map(|rows| estimated_size(rows, bytes)))
}
