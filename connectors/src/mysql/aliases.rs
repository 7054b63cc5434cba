//! DataX's plugins for OceanBase, DRDS and AnalyticDB for MySQL.

use drover_common::Params;
use drover_connector_api::alias::{self, Alias, Keys};
use serde_json::Value;

pub const ALIASES: &[Alias] = &[
    Alias { plugin: "oceanbasev10reader", rewrite: oceanbase_reader },
    Alias { plugin: "oceanbasev10writer", rewrite: oceanbase_writer },
    Alias { plugin: "drdsreader", rewrite: |_, keys| name_server(keys, "drds") },
    Alias { plugin: "drdswriter", rewrite: |params, keys| replacing(params, keys, "drds") },
    Alias { plugin: "adbmysqlwriter", rewrite: |params, keys| replacing(params, keys, "analyticdb") },
    Alias { plugin: "adswriter", rewrite: ads_writer },
];

/// It stands on both sides of `cluster:tenant`, before the URL itself.
const TENANT_MARK: &str = "||_dsc_ob10_dsc_||";
/// They tune DataX's own threads, buffers and retries.
#[rustfmt::skip]
const OCEANBASE_TUNING: [&str; 20] = [
    "memstoreThreshold", "memstoreCheckIntervalSecond", "failTryCount", "writerThreadCount", "concurrentWrite",
    "obVersion", "timeout", "printCost", "costBound", "maxActiveConnection", "writerSubTaskCount", "usePartCalculator",
    "blocksCount", "rpcPort", "maxErrors", "directPath", "readBatchSize", "retryLimit", "readByPartition", "weakRead",
];

fn change_urls(keys: &mut Keys, mut change: impl FnMut(&str) -> String) {
    fn items(value: &mut Value) -> &mut [Value] {
        match value {
            Value::Array(items) => items,
            lone => std::slice::from_mut(lone),
        }
    }
    for connection in keys.get_mut("connection").into_iter().flat_map(items) {
        for url in connection.get_mut("jdbcUrl").into_iter().flat_map(items) {
            if let Value::String(url) = url {
                *url = change(url.trim());
            }
        }
    }
}

/// An option that the URL has itself comes later, and so counts.
fn name_server(keys: &mut Keys, family: &str) {
    change_urls(keys, |url| {
        let (address, options) = url.split_once('?').unwrap_or((url, ""));
        format!("{address}?server={family}&{options}")
    });
}

fn replacing(params: &Params, keys: &mut Keys, family: &str) {
    name_server(keys, family);
    keys.insert("writeMode".to_owned(), params.text("writeMode").unwrap_or_else(|| "replace".to_owned()).into());
}

fn oceanbase(params: &Params, keys: &mut Keys) {
    params.accept(&OCEANBASE_TUNING);
    if params.choice("obCompatibilityMode", &[("MYSQL", false), ("ORACLE", true)]) == Some(true) {
        params.refuse("obCompatibilityMode", "Drover speaks only to tenants in MySQL mode");
    }
    let mut tenants = Vec::new();
    change_urls(keys, |url| {
        let marked = url.strip_prefix(TENANT_MARK).and_then(|rest| rest.split_once(TENANT_MARK));
        tenants.push(marked.map(|(tenant, _)| tenant.trim().to_owned()));
        marked.map_or(url, |(_, url)| url).to_owned()
    });
    tenants.dedup();
    match (&tenants[..], params.text("username")) {
        ([Some(tenant)], Some(user)) => _ = keys.insert("username".to_owned(), format!("{tenant}:{user}").into()),
        ([_, _, ..], _) => {
            params.refuse("connection", "all URLs must name one cluster and tenant, since they share a login")
        }
        _ => {}
    }
    name_server(keys, "oceanbase");
}

fn oceanbase_reader(params: &Params, keys: &mut Keys) {
    oceanbase(params, keys);
    if params.text("partitionName").is_some() {
        params.refuse("partitionName", "write the table as NAME PARTITION (PARTITION_NAME)");
    }
}

/// As in DataX, `obWriteMode` alone says whether rows are merged, and by default they are.
fn oceanbase_writer(params: &Params, keys: &mut Keys) {
    oceanbase(params, keys);
    let mode = params.choice("obWriteMode", &[("insert", "insert"), ("update", "update"), ("replace", "update")]);
    let is_drovers =
        |text: &String| ["overwrite", "mirror"].iter().any(|own| text.trim().to_lowercase().starts_with(own));
    if params.text("writeMode").filter(is_drovers).is_none() {
        keys.insert("writeMode".to_owned(), mode.unwrap_or("update").into());
    }
    if let Some(list) = params.text("obUpdateColumns") {
        keys.insert("updateColumn".to_owned(), list.split(',').map(str::trim).collect());
    }
}

fn ads_writer(params: &Params, keys: &mut Keys) {
    params.accept(&["lifeCycle", "bufferSize", "retryTimes", "retryIntervalTime", "socketTimeout", "opIndex"]);
    params.accept(&["url", "schema", "urlSuffix", "overWrite", "partition"]);
    if !params.text("writeMode").is_some_and(|mode| mode.trim().eq_ignore_ascii_case("insert")) {
        params
            .refuse("writeMode", "must be insert. Drover has neither load, which goes through MaxCompute, nor stream");
    }
    let url = || {
        let (host, schema) = (params.required_text("url"), params.required_text("schema"));
        format!("jdbc:mysql://{}/{}?{}", host.trim(), schema.trim(), params.text("urlSuffix").unwrap_or_default())
    };
    alias::connect(params, keys, url, |table| table);
    name_server(keys, "analyticdb");
    // There, an insert replaces the row with its key.
    let mode = if params.flag("ignoreInsert") == Some(true) { "insert ignore" } else { "replace" };
    keys.insert("writeMode".to_owned(), mode.into());
}
