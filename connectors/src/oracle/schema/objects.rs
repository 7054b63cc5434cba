//! Reads views and sequences for another system, and the text of the programs that none is given.

use std::collections::HashMap;

use drover_common::Result;
use drover_connector_api::migration::{Losses, Patterns};
use drover_connector_api::schema::{Objects, Sequence, View};

use super::columns::{self, OfViews};
use super::dictionary::Dictionary;
use super::{Tables, language};

pub async fn read(
    dictionary: &mut Dictionary<'_>,
    (tables, patterns): (&mut Tables, &Patterns),
    mut of_views: OfViews,
    losses: &mut Losses,
) -> Result<Objects> {
    let is_taken = |owner: &str, name: &str| patterns.take(&[name.to_owned(), format!("{owner}.{name}")]);
    let mut objects = Objects { language: Some(&language::ORACLE), ..Objects::default() };
    let query = "owner, sequence_name, table_name, column_name FROM all_tab_identity_cols";
    let identities = dictionary.rows(query, "owner", "").await?;
    let mut identities: HashMap<_, _> =
        identities.into_iter().map(|[owner, name, table, column]| ((owner, name), (table, column))).collect();
    let query =
        "sequence_owner, sequence_name, cycle_flag, last_number, increment_by, min_value, max_value FROM all_sequences";
    for [owner, name, cycles, numbers @ ..] in dictionary.rows::<7>(query, "sequence_owner", "ORDER BY 1, 2").await? {
        // Oracle's have 28 digits. `last_number` is beyond all that the server has cached.
        let [next, step, least, most] =
            numbers.map(|number| number.parse().unwrap_or(if number.starts_with('-') { i64::MIN } else { i64::MAX }));
        match identities.remove(&(owner.clone(), name.clone())) {
            Some((table, column)) => {
                columns::find(tables, (owner, table), &column)
                    .into_iter()
                    .for_each(|column| column.counter = u64::try_from(next).ok());
            }
            None if is_taken(&owner, &name) => {
                let (source_name, name) = (format!("{owner}.{name}"), dictionary.name_elsewhere(&owner, &name));
                objects.sequences.push(Sequence { name, source_name, next, step, least, most, cycles: cycles == "Y" });
            }
            None => {}
        }
    }
    for [owner, name, query] in
        dictionary.rows("owner, view_name, text FROM all_views", "owner", "ORDER BY 1, 2").await?
    {
        let original = format!("CREATE VIEW {owner}.{name} AS {query}");
        if !is_taken(&owner, &name) {
            continue;
        }
        // Its text names tables as its owner would.
        if owner != dictionary.current_schema {
            losses.leave("views", (&owner, &name), &original, "it is in another schema than the user's own");
            continue;
        }
        let columns = of_views.remove(&(owner, name.clone())).unwrap_or_default();
        objects.views.push(View { source_name: name.clone(), name, columns, query, original, ..View::default() });
    }
    let lines: Vec<[String; 4]> =
        dictionary.rows("owner, type, name, text FROM all_source", "owner", "ORDER BY 1, 2, 3, line").await?;
    for lines in lines.chunk_by(|one, next| one[..3] == next[..3]) {
        let ([owner, kind, name, _], text) = (&lines[0], lines.iter().map(|line| line[3].as_str()).collect::<String>());
        let what = if kind == "TRIGGER" { "triggers" } else { "routines" };
        losses.leave(what, (&format!("{} {owner}", kind.to_lowercase()), name), &text, "programs are not translated");
    }
    Ok(objects)
}
