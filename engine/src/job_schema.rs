//! The JSON Schema of a job, with the keys of every plugin.

use drover_common::job::schema::{keys_read_by, schema};
use drover_connector_api::{Connectors, Context};
use serde_json::Value;

use crate::{incremental, migrate, refresh, transform};

pub fn job_schema(connectors: Connectors) -> Value {
    let context = Context::default();
    let (mut readers, mut writers) = (Vec::new(), Vec::new());
    for (name, connector, make) in connectors.readers() {
        let keys = keys_read_by(|params| {
            drop(make(params, &context));
            incremental::ask_for_keys(connector, params);
            refresh::ask_for_reader_keys(connector, params);
        });
        readers.push((name, keys));
    }
    for (name, connector, make) in connectors.writers() {
        let keys = keys_read_by(|params| {
            drop(make(params, &context));
            refresh::ask_for_writer_keys(connector, params);
        });
        writers.push((name, keys));
    }
    readers.push((migrate::READER.to_owned(), keys_read_by(|params| drop(migrate::lone_reader(params)))));
    writers.push((migrate::WRITER.to_owned(), keys_read_by(|params| drop(migrate::lone_writer(params)))));
    let [readers, writers] = [&readers, &writers]
        .map(|plugins| plugins.iter().map(|(name, keys)| (name.as_str(), keys.clone())).collect::<Vec<_>>());
    let transformers =
        transform::NAMES.map(|name| (name, keys_read_by(|params| drop(transform::Step::read(name, params)))));
    schema(&readers, &writers, &transformers)
}
