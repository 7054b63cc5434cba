//! Servers that speak MySQL's protocol and claim its version, but are other programs.
//!
//! They may take a statement and not do what it says: `LOCK TABLES` may lock nothing, and a prepared XA transaction
//! may be rolled back by a timer. So Drover relies on neither there, nor on a binary log.

use drover_common::{Error, Result};

use super::wire::{Client, optional};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// MariaDB too.
    Mysql,
    OceanBase,
    Tidb,
    /// PolarDB-X, as it is called now.
    Drds,
    AnalyticDb,
}

/// Each with its value for the URL's option `server`, and the words by which its version shows it.
const KNOWN: [(Family, &str, &[&str]); 5] = [
    (Family::OceanBase, "oceanbase", &["oceanbase"]),
    (Family::Tidb, "tidb", &["tidb"]),
    (Family::Drds, "drds", &["tddl", "drds", "-pxc-"]),
    (Family::AnalyticDb, "analyticdb", &["analyticdb"]),
    (Family::Mysql, "mysql", &[]),
];

impl Family {
    pub fn named(name: &str) -> Result<Self> {
        let found = KNOWN.iter().find(|(_, known, _)| known.eq_ignore_ascii_case(name));
        let names = || KNOWN.map(|(_, name, _)| name).join(", ");
        found
            .map(|(family, ..)| *family)
            .ok_or_else(|| Error::user(format!("the URL's option server must be one of {}", names())))
    }

    /// Neither the greeting nor a proxy's version tells.
    pub async fn of_server(client: &mut Client) -> Result<Self> {
        if client.is_mariadb() {
            return Ok(Self::Mysql);
        }
        let reply = optional(client.query("SELECT VERSION(), @@version_comment").await)?.unwrap_or_default();
        let said = reply.into_values().collect::<Vec<_>>().join(" ").to_lowercase();
        let found = KNOWN.iter().find(|(.., words)| words.iter().any(|word| said.contains(word)));
        Ok(found.map_or(Self::Mysql, |(family, ..)| *family))
    }

    pub fn is_mysql(self) -> bool {
        self == Self::Mysql
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Mysql => "MySQL",
            Self::OceanBase => "OceanBase",
            Self::Tidb => "TiDB",
            Self::Drds => "DRDS",
            Self::AnalyticDb => "AnalyticDB",
        }
    }

    /// OceanBase ends a query after ten seconds, and older releases a transaction after a hundred. These are a week.
    pub fn no_timeouts(self) -> Option<&'static str> {
        (self == Self::OceanBase).then_some(
            "SET SESSION ob_query_timeout = 604800000000, ob_trx_timeout = 604800000000, \
             ob_trx_idle_timeout = 604800000000",
        )
    }
}
