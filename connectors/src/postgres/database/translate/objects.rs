//! The views and sequences of another system.

use drover_connector_api::schema::Sequence;
use drover_connector_api::schema::translation::TranslatedView;

use crate::postgres::identifier;

pub fn create_view(TranslatedView { view, query, .. }: &TranslatedView) -> String {
    format!("CREATE VIEW {} AS {query}{}", identifier(&view.name), view.check_option)
}

pub fn create_sequence(Sequence { name, next, step, least, most, cycles, .. }: &Sequence) -> String {
    // One that has given its last number starts over, or else repeats that number once and then ends.
    let start = match ((least..=most).contains(&next), *step > 0) {
        (true, _) => next,
        (false, rises) if rises == *cycles => least,
        (false, _) => most,
    };
    let cycle = if *cycles { " CYCLE" } else { "" };
    format!(
        "CREATE SEQUENCE {} INCREMENT {step} MINVALUE {least} MAXVALUE {most} START {start}{cycle}",
        identifier(name)
    )
}

/// One statement for all, which may need each other. `schema` is quoted.
pub fn drop_all<'a>(kind: &str, schema: &str, names: impl Iterator<Item = &'a String>) -> Option<String> {
    let names: Vec<String> = names.map(|name| format!("{schema}.{}", identifier(name))).collect();
    (!names.is_empty()).then(|| format!("DROP {kind} IF EXISTS {}", names.join(", ")))
}
