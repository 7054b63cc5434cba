//! Staging tables, which are merged into their targets in one transaction.

use async_trait::async_trait;
use drover_common::work::{Attempt, Receipt};
use drover_common::{Error, Result, failpoint};
use drover_connector_api::Gate;
use drover_connector_api::database::Probe;
use drover_connector_api::staging::{
    Checks, Columns, Merge, MergeSyntax, Queries, Reference, Setup, Staged, StagedTable, Staging,
};

use super::SqliteSink;
use super::commits::{Commit, Transaction};
use crate::sqlite::catalog::{Definition, cells};
use crate::sqlite::connection::Purpose;
use crate::sqlite::read::{Depth, File};
use crate::sqlite::{quote, values};

const SYNTAX: MergeSyntax = MergeSyntax {
    quote: quote::name,
    delete_joined: |table, other, condition| {
        format!("DELETE FROM {table} WHERE EXISTS (SELECT 1 FROM {other} WHERE {condition})")
    },
    update_joined: |table, other, values, condition| {
        let values: Vec<String> = values.iter().map(|(column, value)| format!("{column} = {value}")).collect();
        format!("UPDATE OR ABORT {table} SET {} FROM {other} WHERE {condition}", values.join(", "))
    },
    // A list, since SQLite limits how deep a chain of OR may be.
    any_differs: |pairs| {
        let differs = |(old, new): &(String, String)| {
            format!("{old} IS NOT {new} COLLATE BINARY OR typeof({old}) <> typeof({new})")
        };
        format!("1 IN ({})", pairs.iter().map(differs).collect::<Vec<_>>().join(", "))
    },
};

#[async_trait]
impl Queries for File {
    async fn first_row(&mut self, sql: &str) -> Result<Option<Vec<String>>> {
        let sql = sql.to_owned();
        let row = self.connection.call(move |sqlite| {
            let mut statement = sqlite.prepare(&sql)?;
            let (width, mut rows) = (statement.column_count(), statement.raw_query());
            let Some(row) = rows.next()? else { return Ok(None) };
            let cells = (0..width).map(|at| row.get_ref(at).map(|value| values::show(value).unwrap_or_default()));
            Ok(Some(cells.collect::<rusqlite::Result<Vec<String>>>()?))
        });
        row.await
    }
}

#[async_trait]
impl Staging for SqliteSink {
    /// As Arrow batches, values lose the types that each has of its own.
    fn takes_differences(&self) -> bool {
        false
    }

    async fn prepare(&self, connection: usize, tables: &mut [StagedTable]) -> Result<Vec<Setup>> {
        let mut file = self.0.inspect(connection).await?;
        let (probe, mut setups) = (&mut file.probe(), Vec::new());
        let references = references(probe).await?;
        let ours = probe
            .column("SELECT name FROM sqlite_schema WHERE type = 'table' AND name LIKE 'drover%'".to_owned())
            .await?;
        for table in tables {
            let definition = Definition::read(probe, &table.name).await?.filter(|definition| definition.is_stored);
            let definition = definition.ok_or_else(|| Error::user(format!("{} is no plain table", table.name)))?;
            table.place(&definition.name, quote::name);
            let unique =
                definition.indexes.iter().filter(|index| index.is_unique && index.is_plain && !index.is_primary);
            let unique = unique.map(|index| index.parts.iter().map(|part| part.column.clone()).collect());
            table.choose_key([definition.key()].into_iter().filter(|key| !key.is_empty()).chain(unique).collect())?;
            table.choose_resets(&references, |name| {
                let column = definition.column(name).filter(|column| !definition.is_rowid(column))?;
                column
                    .default
                    .as_ref()
                    .map(|sql| format!("({sql})"))
                    .or((!column.is_not_null).then(|| "NULL".to_owned()))
            });
            let drop = |name: &String| format!("DROP TABLE IF EXISTS {name}");
            let leftovers = ours.iter().filter(|name| table.is_leftover(name)).map(|name| drop(&quote::name(name)));
            setups.push(Setup {
                create: leftovers.chain(plain_tables(table, &definition, &references)).collect(),
                drop: vec![drop(&table.rows), drop(&table.stale)],
                is_referenced: references.iter().any(|reference| reference.parent.table == table.target),
                ..Setup::default()
            });
        }
        Ok(setups)
    }

    async fn apply(&self, attempt: &Attempt, staged: &Staged, _: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        let mut file =
            File::open(&self.0.keys.connections[staged.connection].value, Purpose::Write, Depth::Sample).await?;
        // They are checked beforehand, so that the order of the rows does not matter.
        file.connection.execute("PRAGMA foreign_keys = OFF").await?;
        let transaction = Transaction::begin(&file.connection, attempt).await?;
        let references = references(&mut file.probe()).await?;
        let (mut checks, mut changed) = (Checks { syntax: &SYNTAX, session: &mut file }, Vec::new());
        for table in &staged.tables {
            if checks.size(table).await? {
                checks.keys(table).await?;
                changed.push(table);
            }
        }
        for reference in references.iter().filter(|reference| changed.iter().any(|table| reference.touches(table))) {
            checks.reference(reference, &changed).await?;
        }
        for table in changed {
            for sql in (Merge { syntax: &SYNTAX, table, may_reinsert: true }).statements() {
                // A table's own ON CONFLICT clause would drop rows unseen.
                let sql =
                    sql.strip_prefix("INSERT ").map_or_else(|| sql.clone(), |rest| format!("INSERT OR ABORT {rest}"));
                file.connection
                    .execute(sql)
                    .await
                    .map_err(|error| error.context(format!("nothing was changed in {}", table.name)))?;
            }
        }
        gate.pass(Commit { connection: staged.connection, may_be_partial: false }.receipt()?).await?;
        failpoint::reach("before-swap-commit");
        transaction.commit(&file.connection).await
    }
}

/// They have the target's unique keys, so a row that repeats one is dirty, and an index for each join of the merge.
fn plain_tables(table: &StagedTable, definition: &Definition, references: &[Reference]) -> Vec<String> {
    let column = |name: &String| {
        let Some(column) = definition.column(name) else { return quote::name(name) };
        let is_required = (column.is_not_null || definition.is_rowid(column)) && !column.is_generated;
        format!("{} {} {}", quote::name(name), column.declared, if is_required { "NOT NULL" } else { "" })
    };
    let unique = |key: &Vec<String>| format!("UNIQUE ({})", quote::names(key));
    let keys = [&table.key].into_iter().chain(&table.other_keys).filter(|key| !key.is_empty());
    let create = |name: &str, parts: Vec<String>| format!("CREATE TABLE {name} ({})", parts.join(", "));
    let mut statements = vec![create(&table.rows, table.loaded().map(column).chain(keys.map(unique)).collect())];
    statements.extend(
        table
            .has_stale()
            .then(|| create(&table.stale, table.key.iter().map(column).chain([unique(&table.key)]).collect())),
    );
    for (number, columns) in table.lookups(references).into_iter().enumerate() {
        let name = quote::name(&format!("{}_{number}", table.rows.trim_matches('"')));
        statements.push(format!("CREATE INDEX {name} ON {} ({})", table.rows, quote::names(columns)));
    }
    statements
}

/// All foreign keys of the file, with each name as its table spells it.
async fn references(probe: &mut Probe<'_>) -> Result<Vec<Reference>> {
    const ALL: &str = "SELECT c.name, k.id, k.\"from\", p.name, t.name \
        FROM sqlite_schema c, pragma_foreign_key_list(c.name) k \
        JOIN sqlite_schema p ON p.type = 'table' AND p.name = k.\"table\" COLLATE NOCASE \
        JOIN pragma_table_info(p.name) t ON iif(k.\"to\" IS NULL, t.pk = k.seq + 1, t.name = k.\"to\" COLLATE NOCASE) \
        WHERE c.type = 'table' ORDER BY c.name, k.id, k.seq";
    let rows: Vec<[String; 5]> = probe.rows(ALL.to_owned()).await?.iter().map(cells).collect();
    let reference = |rows: &[[String; 5]]| {
        let end = |table: usize, column: usize| Columns {
            table: quote::name(&rows[0][table]),
            columns: rows.iter().map(|row| row[column].clone()).collect(),
        };
        Reference { name: "a foreign key".to_owned(), child: end(0, 2), parent: end(3, 4), acts: true }
    };
    Ok(rows.chunk_by(|one, next| one[..2] == next[..2]).map(reference).collect())
}
