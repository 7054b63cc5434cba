//! Reads views and sequences for another system, and the text of the programs that none is given.

use std::sync::LazyLock;

use drover_common::Result;
use drover_connector_api::migration::Losses;
use drover_connector_api::schema::{Objects, Sequence, View};

use super::{clauses, language};
use crate::mysql::database::programs::{self, Kind, Listed};
use crate::mysql::database::shown::Unquoted;
use crate::mysql::database::{Catalog, rows, value};
use crate::mysql::quote;
use crate::mysql::wire::optional;

pub async fn read(source: &mut Catalog, losses: &mut Losses) -> Result<Objects> {
    let language = language::of(source).await?;
    let mut objects = Objects { language: Some(language), ..Objects::default() };
    let mut listed = programs::list(&mut source.connection).await?;
    listed.retain(|one| match one.kind {
        Kind::View => source.others.contains(&one.describe()),
        Kind::Trigger => source.tables.contains_key(&one.table),
        _ => true,
    });
    for one in listed {
        let (what, name) = match one.kind {
            Kind::View => ("views", one.name.clone()),
            _ => ("triggers, routines and events", one.describe()),
        };
        let mut leave = |sql: &str, why| losses.leave(what, (&name, ""), sql, why);
        match definition(source, &one).await? {
            None => leave("", "the source's user may not see its definition, which for a view needs SHOW VIEW"),
            Some(sql) if one.kind != Kind::View => leave(&sql, "programs are not translated"),
            Some(sql) if clauses::is_garbled(&sql) => leave(&sql, clauses::GARBLED),
            Some(sql) => objects.views.push(view(&name, sql)),
        }
        source.carried.extend([one.describe()]);
    }
    let database = value(&mut source.connection, "SELECT DATABASE()").await?;
    for name in std::mem::take(&mut source.sequences) {
        let columns =
            "next_not_cached_value, IF(increment = 0, 1, increment), minimum_value, maximum_value, cycle_option";
        for row in rows(&mut source.connection, &format!("SELECT {columns} FROM {}", quote::name(&name))).await? {
            let [next, step, least, most, cycles] = [0, 1, 2, 3, 4].map(|place| row.number(place).unwrap_or(i64::MAX));
            let source_name = format!("{database}.{name}");
            objects.sequences.push(Sequence {
                name: name.clone(),
                source_name,
                next,
                step,
                least,
                most,
                cycles: cycles == 1,
            });
        }
    }
    Ok(objects)
}

fn view(name: &str, original: String) -> View {
    static START: LazyLock<Unquoted> = LazyLock::new(|| Unquoted::new(" AS "));
    let query = START.find(&original).and_then(|found| found.get(1)).map_or("", |start| &original[start.end()..]);
    let options = [" WITH CASCADED CHECK OPTION", " WITH LOCAL CHECK OPTION"];
    let check_option = options.into_iter().find(|option| query.ends_with(option)).unwrap_or_default();
    View {
        name: name.to_owned(),
        source_name: name.to_owned(),
        query: query[..query.len() - check_option.len()].to_owned(),
        check_option: check_option.to_owned(),
        original,
        ..View::default()
    }
}

async fn definition(source: &mut Catalog, listed: &Listed) -> Result<Option<String>> {
    let described = listed.describe();
    let sql = format!(
        "SHOW CREATE {}{}",
        described.strip_suffix(&listed.name).unwrap_or_default(),
        quote::name(&listed.name)
    );
    let reply = optional(source.connection.client.query(&sql).await)?;
    let columns =
        ["View", "Procedure", "Function", "Event", "Package", "Package Body"].map(|kind| format!("Create {kind}"));
    let mut columns = columns.iter().map(String::as_str).chain(["SQL Original Statement"]);
    Ok(reply.and_then(|reply| columns.find_map(|column| reply.get(0, column).map(str::to_owned))))
}
