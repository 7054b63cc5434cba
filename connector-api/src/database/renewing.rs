//! A session for any number of tables, which logs in again now and then to let go of their locks.

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::Split;

use super::TextRow;
use crate::{Query, Reader, Source, SourceSession};

/// A session keeps a lock on every table that it has read, and a server has room for only so many.
const QUERIES_PER_SESSION: usize = 250;

pub struct RenewingSession {
    source: Box<dyn Source>,
    tokens: Vec<String>,
    /// For each of the caller's tables, the source's table that leads to its server. Empty if they are the same.
    servers: Vec<usize>,
    session: Option<Box<dyn SourceSession>>,
    queries: usize,
}

impl RenewingSession {
    pub(super) fn new(source: Box<dyn Source>, tokens: &[String]) -> Self {
        Self { source, tokens: tokens.to_vec(), servers: Vec::new(), session: None, queries: 0 }
    }

    /// Takes queries by the places of a reader's tables, which are on these connections.
    pub fn for_tables_on(self, servers: Vec<usize>) -> Self {
        Self { servers, ..self }
    }

    /// Lets go of a session that has had an error.
    pub fn close(&mut self) {
        (self.session, self.queries) = (None, 0);
    }

    pub async fn session(&mut self, may_renew: bool) -> Result<&mut dyn SourceSession> {
        if may_renew && self.queries >= QUERIES_PER_SESSION {
            self.close();
        }
        self.queries += 1;
        Ok(match &mut self.session {
            Some(session) => session.as_mut(),
            none => none.insert(self.source.session(&self.tokens).await?).as_mut(),
        })
    }
}

#[async_trait]
impl SourceSession for RenewingSession {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        self.session(true).await?.open(split).await
    }

    async fn query<'a>(&'a mut self, table: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        let server = self.servers.get(table).copied().unwrap_or(table);
        self.session(true).await?.query(server, query).await
    }

    async fn texts(&mut self, table: usize, queries: &[String]) -> Result<Option<Vec<Vec<TextRow>>>> {
        let server = self.servers.get(table).copied().unwrap_or(table);
        self.session(true).await?.texts(server, queries).await
    }
}
