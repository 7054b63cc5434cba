//! S3 and the stores that speak its protocol.
//!
//! S3 has no rename. So a staged file is a multipart upload to its final key that is left incomplete, and what
//! lies at the hidden path is only a note of that upload. Revealing completes it: atomic, and without a copy.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use drover_common::error::with_causes;
use drover_common::{Error, Params, Result, Secret};
use drover_connector_api::FileAccess;
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsCredential};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;
use url::{Host, Url};

use super::input::RemoteFile;
use super::{Entry, Input, Output, Store, s3_slashes};

/// An upload has at most 10,000 parts, so their size grows by this much every thousand: 440 GiB in all.
const PART_BYTES: usize = 8 * 1024 * 1024;

/// Alibaba OSS, Huawei OBS, Tencent COS and Volcengine TOS want the bucket in the host's name.
const WITHOUT_PATH_STYLE: [&str; 5] =
    [".aliyuncs.com", ".myhuaweicloud.com", ".myhuaweicloud.eu", ".myqcloud.com", ".volces.com"];
/// How those say so, under any name.
const PATH_STYLE_REFUSALS: [&str; 4] =
    ["SecondLevelDomainForbidden", "VirtualHostDomainRequired", "PathStyleDomainForbidden", "InvalidPathAccess"];

#[derive(Clone)]
pub struct S3Settings {
    bucket: String,
    endpoint: Option<Url>,
    region: Option<String>,
    path_style: bool,
    /// Without keys, requests are not signed.
    keys: Option<(Secret, Secret)>,
    token: Option<Secret>,
}

impl S3Settings {
    pub fn new(bucket: &str, params: &Params, hadoop: &BTreeMap<String, String>, files: &FileAccess) -> Self {
        let given = |key, hadoop_key: &str| params.text(key).or_else(|| hadoop.get(hadoop_key).cloned());
        let inherited = |name| super::inherited(files, name).filter(|value| !value.is_empty());
        let mut login = [
            given("accessKey", "fs.s3a.access.key"),
            given("secretKey", "fs.s3a.secret.key"),
            given("sessionToken", "fs.s3a.session.token"),
        ];
        if login[0].is_some() != login[1].is_some() {
            params.refuse("secretKey", "accessKey and secretKey go together");
        } else if login[0].is_none() {
            login = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(inherited);
        }
        let [access_key, secret_key, token] = login.map(|text| text.map(Secret::new));
        let endpoint = given("endpoint", "fs.s3a.endpoint").or_else(|| inherited("AWS_ENDPOINT_URL"));
        let endpoint = endpoint.and_then(|text| endpoint_url(&text).map_err(|why| params.refuse("endpoint", why)).ok());
        let region = given("region", "fs.s3a.endpoint.region").or_else(|| inherited("AWS_REGION"));
        // Both become part of a host name.
        for (key, name) in [("path", bucket), ("region", region.as_deref().unwrap_or_default())] {
            if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
                params.refuse(key, "a bucket or region may hold only letters, digits, dots and dashes");
            }
        }
        let hadoop_style = hadoop.get("fs.s3a.path.style.access").map(|value| value == "true");
        let usual_style = endpoint.as_ref().map_or(bucket.contains('.'), takes_path_style);
        let path_style = params.flag("pathStyle").or(hadoop_style).unwrap_or(usual_style);
        Self { bucket: bucket.to_owned(), endpoint, region, path_style, keys: access_key.zip(secret_key), token }
    }

    /// Amazon has one bucket of a name, whichever of its endpoints is asked.
    pub fn address(&self) -> String {
        let own =
            self.endpoint.as_ref().filter(|url| !url.host_str().is_some_and(|host| host.ends_with(".amazonaws.com")));
        format!("s3://{}{}", self.bucket, own.map(|url| format!("@{}", url.authority())).unwrap_or_default())
    }

    pub fn connect(&self) -> Result<S3> {
        let options = ClientOptions::new()
            .with_allow_http(self.endpoint.as_ref().is_some_and(|url| url.scheme() == "http"))
            .with_timeout(Duration::from_secs(600));
        // With keys set, even empty ones, the library never asks a metadata service for any.
        let (access_key, secret_key) = self.keys.clone().unwrap_or_default();
        let region = self.region.as_deref().unwrap_or("us-east-1");
        let credential = AwsCredential {
            key_id: access_key.expose().to_owned(),
            secret_key: secret_key.expose().to_owned(),
            token: self.token.as_ref().map(|token| token.expose().to_owned()),
        };
        let signer = self.keys.is_some().then(|| (Arc::new(credential), region.to_owned()));
        let mut builder = AmazonS3Builder::new()
            .with_http_connector(s3_slashes::Connector { signer })
            .with_client_options(options)
            .with_retry(RetryConfig { max_retries: 5, ..RetryConfig::default() })
            .with_bucket_name(&self.bucket)
            .with_region(region)
            .with_virtual_hosted_style_request(!self.path_style)
            .with_access_key_id(access_key.expose())
            .with_secret_access_key(secret_key.expose())
            .with_skip_signature(self.keys.is_none())
            // Several look-alikes lack the bulk call.
            .with_disable_bulk_delete(true);
        if let Some(token) = &self.token {
            builder = builder.with_token(token.expose());
        }
        if let Some(url) = &self.endpoint {
            let url = url.as_str().trim_end_matches('/');
            let with_bucket = || url.replacen("://", &format!("://{}.", self.bucket), 1);
            builder = builder.with_endpoint(if self.path_style { url.to_owned() } else { with_bucket() });
        }
        Ok(S3 { client: builder.build().map_err(Error::user)?, bucket: self.bucket.clone() })
    }
}

fn takes_path_style(endpoint: &Url) -> bool {
    !endpoint.domain().is_some_and(|host| WITHOUT_PATH_STYLE.iter().any(|cloud| host.ends_with(cloud)))
}

fn endpoint_url(text: &str) -> Result<Url, String> {
    let text = if text.contains("://") { text.trim().to_owned() } else { format!("https://{}", text.trim()) };
    let url = Url::parse(&text).map_err(|error| format!("is not a URL: {error}"))?;
    let is_plain = url.username().is_empty() && url.password().is_none() && url.query().or(url.fragment()).is_none();
    if !["http", "https"].contains(&url.scheme()) || !is_plain {
        return Err("must look like https://host or http://host:port".to_owned());
    }
    if url.host().is_some_and(is_metadata_service) {
        return Err("is the address of a cloud's metadata service, not of a store".to_owned());
    }
    Ok(url)
}

fn is_metadata_service(host: Host<&str>) -> bool {
    match host {
        Host::Domain(name) => name.trim_end_matches('.') == "metadata.google.internal",
        Host::Ipv4(address) => address.is_link_local() || address.octets() == [100, 100, 100, 200],
        Host::Ipv6(address) => match address.to_ipv4_mapped() {
            Some(address) => is_metadata_service(Host::Ipv4(address)),
            None => address.is_unicast_link_local() || address.segments()[..2] == [0xfd00, 0xec2],
        },
    }
}

/// The note at a hidden path.
#[derive(Serialize, Deserialize)]
struct Upload {
    visible: String,
    id: String,
    parts: Vec<String>,
}

#[derive(Clone)]
pub struct S3 {
    client: AmazonS3,
    bucket: String,
}

fn key(path: &str) -> Result<Path> {
    Path::parse(path).map_err(Error::user)
}

fn entry(object: ObjectMeta) -> Entry {
    // A listing may give milliseconds, but `stat` never does.
    let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(object.last_modified.timestamp().max(0) as u64);
    Entry { path: format!("/{}", object.location), is_folder: false, size: object.size, modified }
}

fn folder_entry(prefix: &Path) -> Entry {
    Entry { path: format!("/{prefix}"), is_folder: true, size: 0, modified: SystemTime::UNIX_EPOCH }
}

fn if_found<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        result => result.map(Some),
    }
}

impl S3 {
    fn failure(&self, action: &str, path: &str) -> impl FnOnce(object_store::Error) -> Error + use<> {
        let place = format!("cannot {action} s3://{}{path}", self.bucket);
        move |error| {
            let message = with_causes(&error);
            // The library hides the status of most failures from all but their text.
            let is_refusal =
                ["400 Bad", "403 Forbidden", "404 Not Found", "redirect"].iter().any(|s| message.contains(s));
            let error = match error {
                object_store::Error::Generic { .. } if !is_refusal || message.contains("RequestTimeout") => {
                    Error::transient(message)
                }
                _ if PATH_STYLE_REFUSALS.iter().any(|code| message.contains(code)) => Error::user(format!(
                    "{message}; this store wants the bucket in the host's name: set pathStyle to false"
                )),
                _ if message.contains("403 Forbidden") => {
                    Error::user(format!("{message}; check accessKey and secretKey, and their rights"))
                }
                _ => Error::user(message),
            };
            error.context(place)
        }
    }

    async fn head(&self, path: &str) -> Result<Option<ObjectMeta>> {
        let key = key(path)?;
        let refusal = match if_found(self.client.head(&key).await) {
            Err(refusal @ object_store::Error::PermissionDenied { .. }) => refusal,
            found => return found.map_err(self.failure("look at", path)),
        };
        // To an account that may list only some prefixes, AWS denies that a missing key is missing.
        let options = PaginatedListOptions { max_keys: Some(1), ..PaginatedListOptions::default() };
        match self.client.list_paginated(Some(key.as_ref()), options).await {
            Ok(page) if page.result.objects.iter().all(|object| object.location != key) => Ok(None),
            Ok(_) => Err(self.failure("look at", path)(refusal)),
            // Unlike the answer to HEAD, this one says why.
            Err(error) => Err(self.failure("look at", path)(error)),
        }
    }

    async fn upload(&self, hidden: &str) -> Result<Option<Upload>> {
        let key = key(hidden)?;
        let note = if_found(async { self.client.get(&key).await?.bytes().await }.await);
        Ok(note.map_err(self.failure("read", hidden))?.and_then(|note| serde_json::from_slice(&note).ok()))
    }

    async fn note(&self, hidden: &str, upload: &Upload) -> Result<()> {
        self.put(hidden, serde_json::to_vec(upload).map_err(Error::internal)?).await
    }
}

#[async_trait]
impl Store for S3 {
    async fn stat(&self, path: &str) -> Result<Option<Entry>> {
        let key = key(path)?;
        if key.is_root() {
            return Ok(Some(folder_entry(&key)));
        }
        match self.head(path).await {
            Ok(Some(object)) if object.size > 0 => Ok(Some(entry(object))),
            Err(error) if error.is_retryable() => Err(error),
            // Some stores answer for a folder as they do for an empty file. And a right to all that lies below a
            // folder does not cover the folder's own name.
            _ if !self.list(path).await?.is_empty() => Ok(Some(folder_entry(&key))),
            found => Ok(found?.map(entry)),
        }
    }

    async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let prefix = key(folder)?;
        let found = self.client.list_with_delimiter(Some(&prefix)).await.map_err(self.failure("list", folder))?;
        let files = found.objects.into_iter().filter(|object| object.location != prefix).map(entry);
        Ok(files.chain(found.common_prefixes.iter().map(folder_entry)).collect())
    }

    async fn open(&self, file: &Entry) -> Result<Input> {
        let object = self.client.head(&key(&file.path)?).await.map_err(self.failure("read", &file.path))?;
        Ok(Input::remote(S3File { store: self.clone(), path: file.path.clone(), version: object.e_tag }, file))
    }

    async fn make_folder(&self, _folder: &str) -> Result<()> {
        Ok(())
    }

    async fn put(&self, path: &str, contents: Vec<u8>) -> Result<()> {
        self.client.put(&key(path)?, contents.into()).await.map(drop).map_err(self.failure("write", path))
    }

    async fn put_new(&self, path: &str, contents: Vec<u8>) -> Result<bool> {
        match self.client.put_opts(&key(path)?, contents.into(), object_store::PutMode::Create.into()).await {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            result => result.map(|_| true).map_err(self.failure("write", path)),
        }
    }

    async fn stage(&self, hidden: &str, visible: &str) -> Result<Box<dyn Output>> {
        let id = self.client.create_multipart(&key(visible)?).await.map_err(self.failure("write", visible))?;
        let upload = Upload { visible: visible.to_owned(), id, parts: Vec::new() };
        // Noted before any data is sent, so that `discard` can abort it.
        self.note(hidden, &upload).await?;
        Ok(Box::new(S3Output {
            store: self.clone(),
            hidden: hidden.to_owned(),
            upload,
            part: Vec::new(),
            sending: None,
        }))
    }

    async fn reveal(&self, hidden: &str, visible: &str) -> Result<()> {
        if self.head(visible).await?.is_some() {
            return Err(Error::system(format!("cannot publish s3://{}{visible}: it exists", self.bucket)));
        }
        self.replace(hidden, visible).await
    }

    async fn replace(&self, hidden: &str, visible: &str) -> Result<()> {
        let gone = || Error::system(format!("cannot publish s3://{}{visible}: its upload is gone", self.bucket));
        let (upload, key) = (self.upload(hidden).await?.ok_or_else(gone)?, key(visible)?);
        let parts = upload.parts.into_iter().map(|content_id| PartId { content_id }).collect();
        self.client.complete_multipart(&key, &upload.id, parts).await.map_err(self.failure("publish", visible))?;
        self.remove(hidden).await
    }

    async fn remove(&self, path: &str) -> Result<()> {
        if_found(self.client.delete(&key(path)?).await).map(drop).map_err(self.failure("remove", path))
    }

    async fn discard(&self, hidden: &str) -> Result<()> {
        if let Some(upload) = self.upload(hidden).await? {
            let aborted = if_found(self.client.abort_multipart(&key(&upload.visible)?, &upload.id).await);
            match aborted.map_err(self.failure("abort the upload of", &upload.visible)) {
                Err(error) if !error.to_string().contains("NoSuchUpload") => return Err(error),
                _ => {}
            }
        }
        self.remove(hidden).await
    }

    async fn discard_folder(&self, folder: &str) -> Result<()> {
        for note in self.list(folder).await? {
            self.discard(&note.path).await?;
        }
        // Stores that are built on a file system keep the empty folder otherwise.
        self.remove(folder).await
    }
}

struct S3File {
    store: S3,
    path: String,
    version: Option<String>,
}

#[async_trait]
impl RemoteFile for S3File {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let options = GetOptions { range: Some(range.into()), if_match: self.version.clone(), ..GetOptions::default() };
        let key = key(&self.path)?;
        let bytes = async { self.store.client.get_opts(&key, options).await?.bytes().await };
        bytes.await.map_err(self.store.failure("read", &self.path))
    }
}

struct S3Output {
    store: S3,
    hidden: String,
    upload: Upload,
    part: Vec<u8>,
    /// One part is sent while the next is filled.
    sending: Option<AbortOnDropHandle<Result<PartId>>>,
}

impl S3Output {
    async fn await_part(&mut self) -> Result<()> {
        if let Some(sending) = self.sending.take() {
            self.upload.parts.push(sending.await.map_err(Error::transient)??.content_id);
        }
        Ok(())
    }

    async fn send_part(&mut self) -> Result<()> {
        self.await_part().await?;
        let (client, id, index) = (self.store.client.clone(), self.upload.id.clone(), self.upload.parts.len());
        let (key, failure) = (key(&self.upload.visible)?, self.store.failure("write", &self.upload.visible));
        let part = std::mem::take(&mut self.part);
        let sending = async move { client.put_part(&key, &id, index, part.into()).await.map_err(failure) };
        self.sending = Some(AbortOnDropHandle::new(tokio::spawn(sending)));
        Ok(())
    }
}

#[async_trait]
impl Output for S3Output {
    async fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let size = PART_BYTES * (1 + self.upload.parts.len() / 1000);
            if self.part.len() >= size {
                self.send_part().await?;
                continue;
            }
            let (now, later) = bytes.split_at(bytes.len().min(size - self.part.len()));
            self.part.extend_from_slice(now);
            bytes = later;
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        self.send_part().await?;
        self.await_part().await?;
        self.store.note(&self.hidden, &self.upload).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_clouds_that_refuse_path_style_do_without_it() {
        let takes = |endpoint| takes_path_style(&endpoint_url(endpoint).unwrap());
        assert!(!takes("oss-cn-hangzhou.aliyuncs.com") && !takes("https://obs.cn-north-4.myhuaweicloud.com"));
        assert!(takes("http://minio.internal:9000") && takes("http://10.0.0.1:9000"));
    }
}
