//! The text of a writer's `writeMode`, and of what its merge refuses.

/// `Update (a, "B")` gives `update`, and the names `a` and `"B"` as they are written.
pub fn split_write_mode(text: &str) -> (String, impl Iterator<Item = &str>) {
    let (verb, key) = text.split_once('(').unwrap_or((text, ""));
    let names = key.trim_end().trim_end_matches(')').split(',').map(str::trim).filter(|name| !name.is_empty());
    (verb.trim().to_lowercase(), names)
}

/// Why a row is dirty that would replace another source row. See `WriterKeys::exact_texts`.
pub fn respelled_key(key: &str) -> String {
    format!(
        "the target's collation takes its ({key}) for that of another row, which is spelt otherwise. Give the column a \
         binary collation, or name it in `key` to let one row replace the other"
    )
}
