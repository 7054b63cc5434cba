//! The mode `follow`. A change log is followed by a migration, so the tables with that mode are read as one.
//!
//! That job goes on from run to run, and the other modes start anew each time. So a file that has both is two jobs.
//! The followed tables catch up first: only their job knows whether the target has been handed to the application.

use regex::Regex;
use serde_json::{Map, Value, json};

use super::{Mask, Mode, SyncTables, TableEntry, TableOptions};
use crate::job::variables::Variables;
use crate::job::{Findings, Params, Plugin};

/// The variable that names one of such a file's two jobs.
pub const PART: &str = "sync.part";
pub const FOLLOWED: &str = "followed";
const OTHERS: &str = "others";
/// The followed tables' job, which stops once it has caught up whatever the file says.
const CATCH_UP: &str = "catchUp";
const FOREVER: &str = "forever";
const RELEASE: &str = "release";
const CUTOVERS: [&str; 2] = ["cutover", "verifiedCutover"];
const GOALS: [&str; 5] = [FOREVER, CATCH_UP, CUTOVERS[0], CUTOVERS[1], RELEASE];
/// The reader's key under which the followed tables' job has the file's entries, if not all are followed.
pub const ENTRIES: &str = "syncTables";

/// One run of one of the jobs of a file that follows.
#[derive(Clone, Copy)]
pub struct Part {
    /// For [`PART`].
    pub name: &'static str,
    /// It goes on from where it last stopped, without being asked to.
    pub resumes: bool,
}

impl Part {
    pub fn follows(self) -> bool {
        self.name != OTHERS
    }

    /// Whether a later part is the same job.
    pub fn is_repeated(self) -> bool {
        self.name == CATCH_UP
    }
}

/// In the order in which they run. Empty for a job that follows no table, and for one that is faulty.
pub fn parts(text: &str, variables: &Variables) -> Vec<Part> {
    let root = crate::job::read_document(text, variables).map(|document| document.root).unwrap_or_default();
    let findings = Findings::default();
    let params = findings.params("", &root);
    let Some(sync) = super::is_sync(&root).then(|| SyncTables::read(&params)).filter(has_follow) else {
        return Vec::new();
    };
    let (goal, has_others) = (goal(&params), roles(&sync, &params).iter().any(|(_, role)| *role == Role::Other));
    let names = match (variables.get(PART), goal) {
        (Some(wanted), _) => [FOLLOWED, OTHERS, CATCH_UP].into_iter().filter(|name| *name == wanted.as_str()).collect(),
        (None, _) if !has_others || goal == RELEASE => vec![FOLLOWED],
        (None, CATCH_UP) => vec![FOLLOWED, OTHERS],
        (None, FOREVER) => vec![CATCH_UP, OTHERS, FOLLOWED],
        (None, _) => Vec::new(),
    };
    names.into_iter().map(|name| Part { name, resumes: name != OTHERS && goal != RELEASE }).collect()
}

fn has_follow(sync: &SyncTables) -> bool {
    sync.all_options().any(|options| options.mode == Some(Mode::Follow))
}

fn goal(root: &Params) -> &'static str {
    root.choice("follow", &GOALS.map(|goal| (goal, goal))).unwrap_or(FOREVER)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Followed,
    Other,
    Skipped,
}

/// If this is the job of the followed tables, makes the two ends those of their migration, and returns true.
pub fn convert(sync: &SyncTables, [reader, writer]: [&mut Plugin; 2], root: &Params, variables: &Variables) -> bool {
    let (mut goal, part) = (goal(root), variables.get(PART).map(String::as_str));
    if !has_follow(sync) {
        if root.value("follow").is_some() {
            root.refuse("follow", "needs a table with the mode follow");
        }
        return false;
    }
    let roles = roles(sync, root);
    let (include, exclude) = (names(&roles, Role::Followed), exclusions(&roles, root));
    let masks = masks(sync, &roles, &exclude, root);
    let has_others = !names(&roles, Role::Other).is_empty();
    match part {
        Some(OTHERS) if has_others && [FOREVER, CATCH_UP].contains(&goal) => return false,
        Some(OTHERS) if has_others => root.refuse("follow", format!("{goal} is only for the followed tables")),
        Some(CATCH_UP) if goal == FOREVER => goal = CATCH_UP,
        Some(FOLLOWED) => {}
        None if !has_others => {}
        None if CUTOVERS.contains(&goal) => root.refuse(
            "follow",
            format!(
                "a cutover cannot tell whether the tables that are not followed are still being written, and they have \
                 no defaults, counters or indexes. To move an application, follow all its tables. To finish only the \
                 followed ones, add -p {PART}={FOLLOWED}"
            ),
        ),
        None => root.refuse(
            "tables",
            format!(
                "the followed tables are one job, and the others another; choose with -p {PART}={FOLLOWED} or ={OTHERS}"
            ),
        ),
        Some(_) => root.refuse("tables", format!("{PART} is {FOLLOWED}, or {OTHERS} if some table is not followed")),
    }
    if include.is_empty() {
        root.refuse("tables", "no table is left with the mode follow");
    }
    (reader.name, writer.name) = ("databasereader".to_owned(), "databasewriter".to_owned());
    if masks.is_empty() {
        reader.parameter.shift_remove(super::MASK_KEY);
    } else {
        reader.parameter.insert("mask".to_owned(), masks.into());
    }
    let include_count = include.len();
    let keys = [("include", include.into()), ("exclude", exclude.into()), ("follow", goal.into())];
    reader.parameter.extend(keys.map(|(key, value): (&str, Value)| (key.to_owned(), value)));
    if include_count < roles.len() {
        reader.parameter.insert(ENTRIES.to_owned(), json!(sync));
    }
    // As `drover migrate` spells it, so that `--cutover` goes on with this job.
    writer.parameter.entry("keepOwners").or_insert(true.into());
    true
}

fn names<'a>(roles: &[(&'a TableEntry, Role)], wanted: Role) -> Vec<&'a str> {
    roles.iter().filter(|(_, role)| *role == wanted).map(|(entry, _)| entry.name.as_str()).collect()
}

fn refuse(root: &Params, entry: &TableEntry, problem: String) {
    root.refuse(&format!("tables.{}", entry.name), problem);
}

/// Each entry with the job that has its tables. Those that count most come last: patterns in their order, then names.
fn roles<'a>(sync: &'a SyncTables, root: &Params) -> Vec<(&'a TableEntry, Role)> {
    let mut entries: Vec<&TableEntry> = sync.entries.iter().collect();
    entries.sort_by_key(|entry| !entry.is_pattern());
    let role = |(place, &entry): (usize, &&'a TableEntry)| {
        if entry.options.skip.or(sync.defaults.skip) == Some(true) {
            return (entry, Role::Skipped);
        }
        let follows = |options: &TableOptions| options.mode == Some(Mode::Follow);
        let (mut is_followed, mut is_in_doubt) = (follows(&sync.defaults), false);
        for pattern in entries[..place].iter().filter(|earlier| earlier.options.mode.is_some()) {
            if covers(pattern, entry) {
                (is_followed, is_in_doubt) = (follows(&pattern.options), false);
            } else if may_overlap(pattern, entry) {
                is_in_doubt |= follows(&pattern.options) != is_followed;
            }
        }
        if entry.options.mode.is_some() {
            is_followed = follows(&entry.options);
        } else if is_in_doubt {
            refuse(root, entry, "a pattern may decide whether it is followed; give it a mode of its own".to_owned());
        }
        (entry, if is_followed { Role::Followed } else { Role::Other })
    };
    entries.iter().enumerate().map(role).collect()
}

/// What the migration must leave out. Its patterns match in every schema, and none takes back what another excludes.
fn exclusions<'a>(roles: &[(&'a TableEntry, Role)], root: &Params) -> Vec<&'a str> {
    let followed = |among: &[(&'a TableEntry, Role)]| -> Vec<&'a TableEntry> {
        among.iter().filter(|(_, role)| *role == Role::Followed).map(|(entry, _)| *entry).collect()
    };
    let mut excluded = Vec::new();
    for (place, &(entry, role)) in roles.iter().enumerate() {
        let (earlier, later) = (followed(&roles[..place]), followed(&roles[place + 1..]));
        let is_in_other_schema = |other: &&TableEntry| entry.name.contains('.') && !other.name.contains('.');
        let mut takers = earlier.iter().chain(later.iter().filter(|other| is_in_other_schema(other)));
        let is_taken = entry.options.query.is_none() && takers.any(|other| may_overlap(other, entry));
        if role == Role::Skipped || role == Role::Other && is_taken {
            excluded.push(entry.name.as_str());
            let takes_back = |other: &&&TableEntry| role == Role::Other || other.options.skip == Some(false);
            for other in later.iter().filter(takes_back).filter(|other| entry.is_pattern() && may_overlap(entry, other))
            {
                let problem = format!("it may take a table back from {}, which a followed entry cannot", entry.name);
                refuse(root, other, format!("{problem}; name that pattern's tables instead"));
            }
        }
    }
    excluded
}

/// As a migration has them. Refuses the other keys that would apply to a followed table.
fn masks(sync: &SyncTables, roles: &[(&TableEntry, Role)], excluded: &[&str], root: &Params) -> Map<String, Value> {
    let written = |mask: &Mask| match mask {
        Mask::Hash => json!("hash"),
        Mask::Null => json!("null"),
        Mask::Constant(text) => json!({"value": text}),
    };
    let mut masks: Map<_, _> = sync.defaults.masks.iter().map(|(name, mask)| (name.clone(), written(mask))).collect();
    for (entry, _) in roles.iter().filter(|(_, role)| *role == Role::Followed) {
        let mut options = sync.defaults.clone();
        let patterns = sync.entries.iter().filter(|other| other.is_pattern() && may_overlap(other, entry));
        for applied in patterns.filter(|pattern| !excluded.contains(&pattern.name.as_str())).chain([*entry]) {
            options.overlay(&applied.options);
            let named = |(column, mask): (&String, &Mask)| (format!("{}.{column}", applied.name), written(mask));
            masks.extend(applied.options.masks.iter().map(named));
        }
        let own = &entry.options;
        let keys = [
            ("to", options.to.is_some()),
            ("where", options.filter.is_some()),
            ("query", options.query.is_some()),
            ("exclude", !options.exclude.is_empty()),
            ("partitionBy", !options.partition_by.is_empty()),
            ("key", !own.key.is_empty()),
            ("deletes", own.deletes.is_some()),
        ];
        let given = keys.into_iter().filter(|(_, is_given)| *is_given).map(|(key, _)| key);
        if let Some(key) = given.chain(own.incremental.keys().map(String::as_str)).next() {
            refuse(root, entry, format!("a followed table is kept whole and under its own name, so it takes no {key}"));
        }
    }
    masks
}

/// `None` for a pattern with more than `*` and `?`.
fn matches(pattern: &str, name: &str) -> Option<bool> {
    let plain = Some(pattern).filter(|pattern| !pattern.contains(['[', '{', '\\']))?;
    let pattern = regex::escape(plain).replace(r"\*", ".*").replace(r"\?", ".");
    Some(Regex::new(&format!("(?s)^{pattern}$")).ok()?.is_match(name))
}

/// Whether a pattern is sure to take all tables of an entry.
fn covers(pattern: &TableEntry, entry: &TableEntry) -> bool {
    let is_bare = !pattern.name.contains('.') && !entry.name.contains('.') && entry.options.query.is_none();
    let is_taken = || !entry.is_pattern() && matches(&pattern.name, &entry.name) == Some(true);
    pattern.is_pattern() && is_bare && (pattern.name == "*" || is_taken())
}

/// False only if no table can go by both entries' names.
fn may_overlap(one: &TableEntry, other: &TableEntry) -> bool {
    let [own, others] = [one, other].map(|entry| entry.name.rsplit('.').next().unwrap_or_default().to_lowercase());
    match (one.is_pattern(), other.is_pattern()) {
        (false, false) => own == others,
        (true, false) => other.options.query.is_none() && matches(&own, &others) != Some(false),
        (false, true) => may_overlap(other, one),
        (true, true) => {
            let [own, others] =
                [&own, &others].map(|name| name.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default());
            own.starts_with(others) || others.starts_with(own)
        }
    }
}
