//! What the names that a job writes stand for.

use std::collections::BTreeMap;

use drover_common::Result;
use drover_connector_api::database::tables::cells;
use drover_connector_api::database::{Database, Probe};
use drover_connector_api::sql::name_parts;

use super::abilities::OracleSql;

/// Oracle takes lists of up to 1,000.
const NAMES_PER_QUERY: usize = 500;

/// The name of an object's owner and its own, as the dictionary has them.
pub type Stored = [String; 2];

pub async fn current_schema(probe: &mut Probe<'_>) -> Result<String> {
    Ok(probe.value("SELECT SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') FROM dual".to_owned()).await?.unwrap_or_default())
}

/// `None` for what is no name in this database.
pub fn stored(written: &str, current_schema: &str) -> Option<Stored> {
    match name_parts(written)?[..] {
        [name] => Some([current_schema.to_owned(), OracleSql.column_name(name)]),
        [owner, name] => Some([owner, name].map(|part| OracleSql.column_name(part))),
        _ => None,
    }
}

/// The rows of a query about some objects, by the object. NULL is empty.
///
/// The query has `{names}` where their list belongs, and gives an object's two names before its `N` other columns.
pub async fn rows_about<const N: usize>(
    probe: &mut Probe<'_>,
    objects: &[Stored],
    query: &str,
) -> Result<BTreeMap<Stored, Vec<[String; N]>>> {
    let pair = |[owner, name]: &Stored| format!("({}, {})", OracleSql.literal(owner), OracleSql.literal(name));
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for objects in objects.chunks(NAMES_PER_QUERY) {
        let list = objects.iter().map(pair).collect::<Vec<_>>().join(", ");
        for mut row in probe.rows(query.replace("{names}", &format!("({list})"))).await? {
            let rest = row.split_off(2);
            found.entry(cells(&row)).or_default().push(cells(&rest));
        }
    }
    Ok(found)
}

/// What those of the names that are synonyms stand for. A public one counts unless the current schema has its name.
pub async fn synonyms(probe: &mut Probe<'_>, names: &[Stored]) -> Result<BTreeMap<Stored, Vec<Stored>>> {
    const OWN: &str = "SELECT owner, synonym_name, table_owner, table_name FROM all_synonyms \
        WHERE db_link IS NULL AND (owner, synonym_name) IN {names}";
    const EXISTING: &str = "SELECT owner, object_name FROM all_objects \
        WHERE object_type IN ('TABLE', 'VIEW', 'SYNONYM') AND (owner, object_name) IN {names}";
    let existing = rows_about::<0>(probe, names, EXISTING).await?;
    let meant =
        |name: &Stored| if existing.contains_key(name) { name.clone() } else { ["PUBLIC".into(), name[1].clone()] };
    let found = rows_about(probe, &names.iter().map(meant).collect::<Vec<_>>(), OWN).await?;
    Ok(names.iter().filter_map(|name| Some((name.clone(), found.get(&meant(name))?.clone()))).collect())
}
