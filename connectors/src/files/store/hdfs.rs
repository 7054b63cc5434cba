//! HDFS, spoken to directly: there is no JVM.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use drover_common::{Error, Params, Result};
use drover_connector_api::FileAccess;
use hdfs_native::client::FileStatus;
use hdfs_native::file::{FileReader, FileWriter};
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};

use super::input::RemoteFile;
use super::{Entry, Input, Output, Store};

/// How long one call may take before the server counts as gone.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);
const AUTHENTICATION: &str = "hadoop.security.authentication";

#[derive(Clone)]
pub struct HdfsSettings {
    url: String,
    config: BTreeMap<String, String>,
    user: Option<String>,
    /// Principal and keytab.
    kerberos: Option<(String, String)>,
    files: FileAccess,
}

impl HdfsSettings {
    pub fn new(url: &str, params: &Params, mut config: BTreeMap<String, String>, files: &FileAccess) -> Self {
        params.accept(&["kerberosPrincipal", "kerberosKeytabFilePath"]);
        let kerberos = params.flag("haveKerberos").unwrap_or_default().then(|| {
            config.insert(AUTHENTICATION.to_owned(), "kerberos".to_owned());
            (params.required_text("kerberosPrincipal"), params.required_text("kerberosKeytabFilePath"))
        });
        let in_cluster = matches!(files, FileAccess::Below(_));
        let wants_ticket =
            config.get(AUTHENTICATION).is_some_and(|method| !method.trim().eq_ignore_ascii_case("simple"));
        if in_cluster && wants_ticket && kerberos.is_none() {
            params.refuse("haveKerberos", "a cluster job cannot use the servers' own tickets; give it a keytab");
        }
        // Drover tries the whole task again, so the client need not try for minutes.
        config.entry("dfs.client.failover.max.attempts".to_owned()).or_insert_with(|| "3".to_owned());
        let user = params.text("hadoopUser").or_else(|| config.get("hadoop.user.name").cloned());
        let user = user.or_else(|| (in_cluster && kerberos.is_none()).then(|| "drover".to_owned()));
        Self { url: url.to_owned(), config, user, kerberos, files: files.clone() }
    }

    pub fn connect(&self) -> Result<Hdfs> {
        if let FileAccess::Below(_) = self.files {
            let lent = ["HADOOP_TOKEN_FILE_LOCATION", "HADOOP_PROXY_USER"];
            if let Some(name) = lent.iter().find(|name| std::env::var_os(name).is_some()) {
                return Err(Error::user(format!("{name} would lend this server's login to every job; unset it")));
            }
        }
        if let Some((_, keytab)) = &self.kerberos {
            self.files.permit(Path::new(keytab))?;
            std::fs::File::open(keytab)
                .map_err(|error| Error::user(format!("cannot read kerberosKeytabFilePath {keytab}: {error}")))?;
        }
        // A host without a port is a name service if one is configured, and else a NameNode on the usual port.
        let client = self.client(&self.url).or_else(|error| self.client(&format!("{}:8020", self.url)).or(Err(error)));
        let client = client.map_err(|error| Error::user(format!("cannot use {}: {error}", self.url)))?;
        Ok(Hdfs { client, url: self.url.clone() })
    }

    fn client(&self, url: &str) -> hdfs_native::Result<Client> {
        let mut builder = ClientBuilder::new().with_url(url).with_config(self.config.clone());
        if let FileAccess::Below(_) = self.files {
            // Nothing lies below it, so the server's own Hadoop configuration stays unread.
            builder = builder.with_config_dir("/dev/null");
        }
        if let Some(user) = &self.user {
            builder = builder.with_user(user);
        }
        if let Some((principal, keytab)) = &self.kerberos {
            builder = builder.with_kerberos_principal(principal).with_kerberos_keytab(keytab);
        }
        builder.build()
    }
}

#[derive(Clone)]
pub struct Hdfs {
    client: Client,
    url: String,
}

impl Hdfs {
    async fn call<T>(&self, action: &str, path: &str, call: impl Future<Output = hdfs_native::Result<T>>) -> Result<T> {
        let answer = match tokio::time::timeout(CALL_TIMEOUT, call).await {
            Ok(answer) => answer.map_err(failure),
            Err(_) => Err(Error::transient("the server does not answer")),
        };
        answer.map_err(|error| error.context(format!("cannot {action} {}{path}", self.url)))
    }
}

fn failure(error: HdfsError) -> Error {
    // The rest is a Java stack trace.
    let message = error.to_string().lines().next().unwrap_or_default().to_owned();
    let retryable = ["Standby", "SafeMode", "Retriable", "NotReplicatedYet", "LeaseExpired", "java.io.IOException"];
    match error {
        HdfsError::IOError(_) | HdfsError::DataTransferError(_) | HdfsError::OperationFailed(_) => {
            Error::transient(message)
        }
        HdfsError::BlocksNotFound(_) | HdfsError::ChecksumError | HdfsError::LookupError(_) => {
            Error::transient(message)
        }
        HdfsError::RPCError(class, _) if retryable.iter().any(|name| class.contains(name)) => Error::transient(message),
        HdfsError::PermissionDenied(_) => Error::user(format!("{message}; hadoopUser sets the user")),
        HdfsError::SASLError(_) | HdfsError::GSSAPIError(..) | HdfsError::NoSASLMechanism => Error::user(format!(
            "{message}; Kerberos needs haveKerberos with a principal and keytab, krb5.conf, and libgssapi_krb5"
        )),
        _ => Error::user(message),
    }
}

async fn if_found<T>(call: impl Future<Output = hdfs_native::Result<T>>) -> hdfs_native::Result<Option<T>> {
    match call.await {
        Err(HdfsError::FileNotFound(_)) => Ok(None),
        result => result.map(Some),
    }
}

fn entry(status: FileStatus) -> Entry {
    let modified = SystemTime::UNIX_EPOCH + Duration::from_millis(status.modification_time);
    Entry { path: status.path, is_folder: status.isdir, size: status.length as u64, modified }
}

#[async_trait]
impl Store for Hdfs {
    async fn stat(&self, path: &str) -> Result<Option<Entry>> {
        Ok(self.call("look at", path, if_found(self.client.get_file_info(path))).await?.map(entry))
    }

    async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let found = self.call("list", folder, if_found(self.client.list_status(folder, false))).await?;
        Ok(found.into_iter().flatten().map(entry).collect())
    }

    async fn open(&self, file: &Entry) -> Result<Input> {
        let reader = self.call("read", &file.path, self.client.read(&file.path)).await?;
        // The listed size of a file that is still open leaves out its last block.
        if reader.file_length() as u64 != file.size {
            return Err(Error::user(format!("{}{} is still being written", self.url, file.path)));
        }
        Ok(Input::remote(HdfsFile { store: self.clone(), path: file.path.clone(), handle: reader }, file))
    }

    async fn make_folder(&self, folder: &str) -> Result<()> {
        self.call("create", folder, self.client.mkdirs(folder, 0o777, true)).await
    }

    async fn put(&self, path: &str, contents: Vec<u8>) -> Result<()> {
        self.remove(path).await?;
        let mut output = self.stage(path, path).await?;
        output.write(&contents).await?;
        output.finish().await
    }

    async fn stage(&self, hidden: &str, _visible: &str) -> Result<Box<dyn Output>> {
        let writer = self.call("create", hidden, self.client.create(hidden, WriteOptions::default())).await?;
        Ok(Box::new(HdfsFile { store: self.clone(), path: hidden.to_owned(), handle: writer }))
    }

    async fn reveal(&self, hidden: &str, visible: &str) -> Result<()> {
        self.call("publish", visible, self.client.rename(hidden, visible, false)).await
    }

    async fn replace(&self, hidden: &str, visible: &str) -> Result<()> {
        self.call("publish", visible, self.client.rename(hidden, visible, true)).await
    }

    async fn remove(&self, path: &str) -> Result<()> {
        self.call("remove", path, self.client.delete(path, false)).await.map(drop)
    }

    async fn discard_folder(&self, folder: &str) -> Result<()> {
        self.call("remove", folder, self.client.delete(folder, true)).await.map(drop)
    }
}

struct HdfsFile<Handle> {
    store: Hdfs,
    path: String,
    handle: Handle,
}

#[async_trait]
impl RemoteFile for HdfsFile<FileReader> {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let bytes = self.handle.read_range(range.start as usize, (range.end - range.start) as usize);
        self.store.call("read", &self.path, bytes).await
    }
}

#[async_trait]
impl Output for HdfsFile<FileWriter> {
    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.store.call("write", &self.path, self.handle.write_bytes(Bytes::copy_from_slice(bytes))).await.map(drop)
    }

    async fn finish(&mut self) -> Result<()> {
        self.store.call("write", &self.path, self.handle.hsync()).await?;
        self.store.call("write", &self.path, self.handle.close()).await
    }
}
