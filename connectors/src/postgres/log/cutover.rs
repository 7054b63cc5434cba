//! What a cutover asks of the source: who still writes, and how far its sequences have come.

use std::collections::BTreeSet;

use drover_common::Result;
use drover_connector_api::changes::Counter;

use super::routing::Router;
use super::site::Site;
use super::tables::Tables;
use crate::postgres::database::oid_array;
use crate::postgres::net::{Connection, Record};

const SEQUENCES_PER_QUERY: usize = 200;

pub async fn open_writers(site: &Site, connection: &mut Connection, tables: &Tables) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT coalesce('session ' || pid, 'a prepared transaction') || ' has written to ' || min(relation::regclass::text) \
           || ', and has not committed' FROM pg_locks \
         WHERE locktype = 'relation' AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND relation = ANY ({}) \
           AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) GROUP BY pid",
        oid_array(tables.keys())
    );
    Ok(site.read(connection, &sql).await?.rows.iter().map(|row| row.text(0).to_owned()).collect())
}

/// Between two servers of PostgreSQL, the plan itself sets the sequences that were there at the start.
pub async fn counters(
    site: &Site,
    connection: &mut Connection,
    router: &Router,
    (at_start, first_sequences): (&Tables, Option<&BTreeSet<u32>>),
) -> Result<Vec<Counter>> {
    let Router { tables, scope, .. } = router;
    let sql = format!(
        "SELECT DISTINCT attrelid, attnum, attname, seqrelid::regclass, seqincrement, seqrelid FROM ( \
           SELECT refobjid, refobjsubid, objid FROM pg_depend \
           WHERE classid = 'pg_class'::regclass AND refclassid = classid AND deptype IN ('a', 'i') \
           UNION ALL SELECT adrelid, adnum, refobjid FROM pg_attrdef d JOIN pg_depend ON classid = d.tableoid AND objid = d.oid \
         ) AS fed(relation, number, sequence) JOIN pg_sequence ON seqrelid = sequence \
         JOIN pg_attribute ON attrelid = relation AND attnum = number \
         WHERE seqincrement > 0 AND atttypid = ANY ('{{int2,int4,int8}}'::regtype[]) AND attrelid = ANY ({})",
        oid_array(tables.iter().filter(|(_, table)| !table.is_partition()).map(|(oid, _)| oid))
    );
    let is_planned = |row: &Record| {
        scope.is_same_system
            && first_sequences.is_none_or(|known| known.contains(&row.number(5)))
            && at_start.get(&row.number(0)).is_some_and(|table| table.column(row.number(1)).is_some())
    };
    let mut fed = site.read(connection, &sql).await?.rows;
    fed.retain(|row| !is_planned(row));
    let mut counters = Vec::new();
    for fed in fed.chunks(SEQUENCES_PER_QUERY) {
        let next = |row: &Record| {
            format!("SELECT last_value::numeric + is_called::int * {}::numeric FROM {};", row.text(4), row.text(3))
        };
        let values = site.read(connection, &fed.iter().map(next).collect::<String>()).await?.rows;
        for (row, value) in fed.iter().zip(values) {
            let table = &tables[&row.number(0)];
            counters.push(Counter {
                table: table.source_table(),
                column: row.text(2).to_owned(),
                next: value.number(0),
            });
        }
    }
    Ok(counters)
}
