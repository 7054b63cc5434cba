//! What the catalog says of one table's columns.

use drover_common::Result;

use super::Family;
use crate::database::Probe;
use crate::sql::{name_parts, unquote};

#[derive(Clone, Debug, Default)]
pub struct ColumnFacts {
    pub name: String,
    /// Its type in SQL.
    pub declared: String,
    pub is_generated: bool,
    /// Its place in the primary key, or in PostgreSQL in a unique key that stands in for one.
    pub key_place: Option<u32>,
}

impl Family {
    /// Empty if there is no such table. `table` is a name as a job writes it.
    pub async fn columns(self, probe: &mut Probe<'_>, table: &str) -> Result<Vec<ColumnFacts>> {
        let sql = match self {
            Self::Postgres => format!(
                "SELECT attname::text, format_type(atttypid, atttypmod), (to_jsonb(a) ->> 'attgenerated' <> '')::int, \
                   array_position((SELECT (indkey::int2[])[0:array_length(indclass::oid[], 1) - 1] FROM pg_index \
                     WHERE indrelid = attrelid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL \
                     ORDER BY indisprimary DESC, indexrelid LIMIT 1), attnum) \
                 FROM pg_attribute a WHERE attrelid = to_regclass({}) AND attnum > 0 AND NOT attisdropped \
                 ORDER BY attnum",
                self.literal(table)
            ),
            Self::Mysql => {
                let parts = name_parts(table).unwrap_or_default();
                let mut parts = parts.iter().rev().map(|part| self.literal(&unquote(part)));
                let Some(name) = parts.next() else { return Ok(Vec::new()) };
                let schema = parts.next().unwrap_or_else(|| "DATABASE()".to_owned());
                let of_table = format!("TABLE_SCHEMA = {schema} AND TABLE_NAME = {name}");
                format!(
                    "SELECT CAST(COLUMN_NAME AS CHAR), CAST(COLUMN_TYPE AS CHAR), \
                       EXTRA REGEXP 'VIRTUAL|STORED|PERSISTENT|INVISIBLE', \
                       (SELECT SEQ_IN_INDEX FROM information_schema.STATISTICS s \
                        WHERE {of_table} AND INDEX_NAME = 'PRIMARY' AND s.COLUMN_NAME = c.COLUMN_NAME) \
                     FROM information_schema.COLUMNS c WHERE {of_table} ORDER BY ORDINAL_POSITION"
                )
            }
        };
        let column = |row: Vec<Option<String>>| {
            let text = |place: usize| row[place].clone().unwrap_or_default();
            ColumnFacts {
                name: text(0),
                declared: text(1),
                is_generated: text(2) == "1",
                key_place: text(3).parse().ok(),
            }
        };
        Ok(probe.rows(sql).await?.into_iter().map(column).collect())
    }
}

/// The names of the key's columns, in its order.
pub fn key_of(columns: &[ColumnFacts]) -> Vec<&str> {
    let mut key: Vec<_> = columns.iter().filter_map(|column| Some((column.key_place?, column.name.as_str()))).collect();
    key.sort_unstable();
    key.into_iter().map(|(_, name)| name).collect()
}
