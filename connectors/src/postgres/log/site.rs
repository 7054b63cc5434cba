//! The primary whose log is followed, and the ways of asking it.

use std::time::Duration;

use drover_common::{Error, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::database::Access;

use crate::postgres::Dialect;
use crate::postgres::net::{Address, Answer, Connection, Server};
use crate::postgres::transaction::Settings;

/// For the locks of a publication, and for the transactions that a new slot waits for.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Site {
    server: Server,
    /// The copy's, so that values are printed alike.
    settings: Settings,
}

impl Site {
    pub fn of(access: &Access) -> Result<Self> {
        let parse = |url: &str| Ok(Address::parse(url, Dialect::of(access), &access.context.files)?.for_writing());
        let keys = access.keys_for_queries().parse(parse)?;
        let urls = keys.connections.first().ok_or_else(|| Error::internal("a database without an address"))?;
        let settings = Settings::new(Rules::new(&access.context.settings.column)?.zone()).for_copying();
        Ok(Self {
            server: Server::new(&urls.value, &keys.login, &urls.place),
            settings: settings.with("jit", "off").with_lock_timeout(LOCK_TIMEOUT),
        })
    }

    pub async fn connect(&self) -> Result<Connection> {
        self.server.connect().await
    }

    /// A replication connection to the host of `beside`.
    pub async fn replicate(&self, beside: &mut Connection) -> Result<Connection> {
        let advice = "Following needs a direct connection, by a role with REPLICATION";
        let opened = match Connection::open_for_replication(beside.endpoint().clone()).await {
            // An openGauss with a thread pool replicates only on the port after its own.
            Err(fault) if fault.reason().contains("HA port") => {
                Connection::open_for_replication(beside.endpoint().on_next_port().into()).await
            }
            opened => opened,
        };
        let mut connection = opened.map_err(|fault| {
            if fault.is_retryable() {
                Error::from(fault)
            } else {
                Error::user(format!("{}. {advice}", Error::from(fault)))
            }
        })?;
        let encoding = if connection.has_raw_text() { "SQL_ASCII" } else { "UTF8" };
        // openGauss keeps its warnings from a reader of its log that has not asked for them.
        let settings = self.settings.clone().with("client_encoding", encoding).with("client_min_messages", "warning");
        connection.query(&settings.sql(false)).await?;
        Ok(connection)
    }

    /// The place of a connection's host among those of the URL.
    pub fn host_of(&self, connection: &Connection) -> usize {
        self.server.place_of(connection.endpoint())
    }

    /// Queues the start of a transaction, with one answer.
    pub fn begin_reading(&self, connection: &mut Connection) {
        connection.begin_reading(None);
        connection.send(&self.settings.sql(true));
    }

    pub async fn read(&self, connection: &mut Connection, sql: &str) -> Result<Answer> {
        self.begin_reading(connection);
        let answer = connection.query(sql).await;
        connection.roll_back();
        Ok(answer?)
    }

    pub async fn write(&self, connection: &mut Connection, sql: &str) -> Result<Answer> {
        connection.begin_writing();
        connection.send(&self.settings.sql(true));
        let answer = connection.query(sql).await.inspect_err(|_| connection.roll_back())?;
        connection.commit().await?;
        Ok(answer)
    }
}
