//! A folder on any store, as a client other than Drover sees it.

use std::fs;
use std::path::{Path, PathBuf};

use drover_integration_tests::drover::plugin;
use drover_integration_tests::process::Scratch;
use drover_integration_tests::servers::hadoop::Hdfs;
use drover_integration_tests::servers::s3::{Bucket, S3};
use serde_json::{Value, json};

#[derive(Clone)]
pub enum Place {
    Local(PathBuf),
    S3(Bucket),
    Hdfs(String),
}

/// The HDFS client blocks on a runtime of its own, which it may not do inside that of a test.
fn on_hdfs<T: Send>(work: impl FnOnce(hdfs_native::sync::Client) -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(|| work(Hdfs::shared().client())).join().unwrap())
}

fn walk(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { walk(&path) } else { vec![path] }).collect()
}

impl Place {
    pub fn local(home: &Path) -> Self {
        Self::Local(home.join("out"))
    }

    pub fn s3(_home: &Path) -> Self {
        Self::S3(S3::shared().bucket())
    }

    pub fn hdfs(_home: &Path) -> Self {
        Self::Hdfs(format!("/test-{:x}", rand::random::<u64>()))
    }

    pub fn keys(&self) -> Value {
        match self {
            Self::Local(folder) => json!({"path": format!("file://{}", folder.display())}),
            Self::S3(bucket) => bucket.keys("out"),
            Self::Hdfs(folder) => json!({"path": format!("{}{folder}", Hdfs::shared().url)}),
        }
    }

    pub fn reader(&self, name: &str, extra: Value) -> Value {
        plugin(name, self.keys(), extra)
    }

    pub fn writer(&self, name: &str, extra: Value) -> Value {
        plugin(name, super::writer(name, self.keys())["parameter"].take(), extra)
    }

    /// Every file below the folder, hidden or not, sorted.
    pub fn names(&self) -> Vec<String> {
        let below = |path: &str, folder: &str| path[folder.len() + 1..].to_owned();
        let mut names: Vec<String> = match self {
            Self::Local(folder) => {
                walk(folder).iter().map(|path| below(path.to_str().unwrap(), folder.to_str().unwrap())).collect()
            }
            Self::S3(bucket) => bucket.objects().iter().map(|key| below(key, "out")).collect(),
            Self::Hdfs(folder) => {
                let found = on_hdfs(|client| client.list_status(folder, true).unwrap_or_default());
                found.iter().filter(|file| !file.isdir).map(|file| below(&file.path, folder)).collect()
            }
        };
        names.sort();
        names
    }

    pub fn visible(&self) -> Vec<String> {
        self.names().into_iter().filter(|name| !name.starts_with('.')).collect()
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        match self {
            Self::Local(folder) => fs::read(folder.join(name)).unwrap(),
            Self::S3(bucket) => bucket.curl(&format!("/out/{name}")).output().unwrap().stdout,
            Self::Hdfs(folder) => on_hdfs(|client| {
                let file = client.read(&format!("{folder}/{name}")).unwrap();
                file.read_range(0, file.file_length()).unwrap().to_vec()
            }),
        }
    }

    /// The text of all visible files, in the order of their names.
    pub fn text(&self) -> String {
        self.visible().iter().map(|name| String::from_utf8(self.read(name)).unwrap()).collect()
    }

    /// The types and rows of the visible files, as pyarrow reads them.
    pub fn by_pyarrow(&self, format: &str) -> Value {
        let copies = Scratch::default();
        self.visible().iter().for_each(|name| fs::write(copies.join(name), self.read(name)).unwrap());
        let paths: Vec<PathBuf> = self.visible().iter().map(|name| copies.join(name)).collect();
        serde_json::from_str(&super::pyarrow(format, &paths)).unwrap()
    }
}
