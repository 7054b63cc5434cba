//! Resolves a job's names.
//!
//! Only an administrator may ask for a cluster's id. So each table is known by what any account sees of it: when it was
//! made, and the id of its first partition, which a restored copy does not share.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use drover_common::Result;
use drover_common::location::Server;
use drover_connector_api::database::tables::cells;
use drover_connector_api::sql::{
    Name, NameKind, Resolution, Resolved, Syntax, name_parts, reached, tables_read, unquote,
};

use super::address::Address;
use super::{literal, quote, split_name};
use crate::mysql::wire::{Client, optional};

/// What Doris and StarRocks call the catalog of their own tables.
const OWN_CATALOGS: [&str; 2] = ["internal", "default_catalog"];

/// A database, and a table in it.
type Path = Vec<String>;

struct Session {
    client: Client,
    /// By database and name: the type of each table, and when it was made.
    listed: BTreeMap<String, BTreeMap<String, [String; 2]>>,
    asked: BTreeSet<Path>,
    /// The tables that each view reads.
    links: BTreeMap<Path, Vec<Path>>,
    instances: BTreeMap<Path, String>,
}

pub async fn resolve(address: &Address, mut client: Client, names: &[Name]) -> Result<Resolution> {
    // The two ends of a job may show times in different zones.
    client.execute("SET time_zone = '+00:00'").await?;
    let (listed, asked, links, instances) = Default::default();
    let mut session = Session { client, listed, asked, links, instances };
    let (own, mut resolved) = (address.sql.database.clone().unwrap_or_default(), Vec::new());
    for name in names {
        resolved.push(session.resolve(name, &own).await?);
    }
    Ok(Resolution { server: Server::at(&address.sql.hosts), database: vec![own], names: resolved })
}

impl Session {
    async fn resolve(&mut self, name: &Name, usual_database: &str) -> Result<Resolved> {
        let (database, last) = split_name(&name.written);
        let mut resolved = Resolved::default();
        if name.kind == NameKind::Schema {
            let tables = self.tables_in(&last).await?.keys();
            resolved.dependents = tables.map(|table| vec![last.clone(), table.clone()]).collect();
            resolved.path = vec![last];
        } else {
            resolved.path = vec![database.unwrap_or_else(|| usual_database.to_owned()), last];
        }
        let table = match own_table(&name.written, usual_database).filter(|_| name.kind == NameKind::Table) {
            Some(table) => Some(self.as_listed(table).await?),
            None => None,
        };
        self.ask_about(table.iter().chain(&resolved.dependents).cloned().collect()).await?;
        if let Some(table) = table {
            resolved.bases = reached(&self.links, &table);
            resolved.bases.extend((table != resolved.path).then_some(table));
        }
        let paths = [&resolved.path].into_iter().chain(&resolved.dependents).chain(&resolved.bases);
        resolved.instances = paths.filter_map(|path| Some((path.clone(), self.instances.get(path)?.clone()))).collect();
        Ok(resolved)
    }

    async fn tables_in(&mut self, database: &str) -> Result<&BTreeMap<String, [String; 2]>> {
        Ok(match self.listed.entry(database.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let sql = format!(
                    "SELECT TABLE_NAME, TABLE_TYPE, CREATE_TIME FROM information_schema.tables WHERE TABLE_SCHEMA = {}",
                    literal(database)
                );
                let rows = self.client.query(&sql).await?.rows;
                place.insert(rows.iter().map(cells::<3>).map(|[name, kind, made]| (name, [kind, made])).collect())
            }
        })
    }

    /// A cluster may be set to ignore the case of tables' names.
    async fn as_listed(&mut self, mut path: Path) -> Result<Path> {
        let tables = self.tables_in(&path[0]).await?;
        if !tables.contains_key(&path[1])
            && let Some(listed) = tables.keys().find(|name| name.eq_ignore_ascii_case(&path[1]))
        {
            path[1].clone_from(listed);
        }
        Ok(path)
    }

    /// Learns of these tables, and of those behind the views among them.
    async fn ask_about(&mut self, mut pending: Vec<Path>) -> Result<()> {
        while let Some(path) = pending.pop() {
            let (database, table) = (&path[0], &path[1]);
            let found = self.tables_in(database).await?.get(table).cloned();
            let Some([kind, made]) = found.filter(|_| self.asked.insert(path.clone())) else { continue };
            if kind == "VIEW" {
                let sql = format!(
                    "SELECT VIEW_DEFINITION FROM information_schema.views WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {}",
                    literal(database),
                    literal(table)
                );
                let query: String = self.client.query(&sql).await?.value().unwrap_or_default();
                let mentions = tables_read(&Syntax::Mysql.tokens(&query));
                let read: Vec<Path> = mentions.iter().filter_map(|table| own_table(&table.name, database)).collect();
                pending.extend(read.iter().cloned());
                self.links.insert(path, read);
                continue;
            }
            let sql = format!("SHOW PARTITIONS FROM {}.{} ORDER BY PartitionId LIMIT 1", quote(database), quote(table));
            // It is refused for a table whose rows lie in another system.
            let partitions = optional(self.client.query(&sql).await)?;
            if let Some(first) = partitions.as_ref().and_then(|reply| reply.get(0, "PartitionId")) {
                self.instances.insert(path, format!("{made} {first}"));
            }
        }
        Ok(())
    }
}

/// `None` for a table of another catalog, such as Hive's.
fn own_table(written: &str, usual_database: &str) -> Option<Path> {
    let mut parts: Path = name_parts(written)?.into_iter().map(unquote).collect();
    match parts.len() {
        1 => parts.insert(0, usual_database.to_owned()),
        3 if OWN_CATALOGS.contains(&parts[0].as_str()) => drop(parts.remove(0)),
        _ => {}
    }
    (parts.len() == 2).then_some(parts)
}
