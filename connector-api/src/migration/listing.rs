//! Lists the tables of a database by one query.

use std::collections::BTreeSet;

use drover_common::{Error, Result};

use super::{Patterns, SourceTable, TableList};
use crate::database::tables::cells;
use crate::database::{Access, Probe};
use crate::schema::TableSchema;

/// Those that the patterns take, with their names and nothing else.
pub async fn list_tables(source: &Access, list: TableList, patterns: &Patterns) -> Result<Vec<SourceTable>> {
    let mut session = source.source()?.session(&[]).await?;
    let rows = Probe::new(session.as_mut(), 0).rows(list.tables.to_owned()).await?;
    let (mut names, mut tables) = (BTreeSet::new(), Vec::new());
    for row in &rows {
        let [schema, table, only] = cells(row);
        let sql = format!("{}.{}", source.database.quote(&schema), source.database.quote(&table));
        let known_as = [format!("{schema}.{table}"), table];
        if patterns.take(&known_as) {
            let ([name, bare], from) = (known_as.clone(), format!("{only} {sql}").trim_start().to_owned());
            let schema = TableSchema { name: bare, ..TableSchema::default() };
            tables.push(SourceTable { name, sql, from, schema, ..SourceTable::default() });
        }
        names.extend(known_as);
    }
    patterns.check(names.iter())?;
    if tables.is_empty() {
        return Err(Error::user("the source has no table that the user may read and the patterns take"));
    }
    Ok(tables)
}
