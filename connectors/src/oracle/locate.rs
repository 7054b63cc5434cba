//! Resolves a job's names in its sessions' schema. A synonym is taken for a view of what it stands for.

use std::collections::BTreeMap;

use async_trait::async_trait;
use drover_common::{Result, location};
use drover_connector_api::database::tables::cells;
use drover_connector_api::database::{Database, Probe};
use drover_connector_api::sql::{Name, NameKind, Resolution, Resolved, Resolver, Syntax, name_parts, reached};

use super::abilities::OracleSql;
use super::connection::has_code;
use super::names::{self, Stored};
use super::{Oracle, PROGRAM};

const BEHIND_VIEWS: &str = "SELECT owner, name, referenced_owner, referenced_name FROM all_dependencies \
    WHERE type = 'VIEW' AND referenced_type IN ('TABLE', 'VIEW', 'SYNONYM') AND (owner, name) IN {names}";

/// Tells one database from others under any of its addresses. Its name alone is often another host's too.
const INSTANCE: &str = "SELECT SYS_CONTEXT('USERENV', 'SERVER_HOST'), SYS_CONTEXT('USERENV', 'DB_UNIQUE_NAME'), \
    SYS_CONTEXT('USERENV', 'CON_NAME') FROM dual";
/// The nodes of a RAC and the standbys of a database report other hosts, but its id. Any account may read `v$option`.
const LINEAGE: &str = "SELECT SYS_CONTEXT('USERENV', 'DBID'), SYS_CONTEXT('USERENV', 'CON_NAME'), \
    SYS_CONTEXT('USERENV', 'DATABASE_ROLE'), (SELECT value FROM v$option WHERE parameter = 'Real Application Clusters') \
    FROM dual";
/// Oracle's manual does not list `DBID`, so a release may lack it.
const UNKNOWN_PARAMETER: u32 = 2003;

#[async_trait]
impl Resolver for Oracle {
    fn syntax(&self) -> Syntax {
        Syntax::Oracle
    }

    async fn resolve(&self, connection: usize, names: &[Name]) -> Result<Resolution> {
        let mut session = self.connect(connection, PROGRAM).await?;
        let mut probe = Probe::new(&mut session, 0);
        let schema = names::current_schema(&mut probe).await?;
        let tables = names.iter().filter(|name| name.kind == NameKind::Table);
        let links =
            links(&mut probe, tables.filter_map(|name| names::stored(&name.written, &schema)).collect()).await?;
        let resolved = |name: &Name| match names::stored(&name.written, &schema) {
            Some(stored) => {
                let bases = reached(&links, &stored).into_iter().map(Vec::from).collect();
                Resolved { path: stored.into(), bases, ..Resolved::default() }
            }
            None => {
                let parts = name_parts(&name.written).unwrap_or_default();
                Resolved { path: parts.iter().map(|part| OracleSql.column_name(part)).collect(), ..Resolved::default() }
            }
        };
        let addresses =
            self.keys.connections[connection].value.iter().filter_map(|address| address.0.split('?').next());
        let instance = probe.rows(INSTANCE.to_owned()).await?.first().map(|row| cells::<3>(row).join("/"));
        let [id, container, role, is_rac] = match probe.rows(LINEAGE.to_owned()).await {
            Err(error) if has_code(&error, UNKNOWN_PARAMETER) => Default::default(),
            rows => rows?.first().map(cells::<4>).unwrap_or_default(),
        };
        let lineage = (!id.is_empty()).then(|| format!("{id}/{container}"));
        // A snapshot standby takes no changes until it is converted back.
        let is_standby = is_rac == "TRUE" || role == "PHYSICAL STANDBY";
        let server = location::Server { instance, lineage, is_standby, ..location::Server::at(addresses) };
        Ok(Resolution { server, database: Vec::new(), names: names.iter().map(resolved).collect() })
    }
}

/// What each synonym and view among the names, or behind them, stands for.
async fn links(probe: &mut Probe<'_>, mut pending: Vec<Stored>) -> Result<BTreeMap<Stored, Vec<Stored>>> {
    let mut links = BTreeMap::new();
    while !pending.is_empty() {
        let mut found = names::synonyms(probe, &pending).await?;
        found.extend(names::rows_about(probe, &pending, BEHIND_VIEWS).await?);
        found.retain(|name, _| !links.contains_key(name));
        pending = found.values().flatten().cloned().collect();
        links.extend(found);
    }
    Ok(links)
}
