//! Finds the files that a reader's `path` names.

use drover_common::{Error, Result};
use globset::{GlobBuilder, GlobMatcher};

use super::partitions::{self, Filter};
use super::store::{Entry, Location, Store};
use super::{limits, table_formats};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wildcards {
    /// As in DataX's text reader: `*` and `?`, which match `/` too. Names that start with `.` are hidden.
    AcrossFolders,
    /// As in Hadoop: `*`, `?`, `[0-9]` and `{a,b}`, within one name. Names that start with `.` or `_` are hidden,
    /// but for partitions such as `_day=1`.
    Hadoop,
}

impl Wildcards {
    fn signs(self) -> &'static [char] {
        if self == Self::Hadoop { &['*', '?', '[', '{'] } else { &['*', '?'] }
    }

    fn hides(self, name: &str) -> bool {
        name.starts_with('.') || (self == Self::Hadoop && name.starts_with('_') && !name.contains('='))
    }

    fn matcher(self, pattern: &str) -> Result<GlobMatcher> {
        let mut glob = String::new();
        for c in pattern.chars() {
            match c {
                // Two stars mean something else to the library.
                '*' if glob.ends_with('*') => {}
                '*' | '?' => glob.push(c),
                _ if self == Self::Hadoop => glob.push(c),
                _ => glob += &globset::escape(c.encode_utf8(&mut [0; 4])),
            }
        }
        let glob = GlobBuilder::new(&glob).backslash_escape(self == Self::Hadoop).build();
        Ok(glob.map_err(Error::user)?.compile_matcher())
    }
}

/// The file or folder that a path names outright, and the pattern for what lies below it.
pub fn base_and_pattern(path: &str, wildcards: Wildcards) -> (&str, &str) {
    match path.find(wildcards.signs()).map(|sign| path[..sign].rfind('/')) {
        None => (path, ""),
        Some(None) => (".", path),
        Some(Some(slash)) => (&path[..slash.max(1)], &path[slash + 1..]),
    }
}

/// The folder that a file lies in.
pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// The files at a location or below it, but for hidden ones that it does not name outright. A folder that `filter`
/// excludes is not listed.
pub async fn files(
    store: &dyn Store,
    location: &Location,
    wildcards: Wildcards,
    filter: &Filter,
) -> Result<Vec<Entry>> {
    let path = &location.path;
    // A name such as `report [1].csv` is no pattern if a file has it.
    let is_literal = !path.contains(['*', '?'])
        && path.contains(wildcards.signs())
        && store.stat(path).await.is_ok_and(|found| found.is_some());
    let (base, pattern) = if is_literal { (path.as_str(), "") } else { base_and_pattern(path, wildcards) };
    // What each level below the base must match. Everything below a match is taken.
    let levels: Vec<&str> = match wildcards {
        _ if pattern.is_empty() => Vec::new(),
        Wildcards::Hadoop => pattern.split('/').collect(),
        Wildcards::AcrossFolders => vec![pattern],
    };
    let levels = levels.into_iter().map(|level| wildcards.matcher(level)).collect::<Result<Vec<_>>>()?;
    let fixed_start = pattern.split(wildcards.signs()).next().unwrap_or_default();

    let (mut found, mut pending) = (Vec::new(), Vec::from_iter(store.stat(base).await?.map(|entry| (entry, 0))));
    // A file that is named outright is read, wherever it lies.
    let may_be_table = wildcards == Wildcards::Hadoop && pending.iter().any(|(entry, _)| entry.is_folder);
    if may_be_table {
        table_formats::refuse_above(store, location, base).await?;
    }
    let mut has_excluded = false;
    while let Some((entry, matched)) = pending.pop() {
        let values = partitions::of_path(if entry.is_folder { &entry.path } else { folder_of(&entry.path) });
        if !filter.may_match(&values)? {
            has_excluded = true;
            continue;
        }
        if !entry.is_folder {
            if matched == levels.len() {
                filter.check_columns(&values).map_err(|error| error.context(location.show(&entry.path)))?;
                found.push(entry);
            }
            limits::check_splits(found.len() as u64, "each file is one, so narrow path")?;
            continue;
        }
        let children = store.list(&entry.path).await?;
        if may_be_table {
            table_formats::refuse(store, location, &entry.path, &children).await?;
        }
        for child in children.into_iter().filter(|child| !wildcards.hides(child.name())) {
            let below_base = child.path.strip_prefix(base).unwrap_or_default().trim_start_matches('/');
            let subject = if wildcards == Wildcards::Hadoop { child.name() } else { below_base };
            match levels.get(matched) {
                None => pending.push((child, matched)),
                Some(level) if level.is_match(subject) => pending.push((child, matched + 1)),
                Some(_) if wildcards == Wildcards::AcrossFolders && subject.starts_with(fixed_start) => {
                    pending.push((child, matched));
                }
                Some(_) => {}
            }
        }
    }
    // Among several paths, it is no mistake if the filter leaves nothing of one.
    if found.is_empty() && !has_excluded {
        let hint = if location.may_be_unshared() { "; a local path must be shared with the coordinators" } else { "" };
        return Err(Error::user(format!("there is no file at {}{hint}", location.show(path))));
    }
    found.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(found)
}
