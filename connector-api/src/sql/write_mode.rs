//! The text of a writer's `writeMode`.

/// `Update (a, "B")` gives `update`, and the names `a` and `"B"` as they are written.
pub fn split_write_mode(text: &str) -> (String, impl Iterator<Item = &str>) {
    let (verb, key) = text.split_once('(').unwrap_or((text, ""));
    let names = key.trim_end().trim_end_matches(')').split(',').map(str::trim).filter(|name| !name.is_empty());
    (verb.trim().to_lowercase(), names)
}
