//! Regular expressions that are written in the program itself.

use regex::Regex;

/// Panics if it is malformed, so it is never for a user's text.
pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a constant")
}
