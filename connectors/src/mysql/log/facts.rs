//! What a server says of itself, and of its log's files.

use std::collections::HashMap;

use drover_common::{Error, Result};

use super::definitions::charset_of;
use super::position::Place;
use crate::mysql::wire::{Client, Reply, optional};

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name LIKE 'binlog%' OR Variable_name LIKE 'log%' \
    OR Variable_name IN ('server_id', 'server_uuid', 'server_uid', 'gtid_mode', 'lower_case_table_names', \
    'expire_logs_days', 'innodb_native_foreign_keys')";
const CHARSETS: &str = "SELECT s.CHARACTER_SET_NAME, DEFAULT_COLLATE_NAME, MAXLEN, MIN(ID) \
    FROM information_schema.CHARACTER_SETS s JOIN information_schema.COLLATIONS c USING (CHARACTER_SET_NAME) GROUP BY 1, 2, 3";

pub struct Facts {
    variables: HashMap<String, String>,
    pub charsets: HashMap<String, KnownCharset>,
    pub is_mariadb: bool,
    /// Whether the log has the rows that a foreign key deletes or updates.
    pub logs_cascades: bool,
    /// Whether it stores the names of tables in lower case.
    pub lowers_names: bool,
    /// Whether it shows the double 1.0 in a document so, and not as 1.
    pub keeps_point_zero: bool,
}

pub struct KnownCharset {
    default_collation: String,
    /// The bytes of its longest character.
    pub widest: u32,
    /// The number of one of its collations.
    pub id: u16,
}

impl Facts {
    pub async fn read(client: &mut Client) -> Result<Self> {
        let texts =
            |reply: Reply| reply.rows.into_iter().map(|row| row.into_iter().map(Option::unwrap_or_default).collect());
        let variable = |row: Vec<String>| <[String; 2]>::try_from(row).ok().map(|[name, value]| (name, value));
        let variables: HashMap<_, _> = texts(client.query(VARIABLES).await?).filter_map(variable).collect();
        let charset = |row: Vec<String>| {
            let [name, default_collation, widest, id] = <[String; 4]>::try_from(row).ok()?;
            let known = KnownCharset { default_collation, widest: widest.parse().ok()?, id: id.parse().ok()? };
            Some((charset_of(&name).to_owned(), known))
        };
        let charsets = texts(client.query(CHARSETS).await?).filter_map(charset).collect();
        let one = optional(client.query("SELECT CAST('1.0' AS JSON)").await)?.and_then(|reply| reply.value::<String>());
        let is = |name: &str, value: &str| variables.get(name).is_some_and(|set| set == value);
        Ok(Self {
            is_mariadb: client.is_mariadb(),
            logs_cascades: is("innodb_native_foreign_keys", "OFF"),
            lowers_names: is("lower_case_table_names", "1"),
            keeps_point_zero: one.as_deref() != Some("1"),
            variables,
            charsets,
        })
    }

    /// Empty if the server has none of this name.
    pub fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    pub fn keeps_log(&self) -> bool {
        self.variable("log_bin") == "ON" && self.variable("server_id") != "0"
    }

    /// Tells it from a server that takes its place.
    pub fn identity(&self) -> String {
        format!("{}/{}", self.variable("server_id"), self.variable("server_uuid"))
    }

    /// That of a table or a column which names this character set, this collation, both or neither.
    pub fn collation(&self, charset: Option<String>, collation: Option<String>, inherited: &str) -> String {
        match (charset, collation) {
            (_, Some(collation)) if self.charsets.contains_key(charset_of(&collation)) => collation,
            // MariaDB has names that serve several sets.
            (charset, Some(collation)) if collation != "default" => {
                format!("{}_{collation}", charset_of(charset.as_deref().unwrap_or(inherited)))
            }
            (charset, _) => {
                let known = charset.and_then(|name| self.charsets.get(charset_of(&name)));
                known.map_or(inherited, |known| &known.default_collation).to_owned()
            }
        }
    }
}

/// The row that names the log's last file, and the databases that it leaves out. `None` without the right to see it.
pub async fn status(client: &mut Client) -> Result<Option<Reply>> {
    match optional(client.query("SHOW MASTER STATUS").await)? {
        Some(reply) => Ok(Some(reply)),
        None => Ok(optional(client.query("SHOW BINARY LOG STATUS").await)?),
    }
}

/// The end of each file that the server still has, oldest first.
pub async fn file_ends(client: &mut Client) -> Result<Vec<Place>> {
    let files = client.query("SHOW BINARY LOGS").await?;
    let end = |row| {
        let (file, size) = (files.get(row, "Log_name")?, files.get(row, "File_size")?);
        Some(Place { offset: size.parse().ok()?, ..Place::start_of(file) })
    };
    (0..files.rows.len())
        .map(end)
        .collect::<Option<_>>()
        .ok_or_else(|| Error::system("cannot read the list of binary logs"))
}
