//! What a server, an account or a table lacks for being followed, and how to set it.

use drover_common::{Error, Result};

use super::Origin;
use super::definitions::{Definition, Definitions, LoggedColumn, Tables, cascades};
use super::dump::Dump;
use super::facts::{self, Facts};
use super::position::Place;
use crate::mysql::server::Connection;
use crate::mysql::wire::{Client, optional};

const FOR_NEW_SESSIONS: &str = "put it into the server's configuration too, and have the application connect again";
/// Each with the value that it must have, if the server has it, and what the log lacks otherwise.
const SETTINGS: [(&str, &str, &str); 4] = [
    ("binlog_format", "ROW", "the rows that a statement changes"),
    ("binlog_row_image", "FULL", "some columns of a changed row"),
    ("binlog_row_value_options", "", "the whole of a changed JSON value"),
    ("binlog_alter_two_phase", "OFF", "an ALTER TABLE at one point"),
];

pub fn settings(facts: &Facts) -> Result<()> {
    let off =
        "the source keeps no binary log to follow; start it with log-bin, a server-id above 0, and binlog-format=ROW";
    let wrong = SETTINGS.iter().filter_map(|(name, wanted, lack)| {
        let value = facts.variable(name);
        (![*wanted, "", "FULL_NODUP"].contains(&value)).then(|| {
            format!("the source's {name} is {value}, so its log lacks {lack}; SET GLOBAL {name} = '{wanted}', {FOR_NEW_SESSIONS}")
        })
    });
    Error::join((!facts.keeps_log()).then(|| off.to_owned()).into_iter().chain(wrong).map(Error::user))
}

/// The account's rights, and what the server leaves out of its log.
pub async fn access(connection: &mut Connection, facts: &Facts, database: &str) -> Result<()> {
    if !connection.family.is_mysql() {
        return Err(Error::user(format!(
            "the source is {}, whose changes Drover cannot follow",
            connection.family.title()
        )));
    }
    let file = filters(connection, facts, database).await?;
    match Dump::open(connection, &Place::start_of(&file), None).await {
        Err(error) if error.to_string().contains("Access denied") => Err(lacks_rights(&mut connection.client).await?),
        opened => opened.map(drop),
    }
}

async fn lacks_rights(client: &mut Client) -> Result<Error> {
    let account: String = client.query("SELECT CURRENT_USER()").await?.value().unwrap_or_default();
    let (user, host) = account.rsplit_once('@').unwrap_or_default();
    let grant = format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '{user}'@'{host}'");
    Ok(Error::user(format!("the source's account may not read the binary log; {grant}")))
}

/// Refuses a server that leaves changes out of its log, and else returns the log's last file.
pub async fn filters(connection: &mut Connection, facts: &Facts, database: &str) -> Result<String> {
    let client = &mut connection.client;
    let Some(status) = facts::status(client).await? else { return Err(lacks_rights(client).await?) };
    let list = |column| status.get(0, column).unwrap_or_default().split_terminator(',').collect::<Vec<_>>();
    let (only, never) = (list("Binlog_Do_DB"), list("Binlog_Ignore_DB"));
    let is_logged = if only.is_empty() { !never.contains(&database) } else { only.contains(&database) };
    if !is_logged {
        return Err(Error::user(format!(
            "the source leaves {database} out of its binary log; start it without binlog-do-db and binlog-ignore-db"
        )));
    }
    if facts.variable("log_slave_updates") == "OFF" || facts.variable("log_replica_updates") == "OFF" {
        let running = "SHOW GLOBAL STATUS WHERE Variable_name IN ('Slave_running', 'wsrep_ready') AND Value = 'ON'";
        for sql in ["SHOW REPLICA STATUS", "SHOW SLAVE STATUS", running] {
            if optional(client.query(sql).await)?.is_some_and(|reply| !reply.rows.is_empty()) {
                return Err(Error::user(
                    "the source is a replica that does not log what it replicates; start it with log-slave-updates, \
                     or follow its primary",
                ));
            }
        }
    }
    Ok(status.get(0, "File").unwrap_or_default().to_owned())
}

/// What may cost the user the position later.
pub fn notes(facts: &Facts, has_gtids: bool) -> impl Iterator<Item = String> + use<> {
    let number = |name| facts.variable(name).parse::<f64>().ok().filter(|number| *number > 0.0);
    let hours = number("binlog_expire_logs_seconds").map(|seconds| seconds / 3600.0);
    let expiry = hours.or(number("expire_logs_days").map(|days| days * 24.0)).map(|hours| {
        format!("the source removes its log after {hours:.1} hours, so neither the copy nor a pause may take longer")
    });
    let failover = "the source has no GTIDs, so its log cannot be followed on a replica that takes over";
    expiry.into_iter().chain((!has_gtids).then(|| failover.to_owned()))
}

pub async fn tables(origin: &mut Origin, tables: &Tables, definitions: &Definitions) -> Result<()> {
    let Origin { connection, facts, is_within_one_system, .. } = origin;
    let sql = "SELECT TABLE_NAME, IF(TABLE_TYPE = 'BASE TABLE', ENGINE, TABLE_TYPE) FROM information_schema.TABLES \
        WHERE TABLE_SCHEMA = DATABASE() AND (ENGINE <> 'InnoDB' OR TABLE_TYPE <> 'BASE TABLE')";
    let mut problems = Vec::new();
    for row in connection.client.query(sql).await?.rows {
        if let [Some(name), Some(kind)] = &row[..]
            && tables.contains_key(name)
        {
            problems.push(format!("{name} is a {kind} table, and only plain InnoDB tables are followed. Convert it"));
        }
    }
    for (name, table) in tables.iter().filter(|_| !facts.logs_cascades) {
        for key in table.shown.foreign_keys.iter().filter(|key| cascades(&key.rules)) {
            let parent = key.local_parent().and_then(|parent| definitions.tables.get(parent));
            problems.extend(obstacle_to_cascade(parent, *is_within_one_system).map(|obstacle| {
                format!(
                    "the foreign key {} of {name} has{}. MySQL logs the rows that this changes only from 9.6, and the \
                     target cannot repeat it, since {obstacle}. Make the key RESTRICT",
                    key.name, key.rules
                )
            }));
        }
    }
    let logs_labels = facts.variable("binlog_row_metadata") == "FULL";
    for (name, column) in
        definitions.tables.iter().flat_map(|(name, table)| table.columns.iter().map(move |one| (name, one)))
    {
        if column.has_doubtful_labels && !(logs_labels && column.charset() == "utf8mb4") {
            problems.push(format!("{name}.{} {}. Set that", column.name, LoggedColumn::DOUBTFUL_LABELS));
        }
        if column.declared.contains("mariadb-5.3") && column.size(0).is_some() {
            problems.push(format!("{name}.{} is stored as MariaDB 5.3 did. Run ALTER TABLE {name} FORCE", column.name));
        }
    }
    Error::join(problems.iter().map(|problem| Error::user(format!("{problem}, or leave the table out with --exclude"))))
}

/// A target of the same system has the same foreign keys, and cascades by itself when the parent's row is changed there.
pub fn obstacle_to_cascade(parent: Option<&Definition>, is_within_one_system: bool) -> Option<&'static str> {
    match parent {
        _ if !is_within_one_system => Some("it is another system"),
        None => Some("the parent table is not followed"),
        Some(parent) if parent.key.is_empty() => Some("the parent table has no primary key"),
        Some(_) => None,
    }
}
