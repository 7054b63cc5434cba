//! The partitions that a folder has already.

use std::collections::HashSet;

use drover_common::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::names::{self, Values};
use crate::files::store::{Entry, Store};

const CONCURRENT_LISTINGS: usize = 16;

/// Follows the first partition down from a folder's `entries`. Returns the columns on the way, and what lies at its end.
pub async fn sample(store: &dyn Store, entries: &[Entry]) -> Result<(Vec<String>, Vec<Entry>)> {
    let first = |entries: &[Entry]| {
        let folders = entries.iter().filter(|entry| entry.is_folder && !entry.name().starts_with('.'));
        folders.filter_map(|folder| Some((folder.path.clone(), names::parse(folder.name())?.0))).min()
    };
    let (mut columns, mut deepest, mut next) = (Vec::new(), Vec::new(), first(entries));
    while let Some((folder, column)) = next {
        columns.push(column);
        deepest = store.list(&folder).await?;
        next = first(&deepest);
    }
    Ok((columns, deepest))
}

/// Programs differ in the characters that they escape, and Hive lowers the case of columns.
fn meaning(folders: &str) -> Values {
    names::of_path(folders).into_iter().map(|(column, value)| (column.to_lowercase(), value)).collect()
}

/// All that lies directly in these partitions of `root`, under any spelling of their names.
pub async fn entries_in(store: &dyn Store, root: &str, partitions: &[&str]) -> Result<Vec<Entry>> {
    let wanted: Vec<Values> = partitions.iter().map(|folders| meaning(folders)).collect();
    let on_the_way: HashSet<&[_]> = wanted.iter().flat_map(|all| (1..=all.len()).map(|depth| &all[..depth])).collect();
    descend(store, root, wanted.first().map_or(0, Vec::len), |values| on_the_way.contains(values)).await
}

/// All that lies directly in any partition of `root`, which has so many columns.
pub async fn all_entries(store: &dyn Store, root: &str, columns: usize) -> Result<Vec<Entry>> {
    descend(store, root, columns, |_| true).await
}

async fn descend(
    store: &dyn Store,
    root: &str,
    columns: usize,
    is_wanted: impl Fn(&[(String, Option<String>)]) -> bool,
) -> Result<Vec<Entry>> {
    let mut entries = store.list(root).await?;
    for depth in 1..=columns {
        let leads_on = |entry: &Entry| {
            let values = meaning(entry.path.strip_prefix(root).unwrap_or_default());
            entry.is_folder && values.len() == depth && is_wanted(&values)
        };
        let folders: Vec<String> = entries.into_iter().filter(leads_on).map(|folder| folder.path).collect();
        let listings = stream::iter(folders).map(|folder: String| async move { store.list(&folder).await });
        entries = listings.buffered(CONCURRENT_LISTINGS).try_concat().await?;
    }
    Ok(entries)
}
