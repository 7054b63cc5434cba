//! A client of one database, whose every wait is bounded, and what it can tell of its server and collections.

use std::sync::Arc;
use std::time::Duration;

use drover_common::location::{Location, Server};
use drover_common::{Error, Result};
use mongodb::bson::{Bson, Document, RawDocumentBuf, doc, serialize_to_bson};
use mongodb::error::ErrorKind;
use mongodb::options::{
    Acknowledgment, ClientOptions, ReadPreference, SelectionCriteria, ServerMonitoringMode, WriteConcern,
};
use mongodb::{Client, Database};

use super::address::Address;
use super::documents::Documents;

const SELECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// Lost hosts and cursors, timeouts, shutdowns, elections, write conflicts, and a `$sample` that met duplicates.
const TRANSIENT_CODES: [i32; 16] =
    [6, 7, 43, 64, 89, 91, 112, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436, 28799];
const SNAPSHOT_TOO_OLD: i32 = 239;

#[derive(Clone)]
pub struct Connection {
    database: Database,
    /// The server lists this client's connections, and no others, under this name.
    pub name: String,
    hosts: Vec<String>,
    timeout: Duration,
    read_preference: SelectionCriteria,
    pub read_concern: Option<Bson>,
    write_concern: WriteConcern,
}

/// What a server says of itself.
pub struct Greeting {
    /// It changes with a restart, and with a new primary.
    pub process: Option<String>,
    /// It is a `mongos`.
    pub is_router: bool,
    pub clock: Option<mongodb::bson::DateTime>,
}

pub struct Collection {
    pub name: String,
    /// `collection`, `view` or `timeseries`.
    pub kind: String,
    /// These two are empty for an account that may not list collections.
    pub options: Document,
    pub uuid: Option<String>,
}

impl Collection {
    fn of(listed: &Document) -> Self {
        let uuid = listed.get_document("info").ok().and_then(|info| match info.get("uuid")? {
            Bson::Binary(uuid) => Some(hex::encode(&uuid.bytes)),
            _ => None,
        });
        Self {
            name: listed.get_str("name").unwrap_or_default().to_owned(),
            kind: listed.get_str("type").unwrap_or("collection").to_owned(),
            options: listed.get_document("options").cloned().unwrap_or_default(),
            uuid,
        }
    }

    pub fn has_id_index(&self) -> bool {
        self.kind == "collection" && !self.options.contains_key("clusteredIndex")
    }
}

impl Connection {
    /// The first command connects.
    pub async fn open(address: &Address) -> Result<Self> {
        let parsing = ClientOptions::parse(address.url.expose());
        let mut options = within(address.timeout, parsing.into_future()).await?;
        let name = format!("drover-{:016x}", rand::random::<u64>());
        options.app_name = Some(name.clone());
        options.server_selection_timeout.get_or_insert(SELECTION_TIMEOUT);
        options.server_monitoring_mode = Some(ServerMonitoringMode::Poll);
        // A closed connection is taken as the sign of a writer's end.
        options.max_idle_time = None;
        let primary = SelectionCriteria::ReadPreference(ReadPreference::Primary);
        let read_concern = options.read_concern.as_ref().map(serialize_to_bson);
        Ok(Self {
            name,
            hosts: options.hosts.iter().map(ToString::to_string).collect(),
            timeout: address.timeout,
            read_preference: options.selection_criteria.clone().unwrap_or(primary),
            read_concern: read_concern.transpose().map_err(Error::internal)?,
            write_concern: options.write_concern.clone().unwrap_or_default(),
            database: Client::with_options(options).map_err(failure)?.database(&address.database),
        })
    }

    /// The same client, reading only from the primary.
    pub fn on_primary(self) -> Self {
        Self { read_preference: SelectionCriteria::ReadPreference(ReadPreference::Primary), ..self }
    }

    pub fn admin(&self) -> Self {
        Self { database: self.database.client().database("admin"), ..self.clone() }
    }

    /// `database.collection`.
    pub fn namespace(&self, collection: &str) -> String {
        format!("{}.{collection}", self.database.name())
    }

    /// It tells a collection from all others of a job.
    pub fn address_of(&self, collection: &str) -> String {
        format!("{}/{}", self.hosts.join(","), self.namespace(collection))
    }

    /// Unless the URL says otherwise, a write is in the journal of a majority before it counts.
    pub fn write_concern(&self) -> Result<Bson> {
        let mut concern = self.write_concern.clone();
        if *concern.w.get_or_insert(Acknowledgment::Majority) == Acknowledgment::Nodes(0) {
            return Err(Error::user("with w=0 the server would not say which documents it took; remove it"));
        }
        concern.journal.get_or_insert(true);
        serialize_to_bson(&concern).map_err(Error::internal)
    }

    pub async fn run(&self, command: Document) -> Result<Document> {
        self.run_raw(RawDocumentBuf::try_from(&command).map_err(Error::user)?).await
    }

    /// The driver sends it once, and does not try it again.
    pub async fn run_raw(&self, command: RawDocumentBuf) -> Result<Document> {
        let running = self.database.run_raw_command(command).selection_criteria(self.read_preference.clone());
        let reply = within(self.timeout, running.into_future()).await?;
        reply.get_document("writeConcernError").ok().map(refusal).map_or(Ok(reply), Err)
    }

    /// Runs a command that gives a cursor.
    pub async fn read(&self, command: Document) -> Result<Documents> {
        let running = self.database.run_cursor_command(command).selection_criteria(self.read_preference.clone());
        Ok(Documents::new(within(self.timeout, running.batch()).await?, self.timeout))
    }

    /// The same, for a few documents.
    pub async fn list(&self, command: Document) -> Result<Vec<Document>> {
        let documents = self.read(command).await?.all().await?;
        documents.into_iter().map(|document| Document::try_from(document).map_err(Error::system)).collect()
    }

    pub async fn greeting(&self) -> Result<Greeting> {
        let read_preference = SelectionCriteria::ReadPreference(ReadPreference::PrimaryPreferred { options: None });
        let reply = Self { read_preference, ..self.clone() }.run(doc! {"isMaster": 1}).await?;
        let process = reply.get_document("topologyVersion").and_then(|version| version.get_object_id("processId"));
        Ok(Greeting {
            process: process.ok().map(|id| id.to_hex()),
            is_router: reply.get_str("msg").is_ok_and(|kind| kind == "isdbgrid"),
            clock: reply.get_datetime("localTime").ok().copied(),
        })
    }

    pub async fn server(&self) -> Result<Arc<Server>> {
        Ok(Arc::new(Server { instance: self.greeting().await?.process, ..Server::at(&self.hosts) }))
    }

    pub fn location(&self, server: &Arc<Server>, collection: &str) -> Location {
        Location { server: server.clone(), path: vec![self.database.name().to_owned(), collection.to_owned()] }
    }

    /// Those that the account has any right to, without the server's own.
    pub async fn collections(&self) -> Result<Vec<Collection>> {
        let mut found = self.collection_names(doc! {}).await?;
        found.retain(|collection| !collection.name.starts_with("system."));
        found.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(found)
    }

    pub async fn collection(&self, name: &str) -> Result<Option<Collection>> {
        match self.list(doc! {"listCollections": 1, "filter": {"name": name}}).await {
            Ok(listed) => Ok(listed.first().map(Collection::of)),
            Err(error) if error.is_retryable() => Err(error),
            // An account with rights to single collections is told only their names.
            Err(_) => Ok(self.collection_names(doc! {"name": name}).await?.pop()),
        }
    }

    async fn collection_names(&self, filter: Document) -> Result<Vec<Collection>> {
        let command = doc! {"listCollections": 1, "filter": filter, "nameOnly": true, "authorizedCollections": true};
        Ok(self.list(command).await?.iter().map(Collection::of).collect())
    }

    pub async fn indexes(&self, collection: &str) -> Result<Vec<Document>> {
        self.list(doc! {"listIndexes": collection}).await
    }

    /// From the collection's statistics, which a crash may have left wrong.
    pub async fn estimated_count(&self, collection: &str) -> Result<u64> {
        Ok(whole_number(&self.run(doc! {"count": collection}).await?, "n"))
    }
}

pub async fn within<T>(timeout: Duration, work: impl Future<Output = mongodb::error::Result<T>>) -> Result<T> {
    let late = |_| Error::transient(format!("MongoDB gave no answer in {timeout:?}; socketTimeoutMS sets that limit"));
    tokio::time::timeout(timeout, work).await.map_err(late)?.map_err(failure)
}

/// A count in a reply, which may be of any numeric type. 0 if there is none.
pub fn whole_number(reply: &Document, key: &str) -> u64 {
    match reply.get(key) {
        Some(&Bson::Int32(number)) => number.max(0) as u64,
        Some(&Bson::Int64(number)) => number.max(0) as u64,
        Some(&Bson::Double(number)) => number as u64,
        _ => 0,
    }
}

/// From an entry of `writeErrors`, or a `writeConcernError`.
pub fn refusal(entry: &Document) -> Error {
    of_code(entry.get_i32("code").unwrap_or_default(), entry.get_str("errmsg").unwrap_or_default())
}

fn of_code(code: i32, message: &str) -> Error {
    // A refusal for lack of a right quotes the whole command, with its documents.
    let message = match message.split_once(" to execute command { ") {
        Some((start, command)) => format!("{start} to run {}", command.split(',').next().unwrap_or_default()),
        None => message.to_owned(),
    };
    let message = format!("MongoDB says: {message} (error {code})");
    match code {
        SNAPSHOT_TOO_OLD => Error::system(format!(
            "{message}. The copy took longer than the server's minSnapshotHistoryWindowInSeconds; raise that, or copy \
             without snapshot"
        )),
        _ if TRANSIENT_CODES.contains(&code) => Error::transient(message),
        _ => Error::user(message),
    }
}

fn failure(error: mongodb::error::Error) -> Error {
    match &*error.kind {
        ErrorKind::Command(refused) => of_code(refused.code, &refused.message),
        ErrorKind::Authentication { message, .. } => Error::user(format!(
            "cannot log in to MongoDB: {message}. Check the user, the password, and the database that keeps them: \
             authDb, or the URL's authSource"
        )),
        kind @ (ErrorKind::Io(_)
        | ErrorKind::ConnectionPoolCleared { .. }
        | ErrorKind::ServerSelection { .. }
        | ErrorKind::DnsResolve { .. }) => Error::transient(format!("cannot reach MongoDB: {kind}")),
        kind @ (ErrorKind::InvalidArgument { .. } | ErrorKind::InvalidTlsConfig { .. }) => Error::user(kind),
        kind => Error::system(format!("MongoDB: {kind}")),
    }
}
