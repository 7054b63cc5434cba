//! The regular expressions that mean the same in POSIX, PCRE and ICU.

use std::sync::LazyLock;

use drover_common::pattern;
use regex::Regex;

/// `None` if it uses anything on which they differ. Otherwise the same, with `any` for each `.` and `end` for each `$`.
pub fn common_pattern(written: &str, any: &str, end: &str) -> Option<String> {
    static PIECE: LazyLock<Regex> = LazyLock::new(|| {
        let (escaped, counted) = (r"\\[-!-,./:-@\[-^`{-~]", r"(?:[*+?]|\{[0-9]{1,2}(?:,[0-9]{0,2})?\})");
        let set = format!(r"\[\^?(?:[ -~&&[^\[\]\\&]]|{escaped}|\\d)+\]");
        pattern(&format!(r"^(?:({set}|{escaped}|\\d|[^\\\[\](){{}}*+?^$|]|\))({counted}?)|[(^$|])"))
    });
    let (mut rest, mut same) = (written, String::new());
    while !rest.is_empty() {
        let found = PIECE.captures(rest)?;
        same += &match found.get(1).map(|atom| atom.as_str()) {
            Some(".") => format!("{any}{}", &found[2]),
            // ICU subtracts one set from another by that.
            Some(atom) if atom.contains("--") => return None,
            None if &found[0] == "$" => end.to_owned(),
            _ => found[0].to_owned(),
        };
        rest = &rest[found[0].len()..];
    }
    Some(same).filter(|same| !same.is_empty())
}
