//! What happens to a row whose key the target already has.

use drover_common::Params;
use drover_connector_api::sql::Located;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It is a dirty row.
    Insert,
    /// It is skipped, and counted.
    Ignore,
    Replace,
    /// These columns of the old row are changed, or all that are written.
    Update(Option<Located<Vec<String>>>),
}

/// The columns of `update (a, b)`.
pub fn key_columns(text: &str) -> Vec<String> {
    let list = text.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')')).map(|(list, _)| list);
    list.into_iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
}

impl Mode {
    /// As in DataX, the start of the text tells the mode.
    pub fn read(params: &Params, text: Option<&Located<String>>) -> Self {
        params.accept(&["skipNullColumn", "selectedDatabase"]);
        if params.choice("nullMode", &[("writeNull", false), ("skipNull", true)]) == Some(true) {
            params.refuse("nullMode", "skipNull is not supported; Drover writes NULL as NULL");
        }
        let names = params.texts("updateColumn");
        let changed = (!names.is_empty()).then(|| Located { value: names, place: params.place("updateColumn") });
        let text = text.map_or("insert".into(), |text| text.value.to_lowercase());
        match text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
            ["insert", .., "ignore"] => Self::Ignore,
            ["insert"] | ["insert", "low_priority" | "high_priority" | "delayed"] => Self::Insert,
            ["replace", ..] => Self::Replace,
            ["update", ..] | ["on", "duplicate", "key", "update"] => Self::Update(changed),
            _ => {
                params.refuse(
                    "writeMode",
                    format!("{text:?} is not one of insert, insert ignore, replace, update, overwrite, mirror"),
                );
                Self::Insert
            }
        }
    }
}
