//! The names that MySQL takes.

use std::collections::{HashMap, HashSet};

use drover_common::{Error, Result};
use drover_connector_api::migration::SourceTable;

use crate::mysql::database::target::LONGEST_NAME;

/// The catalog keeps names, labels and comments in three-byte UTF-8.
pub fn is_in_catalog(letter: char) -> bool {
    letter != '\0' && letter.len_utf8() <= 3
}

/// Only the server knows whether it takes `a` and `A` for one table, so such names cannot be settled beforehand.
pub fn check(tables: &[SourceTable], folds_table_names: bool) -> Result<()> {
    let mut seen = HashMap::new();
    let problem = |SourceTable { schema, .. }: &SourceTable| {
        let other = seen.insert(schema.name.to_lowercase(), schema.name.clone()).filter(|_| folds_table_names)?;
        Some(Error::user(format!(
            "the name \"{}\" differs from \"{other}\" only in case, which the target ignores; use --lowercase, \
             which numbers one of them, or leave a table out with --exclude",
            schema.name
        )))
    };
    Error::join(tables.iter().filter_map(problem))
}

/// As much of a name as MySQL takes.
pub fn usable(name: &str) -> String {
    let kept: String = name.chars().filter(|letter| is_in_catalog(*letter)).take(LONGEST_NAME).collect();
    kept.trim_ascii_end().to_owned()
}

/// Those of one table's indexes, in lower case.
pub struct IndexNames(HashSet<String>);

impl IndexNames {
    pub fn new() -> Self {
        Self(HashSet::from([String::new(), "primary".to_owned()]))
    }

    pub fn free(&mut self, wanted: &str) -> String {
        let wanted = usable(wanted);
        let numbered =
            (2_u32..).map(|number| format!("{wanted:.*}_{number}", LONGEST_NAME - 1 - number.to_string().len()));
        let mut candidates = [wanted.clone()].into_iter().chain(numbered);
        candidates.find(|name| self.0.insert(name.to_lowercase())).unwrap_or_default()
    }
}
