//! What the source's user can see. The catalog lists only that, and does not say that there is more.

use std::sync::LazyLock;

use drover_common::{Error, Result, pattern};
use drover_connector_api::migration::Patterns;
use drover_connector_api::sql::unquote;
use regex::Regex;

use super::shown::NAME;
use super::{Catalog, Shown, rows, value};
use crate::mysql::quote;
use crate::mysql::server::Connection;
use crate::mysql::wire::optional;

/// What the catalog lists only for a user who has one of these rights in the whole database.
const LISTED_WITH: [(&str, &[&str]); 3] = [
    ("triggers", &["TRIGGER"]),
    ("routines", &["EXECUTE", "ALTER ROUTINE", "CREATE ROUTINE", "SHOW_ROUTINE"]),
    ("events", &["EVENT"]),
];

pub struct Rights {
    /// Whether the user may read the whole database, and not only some tables or columns.
    reads_all: bool,
    /// Those that hold in the whole database.
    granted: Vec<String>,
}

impl Rights {
    pub async fn read(connection: &mut Connection) -> Result<Self> {
        const NO_SUCH_TABLE: u16 = 1146;
        static LINE: LazyLock<Regex> =
            LazyLock::new(|| pattern(&format!(r"^(GRANT|REVOKE) ([A-Z_, ]+) ON (\*|{NAME})\.\* ")));
        // The server says that a table is missing only to one who could have read it.
        let absent = format!("SELECT 1 FROM drover_{}", uuid::Uuid::new_v4().simple());
        let reads_all = match connection.client.query(&absent).await {
            Err(failure) if failure.code() == Some(NO_SUCH_TABLE) => true,
            other => optional(other)?.is_some(),
        };
        let mut granted: Vec<String> = Vec::new();
        for row in rows(connection, "SHOW GRANTS").await? {
            let line = row.text(0);
            let Some((_, [verb, rights, databases])) = LINE.captures(&line).map(|found| found.extract()) else {
                continue;
            };
            let is_ours = format!("SELECT CAST(DATABASE() AS BINARY) LIKE {}", quote::text(&unquote(databases)));
            if databases == "*" || value(connection, &is_ours).await? == "1" {
                let rights: Vec<String> = rights.split(',').map(|right| right.trim().to_owned()).collect();
                if verb == "GRANT" { granted.extend(rights) } else { granted.retain(|right| !rights.contains(right)) }
            }
        }
        Ok(Self { reads_all, granted })
    }

    pub fn has(&self, right: &str) -> bool {
        self.granted.iter().any(|granted| granted == right || granted == "ALL PRIVILEGES")
    }

    pub fn notes(&self) -> Vec<String> {
        let has = |right: &&str| self.has(right);
        let unlisted = LISTED_WITH.iter().filter(|(_, rights)| !rights.iter().any(has));
        let unlisted: Vec<&str> = unlisted.map(|(what, _)| *what).collect();
        let tables = "not seen: any table on which the user has no right. The source lists them all only for a user \
            with SELECT on the whole database";
        let programs = format!(
            "not seen, and not carried over: any {} that the source has, since the user may not list them",
            unlisted.join(", ")
        );
        let notes = [(!self.reads_all).then(|| tables.to_owned()), (!unlisted.is_empty()).then_some(programs)];
        notes.into_iter().flatten().collect()
    }
}

impl Catalog {
    /// Refuses a table that the user can read only in part, and one that only a foreign key tells of.
    pub(super) async fn refuse_what_is_hidden(&mut self, patterns: &Patterns) -> Result<()> {
        const MOST_NAMED: usize = 10;
        if self.rights.reads_all {
            return Ok(());
        }
        let (database, mut hidden) = (value(&mut self.connection, "SELECT DATABASE()").await?, Vec::new());
        for (name, table) in &self.tables {
            let columns = quote::names(table.columns.iter().map(|column| &column.name));
            let select = format!("SELECT {columns} FROM {}", quote::name(name));
            // Grants on columns do not allow it, and may leave out an INVISIBLE one.
            let shown = match Shown::read(&mut self.connection, name).await {
                Err(error) if error.is_retryable() => return Err(error),
                shown => shown.ok().filter(|shown| shown.columns.len() == table.columns.len()),
            };
            match shown.zip(optional(self.connection.client.describe(&select).await)?) {
                None => hidden.push(name.clone()),
                Some((shown, _)) => {
                    let parents = shown.foreign_keys.iter().filter_map(|key| key.local_parent());
                    let is_wanted = |parent: &String| patterns.take_table(&database, parent);
                    hidden.extend(
                        parents.filter(|parent| !self.tables.contains_key(*parent) && is_wanted(parent)).cloned(),
                    );
                }
            }
        }
        hidden.sort();
        hidden.dedup();
        Error::join(hidden.iter().take(MOST_NAMED).map(|name| {
            Error::user(format!(
                "permission denied: the user may not read all of the source's table {name}. \
                 Grant SELECT on the whole table, or choose others with --include"
            ))
        }))
    }
}
