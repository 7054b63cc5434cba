//! Resolves a job's names as its sessions would: in their database, through views, keys and triggers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use drover_common::footprint::digest;
use drover_common::{Result, location};
use drover_connector_api::sql::{
    Cascade, Name, NameKind, Resolution, Resolved, Resolver, Syntax, name_parts, reached, tables_read, unquote,
};

use super::quote;
use super::server::Server;
use super::wire::{Client, optional};

const NAMES_PER_QUERY: usize = 200;
/// Containers may share all of these, but not the network address with which a UUID ends.
const IDENTIFYING: [&str; 5] = ["hostname", "port", "datadir", "server_id", "server_uuid"];

/// What to select, and the columns that hold an object's database and name.
type Lookup = [&'static str; 3];
const VIEWS: Lookup = ["VIEW_DEFINITION FROM information_schema.VIEWS WHERE", "TABLE_SCHEMA", "TABLE_NAME"];
const ROUTINES: Lookup =
    ["ROUTINE_DEFINITION FROM information_schema.ROUTINES WHERE", "ROUTINE_SCHEMA", "ROUTINE_NAME"];
const DELETE_TRIGGERS: Lookup = [
    "ACTION_STATEMENT FROM information_schema.TRIGGERS WHERE EVENT_MANIPULATION = 'DELETE' AND",
    "EVENT_OBJECT_SCHEMA",
    "EVENT_OBJECT_TABLE",
];

type Path = Vec<String>;
type Texts = BTreeMap<Path, Vec<String>>;
type Links = BTreeMap<Path, Vec<Path>>;

pub struct Servers<'a>(pub &'a [Arc<Server>]);

#[async_trait]
impl Resolver for Servers<'_> {
    fn syntax(&self) -> Syntax {
        Syntax::Mysql
    }

    async fn resolve(&self, connection: usize, names: &[Name]) -> Result<Resolution> {
        let server = &self.0[connection];
        let mut connection = server.connect().await?;
        let client = &mut connection.client;
        let own = client
            .query("SELECT DATABASE() AS db, RIGHT(UUID(), 12) AS node, @@lower_case_table_names AS folds")
            .await?;
        let listed = format!("SHOW VARIABLES WHERE Variable_name IN ('{}')", IDENTIFYING.join("', '"));
        let variables = client.query(&listed).await?.into_values();
        let instance = digest(variables.chain(own.get(0, "node").map(str::to_owned)));

        let folder =
            Folder { database: own.get(0, "db").unwrap_or_default(), folds_case: own.get(0, "folds") != Some("0") };
        let path = |name: &Name| folder.path(&name.written)[usize::from(name.kind == NameKind::Schema)..].to_vec();
        let paths: Vec<Path> = names.iter().map(path).collect();
        let paths_where = |test: fn(&Name) -> bool| -> Vec<Path> {
            names.iter().zip(&paths).filter(|(name, _)| test(name)).map(|(_, path)| path.clone()).collect()
        };
        let (views, queries) = views(client, &folder, paths_where(|name| name.kind == NameKind::Table)).await?;
        let routines = texts(client, ROUTINES, &paths_where(|name| name.kind == NameKind::Routine)).await?;
        let deleted = paths_where(|name| name.cascade == Cascade::OnDelete);
        let children = cascades(client, &folder, deleted.iter().map(|path| &path[0]).collect()).await?;
        // A cascade fires no trigger.
        let triggers = texts(client, DELETE_TRIGGERS, &deleted).await?;
        let resolved = |(name, path): (&Name, Path)| {
            let own = |texts: &Texts| texts.get(&path).cloned().unwrap_or_default();
            if name.kind == NameKind::Routine {
                return Resolved { code: own(&routines), ..Resolved::default() };
            }
            let bases = reached(&views, &path);
            let code = bases.iter().chain([&path]).filter_map(|view| queries.get(view)).flatten().cloned().collect();
            let (dependents, triggers) = match name.cascade {
                Cascade::OnDelete => (reached(&children, &path), own(&triggers)),
                Cascade::None | Cascade::All => Default::default(),
            };
            Resolved { path, dependents, bases, code, triggers, ..Resolved::default() }
        };
        Ok(Resolution {
            server: location::Server { instance: Some(instance), ..location::Server::at(server.hosts()) },
            database: vec![folder.spelled(folder.database)],
            names: names.iter().zip(paths).map(resolved).collect(),
        })
    }
}

/// Where a session looks for tables.
struct Folder<'a> {
    database: &'a str,
    folds_case: bool,
}

impl Folder<'_> {
    fn spelled(&self, name: &str) -> String {
        if self.folds_case { name.to_lowercase() } else { name.to_owned() }
    }

    /// The database and the table.
    fn path(&self, written: &str) -> Path {
        let mut parts = name_parts(written).unwrap_or_default().into_iter().rev().map(unquote);
        let table = parts.next().unwrap_or_default();
        vec![self.spelled(parts.next().as_deref().unwrap_or(self.database)), self.spelled(&table)]
    }
}

/// The SQL that the server keeps for each of `paths`, as far as the account may see it.
async fn texts(client: &mut Client, [selected, database, name]: Lookup, paths: &[Path]) -> Result<Texts> {
    let mut texts = Texts::new();
    for asked in paths.chunks(NAMES_PER_QUERY) {
        let select = |(place, path): (usize, &Path)| {
            let (own_database, own_name) = (quote::text(&path[0]), quote::text(&path[1]));
            format!("SELECT {place}, {selected} {database} = {own_database} AND {name} = {own_name}")
        };
        let sql = asked.iter().enumerate().map(select).collect::<Vec<_>>().join(" UNION ALL ");
        for row in optional(client.query(&sql).await)?.into_iter().flat_map(|reply| reply.rows) {
            let [Some(place), Some(text)] = &row[..] else { continue };
            let Some(path) = place.parse().ok().and_then(|place: usize| asked.get(place)) else { continue };
            texts.entry(path.clone()).or_default().push(text.clone());
        }
    }
    Ok(texts)
}

/// For each view among and behind `unasked`: the tables that it reads, and its query.
async fn views(client: &mut Client, folder: &Folder<'_>, mut unasked: Vec<Path>) -> Result<(Links, Texts)> {
    let (mut views, mut queries) = (Links::new(), Texts::new());
    while !unasked.is_empty() {
        for (view, query) in texts(client, VIEWS, &std::mem::take(&mut unasked)).await? {
            let mentions = tables_read(&Syntax::Mysql.tokens(&query[0]));
            let read: Vec<Path> = mentions.iter().map(|mention| folder.path(&mention.name)).collect();
            if views.insert(view.clone(), read.clone()).is_none() {
                unasked.extend(read);
            }
            queries.insert(view, query);
        }
    }
    Ok((views, queries))
}

/// For each table in and behind `unasked` databases, those that lose rows with it, as far as the account sees their keys.
async fn cascades(client: &mut Client, folder: &Folder<'_>, unasked: BTreeSet<&String>) -> Result<Links> {
    let (mut children, mut known) = (Links::new(), unasked.into_iter().cloned().collect::<BTreeSet<String>>());
    let mut unasked: Vec<String> = known.iter().cloned().collect();
    while let Some(database) = unasked.pop() {
        let sql = format!(
            "SELECT UNIQUE_CONSTRAINT_SCHEMA, REFERENCED_TABLE_NAME, CONSTRAINT_SCHEMA, TABLE_NAME \
             FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE UNIQUE_CONSTRAINT_SCHEMA = {} AND DELETE_RULE = 'CASCADE'",
            quote::text(&database)
        );
        for row in optional(client.query(&sql).await)?.into_iter().flat_map(|reply| reply.rows) {
            let names: Vec<String> = row.iter().flatten().map(|name| folder.spelled(name)).collect();
            if let [_, _, database, _] = &names[..] {
                children.entry(names[..2].to_vec()).or_default().push(names[2..].to_vec());
                unasked.extend(known.insert(database.clone()).then(|| database.clone()));
            }
        }
    }
    Ok(children)
}
