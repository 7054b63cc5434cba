//! Resolves a job's names.

use std::collections::{BTreeMap, BTreeSet};

use drover_common::Result;
use drover_common::location::Server;
use drover_connector_api::sql::{Name, NameKind, Resolution, Resolved, reached, tables_read};

use super::SYNTAX;
use super::link::Link;
use super::quote::{self, TableName};
use super::types::split_at_commas;

/// A query's text is limited to 256 KiB.
const NAMES_PER_QUERY: usize = 500;

/// A database, and a table in it.
type Path = Vec<String>;

pub async fn resolve(link: &Link, names: &[Name]) -> Result<Resolution> {
    let database = &link.server.database;
    let path = |name: &Name| match name.kind {
        NameKind::Table => path_of(&name.written, database),
        NameKind::Schema | NameKind::Routine => vec![quote::unquote(&name.written)],
    };
    // Each table that exists, with those that it takes its rows from.
    let (mut sources, mut asked) = (BTreeMap::<Path, Vec<Path>>::new(), BTreeSet::new());
    let mut pending: Vec<Path> = names.iter().map(path).collect();
    while !pending.is_empty() {
        pending.retain(|path| path.len() == 2 && asked.insert(path.clone()));
        for some in std::mem::take(&mut pending).chunks(NAMES_PER_QUERY) {
            let list = |part: usize| some.iter().map(|path| quote::text(&path[part])).collect::<Vec<_>>().join(", ");
            let sql = format!(
                "SELECT database, name, as_select, engine_full FROM system.tables WHERE database IN ({}) AND name IN ({})",
                list(0),
                list(1)
            );
            for [database, table, query, engine] in link.rows(&sql).await? {
                let mentions = tables_read(&SYNTAX.tokens(&query));
                let read = mentions.iter().map(|mention| path_of(&mention.name, &database));
                let read: Vec<Path> = read.chain(table_behind(&engine)).collect();
                pending.extend(read.iter().cloned());
                sources.insert(vec![database, table], read);
            }
        }
    }
    let resolved = |name: &Name| {
        let path = path(name);
        let is_missing = name.kind == NameKind::Table && !sources.contains_key(&path);
        Resolved { bases: reached(&sources, &path), is_missing, path, ..Resolved::default() }
    };
    let server = Server { instance: Some(link.server.id.clone()), ..Server::at(&link.address.hosts) };
    Ok(Resolution { server, database: vec![database.clone()], names: names.iter().map(resolved).collect() })
}

fn path_of(written: &str, usual_database: &str) -> Path {
    let name = TableName::parse(written).unwrap_or_else(|| TableName { database: None, table: written.to_owned() });
    vec![name.database.unwrap_or_else(|| usual_database.to_owned()), name.table]
}

/// That of `Distributed('cluster', 'database', 'table')` or of `Buffer('database', 'table', …)`.
fn table_behind(engine: &str) -> Option<Path> {
    let tokens = SYNTAX.tokens(engine);
    let first = ["Buffer", "Distributed"].iter().position(|name| tokens.first().is_some_and(|word| word.is(name)))?;
    let arguments = split_at_commas(tokens.get(2..)?);
    Some(arguments.get(first..first + 2)?.iter().map(|argument| quote::unquote(argument[0].text)).collect())
}
