//! What the server's error numbers mean for a job.

use drover_common::{Error, ErrorKind};

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub enum Failure {
    /// The server answered with an error.
    Refused(Refusal),
    /// The connection is of no more use.
    Broken(Error),
}

#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    state: String,
    pub message: String,
}

impl Refusal {
    /// Reads an error packet.
    pub(super) fn parse(packet: &[u8]) -> Self {
        let (code, rest) = match packet {
            [_, low, high, rest @ ..] => (u16::from_le_bytes([*low, *high]), rest),
            _ => (0, packet),
        };
        let (state, message) = rest.strip_prefix(b"#").and_then(|rest| rest.split_at_checked(5)).unwrap_or((b"", rest));
        Self { code, state: String::from_utf8_lossy(state).into(), message: String::from_utf8_lossy(message).into() }
    }

    /// Whether a row's values are at fault, so that other rows may yet be taken.
    pub fn is_about_a_row(&self) -> bool {
        // Truncation, bad data, a constraint, or a trigger's SIGNAL.
        ["01", "22", "23", "45"].iter().any(|class| self.state.starts_with(class))
            // The same, filed under no class: row size, character set, CHECK, partition and SRID.
            || matches!(self.code, 1118 | 1300 | 1366 | 1369 | 3819 | 1526 | 1748 | 3643)
    }

    fn kind(&self) -> ErrorKind {
        match self.code {
            // Too many connections, a shutdown, a network error, or a killed session.
            1040 | 1203 | 1047 | 1053 | 1152 | 1158..=1161 | 1317 | 1927 | 3169 | 4031 => ErrorKind::Transient,
            // A lock wait, a deadlock, a conflict, or a table that changed under the statement.
            1205 | 1213 | 1020 | 1402 | 1613 | 1614 | 3101 | 1412 | 1615 => ErrorKind::Transient,
            // The server is out of disk or memory.
            3 | 1021 | 1026 | 1030 | 1037 | 1038 | 1041 | 1114 | 1197 | 1206 => ErrorKind::System,
            _ => ErrorKind::User,
        }
    }
}

impl Failure {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(refusal) => Some(refusal.code),
            Self::Broken(_) => None,
        }
    }

    pub fn at(self, place: impl std::fmt::Display) -> Error {
        Error::from(self).context(place)
    }

    pub fn garbled() -> Self {
        Self::Broken(Error::system("the server's answer does not follow the MySQL protocol"))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(refusal) => {
                Self::new(refusal.kind(), format!("{} (MySQL error {})", refusal.message, refusal.code))
            }
            Failure::Broken(error) => error,
        }
    }
}

/// For what some servers or logins cannot do: `None` if the server refuses, and will again.
pub fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Failure::Refused(refusal)) if refusal.kind() == ErrorKind::User => Ok(None),
        other => other.map(Some),
    }
}
