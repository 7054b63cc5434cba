//! Finds the items in the text of an array.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// Those that are not NULL, of any number of dimensions: `[0:1]={a,"b c"}` has `a` and `b c`.
pub fn items(array: &str) -> impl Iterator<Item = Cow<'_, str>> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [r#"(?s)"((?:[^"\\]|\\.)*)"|(?:[^{},"\\]|\\.)+"#, r"(?s)\\(.)"]
            .map(|source| Regex::new(source).expect("the pattern is a constant"))
    });
    let [item, escape] = &*PATTERNS;
    item.captures_iter(array.split_once('{').map_or("", |(_bounds, rest)| rest)).filter_map(|found| {
        let bare = Some(found.get(0)?.as_str().trim_ascii()).filter(|text| !text.eq_ignore_ascii_case("NULL"));
        Some(escape.replace_all(found.get(1).map(|quoted| quoted.as_str()).or(bare)?, "$1"))
    })
}
