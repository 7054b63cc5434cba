//! Plugins of DataX for systems that speak another's protocol, and so are served by that one's connector.

use drover_common::Params;
use serde_json::{Map, Value};

pub type Keys = Map<String, Value>;

#[derive(Clone, Copy)]
pub struct Alias {
    /// It ends in `reader` or `writer`.
    pub plugin: &'static str,
    /// Turns the plugin's keys, which it is given twice, into those of the connector's own plugin. It asks `Params` for
    /// every key that only this plugin has, and notes problems there.
    pub rewrite: fn(&Params, &mut Keys),
}

/// For a plugin that names its one table, and its server, by keys of its own. A datasource's URL comes first.
pub fn connect(params: &Params, keys: &mut Keys, url: impl FnOnce() -> String, table: impl FnOnce(String) -> String) {
    let connection = params.objects("connection").into_iter().next();
    let given = |key: &str| connection.as_ref().and_then(|connection| connection.texts(key).pop());
    let url = given("jdbcUrl").unwrap_or_else(url);
    let table = table(params.required("table", params.text("table").or(given("table"))));
    keys.insert("connection".to_owned(), serde_json::json!([{"jdbcUrl": url, "table": [table]}]));
}
