//! The event that holds a statement.

use std::borrow::Cow;

use mysql_common::io::ParseBuf;

use super::compression::inflate;
use super::events::kinds;
use super::numbers::little_endian;

pub struct Query<'a> {
    /// The session's own.
    pub database: &'a [u8],
    /// In the character set of the session's client.
    pub text: Cow<'a, [u8]>,
    variables: &'a [u8],
}

/// What decides the meaning of a statement's text.
#[derive(Default)]
pub struct Session {
    pub sql_mode: u64,
    /// The number of a collation of the client's character set.
    pub client_collation: Option<u16>,
    /// It is logged only if the statement has used it.
    pub time_zone: Option<String>,
}

impl<'a> Query<'a> {
    pub fn parse(kind: u8, body: &'a [u8]) -> Option<Self> {
        let mut rest = ParseBuf(body.get(8..)?);
        let (name_length, _error) = (rest.checked_eat_u8()?, rest.checked_eat_u16_le()?);
        let variables_length = rest.checked_eat_u16_le()?;
        let _about_the_file = rest.checked_eat(if kind == kinds::LOAD_QUERY { 13 } else { 0 })?;
        let (variables, database) = (rest.checked_eat(variables_length.into())?, rest.checked_eat(name_length.into())?);
        let text = rest.0.get(1..)?;
        let text = if kind == kinds::COMPRESSED_QUERY { inflate(text)?.into() } else { text.into() };
        Some(Self { database, text, variables })
    }

    /// Variables do not say how long they are, but those that matter come first.
    pub fn session(&self) -> Option<Session> {
        let (mut session, mut variables) = (Session::default(), ParseBuf(self.variables));
        loop {
            match variables.checked_eat_u8() {
                // Flags, the steps of AUTO_INCREMENT, and the catalog's name.
                Some(0 | 3) => _ = variables.checked_eat(4)?,
                Some(6) => _ = variables.checked_eat_u8_str()?,
                Some(1) => session.sql_mode = little_endian(&mut variables, 8)?,
                // The collations of the connection and of the server follow the client's.
                Some(4) => (session.client_collation, _) = (variables.checked_eat_u16_le(), variables.checked_eat(4)?),
                Some(5) => session.time_zone = Some(String::from_utf8_lossy(variables.checked_eat_u8_str()?).into()),
                _ => return Some(session),
            }
        }
    }
}
