//! Dynamic data masking and row-level security make a query give other values or fewer rows, and the server does not
//! say so. A job that would read under either is refused, unless its URL allows that.

use std::collections::BTreeSet;

use drover_common::{Error, Result};
use drover_connector_api::database::Probe;
use drover_connector_api::sql::{Cascade, Name, NameKind, Resolved, name_parts, tables_read, unquote};

use super::address::Address;
use super::dictionary::ask;
use super::{SYNTAX, locate, quote};

/// A table that has a filter, or a masked column of one.
struct Concealed {
    /// Its database, schema and name.
    table: Vec<String>,
    column: Option<String>,
}

/// `queries` are all for the server at `addresses`.
pub async fn refuse(probe: &mut Probe<'_>, addresses: &[Address], queries: &[String]) -> Result<()> {
    let names_in = |sql: &String| -> Vec<Name> {
        let written = tables_read(&SYNTAX.tokens(sql)).into_iter().map(|table| table.name);
        let name = |written| Name { written, kind: NameKind::Table, cascade: Cascade::None };
        written.filter(|written| name_parts(written).is_some()).map(name).collect()
    };
    let names: Vec<Vec<Name>> = queries.iter().map(names_in).collect();
    let resolution = locate::resolve(addresses, Probe::new(&mut *probe.session, probe.table), &names.concat()).await?;
    let databases: BTreeSet<&String> = resolution.names.iter().flat_map(paths).map(|path| &path[0]).collect();
    let mut concealed = Vec::new();
    for database in databases {
        concealed.extend(list(probe, addresses, database, *database == resolution.database[0]).await?);
    }

    let (mut resolved, mut problems) = (resolution.names.iter(), BTreeSet::new());
    for (sql, names) in queries.iter().zip(&names) {
        for table in resolved.by_ref().take(names.len()) {
            problems.extend(concealed.iter().filter(|one| one.affects(sql, table)).map(Concealed::problem));
        }
    }
    Error::join(problems.into_iter().map(Error::user))
}

fn paths(table: &Resolved) -> impl Iterator<Item = &Vec<String>> {
    [&table.path].into_iter().chain(&table.bases).filter(|_| !table.is_missing)
}

/// What is concealed from this account in a database, whose name is given in lower case.
async fn list(probe: &mut Probe<'_>, addresses: &[Address], database: &str, is_own: bool) -> Result<Vec<Concealed>> {
    // Both came with SQL Server 2016.
    let sql = format!(
        "SELECT name, OBJECT_ID('sys.masked_columns'), OBJECT_ID('sys.security_predicates') \
         FROM sys.databases WHERE LOWER(name) = {}",
        quote::text(database)
    );
    let [database, masks, predicates] = ask::<3>(probe, &sql).await?.pop().unwrap_or_default();
    let catalog = if is_own { String::new() } else { format!("{}.", quote::name(&database)) };
    let named = |id: &str| {
        format!(
            "JOIN {catalog}sys.objects o ON o.object_id = {id} JOIN {catalog}sys.schemas s ON s.schema_id = o.schema_id"
        )
    };
    let mut concealed = Vec::new();
    if !masks.is_empty() && !addresses.iter().all(|address| address.allows_masking) {
        // Before 2022 UNMASK is a right on a whole database, and the question about a column gives NULL.
        let sql = format!(
            "SELECT s.name, o.name, c.name FROM {catalog}sys.masked_columns c {} WHERE c.is_masked = 1 AND COALESCE(\
             HAS_PERMS_BY_NAME(CONCAT({}, QUOTENAME(s.name), '.', QUOTENAME(o.name)), 'OBJECT', 'UNMASK', c.name, 'COLUMN'), \
             HAS_PERMS_BY_NAME({}, 'DATABASE', 'UNMASK'), 0) = 0",
            named("c.object_id"),
            quote::text(&catalog),
            quote::text(&quote::name(&database))
        );
        for [schema, name, column] in ask(probe, &sql).await? {
            concealed.push(Concealed { table: vec![database.clone(), schema, name], column: Some(column) });
        }
    }
    if !predicates.is_empty() && !addresses.iter().all(|address| address.allows_row_security) {
        // A predicate of type 0 is a filter. The others only refuse writes.
        let sql = format!(
            "SELECT s.name, o.name FROM {catalog}sys.security_predicates f {} \
             JOIN {catalog}sys.security_policies p ON p.object_id = f.object_id \
             WHERE f.predicate_type = 0 AND p.is_enabled = 1",
            named("f.target_object_id")
        );
        for [schema, name] in ask(probe, &sql).await? {
            concealed.push(Concealed { table: vec![database.clone(), schema, name], column: None });
        }
    }
    Ok(concealed)
}

impl Concealed {
    /// Whether it changes what `sql` gets from one of the tables and views that it names.
    fn affects(&self, sql: &str, read: &Resolved) -> bool {
        let folded = |path: &[String]| path.join("\0").to_lowercase();
        let is_selected = |column: &String| {
            let mut views = read.code.iter().filter(|code| !code.is_empty()).peekable();
            // A view may give the column under another name.
            if views.peek().is_some() { views.any(|code| selects(code, column)) } else { selects(sql, column) }
        };
        paths(read).any(|path| folded(path) == folded(&self.table)) && self.column.as_ref().is_none_or(is_selected)
    }

    fn problem(&self) -> String {
        let table = self.table[1..].join(".");
        match &self.column {
            Some(column) => format!(
                "{table}.{column} is masked for this account, which would copy false values. Grant it UNMASK, or leave \
                 the column out. To copy the masked values, put allowMasking=true in the URL"
            ),
            None => format!(
                "a row-level security policy filters {table}. To copy only the rows that it shows this account, put \
                 allowRowSecurity=true in the URL"
            ),
        }
    }
}

/// Whether a query names the column, or has a `*` that may stand for it.
fn selects(sql: &str, column: &str) -> bool {
    let tokens = SYNTAX.tokens(sql);
    tokens.windows(2).any(|pair| pair[0].is("*") && pair[1].is(", from"))
        || tokens.iter().any(|token| unquote(token.text).to_lowercase() == column.to_lowercase())
}
