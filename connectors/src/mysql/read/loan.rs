//! The connection of one query: the session's own, or one of a snapshot's.

use std::sync::Arc;

use drover_common::{Error, Result};

use crate::mysql::server::{Connection, Server, end_session};
use crate::mysql::snapshot::{self, Pool};
use crate::mysql::wire;

/// Dropping it stops its query. A server notices a closed socket only when it next sends, which a long sort may not do
/// for hours.
pub struct Loan<'a> {
    /// `None` once it is given back.
    connection: Option<Connection>,
    lender: Lender<'a>,
}

enum Lender<'a> {
    /// With the tag by which its query is found, once there is one.
    Session(&'a mut Option<Connection>, Option<String>),
    Snapshot(Arc<Pool>),
}

impl<'a> Loan<'a> {
    /// The connection that is kept, if it is to this server, or else a new one.
    pub async fn of_session(server: &Arc<Server>, kept: &'a mut Option<Connection>) -> Result<Self> {
        let connection = match kept.take().filter(|connection| Arc::ptr_eq(&connection.server, server)) {
            Some(connection) => connection,
            None => snapshot::for_reading(server).await?,
        };
        Ok(Self { connection: Some(connection), lender: Lender::Session(kept, None) })
    }

    pub async fn of_snapshot(pool: Arc<Pool>) -> Result<Self> {
        Ok(Self { connection: Some(pool.borrow().await?), lender: Lender::Snapshot(pool) })
    }

    pub fn connection(&mut self) -> Result<&mut Connection> {
        self.connection.as_mut().ok_or_else(|| Error::internal("a connection was used after its query"))
    }

    pub fn is_given_back(&self) -> bool {
        self.connection.is_none()
    }

    /// Call it before a query that may run for long.
    pub async fn make_stoppable(&mut self) -> wire::Result<()> {
        let (Some(connection), Lender::Session(_, tag)) = (&mut self.connection, &mut self.lender) else {
            return Ok(());
        };
        connection.tag(tag.insert(format!("drover-read-{}", uuid::Uuid::new_v4()))).await
    }

    /// Call it once the query's result has ended.
    pub async fn give_back(&mut self) -> wire::Result<()> {
        if let (Some(connection), Lender::Session(_, Some(tag))) = (&mut self.connection, &self.lender) {
            connection.untag(tag).await?;
        }
        match (self.connection.take(), &mut self.lender) {
            (Some(connection), Lender::Snapshot(pool)) => pool.give_back(connection),
            (Some(connection), Lender::Session(kept, _)) => **kept = Some(connection),
            (None, _) => {}
        }
        Ok(())
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        match (self.connection.take(), &mut self.lender) {
            (Some(connection), Lender::Snapshot(pool)) => pool.recover(connection),
            (Some(Connection { address, server, .. }), Lender::Session(_, tag)) => {
                if let Some((tag, runtime)) = tag.take().zip(tokio::runtime::Handle::try_current().ok()) {
                    runtime.spawn(async move { end_session(&mut server.connect_bare(&address).await?, &tag).await });
                }
            }
            (None, _) => {}
        }
    }
}
