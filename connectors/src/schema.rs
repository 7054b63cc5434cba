//! The JSON Schema of a job, with the keys of every plugin in the registry.

use drover_common::job::schema::{keys_read_by, schema};
use serde_json::Value;

use crate::{Context, incremental, registry, transform};

pub fn job_schema() -> Value {
    let context = Context::default();
    let readers: Vec<_> = registry::READERS
        .iter()
        .map(|(name, make)| {
            (
                *name,
                keys_read_by(|params| {
                    drop(make(params, &context));
                    incremental::ask_for_keys(name, params);
                }),
            )
        })
        .collect();
    let writers: Vec<_> = registry::WRITERS
        .iter()
        .map(|(name, make)| (*name, keys_read_by(|params| drop(make(params, &context)))))
        .collect();
    schema(
        &readers,
        &writers,
        &transform::NAMES.map(|name| (name, keys_read_by(|params| drop(transform::Step::read(name, params))))),
    )
}
