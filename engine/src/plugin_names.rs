//! The plugins' names that are no connector's own: aliases, `rdbms`, and those of DataX that Drover lacks.

use drover_common::job::{Findings, Plugin, nearest};
use drover_common::{Error, Result};
use drover_connector_api::alias::Alias;
use drover_connector_api::{Connector, Connectors};

use crate::end::params;

/// Its plugins stand for those of the database that their URL names.
pub const BY_URL: &str = "rdbms";

/// The start of the names of DataX's plugins, and their system.
#[rustfmt::skip]
const LACKED: [(&str, &str); 23] = [
    ("cassandra", "Cassandra"), ("databend", "Databend"), ("datahub", "DataHub"),
    ("elasticsearch", "Elasticsearch"), ("gdb", "GDB"), ("hbase", "HBase"), ("hologres", "Hologres"),
    ("kingbasees", "KingbaseES"), ("kudu", "Kudu"), ("loghub", "LogHub"), ("milvus", "Milvus"), ("neo4j", "Neo4j"),
    ("obhbase", "OceanBase's HBase interface"), ("ocs", "Memcache"), ("odps", "MaxCompute"), ("opentsdb", "OpenTSDB"),
    ("oscar", "Oscar"), ("oss", "OSS"), ("ots", "Tablestore"), ("selectdb", "SelectDB"),
    ("sybase", "Sybase"), ("tdengine", "TDengine"), ("tsdb", "TSDB"),
];

/// `side` is `reader` or `writer`.
pub fn aliases(connectors: Connectors, side: &str) -> impl Iterator<Item = (&'static Connector, &'static Alias)> {
    let all = connectors.iter().flat_map(|connector| connector.aliases.iter().map(move |alias| (connector, alias)));
    all.filter(move |(_, alias)| alias.plugin.ends_with(side))
}

/// The databases that have a plugin for this side.
pub fn databases(connectors: Connectors, side: &str) -> impl Iterator<Item = &'static Connector> {
    let has_plugin = move |one: &&Connector| if side == "reader" { one.reader.is_some() } else { one.writer.is_some() };
    connectors.iter().filter(|connector| connector.database.is_some()).filter(has_plugin)
}

/// The connector's own plugin that this one stands for, or else itself.
pub fn resolved(plugin: &Plugin, side: &str, connectors: Connectors, findings: &Findings) -> Result<Plugin> {
    let mut own = plugin.clone();
    if let Some((connector, alias)) = aliases(connectors, side).find(|(_, alias)| alias.plugin == plugin.name) {
        (alias.rewrite)(&params(plugin, findings), &mut own.parameter);
        own.name = format!("{}{side}", connector.name);
    } else if plugin.name.strip_suffix(side) == Some(BY_URL) {
        // These have no part in the findings, since the connector reads the keys again.
        let unnoted = Findings::default();
        let url = params(plugin, &unnoted)
            .objects("connection")
            .first()
            .and_then(|first| first.texts("jdbcUrl").into_iter().next());
        let named = url.and_then(|url| connectors.of_url(&url)).map(|connector| connector.name);
        let connector =
            databases(connectors, side).find(|connector| Some(connector.name) == named).ok_or_else(|| {
                let schemes: Vec<&str> = databases(connectors, side).flat_map(|one| one.schemes).copied().collect();
                let why =
                    format!("Drover loads no JDBC driver, so the URL's scheme must be one of {}", schemes.join(", "));
                Error::user(why).context(findings.place(&format!("{}.parameter.connection[0].jdbcUrl", plugin.key)))
            })?;
        own.name = format!("{}{side}", connector.name);
    }
    Ok(own)
}

/// Why there is no plugin of this name. `own` are the connectors' own for its side.
pub fn unknown(name: &str, side: &str, own: &[&str], connectors: Connectors) -> String {
    let by_url = format!("{BY_URL}{side}");
    let others = aliases(connectors, side).map(|(_, alias)| alias.plugin).chain([by_url.as_str()]);
    let names: Vec<&str> = own.iter().copied().chain(others).collect();
    let remark = match LACKED.iter().find(|(start, _)| name.to_lowercase().starts_with(start)) {
        Some((_, system)) => Some(format!(", which DataX has for {system}")),
        None => nearest(name, names.iter().copied()).map(|right| format!(" (did you mean {right}?)")),
    };
    format!("Drover has no plugin {name:?}{}; it has {}", remark.unwrap_or_default(), names.join(", "))
}
