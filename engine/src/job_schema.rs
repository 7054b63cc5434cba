//! The JSON Schema of a job, with the keys of every plugin.

use drover_common::Params;
use drover_common::job::schema::{keys_read_by, schema};
use drover_connector_api::{Connector, Connectors, Context};
use serde_json::Value;

use crate::plugin_names::Side;
use crate::{incremental, migrate, plugin_names, refresh, transform};

pub fn job_schema(connectors: Connectors) -> Value {
    let context = Context::default();
    let mut readers = plugins(connectors, Side::Reader, |connector, params| {
        connector.reader.inspect(|make| drop(make(params, &context)));
        incremental::ask_for_keys(connector, params);
        refresh::ask_for_reader_keys(connector, params);
    });
    let mut writers = plugins(connectors, Side::Writer, |connector, params| {
        connector.writer.inspect(|make| drop(make(params, &context)));
        refresh::ask_for_writer_keys(connector, params);
    });
    readers.push((migrate::READER.to_owned(), keys_read_by(|params| drop(migrate::lone_reader(params)))));
    writers.push((migrate::WRITER.to_owned(), keys_read_by(|params| drop(migrate::lone_writer(params)))));
    let [readers, writers] = [&readers, &writers]
        .map(|plugins| plugins.iter().map(|(name, keys)| (name.as_str(), keys.clone())).collect::<Vec<_>>());
    let transformers =
        transform::NAMES.map(|name| (name, keys_read_by(|params| drop(transform::Step::read(name, params)))));
    schema(&readers, &writers, &transformers)
}

/// The name and the keys of each plugin for one side. `ask` asks for those of a connector's own.
fn plugins(connectors: Connectors, side: Side, ask: impl Fn(&Connector, &Params)) -> Vec<(String, Value)> {
    let own = |connector: &Connector| (side.plugin_of(connector.name), keys_read_by(|params| ask(connector, params)));
    let mut plugins: Vec<_> = connectors.iter().filter(|connector| side.is_served_by(connector)).map(own).collect();
    for (connector, alias) in plugin_names::aliases(connectors, side) {
        let keys = keys_read_by(|params| {
            (alias.rewrite)(params, &mut Default::default());
            ask(connector, params);
        });
        plugins.push((alias.plugin.to_owned(), keys));
    }
    let of_any = keys_read_by(|params| plugin_names::databases(connectors, side).for_each(|one| ask(one, params)));
    plugins.push((side.plugin_of(plugin_names::BY_URL), of_any));
    plugins
}
