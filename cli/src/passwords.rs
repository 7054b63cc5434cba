//! Finds the secrets that a sync file or a URL leaves out, where the databases' own clients would.
//!
//! Only the command that a user types looks here, and it sends what it finds along with the job. A coordinator or a
//! worker never does, so a job cannot come by their secrets.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use drover_common::job::read_file;
use drover_common::job::sync::{MASK_KEY, password_variable, urls_without_password};
use drover_connector_api::sql::{Host, JdbcUrl};
use drover_connectors::ALL;

const POSTGRES_PORT: u16 = 5432;

/// The job's variables, and those that hold its secrets. A variable that the user gives comes first.
pub fn with_secrets(job_text: &str, mut variables: BTreeMap<String, String>) -> BTreeMap<String, String> {
    for (side, url) in urls_without_password(job_text, &variables) {
        if let Some(password) = password_for(side, url.url.expose(), url.username.as_deref().unwrap_or_default()) {
            variables.entry(password_variable(side)).or_insert(password);
        }
    }
    if let Some(key) = mask_key().filter(|_| job_text.contains("mask")) {
        variables.entry(MASK_KEY.to_owned()).or_insert(key);
    }
    variables
}

pub fn mask_key() -> Option<String> {
    variable("DROVER_MASK_KEY")
}

/// `side` is `source` or `target`.
pub fn password_for(side: &str, url: &str, user: &str) -> Option<String> {
    variable(&format!("DROVER_{}_PASSWORD", side.to_uppercase())).or_else(|| {
        let connector = ALL.of_url(url)?;
        match connector.name {
            "mysql" => variable("MYSQL_PWD"),
            "postgresql" | "gaussdb" => variable("PGPASSWORD").or_else(|| {
                let url = JdbcUrl::parse(url, connector.schemes, POSTGRES_PORT).ok()?;
                let (file, database) = (password_file()?, url.database.as_deref().unwrap_or(user));
                url.hosts.iter().find_map(|host| look_up(&file, host, database, user))
            }),
            _ => None,
        }
    })
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// As for `psql`, it counts only if nobody else may read it.
fn password_file() -> Option<String> {
    let path = variable("PGPASSFILE").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".pgpass")))?;
    if path.metadata().ok().filter(|file| file.is_file())?.permissions().mode() & 0o077 != 0 {
        eprintln!("warning: {} is not used, since others have access to it; run chmod 600 on it", path.display());
        return None;
    }
    read_file(&path).inspect_err(|error| eprintln!("warning: {error}")).ok()
}

/// Each line is `host:port:database:user:password`. Any of the first four may be `*`, and the first line that fits counts.
fn look_up(file: &str, host: &Host, database: &str, user: &str) -> Option<String> {
    let port = host.port.to_string();
    file.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let fields = fields(line);
        let wanted = [host.name.as_str(), &port, database, user];
        let fits = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(wanted.len()).filter(|_| fits)
    })
}

/// A backslash makes the next character a plain one.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut letters) = (Vec::new(), String::new(), line.chars());
    while let Some(letter) = letters.next() {
        match letter {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(letters.next().unwrap_or(letter)),
            _ => field.push(letter),
        }
    }
    fields.push(field);
    fields
}
