//! Runs `pg_dump` and `pg_restore`, which write all the DDL.

use std::io::{self, Write};
use std::process::Stdio;

use drover_common::{Error, Result};
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::catalog::Catalog;
use super::entries::{self, Entry};
use crate::postgres::net::Endpoint;

/// A schema in `pg_dump`'s own format.
pub struct Archive {
    file: NamedTempFile,
    keep_owners: bool,
}

impl Archive {
    /// The login goes by the environment, since any user of a machine can read a command line.
    pub async fn dump(endpoint: &Endpoint, snapshot: &str, catalog: &Catalog, keep_owners: bool) -> Result<Self> {
        let file = NamedTempFile::new().map_err(no_room)?;
        let mut dump = Command::new("pg_dump");
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            dump.env_remove(name);
        }
        dump.envs(endpoint.libpq_environment());
        dump.args(["--format=custom", "--section=pre-data", "--section=post-data", "--no-blobs", "--no-sync"]);
        dump.args(["--encoding=UTF8", "--no-password", "--lock-wait-timeout=30000", "--snapshot", snapshot]);
        dump.args(catalog.excluded.values().map(|table| format!("--exclude-table={}", table.pattern())));
        run(dump.arg("--file").arg(file.path())).await?;
        Ok(Self { file, keep_owners })
    }

    /// `pre-data` or `post-data`, in an order that can be run.
    pub async fn section(&self, name: &str) -> Result<Vec<Entry>> {
        Ok(entries::parse(&self.restore(&["--verbose", "--section", name]).await?).entries)
    }

    /// The statements that drop these entries, where they exist.
    pub async fn drops(&self, entries: impl Iterator<Item = &Entry>) -> Result<Vec<String>> {
        let mut list = NamedTempFile::new().map_err(no_room)?;
        let ids: String = entries.map(|entry| format!("{};\n", entry.id)).collect();
        list.write_all(ids.as_bytes()).map_err(no_room)?;
        let list = list.path().to_string_lossy();
        let script = self.restore(&["--verbose", "--clean", "--if-exists", "--use-list", &list]).await?;
        let is_setting = |sql: &String| sql.starts_with("SET ") || sql.starts_with("SELECT pg_catalog.set_config");
        Ok(entries::parse(&script).preamble.into_iter().filter(|sql| !is_setting(sql)).collect())
    }

    async fn restore(&self, arguments: &[&str]) -> Result<String> {
        let mut restore = Command::new("pg_restore");
        restore.arg("--file=-").args(arguments);
        if !self.keep_owners {
            restore.args(["--no-owner", "--no-privileges"]);
        }
        run(restore.arg(self.file.path())).await
    }
}

fn no_room(error: io::Error) -> Error {
    Error::system(format!("cannot keep the schema in {}: {error}", std::env::temp_dir().display()))
}

async fn run(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await.map_err(|error| {
        Error::user(format!(
            "cannot run {program}, which carries the schema over: {error}. \
             Install PostgreSQL's client programs, of the source's version or later"
        ))
    })?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        let said = &said[said.find(&format!("{program}: error")).unwrap_or_default()..];
        return Err(Error::user(format!("{program} failed: {}", said.trim())));
    }
    String::from_utf8(output.stdout).map_err(|_| Error::user("the source's schema is not valid UTF-8"))
}
