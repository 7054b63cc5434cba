//! Runs the kernel on a table in any of Drover's stores.
//!
//! The kernel blocks, and reads through an `ObjectStore`. So it gets a thread, and a view of the table's folder whose
//! calls go back to the runtime that the store belongs to.

use std::fmt;
use std::num::NonZero;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use delta_kernel::Engine;
use delta_kernel::object_store::path::Path;
use delta_kernel::object_store::{
    self, CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult,
};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use drover_common::{Error, Result};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::runtime::Handle;

use crate::files::store::{Entry, Input, Location, Store, join, read_error};
use crate::panics;

/// Where the kernel takes every table to be.
pub const ROOT: &str = "drover://table/";
const CONCURRENT_READS: NonZero<usize> = NonZero::new(16).expect("it is not zero");

pub async fn run<T: Send + 'static>(
    store: &Arc<dyn Store>,
    table: &Location,
    work: impl FnOnce(&dyn Engine) -> Result<T> + Send + 'static,
) -> Result<T> {
    let view =
        View { store: store.clone(), root: table.path.clone(), runtime: Handle::current(), failure: Arc::default() };
    let failure = view.failure.clone();
    let blocking = move || {
        let executor = TokioMultiThreadExecutor::new_owned_runtime(Some(1), None).map_err(Error::system)?;
        let builder = DefaultEngineBuilder::new(Arc::new(view)).with_task_executor(Arc::new(executor));
        let engine = builder.with_buffer_size(CONCURRENT_READS).build();
        panics::catch(|| work(&engine)).unwrap_or_else(|_| Err(Error::user("its log is damaged")))
    };
    let outcome = tokio::task::spawn_blocking(blocking).await.map_err(Error::transient)?;
    outcome.map_err(|error| {
        failure.get().cloned().unwrap_or(error).context(format!("the Delta table {}", table.show(&table.path)))
    })
}

/// An error of the kernel's, which names files as it knows them, and may end in a backtrace.
pub fn error(error: impl fmt::Display) -> Error {
    let message = error.to_string().replace(ROOT, "").replace("Generic delta kernel error: ", "");
    Error::user(message.split_once("\n   0: ").map_or(&*message, |(cause, _)| cause))
}

#[derive(Clone)]
struct View {
    store: Arc<dyn Store>,
    root: String,
    runtime: Handle,
    /// The store's own error, which says whether to try again.
    failure: Arc<OnceLock<Error>>,
}

impl View {
    /// `call` gets the store, and the path in it.
    async fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        path: &Path,
        call: impl FnOnce(Arc<dyn Store>, String) -> F,
    ) -> object_store::Result<T> {
        let running = self.runtime.spawn(call(self.store.clone(), join(&self.root, path.as_ref())));
        running.await.map_err(Error::transient).flatten().map_err(|error| {
            self.failure.get_or_init(|| error.clone());
            object_store::Error::Generic { store: "Drover", source: Box::new(error) }
        })
    }
}

fn described(location: Path, entry: &Entry) -> ObjectMeta {
    ObjectMeta { location, last_modified: entry.modified.into(), size: entry.size, e_tag: None, version: None }
}

fn unused(operation: &str) -> object_store::Error {
    object_store::Error::NotImplemented { operation: operation.to_owned(), implementer: "Drover".to_owned() }
}

#[async_trait]
impl ObjectStore for View {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        let read = |store: Arc<dyn Store>, path: String| async move {
            let Some(entry) = store.stat(&path).await? else { return Ok(None) };
            let range = match options.range {
                _ if options.head => 0..0,
                Some(range) => range.as_range(entry.size).map_err(Error::user)?,
                None => 0..entry.size,
            };
            let wanted = range.clone();
            let bytes =
                store.open(&entry).await?.run_apart(|file: &Input| file.read(wanted).map_err(read_error)).await?;
            Ok(Some((entry, range, bytes)))
        };
        let missing = || object_store::Error::NotFound { path: location.to_string(), source: "it is gone".into() };
        let (entry, range, bytes) = self.call(location, read).await?.ok_or_else(missing)?;
        let payload = GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed());
        Ok(GetResult { payload, meta: described(location.clone(), &entry), range, attributes: Default::default() })
    }

    /// A commit is made only if its version is free, and a new file of any kind appears whole.
    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> object_store::Result<PutResult> {
        let (contents, may_replace) = (Bytes::from(payload), options.mode == PutMode::Overwrite);
        let write = |store: Arc<dyn Store>, path: String| async move {
            match store.put_new(&path, contents.to_vec()).await? {
                false if may_replace => store.put(&path, contents.to_vec()).await.map(|()| true),
                is_written => Ok(is_written),
            }
        };
        match self.call(location, write).await? {
            true => Ok(PutResult { e_tag: None, version: None }),
            false => Err(object_store::Error::AlreadyExists { path: location.to_string(), source: "it exists".into() }),
        }
    }

    /// Only the files directly in the folder, by name: the kernel lists nothing but the log.
    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        let (view, folder) = (self.clone(), prefix.cloned().unwrap_or_default());
        let listing = async move {
            let list = |store: Arc<dyn Store>, path: String| async move { store.list(&path).await };
            let mut entries = view.call(&folder, list).await?;
            entries.retain(|entry| !entry.is_folder && !entry.name().starts_with('.'));
            entries.sort_by(|one, other| one.path.cmp(&other.path));
            let describe = move |entry: Entry| Ok(described(Path::parse(join(folder.as_ref(), entry.name()))?, &entry));
            Ok::<_, object_store::Error>(stream::iter(entries).map(describe))
        };
        stream::once(listing).try_flatten().boxed()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        Err(unused("an upload in parts"))
    }

    fn delete_stream(
        &self,
        _: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        stream::iter([Err(unused("deleting"))]).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> object_store::Result<ListResult> {
        Err(unused("listing folders"))
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> object_store::Result<()> {
        Err(unused("copying"))
    }
}

impl fmt::Display for View {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.root)
    }
}

impl fmt::Debug for View {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
