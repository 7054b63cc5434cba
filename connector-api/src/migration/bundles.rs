//! Small tables share a task, since each task costs a commit.

/// A bundle holds up to so many tables, or bytes.
const BUNDLE_TABLES: usize = 25;
pub const BUNDLE_BYTES: u64 = 4 << 20;
/// The readers' planners split no smaller table.
pub const SPLIT_BYTES: u64 = 2 * BUNDLE_BYTES;

/// Groups items, largest first, so that each group is worth a task.
pub fn bundles<T>(mut items: Vec<T>, bytes: impl Fn(&T) -> u64) -> Vec<Vec<T>> {
    items.sort_by_key(|item| std::cmp::Reverse(bytes(item)));
    let (mut bundles, mut filled) = (Vec::<Vec<T>>::new(), 0_u64);
    for item in items {
        filled = filled.saturating_add(bytes(&item));
        match bundles.last_mut() {
            Some(bundle) if filled <= BUNDLE_BYTES && bundle.len() < BUNDLE_TABLES => bundle.push(item),
            _ => {
                filled = bytes(&item);
                bundles.push(vec![item]);
            }
        }
    }
    bundles
}

/// For a group of tables that share a task.
pub fn bundle_label<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    const MOST_NAMED: usize = 5;
    let names: Vec<&str> = names.into_iter().map(String::as_str).collect();
    match names.len() {
        ..=MOST_NAMED => names.join(", "),
        count => format!("{} and {} other tables", names[..MOST_NAMED - 1].join(", "), count + 1 - MOST_NAMED),
    }
}
