//! A connection on a thread of its own.
//!
//! Oracle's driver blocks and cannot be interrupted. On the split's thread it would hold up a cancel; here it is
//! left behind, and closes its session as soon as the call under way returns.

use std::sync::mpsc;
use std::time::Duration;

use drover_common::{Error, Result};
use drover_connector_api::convert::Zone;
use drover_connector_api::sql::{Login, Syntax};
use oracledb::{Config, ErrorKind, Metadata, Row};
use tokio::sync::oneshot;

use super::url::Address;
use crate::panics::{self, Panic};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
/// Where the pinned release of the driver gives up on a server that requires native network encryption.
const NATIVE_ENCRYPTION: (&str, u32) = ("messages/connect.rs", 100);

/// Those that Oracle's own drivers take for a session that is gone, or for a fault that passes. Also too many
/// sessions (18, 20, 2391), a database that is not open yet (1109) or is a standby (16000), a deadlock (60), and whatever
/// the listener or the network refuses.
fn is_retryable(code: usize) -> bool {
    let is_session_gone = matches!(
        code,
        22 | 28
            | 31
            | 45
            | 378
            | 602
            | 603
            | 609
            | 1012
            | 1041
            | 1043
            | 1089
            | 1092
            | 2396
            | 3113
            | 3114
            | 3122
            | 3135
            | 12153
            | 25408
            | 27146
            | 28511
            | 56600
    );
    let is_recoverable = matches!(code, 376 | 1033 | 1034 | 1090 | 1115 | 12757 | 16456);
    is_session_gone || is_recoverable || matches!(code, 18 | 20 | 60 | 1109 | 2391 | 12500..=12599 | 16000)
}

type Task = Box<dyn FnOnce(&oracledb::Connection) + Send>;

pub struct Connection {
    tasks: mpsc::Sender<Task>,
    pub zones: Zones,
    /// Whether the server marks the end of a reply, as it does from 23ai on.
    pub marks_reply_ends: bool,
}

#[derive(Clone)]
pub struct Zones {
    /// The job's zone, or else the offset of the server's clock.
    pub session: Zone,
    /// `TIMESTAMP WITH LOCAL TIME ZONE` arrives in this one.
    pub database: Zone,
}

impl Connection {
    pub async fn open(
        address: &Address,
        login: &Login,
        program: &str,
        job_zone: Option<&Zone>,
        socket_timeout: Duration,
    ) -> Result<Self> {
        let (tasks, inbox) = mpsc::channel::<Task>();
        let (opened, opening) = oneshot::channel();
        let (own_address, login, job_zone) = (address.clone(), login.clone(), job_zone.cloned());
        let program = program.to_owned();
        let serve = move || {
            let session = panics::catch(|| log_in(&own_address, &login, &program, job_zone, socket_timeout));
            match session.unwrap_or_else(|panic| Err(crash_at_login(&panic))) {
                Ok((connection, zones)) => {
                    let _ = opened.send(Ok((zones, connection.version().is_ok_and(|version| version.0 >= 23))));
                    // Whoever waits for a task that panics sees its channel close.
                    let _ = panics::catch(move || inbox.into_iter().for_each(|task| task(&connection)));
                }
                Err(error) => drop(opened.send(Err(error))),
            }
        };
        std::thread::Builder::new().name("oracle".to_owned()).spawn(serve).map_err(Error::transient)?;
        let patience = LOGIN_TIMEOUT.min(socket_timeout);
        let opened = match tokio::time::timeout(patience, opening).await {
            Ok(opened) => opened.unwrap_or_else(|_| Err(driver_crash())),
            Err(_) => Err(Error::transient(format!("no answer within {patience:?}"))),
        };
        let (zones, marks_reply_ends) = opened.map_err(|error| error.context(format!("Oracle at {}", address.0)))?;
        Ok(Self { tasks, zones, marks_reply_ends })
    }

    /// Starts `task` on the connection's thread, after those before it.
    pub fn start(&self, task: impl FnOnce(&oracledb::Connection) + Send + 'static) -> Result<()> {
        self.tasks.send(Box::new(task)).map_err(|_| driver_crash())
    }

    pub async fn call<T: Send + 'static>(
        &self,
        task: impl FnOnce(&oracledb::Connection) -> Result<T, oracledb::Error> + Send + 'static,
    ) -> Result<T> {
        let (done, result) = oneshot::channel();
        self.start(move |connection| drop(done.send(task(connection).map_err(error))))?;
        result.await.map_err(|_| driver_crash())?
    }

    /// Runs a statement that gives no rows.
    pub async fn execute(&self, sql: impl Into<String>) -> Result<()> {
        let sql = sql.into();
        self.call(move |connection| connection.execute(&sql, &[]).map(drop)).await
    }

    pub async fn commit(&self) -> Result<()> {
        self.call(oracledb::Connection::commit).await
    }

    /// The columns of a query, which is not run.
    pub async fn describe(&self, sql: String) -> Result<Vec<Metadata>> {
        let columns = self.call(move |connection| {
            let mut statement = connection.statement(&sql)?.exclude_from_cache().fetch_lobs().build()?;
            // To parse DDL is to run it.
            if statement.is_query() {
                statement.ensure_fully_parsed()?;
            }
            Ok(statement.out_metadata().to_vec())
        });
        Some(columns.await?).filter(|columns| !columns.is_empty()).ok_or_else(|| Error::user("it is not a query"))
    }

    /// All rows of a small query.
    pub async fn rows(&self, sql: String) -> Result<Vec<Row>> {
        self.call(move |connection| connection.query(&sql, &[])?.collect()).await
    }

    /// The same for a query that the account may have no right to, which gives no rows then.
    pub async fn rows_if_allowed(&self, sql: String) -> Result<Vec<Row>> {
        self.rows(sql).await.or_else(|error| {
            tracing::debug!(%error, "an optional query failed");
            if error.is_retryable() { Err(error) } else { Ok(Vec::new()) }
        })
    }
}

fn log_in(
    address: &Address,
    login: &Login,
    program: &str,
    job_zone: Option<Zone>,
    socket_timeout: Duration,
) -> Result<(oracledb::Connection, Zones)> {
    let config = Config::default().set_connect_string(&address.0).map_err(error)?;
    let config =
        config.set_credentials(&login.username, login.password.expose()).set_program(program).map_err(error)?;
    let connection = oracledb::connect(config.set_transport_connect_timeout(Some(LOGIN_TIMEOUT))).map_err(error)?;
    connection.set_call_timeout(Some(socket_timeout)).map_err(error)?;
    let run = |sql: &str| connection.execute(sql, &[]).map(drop).map_err(error);
    let clocks =
        connection.query_row("SELECT TO_CHAR(SYSTIMESTAMP, 'TZH:TZM'), DBTIMEZONE FROM dual", &[]).map_err(error)?;
    let zone = |index: usize| Zone::new(clocks.get(index).map_err(error)?);
    let zones = Zones { session: job_zone.map_or_else(|| zone(0), Ok)?, database: zone(1)? };
    // The driver has set this machine's zone, which must not decide what a filter means.
    run(&format!("ALTER SESSION SET TIME_ZONE = {}", oracledb::enquote_literal(zones.session.name())))?;
    // Split boundaries must be sorted as they are compared.
    run("ALTER SESSION SET NLS_SORT = BINARY")?;
    for statement in &login.session {
        run(&runnable(&statement.value)).map_err(|error| error.context(&statement.place))?;
    }
    Ok((connection, zones))
}

/// PL/SQL needs its last semicolon, and SQL must have none.
pub fn runnable(sql: &str) -> String {
    let tokens = Syntax::Oracle.tokens(sql);
    let starts_with = |words| tokens.first().is_some_and(|first| first.is(words));
    let mut after_create = tokens.iter().skip(1).skip_while(|token| token.is("or replace editionable noneditionable"));
    let makes_program = after_create.next().is_some_and(|token| token.is("procedure function package trigger type"));
    match starts_with("begin declare") || starts_with("create") && makes_program {
        true => sql.trim().to_owned(),
        false => Syntax::Oracle.bare(sql),
    }
}

/// Whether Oracle refused with the error of this number.
pub fn has_code(error: &Error, code: u32) -> bool {
    error.to_string().contains(&format!("ORA-{code:05}"))
}

fn crash_at_login(panic: &Panic) -> Error {
    if !(panic.file.ends_with(NATIVE_ENCRYPTION.0) && panic.line == NATIVE_ENCRYPTION.1) {
        return driver_crash();
    }
    Error::user(
        "the server requires native network encryption or checksums, which Oracle's Rust driver lacks; connect by \
         tcps://, or have SQLNET.ENCRYPTION_SERVER and SQLNET.CRYPTO_CHECKSUM_SERVER set to REQUESTED",
    )
}

pub fn driver_crash() -> Error {
    Error::system("Oracle's driver stopped on an answer that it does not understand")
}

/// Sorts a driver's error by whose fault it is.
pub fn error(error: oracledb::Error) -> Error {
    let message = error.to_string();
    let message = message.lines().filter(|line| !line.starts_with("Help: ")).collect::<Vec<_>>().join(" ");
    match error.kind() {
        ErrorKind::DbError(refusal) => match refusal.code() {
            code if is_retryable(code) => Error::transient(message),
            1555 | 8180 | 8181 => Error::system(format!(
                "{message}; Oracle no longer has the rows as they were when the job began: raise UNDO_RETENTION"
            )),
            1017 => Error::user(format!("{message}; an account that has only an 11g password verifier fails so, too")),
            _ => Error::user(message),
        },
        // The driver cannot recover if the server is as deaf to its interrupt.
        ErrorKind::CallTimeoutExceeded | ErrorKind::UnableToRecover => {
            Error::transient(format!("{message}; socketTimeout sets how long the server may be silent"))
        }
        // A listener does not know a database that is restarting.
        ErrorKind::DeadConnection
        | ErrorKind::StreamOperation
        | ErrorKind::NotConnected
        | ErrorKind::InvalidServiceName(..)
        | ErrorKind::InvalidSid(..)
        | ErrorKind::UnexpectedRefuse(..)
        | ErrorKind::ListenerRefusedConnection(..) => Error::transient(message),
        ErrorKind::ServerVersionNotSupported => Error::user(format!("{message}; Drover needs Oracle 12.1 or later")),
        _ => Error::user(message),
    }
}
