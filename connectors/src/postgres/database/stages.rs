//! Spreads a dump's entries over stages, so that what may run at the same time does.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use drover_common::work::{Stage, StageKind};
use drover_common::{Result, pattern};
use drover_connector_api::database::Script;
use drover_connector_api::migration::{BUNDLE_BYTES, SourceTable, bundles};
use regex::Regex;

use super::catalog::Catalog;
use super::entries::Entry;
use super::target::STATEMENTS_PER_STEP;

/// The kinds for which a dump lists all that they need, and that lock nothing else for long.
const INDEPENDENT: [&str; 5] = ["TABLE", "SEQUENCE", "SEQUENCE OWNED BY", "DEFAULT", "COMMENT"];
/// From the first of these on, entries might hinder checking and analysing the rows, or need that done.
const LATE: [&str; 6] = ["ROW SECURITY", "POLICY", "ACL", "DEFAULT ACL", "EVENT TRIGGER", "MATERIALIZED VIEW DATA"];
/// A longer statement has a step of its own.
const BYTES_PER_STEP: usize = 256 * 1024;

fn script(statements: Vec<String>) -> Script {
    Script { is_qualified: true, ..Script::new(statements.into_iter().filter(|sql| !sql.is_empty()).collect()) }
}

/// Statements that run in order.
#[derive(Default)]
struct Chunk {
    statements: Vec<String>,
    bytes: usize,
}

impl Chunk {
    /// `slack` is how many times its usual number of statements it may have.
    fn has_room(&self, sql: &str, slack: usize) -> bool {
        self.statements.len() < slack * STATEMENTS_PER_STEP && self.bytes + sql.len() <= BYTES_PER_STEP
    }

    fn push(&mut self, sql: &str) {
        self.bytes += sql.len();
        self.statements.push(sql.to_owned());
    }
}

fn series(kind: StageKind, statements: impl Iterator<Item = String>) -> Result<Vec<Stage>> {
    let mut chunks = Vec::<Chunk>::new();
    for sql in statements {
        if !chunks.last().is_some_and(|chunk| chunk.has_room(&sql, 2)) {
            chunks.push(Chunk::default());
        }
        if let Some(chunk) = chunks.last_mut() {
            chunk.push(&sql);
        }
    }
    Script::series(kind, chunks.into_iter().map(|chunk| script(chunk.statements)))
}

/// Keeps the dump's order, but for independent entries: those go beside each other, each with what it needs.
pub fn create(entries: &[Entry]) -> Result<Vec<Stage>> {
    let mut stages = Vec::<Vec<Chunk>>::new();
    // Of the last stage: where each entry went, and whether all of them are independent.
    let (mut homes, mut is_open) = (HashMap::<u32, usize>::new(), true);
    for entry in entries {
        let chunks = stages.last().map_or(&[][..], Vec::as_slice);
        let mut needed: Vec<usize> = entry.needs.iter().filter_map(|id| homes.get(id).copied()).collect();
        needed.sort_unstable();
        needed.dedup();
        let is_independent = entry.is(&INDEPENDENT);
        let with_room = |place: usize, slack| chunks.get(place)?.has_room(&entry.sql, slack).then_some(place);
        let home = match needed[..] {
            _ if !(is_open && is_independent) => with_room(0, 1).filter(|_| chunks.len() == 1),
            [] if !chunks.is_empty() => with_room(chunks.len() - 1, 1).or(Some(chunks.len())),
            [home] => with_room(home, 3),
            _ => None,
        };
        if home.is_none() {
            stages.push(Vec::new());
            (homes, is_open) = (HashMap::new(), true);
        }
        let (last, home) = (stages.len() - 1, home.unwrap_or(0));
        if home == stages[last].len() {
            stages[last].push(Chunk::default());
        }
        stages[last][home].push(&entry.sql);
        homes.insert(entry.id, home);
        is_open &= is_independent;
    }
    let stage =
        |chunks: Vec<Chunk>| Script::stage(StageKind::Create, chunks.into_iter().map(|chunk| script(chunk.statements)));
    stages.into_iter().filter_map(|chunks| stage(chunks).transpose()).collect()
}

/// Builds indexes in parallel, adds the rest in order, and then analyses tables and checks foreign keys in parallel.
pub fn finish(
    pre: &[Entry],
    post: Vec<Entry>,
    grants: Vec<Entry>,
    catalog: &Catalog,
    tables: &BTreeMap<u32, SourceTable>,
) -> Result<Vec<Stage>> {
    let stored = pre.iter().filter(|entry| entry.kind == "TABLE" && tables.contains_key(&entry.address.1));
    let stored: HashMap<u32, u32> = stored.map(|entry| (entry.id, entry.address.1)).collect();
    let by_name: HashMap<&str, u32> = tables.iter().map(|(oid, table)| (table.sql.as_str(), *oid)).collect();
    let is_large = |oid: &u32| tables[oid].size.bytes > BUNDLE_BYTES;
    let (mut indexes, mut keys) = (BTreeMap::<u32, Vec<String>>::new(), BTreeMap::<u32, Vec<String>>::new());
    let mut checks: BTreeMap<u32, Vec<String>> =
        tables.iter().map(|(oid, table)| (*oid, vec![format!("ANALYZE {}", table.sql)])).collect();
    let (mut of_parents, mut early, mut late) = (Vec::new(), Vec::new(), Vec::new());
    for entry in post {
        let table = entry.needs.iter().find_map(|id| stored.get(id));
        let foreign_key = unchecked(&entry).and_then(|(table, add, check)| Some((by_name.get(table)?, add, check)));
        match (entry.kind.as_str(), table, foreign_key) {
            ("INDEX", Some(oid), _) => indexes.entry(*oid).or_default().push(entry.sql),
            ("CONSTRAINT", Some(oid), _) => keys.entry(*oid).or_default().push(entry.sql),
            _ if !late.is_empty() || entry.is(&LATE) => late.push(entry.sql),
            ("INDEX" | "CONSTRAINT" | "INDEX ATTACH", ..) if early.is_empty() => of_parents.push(entry.sql),
            (_, _, Some((oid, add, check))) if is_large(oid) => {
                early.push(add);
                checks.entry(*oid).or_default().push(check);
            }
            _ => early.push(entry.sql),
        }
    }

    // A key locks its whole table, and indexes do not hinder each other. So keys go first, and small tables between.
    let mut large_indexes = Vec::new();
    for (oid, statements) in indexes {
        match is_large(&oid) {
            true => large_indexes.extend(statements.into_iter().map(|sql| (oid, vec![sql]))),
            false => keys.entry(oid).or_default().extend(statements),
        }
    }
    let scripts = |work: Vec<(u32, Vec<String>)>| {
        let bundles = bundles(work, |(oid, _)| tables[oid].size.bytes).into_iter();
        bundles.map(|bundle| script(bundle.into_iter().flat_map(|(_, statements)| statements).collect()))
    };
    let mut stages = Vec::from_iter(Script::stage(
        StageKind::Indexes,
        scripts(keys.into_iter().collect()).chain(scripts(large_indexes)),
    )?);
    // A follower may hold the foreign keys back, and a partition that comes meanwhile must find its parent's indexes.
    stages.extend(series(StageKind::Constraints, of_parents.into_iter())?);
    stages.extend(series(StageKind::Constraints, early.into_iter())?);
    stages.extend(Script::stage(StageKind::Statistics, scripts(checks.into_iter().collect()))?);
    let roots = catalog.taken.values().filter(|table| table.is_partitioned && table.parent == 0);
    stages.extend(Script::stage(
        StageKind::Statistics,
        roots.map(|table| script(vec![format!("ANALYZE {}", table.sql)])),
    )?);
    stages.extend(series(StageKind::Finish, grants.into_iter().map(|grant| grant.sql).chain(late))?);
    Ok(stages)
}

/// A foreign key's table, and two statements for its one. Adding it locks both tables, but checking its rows does not.
fn unchecked(entry: &Entry) -> Option<(&str, String, String)> {
    static ADD: LazyLock<Regex> = LazyLock::new(|| {
        let name = r#"(?:"[^"]*"|[^"\s])+"#;
        let form = format!(r"(?s)^ALTER TABLE ONLY ({name})\s+ADD CONSTRAINT ({name}) FOREIGN KEY [^\n]*;$");
        pattern(&form)
    });
    let is_checked = !entry.sql.ends_with(" NOT VALID;") && !entry.sql.contains(" NOT ENFORCED");
    let found = ADD.captures(&entry.sql).filter(|_| entry.kind == "FK CONSTRAINT" && is_checked);
    let (_, [table, name]) = found?.extract();
    let add = format!("{} NOT VALID;", entry.sql.strip_suffix(';')?);
    Some((table, add, format!("ALTER TABLE {table} VALIDATE CONSTRAINT {name}")))
}

#[cfg(test)]
mod tests {
    use drover_common::work::Work;

    use super::*;

    #[test]
    fn tables_are_made_side_by_side_and_nothing_before_what_it_needs() {
        let entry = |id: u32, kind: &str, needs: &[u32]| Entry {
            id,
            kind: kind.to_owned(),
            needs: needs.to_vec(),
            sql: id.to_string(),
            ..Entry::default()
        };
        let mut entries = vec![entry(0, "TYPE", &[])];
        entries.extend((1..=300).map(|id| entry(id, "TABLE", &[0])));
        entries.extend([entry(301, "DEFAULT", &[60]), entry(302, "TABLE", &[60, 290]), entry(303, "VIEW", &[])]);
        let stages = create(&entries).unwrap();
        let steps = |stage: &Stage| -> Vec<Vec<String>> {
            let statements = |work: &Work| if let Work::Step(step) = work { Script::of(step).unwrap() } else { None };
            stage.tasks.iter().map(|work| statements(work).unwrap().statements).collect()
        };
        assert_eq!(stages.iter().map(|stage| stage.tasks.len()).collect::<Vec<_>>(), [1, 6, 1]);
        assert!(steps(&stages[1]).iter().any(|step| step.contains(&"60".into()) && step.last() == Some(&"301".into())));
        assert_eq!(steps(&stages[2]), [["302", "303"]]);
    }
}
