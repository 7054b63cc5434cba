//! The plugins' names that are no connector's own: aliases, `rdbms`, and those of DataX that Drover lacks.

use drover_common::job::{Findings, Plugin, nearest};
use drover_common::{Error, Result};
use drover_connector_api::alias::Alias;
use drover_connector_api::{Connector, Connectors};

use crate::end::{connector_of, params, read_quietly};
use crate::migrate;

/// Its plugins stand for those of the database that their URL names.
pub const BY_URL: &str = "rdbms";

/// The start of the names of DataX's plugins, and their system.
#[rustfmt::skip]
const UNSUPPORTED: [(&str, &str); 23] = [
    ("cassandra", "Cassandra"), ("databend", "Databend"), ("datahub", "DataHub"),
    ("elasticsearch", "Elasticsearch"), ("gdb", "GDB"), ("hbase", "HBase"), ("hologres", "Hologres"),
    ("kingbasees", "KingbaseES"), ("kudu", "Kudu"), ("loghub", "LogHub"), ("milvus", "Milvus"), ("neo4j", "Neo4j"),
    ("obhbase", "OceanBase's HBase interface"), ("ocs", "Memcache"), ("odps", "MaxCompute"), ("opentsdb", "OpenTSDB"),
    ("oscar", "Oscar"), ("oss", "OSS"), ("ots", "Tablestore"), ("selectdb", "SelectDB"),
    ("sybase", "Sybase"), ("tdengine", "TDengine"), ("tsdb", "TSDB"),
];

#[derive(Clone, Copy)]
pub enum Side {
    Reader,
    Writer,
}

impl Side {
    /// The name of a system's plugin for this side.
    pub fn plugin_of(self, system: &str) -> String {
        format!("{system}{}", self.suffix())
    }

    pub fn is_served_by(self, connector: &Connector) -> bool {
        match self {
            Self::Reader => connector.reader.is_some(),
            Self::Writer => connector.writer.is_some(),
        }
    }

    fn suffix(self) -> &'static str {
        match self {
            Self::Reader => "reader",
            Self::Writer => "writer",
        }
    }

    fn migration_plugin(self) -> &'static str {
        match self {
            Self::Reader => migrate::READER,
            Self::Writer => migrate::WRITER,
        }
    }
}

pub fn aliases(connectors: Connectors, side: Side) -> impl Iterator<Item = (&'static Connector, &'static Alias)> {
    let all = connectors.iter().flat_map(|connector| connector.aliases.iter().map(move |alias| (connector, alias)));
    all.filter(move |(_, alias)| alias.plugin.ends_with(side.suffix()))
}

/// The databases that have a plugin for this side.
pub fn databases(connectors: Connectors, side: Side) -> impl Iterator<Item = &'static Connector> {
    connectors.iter().filter(move |connector| connector.database.is_some() && side.is_served_by(connector))
}

/// The connector's own plugin that this one stands for, or else itself.
pub fn resolved(plugin: &Plugin, side: Side, connectors: Connectors, findings: &Findings) -> Result<Plugin> {
    let mut own = plugin.clone();
    if let Some((connector, alias)) = aliases(connectors, side).find(|(_, alias)| alias.plugin == plugin.name) {
        (alias.rewrite)(&params(plugin, findings), &mut own.parameter);
        own.name = side.plugin_of(connector.name);
    } else if plugin.name == side.plugin_of(BY_URL) {
        let named = read_quietly(plugin, |params| connector_of(params.objects("connection").first()?, connectors));
        let named = named.map(|connector| connector.name);
        let connector =
            databases(connectors, side).find(|connector| Some(connector.name) == named).ok_or_else(|| {
                let schemes: Vec<&str> = databases(connectors, side).flat_map(|one| one.schemes).copied().collect();
                let why =
                    format!("Drover loads no JDBC driver, so the URL's scheme must be one of {}", schemes.join(", "));
                Error::user(why).context(findings.place(&format!("{}.parameter.connection[0].jdbcUrl", plugin.key)))
            })?;
        own.name = side.plugin_of(connector.name);
    }
    Ok(own)
}

/// Why there is no plugin of this name. `own` are the connectors' own for its side.
pub fn unknown(name: &str, side: Side, own: &[&str], connectors: Connectors) -> String {
    let by_url = side.plugin_of(BY_URL);
    let others = aliases(connectors, side).map(|(_, alias)| alias.plugin).chain([by_url.as_str()]);
    let names: Vec<&str> = own.iter().copied().chain([side.migration_plugin()]).chain(others).collect();
    let remark = match UNSUPPORTED.iter().find(|(start, _)| name.to_lowercase().starts_with(start)) {
        Some((_, system)) => Some(format!(", which DataX has for {system}")),
        None => nearest(name, names.iter().copied()).map(|right| format!(" (did you mean {right}?)")),
    };
    format!("Drover has no plugin {name:?}{}; it has {}", remark.unwrap_or_default(), names.join(", "))
}
