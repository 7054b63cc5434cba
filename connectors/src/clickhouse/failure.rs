//! The server's exceptions, which come with an error status or in the middle of a result.

use std::sync::LazyLock;

use drover_common::{Error, pattern};
use regex::Regex;

/// Too many queries, a lost or slow connection, a query of the same id, a shutdown, too little memory, a replica that
/// is read-only, too many parts, an insert of unknown outcome, a cancel, a lock, and Keeper.
const PASSING: [u32; 16] = [32, 202, 203, 209, 210, 216, 236, 241, 242, 252, 279, 319, 394, 473, 735, 999];
const NOT_ENOUGH_SPACE: u32 = 243;
/// An unknown column, function, name, type or table, a table that exists, a syntax error, an unknown database or
/// setting, a read-only account, and a lack of rights or of a login.
const BEFORE_ANY_WORK: [u32; 12] = [16, 46, 47, 50, 57, 60, 62, 81, 115, 164, 497, 516];
const LONGEST_MESSAGE: usize = 2000;

static EXCEPTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"Code: ([0-9]+)[.,] .{0,40}?Exception: ((?s).*)"));

#[derive(Debug)]
pub struct Exception {
    code: u32,
    message: String,
}

impl Exception {
    /// The first one in a text.
    pub fn find(text: &str) -> Option<Self> {
        let (_, [code, message]) = EXCEPTION.captures(text)?.extract();
        // Newer servers follow it with its length and a marker.
        let message = message
            .rsplit_once("\r\n__exception__")
            .map_or(message, |(rest, _)| rest.rsplit_once('\n').map_or(rest, |(message, _)| message));
        let message = message.rsplit_once(" (version ").map_or(message, |(message, _)| message);
        Some(Self { code: code.parse().ok()?, message: format!("{:.LONGEST_MESSAGE$}", message.trim()) })
    }

    /// Whether the statement was refused before it could change anything.
    pub fn came_before_any_work(&self) -> bool {
        BEFORE_ANY_WORK.contains(&self.code)
    }
}

impl From<Exception> for Error {
    fn from(Exception { code, message }: Exception) -> Self {
        let message = format!("ClickHouse error {code}: {message}");
        match code {
            NOT_ENOUGH_SPACE => Self::system(message),
            _ if PASSING.contains(&code) => Self::transient(message),
            _ => Self::user(message),
        }
    }
}
