//! Resolves a job's names. A table lies below its file, among the local disk's other files.

use std::collections::{BTreeMap, HashSet};
use std::path::Component;

use drover_common::Result;
use drover_common::location::Server;
use drover_connector_api::sql::{Cascade, Name, Resolution, Resolved, reached, tables_read};

use super::address::Address;
use super::catalog::Object;
use super::read::File;
use super::{SYNTAX, quote};

/// Each table, and one that loses rows with it.
const CASCADES: &str = "SELECT lower(k.\"table\"), lower(t.name) FROM sqlite_schema t, pragma_foreign_key_list(t.name) k \
    WHERE t.type = 'table' AND k.on_delete = 'CASCADE'";

pub async fn resolve(address: &Address, file: &mut File, names: &[Name]) -> Result<Resolution> {
    let path = address.real_path()?;
    let parts = path.components().filter(|part| !matches!(part, Component::RootDir));
    let database: Vec<String> = parts.map(|part| part.as_os_str().to_string_lossy().into_owned()).collect();
    let objects = Object::all(&mut file.probe()).await?;
    let of_kind = |kind: &'static str| objects.iter().filter(move |object| object.kind == kind);
    let tables = objects.iter().filter(|object| object.kind != "trigger");
    let tables: HashSet<String> = tables.map(|table| table.name.to_ascii_lowercase()).collect();
    let read_by =
        |view: &Object| tables_read(&SYNTAX.tokens(&view.sql)).iter().map(|table| folded(&table.name)).collect();
    let views: BTreeMap<String, Vec<String>> =
        of_kind("view").map(|view| (view.name.to_ascii_lowercase(), read_by(view))).collect();
    let mut children = BTreeMap::<String, Vec<String>>::new();
    if names.iter().any(|name| name.cascade == Cascade::OnDelete) {
        for row in file.probe().rows(CASCADES.to_owned()).await? {
            if let [Some(parent), Some(child)] = &row[..] {
                children.entry(parent.clone()).or_default().push(child.clone());
            }
        }
    }
    let path_of = |name: &String| [&database[..], std::slice::from_ref(name)].concat();
    let resolved = |name: &Name| {
        let table = folded(&name.written);
        let dependents = if name.cascade == Cascade::OnDelete { reached(&children, &table) } else { Vec::new() };
        let is_emptied = |other: &str| dependents.iter().chain([&table]).any(|own| own.eq_ignore_ascii_case(other));
        let triggers = of_kind("trigger").filter(|trigger| is_emptied(&trigger.table) && fires_on_delete(trigger));
        Resolved {
            path: path_of(&table),
            is_missing: !tables.contains(&table),
            dependents: dependents.iter().map(path_of).collect(),
            bases: reached(&views, &table).iter().map(path_of).collect(),
            triggers: triggers.map(|trigger| trigger.sql.clone()).collect(),
            ..Resolved::default()
        }
    };
    let names = names.iter().map(resolved).collect();
    Ok(Resolution { server: Server::default(), database, names })
}

/// SQLite ignores the case of ASCII letters in a name, quoted or not.
fn folded(written: &str) -> String {
    quote::table_name(written).unwrap_or_else(|| written.to_owned()).to_ascii_lowercase()
}

fn fires_on_delete(trigger: &Object) -> bool {
    SYNTAX.tokens(&trigger.sql).iter().take_while(|token| !token.is("on")).any(|token| token.is("delete"))
}
