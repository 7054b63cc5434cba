//! A schema as `pg_dump` and `pg_restore` give it, which write all the DDL.

use std::collections::HashSet;
use std::io::Write;

use drover_common::{Error, Result};
use tempfile::NamedTempFile;

use super::catalog::Catalog;
use super::entries::{self, Address, Entry};
use super::programs::{Programs, no_room};
use super::relay::Relay;
use crate::postgres::net::Connection;

/// A schema in `pg_dump`'s own format.
pub struct Archive {
    programs: Programs,
    file: NamedTempFile,
    keep_owners: bool,
    /// What `pg_dump` had to say.
    pub warnings: Vec<String>,
}

impl Archive {
    /// Reads the schema under the snapshot of `source`.
    pub async fn dump(source: &mut Connection, catalog: &Catalog, keep_owners: bool) -> Result<Self> {
        let excluded = catalog.excluded.values().map(|table| format!("--exclude-table={}", table.pattern()));
        Self::dump_with(source, excluded.collect(), keep_owners).await
    }

    /// `choices` are the arguments that choose the tables.
    pub async fn dump_with(source: &mut Connection, choices: Vec<String>, keep_owners: bool) -> Result<Self> {
        let programs = Programs::for_server(source).await?;
        let (file, relay) = (NamedTempFile::new().map_err(no_room)?, Relay::listen()?);
        let mut dump = programs.command("pg_dump");
        dump.envs(relay.environment());
        dump.args(["--format=custom", "--section=pre-data", "--section=post-data", "--no-blobs", "--no-sync"]);
        dump.args(["--encoding=UTF8", "--no-password", "--file"]).arg(file.path());
        dump.args(choices);
        let progress = || Some(relay.queries()? + size_of_file(&file));
        let output = relay.serve(source, programs.run(&mut dump, progress)).await?;
        let warnings = String::from_utf8_lossy(&output.stderr).lines().map(str::to_owned).collect();
        Ok(Self { programs, file, keep_owners, warnings })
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

    /// Programs whose listing lacks something of the catalog are not trusted with the rest.
    pub fn check_listing<'a>(
        &self,
        entries: impl Iterator<Item = &'a Entry>,
        expected: &[(Address, String)],
    ) -> Result<()> {
        let listed: HashSet<_> = entries.filter(|entry| !entry.sql.is_empty()).map(|entry| entry.address).collect();
        expected.iter().find(|(address, _)| !listed.contains(address)).map_or(Ok(()), |(_, what)| Err(self.omits(what)))
    }

    pub fn omits(&self, what: &str) -> Error {
        Error::user(format!(
            "{} leave out {what}, so they cannot be trusted; put others first on the PATH",
            self.programs
        ))
    }

    /// Older releases take `--file=-` for a file's name, and newer ones insist on it. All can write a real file.
    async fn restore(&self, arguments: &[&str]) -> Result<String> {
        let (mut restore, script) = (self.programs.command("pg_restore"), NamedTempFile::new().map_err(no_room)?);
        restore.arg("--file").arg(script.path()).args(arguments);
        if !self.keep_owners {
            restore.args(["--no-owner", "--no-privileges"]);
        }
        self.programs.run(restore.arg(self.file.path()), || Some(size_of_file(&script))).await?;
        let script = std::fs::read(script.path()).map_err(no_room)?;
        String::from_utf8(script).map_err(|_| Error::user("the source's schema is not valid UTF-8"))
    }
}

fn size_of_file(file: &NamedTempFile) -> u64 {
    file.as_file().metadata().map_or(0, |metadata| metadata.len())
}
