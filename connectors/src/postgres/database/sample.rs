//! Finds the entries of a dump that stand for all in a rehearsal. Making a table's files takes most of a rehearsal's
//! time, and most tables ask nothing new of the target.
//!
//! The source has taken every statement. So a target of the same release or a later one refuses a table, a key or an
//! index only for a name that it has, or for something that it lacks: a type, a role, a right, a tablespace. It then
//! lacks that for every line that differs only in the names of tables, columns and keys.

use std::collections::HashSet;
use std::sync::LazyLock;

use drover_common::{Result, pattern};
use regex::Regex;

use super::entries::Entry;
use super::target::column;
use crate::postgres::net::Connection;

/// An entry of any other kind is always rehearsed.
const SAMPLED: [&str; 9] =
    ["TABLE", "SEQUENCE", "SEQUENCE OWNED BY", "DEFAULT", "CONSTRAINT", "FK CONSTRAINT", "INDEX", "COMMENT", "ACL"];

/// Their places. `None` if the target may have other reasons to refuse an entry.
pub async fn sample(
    source: &mut Connection,
    target: &mut Connection,
    entries: &[&Entry],
) -> Result<Option<Vec<usize>>> {
    let release = source.query("SELECT current_setting('server_version_num')::int / 10000").await?.last()?.number(0);
    if !target.is_at_least(release) || !column(target, "SELECT evtname FROM pg_event_trigger").await?.is_empty() {
        return Ok(None);
    }
    let names = "SELECT relname FROM pg_class WHERE oid >= 16384 UNION SELECT typname FROM pg_type WHERE oid >= 16384";
    let taken: HashSet<String> = column(target, names).await?.into_iter().collect();
    let mut seen = HashSet::new();
    let mut is_needed = |entry: &Entry| {
        // That of a key is `schema.table key`.
        let may_clash = entry.name.match_indices(['.', ' ']).any(|(end, _)| taken.contains(&entry.name[end + 1..]));
        let count = seen.len();
        seen.extend(entry.sql.lines().map(|line| (entry.kind.clone(), without_names(line))));
        may_clash || seen.len() > count || !entry.is(&SAMPLED)
    };
    Ok(Some((0..entries.len()).filter(|&place| is_needed(entries[place])).collect()))
}

/// `    id bigint NOT NULL,` becomes `    _ bigint NOT NULL`. A schema's name stays, since rights depend on it. So does
/// all text that is not ASCII, which the target's encoding may lack.
fn without_names(line: &str) -> String {
    static NAMES: LazyLock<Regex> = LazyLock::new(|| {
        let name = r#"(?:[a-z_][a-z0-9_$]*|"[ !#-~]+")"#;
        let list = format!(r"\({name}(?:, {name})*\)");
        // Each has one group, which is what stays.
        let forms = [
            format!("^(    ){name}"),
            format!(r"((?:TABLE|ONLY|ON|SEQUENCE|NAME|BY|COLUMN|INDEX) {name}\.){name}(?:\.{name})?"),
            format!(r"(nextval\('{name}\.){name}"),
            format!(r"(REFERENCES {name}\.){name}{list}"),
            format!("((?:CONSTRAINT|INDEX|COLUMN) ){name}"),
            format!("((?:KEY|UNIQUE|btree) ){list}"),
            "( IS )'[ -~]*';$".to_owned(),
        ];
        pattern(&forms.join("|"))
    });
    NAMES.replace_all(line.trim_end_matches(','), "${1}${2}${3}${4}${5}${6}${7}_").into_owned()
}
