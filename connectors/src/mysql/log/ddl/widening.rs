//! Tells a column's new type that keeps all its values from one that may change some.

use crate::mysql::log::definitions::LoggedColumn;

const INTEGERS: [&str; 5] = ["tinyint", "smallint", "mediumint", "int", "bigint"];
const LARGE: [&str; 4] = ["tiny", "", "medium", "long"];

pub fn keeps_values(old: &LoggedColumn, new: &LoggedColumn) -> bool {
    is_alike_but_for_type(old, new) && type_keeps_values(old, new)
}

/// The new length of a `BINARY` that has grown, to which the server fills all its values with zeros.
pub fn padded_length(old: &LoggedColumn, new: &LoggedColumn) -> Option<u32> {
    let are_binary = old.type_name() == "binary" && new.type_name() == "binary";
    new.size(0).filter(|_| are_binary && new.size(0) > old.size(0) && is_alike_but_for_type(old, new))
}

fn is_alike_but_for_type(old: &LoggedColumn, new: &LoggedColumn) -> bool {
    let collation = |column: &LoggedColumn| column.collation.replace("utf8_", "utf8mb3_");
    old.name == new.name
        && collation(old) == collation(new)
        && (new.is_nullable || !old.is_nullable)
        && old.is_counter == new.is_counter
        && !(old.is_generated || new.is_generated)
}

fn type_keeps_values(old: &LoggedColumn, new: &LoggedColumn) -> bool {
    let sizes = |column: &LoggedColumn| [0, 1].map(|place| column.size(place).unwrap_or_default());
    let ([old_size, old_scale], [new_size, new_scale]) = (sizes(old), sizes(new));
    let keeps_sign = old.is_unsigned() || !new.is_unsigned();
    let rank = |column: &LoggedColumn| INTEGERS.iter().position(|name| *name == column.type_name());
    if let (Some(old_rank), Some(new_rank)) = (rank(old), rank(new)) {
        return keeps_sign && new_rank >= old_rank + usize::from(old.is_unsigned() != new.is_unsigned());
    }
    let rank = |column: &LoggedColumn| {
        let name = column.type_name();
        LARGE.iter().position(|size| [format!("{size}text"), format!("{size}blob")].iter().any(|large| large == name))
    };
    match (old.type_name(), new.type_name()) {
        _ if old.is_large() && new.is_large() => rank(new) >= rank(old),
        // No `VARCHAR` has more bytes than a `TEXT`.
        ("char" | "varchar" | "binary" | "varbinary", _) if new.is_large() => rank(new) > Some(0),
        ("char", "char" | "varchar") | ("varchar", "varchar") | ("binary" | "varbinary", "varbinary") => {
            new_size >= old_size
        }
        ("time", "time") | ("datetime", "datetime") | ("timestamp", "timestamp") => new_size >= old_size,
        ("decimal", "decimal") => keeps_sign && new_scale >= old_scale && new_size + old_scale >= old_size + new_scale,
        // One bit is a boolean elsewhere.
        ("bit", "bit") => new_size == old_size || new_size > old_size && old_size > 1,
        ("enum", "enum") | ("set", "set") => new.labels.starts_with(&old.labels),
        ("year", "year") => true,
        (old_name, new_name) => old_name == new_name && keeps_sign && sizes(old) == sizes(new),
    }
}
