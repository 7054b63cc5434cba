//! Resolves a job's names. A table's path is its database, its schema and its name.

use std::collections::BTreeMap;

use drover_common::Result;
use drover_common::location::Server;
use drover_connector_api::database::Probe;
use drover_connector_api::sql::{
    Cascade, Name, NameKind, Resolution, Resolved, name_parts, reached, tables_read, unquote,
};

use super::address::Address;
use super::dictionary::{OBJECTS, ask, catalog_of};
use super::{SYNTAX, quote};

/// SQL Server nests views no deeper.
const DEEPEST_VIEW: usize = 32;

struct Session<'a> {
    probe: Probe<'a>,
    database: String,
    schema: String,
    heeds_case: bool,
}

/// What a name stands for.
struct Object {
    id: String,
    path: Vec<String>,
    /// The definition of a view or a routine, if the account may see it.
    code: String,
    /// As written: the tables that a view reads, or what a synonym stands for.
    bases: Vec<String>,
}

pub async fn resolve(addresses: &[Address], mut probe: Probe<'_>, names: &[Name]) -> Result<Resolution> {
    // Clones of a machine have one name, but each server makes its `tempdb` when it starts.
    let sql = "SELECT name, SCHEMA_NAME(), collation_name, @@SERVERNAME, \
        (SELECT create_date FROM sys.databases WHERE name = 'tempdb') FROM sys.databases WHERE name = DB_NAME()";
    let [database, schema, collation, server, started] = ask::<5>(&mut probe, sql).await?.pop().unwrap_or_default();
    let heeds_case = !collation.to_uppercase().contains("_CI");
    let mut session = Session { probe, database, schema, heeds_case };
    let mut resolved = Vec::new();
    for name in names {
        resolved.push(session.resolve(name).await?);
    }
    let instance = (!server.is_empty()).then(|| format!("{server} {started}"));
    Ok(Resolution {
        server: Server { instance, ..Server::at(addresses) },
        database: session.path(&[]),
        names: resolved,
    })
}

impl Session<'_> {
    /// A database's name is taken in any case. `parts` lie in the session's own, unless there are three.
    fn path(&self, parts: &[String]) -> Vec<String> {
        let (database, rest) =
            if let [database, _, _] = parts { (database, &parts[1..]) } else { (&self.database, parts) };
        let folded = |part: &String| if self.heeds_case { part.clone() } else { part.to_lowercase() };
        [database.to_lowercase()].into_iter().chain(rest.iter().map(folded)).collect()
    }

    async fn resolve(&mut self, name: &Name) -> Result<Resolved> {
        let mut parts: Vec<String> = name_parts(&name.written).unwrap_or_default().into_iter().map(unquote).collect();
        if name.kind == NameKind::Schema {
            return Ok(Resolved { path: self.path(&parts), ..Resolved::default() });
        }
        let Some(object) = self.find(&name.written).await? else {
            if parts.len() == 1 {
                parts.insert(0, self.schema.clone());
            }
            return Ok(Resolved { path: self.path(&parts), is_missing: true, ..Resolved::default() });
        };
        let mut resolved = Resolved { path: object.path, code: vec![object.code], ..Resolved::default() };
        let mut pending = object.bases;
        for _ in 0..DEEPEST_VIEW {
            for written in std::mem::take(&mut pending) {
                if let Some(base) = self.find(&written).await?.filter(|base| !resolved.bases.contains(&base.path)) {
                    resolved.bases.push(base.path);
                    resolved.code.push(base.code);
                    pending.extend(base.bases);
                }
            }
        }
        if name.cascade == Cascade::OnDelete && catalog_of(&name.written).is_some_and(|catalog| catalog.is_empty()) {
            self.add_cascades(&object.id, &mut resolved).await?;
        }
        Ok(resolved)
    }

    async fn find(&mut self, written: &str) -> Result<Option<Object>> {
        let Some(catalog) = catalog_of(written) else { return Ok(None) };
        let sql = format!(
            "SELECT o.object_id, s.name, o.name, o.type, m.definition, y.base_object_name \
             FROM {catalog}sys.objects o JOIN {catalog}sys.schemas s ON s.schema_id = o.schema_id \
             LEFT JOIN {catalog}sys.sql_modules m ON m.object_id = o.object_id \
             LEFT JOIN {catalog}sys.synonyms y ON y.object_id = o.object_id WHERE o.object_id = OBJECT_ID({})",
            quote::text(written)
        );
        let found = match ask(&mut self.probe, &sql).await {
            // What looks like another database's name may be a column's, in a call such as `t.place.STAsText()`.
            Err(error) if !error.is_retryable() && !catalog.is_empty() => None,
            rows => rows?.pop(),
        };
        let Some([id, schema, name, kind, code, base]) = found else { return Ok(None) };
        let bases = match kind.trim() {
            "V" => tables_read(&SYNTAX.tokens(&code)).into_iter().map(|table| table.name).collect(),
            "SN" => vec![base],
            _ => Vec::new(),
        };
        let database = catalog.strip_suffix('.').map_or_else(|| self.database.clone(), unquote);
        Ok(Some(Object { id, path: self.path(&[database, schema, name]), code, bases }))
    }

    /// Adds the tables that lose rows with this one, and the triggers that fire then.
    async fn add_cascades(&mut self, id: &String, resolved: &mut Resolved) -> Result<()> {
        let sql = format!(
            "SELECT k.referenced_object_id, o.object_id, s.name, o.name FROM {OBJECTS} \
             JOIN sys.foreign_keys k ON k.parent_object_id = o.object_id WHERE k.delete_referential_action = 1"
        );
        let (mut children, mut paths) = (BTreeMap::<String, Vec<String>>::new(), BTreeMap::new());
        for [parent, child, schema, name] in ask(&mut self.probe, &sql).await? {
            paths.insert(child.clone(), self.path(&[schema, name]));
            children.entry(parent).or_default().push(child);
        }
        let mut ids = reached(&children, id);
        resolved.dependents = ids.iter().filter_map(|child| paths.remove(child)).collect();
        ids.push(id.clone());
        let sql = format!(
            "SELECT m.definition FROM sys.objects o JOIN sys.sql_modules m ON m.object_id = o.object_id \
             WHERE o.type = 'TR' AND o.parent_object_id IN ({})",
            ids.join(", ")
        );
        let fires_on_delete = |code: &String| {
            SYNTAX.tokens(code).iter().take_while(|token| !token.is("as")).any(|token| token.is("delete"))
        };
        let triggers = ask(&mut self.probe, &sql).await?.into_iter().map(|[code]| code);
        resolved.triggers = triggers.filter(fires_on_delete).collect();
        Ok(())
    }
}
