//! Errors of a server or its connection, and whose fault they are.

use std::fmt::Display;

use drover_common::error::with_causes;
use drover_common::{Error, ErrorKind};
use tokio_postgres::error::DbError;

/// An error that still has the server's own fields, for those who act on them.
#[derive(Clone, Debug)]
pub struct Fault {
    error: Error,
    pub server: Option<Box<DbError>>,
}

impl Fault {
    pub(super) fn of_driver(error: &tokio_postgres::Error) -> Self {
        if let Some(server) = error.as_db_error() {
            let error = Error::new(kind_of(server.code().code()), explain(server));
            return Self { error, server: Some(Box::new(server.clone())) };
        }
        let is_io = std::error::Error::source(error).is_some_and(|cause| cause.is::<std::io::Error>());
        let is_lost = error.is_closed() || is_io && !error.to_string().contains("encoding");
        if is_lost { lost(with_causes(error)) } else { Error::user(with_causes(error)) }.into()
    }

    /// The SQLSTATE; empty if the server said nothing.
    pub fn code(&self) -> &str {
        self.server.as_ref().map_or("", |server| server.code().code())
    }

    /// Whether other values would have passed: a data error, a constraint, a trigger's exception, an oversized row.
    pub fn is_about_rows(&self) -> bool {
        const SEQUENCE_EXHAUSTED: &str = "2200H";
        let code = self.code();
        code != SEQUENCE_EXHAUSTED
            && ["21", "22", "23", "44", "P0", "54000"].iter().any(|class| code.starts_with(class))
    }

    /// The server's words, without the place.
    pub fn reason(&self) -> String {
        self.server.as_deref().map_or_else(|| self.error.to_string(), explain)
    }

    pub fn at(self, place: impl Display) -> Error {
        self.error.context(place)
    }

    pub(super) fn context(self, place: impl Display) -> Self {
        Self { error: self.error.context(place), ..self }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, server: None }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}

pub(super) fn lost(cause: impl Display) -> Error {
    Error::transient(format!("the connection was lost: {cause}"))
}

fn kind_of(code: &str) -> ErrorKind {
    let is_in = |classes: &[&str]| classes.iter().any(|class| code.starts_with(class));
    // Lost connections, deadlocks and recovery conflicts, too many connections, lock timeouts, shutdowns and restarts.
    if is_in(&["08", "40", "53300", "55P03", "57P01", "57P02", "57P03", "57P05", "25P03"]) {
        ErrorKind::Transient
    } else if is_in(&["53", "57", "58", "72", "F0", "XX"]) {
        ErrorKind::System
    } else {
        ErrorKind::User
    }
}

fn explain(error: &DbError) -> String {
    let parts: Vec<&str> = [Some(error.message()), error.detail(), error.hint()].into_iter().flatten().collect();
    parts.iter().map(|part| part.trim_end_matches('.')).collect::<Vec<_>>().join(". ")
}
