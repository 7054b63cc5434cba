//! Names and constants in Transact-SQL.

pub fn name(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

pub fn names(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|one| name(one.as_ref())).collect::<Vec<_>>().join(", ")
}

/// The server drops a backslash together with the line break after it, so such a pair is given one more of each.
pub fn text(text: &str) -> String {
    let escaped = text.replace('\'', "''").replace("\\\n", "\\\\\n\n").replace("\\\r\n", "\\\\\r\n\r\n");
    format!("N'{escaped}'")
}

pub fn bytes(bytes: &[u8]) -> String {
    format!("0x{}", hex::encode(bytes))
}
