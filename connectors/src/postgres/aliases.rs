//! DataX's plugin for AnalyticDB for PostgreSQL.

use drover_common::Params;
use drover_connector_api::alias::{self, Alias, Keys};

pub const ALIASES: &[Alias] = &[Alias { plugin: "adbpgwriter", rewrite: analyticdb_writer }];

fn analyticdb_writer(params: &Params, keys: &mut Keys) {
    params.accept(&["host", "port", "database", "retryTimes", "retryIntervalTime", "commitSize", "parallelNumber"]);
    params.accept(&["shareDataSource"]);
    let url = || {
        let (host, port) = (params.required_text("host"), params.number::<u16>("port").unwrap_or(5432));
        format!("jdbc:postgresql://{}:{port}/{}", host.trim(), params.required_text("database").trim())
    };
    let schema = params.text("schema");
    alias::connect(params, keys, url, |table| schema.map(|schema| format!("{schema}.{table}")).unwrap_or(table));
    // DataX skips such rows by default. Here that takes the job's word, so that no row is left out unasked.
    if let Some(ignores) = params.flag("insertIgnore").or(params.flag("ignoreInsert")) {
        keys.entry("writeMode").or_insert(if ignores { "ignore" } else { "update" }.into());
    }
}
