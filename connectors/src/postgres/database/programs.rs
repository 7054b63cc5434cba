//! Finds a `pg_dump` and a `pg_restore` that are new enough for a server, and runs them while they make progress.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt, fs, io};

use drover_common::{Error, Result};
use tokio::process::Command;

use crate::postgres::net::Connection;

/// How long a program may show no progress, unless the URL's `socketTimeout` says otherwise.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(250);
/// Where Debian's and Red Hat's packages put each release: a folder, and how the names in it start.
const PACKAGED: [(&str, &str); 2] = [("/usr/lib/postgresql", ""), ("/usr", "pgsql-")];

/// Both programs, from one folder.
pub struct Programs {
    folder: PathBuf,
    timeout: Duration,
}

impl fmt::Display for Programs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the pg_dump and pg_restore in {}", self.folder.display())
    }
}

impl Programs {
    /// The first pair that will do, on the `PATH` or else among the installed packages.
    pub async fn for_server(server: &mut Connection) -> Result<Self> {
        let answer = server.query("SELECT current_setting('server_version_num')::int / 10000").await?;
        let needed: u32 = answer.last()?.number(0);
        let timeout = server.endpoint().socket_timeout().unwrap_or(STALL_TIMEOUT);
        let mut passed_over = String::new();
        for folder in
            folders().filter(|folder| ["pg_dump", "pg_restore"].iter().all(|name| folder.join(name).is_file()))
        {
            let programs = Self { folder, timeout };
            match tokio::try_join!(programs.release("pg_dump"), programs.release("pg_restore")) {
                Ok((dump, restore)) if dump >= needed && restore >= dump => return Ok(programs),
                Ok((dump, restore)) => passed_over += &format!("; {programs} are of {dump} and {restore}"),
                Err(error) => passed_over += &format!("; {error}"),
            }
        }
        Err(Error::user(format!(
            "the schema is carried over by pg_dump and pg_restore, and no folder on the PATH has both of PostgreSQL \
             {needed} or later{passed_over}. Install PostgreSQL's client programs"
        )))
    }

    async fn release(&self, name: &str) -> Result<u32> {
        let output = self.run(self.command(name).arg("--version"), || Some(0)).await?;
        let said = String::from_utf8_lossy(&output.stdout);
        let major = said.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok());
        major.ok_or_else(|| Error::user(format!("{} does not say its version", self.folder.join(name).display())))
    }

    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(self.folder.join(name));
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(name);
        }
        // Without a host, Debian's wrapper picks the release of a local server. With one, it always picks the newest.
        command.env("PGHOST", &self.folder);
        command
    }

    /// `progress` changes as the program gets on. It is `None` while the program waits for something that is watched.
    pub async fn run(&self, command: &mut Command, progress: impl Fn() -> Option<u64>) -> Result<Output> {
        let program = Path::new(command.as_std().get_program()).display().to_string();
        let mut output = pin!(command.stdin(Stdio::null()).kill_on_drop(true).output());
        let (mut reached, mut since) = (progress(), Instant::now());
        let output = loop {
            if let Ok(output) = tokio::time::timeout(TICK, &mut output).await {
                break output.map_err(|error| Error::user(format!("cannot run {program}: {error}")))?;
            }
            let now = progress();
            if now.is_none() || now != reached {
                (reached, since) = (now, Instant::now());
            } else if since.elapsed() > self.timeout {
                return Err(Error::system(format!(
                    "{program} made no progress for {} s, and was stopped; the source URL's socketTimeout sets that time",
                    self.timeout.as_secs()
                )));
            }
        };
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            let said = said.split_once(": error: ").map_or(&*said, |(_, cause)| cause);
            return Err(Error::user(format!("{program} failed ({}): {:.2000}", output.status, said.trim())));
        }
        Ok(output)
    }
}

fn folders() -> impl Iterator<Item = PathBuf> {
    let on_path: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let packaged = PACKAGED.into_iter().flat_map(|(parent, prefix)| {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        let releases = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        let mut folders: Vec<PathBuf> = releases.map(|entry| entry.path().join("bin")).collect();
        folders.sort();
        folders
    });
    on_path.into_iter().filter(|folder| folder.is_absolute()).chain(packaged)
}

pub fn no_room(error: io::Error) -> Error {
    Error::system(format!("cannot keep the schema in {}: {error}", env::temp_dir().display()))
}
