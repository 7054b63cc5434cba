//! The keys of a job that no server resolves.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use drover_common::footprint::digest;
use drover_common::job::{Findings, Plugin};
use drover_common::{Job, pattern};
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::Value;

use crate::refresh;

/// What the connectors resolve, so that its spelling does not matter.
const RESOLVED: &str = "connection datasource jdbcUrl table querySql where session include exclude incremental path \
    fileName defaultFS endpoint host port dbPath dbpath tableName tablename address dbName collectionName syncTables";
/// What may change in the middle of a run. A key that is in neither list must not, which is the safe mistake.
const FREE: &str = "username userId userid password pwd accessKey secretKey sessionToken hadoopUser hadoopConfig region \
    pathStyle socketTimeout queryTimeout writeTimeout fetchSize batchSize batchByteSize splitPk splitFactor splitSize hint \
    sync writeMode createTable overwrite userName userPassword authDb";

/// A digest of each key that decides what the copied rows look like.
pub fn of(job: &Job) -> BTreeMap<String, String> {
    let mut options = BTreeMap::new();
    for (side, plugin) in [("reader", &job.reader), ("writer", &job.writer)] {
        options.insert(format!("the {side}'s name"), digest([&plugin.name]));
        for (key, value) in &plugin.parameter {
            let is_in = |list: &str| list.split(' ').any(|listed| listed == key);
            // DolphinDB's `table` lists columns.
            let lists_columns = value.get(0).is_some_and(Value::is_object) && key == "table";
            let text = match key.as_str() {
                "preSql" | "postSql" => outline_of_statements(plugin, key),
                // How long a job follows may change from run to run.
                "follow" => (value == "release").to_string(),
                // Such a run's splits are for staging tables.
                "writeMode" if refresh::Mode::of_write_mode(&plain(value)).is_some() => plain(value),
                _ if (is_in(RESOLVED) || is_in(FREE)) && !lists_columns => continue,
                _ => plain(value),
            };
            if !text.is_empty() {
                options.insert(format!("the {side}'s {key}"), digest([text]));
            }
        }
    }
    let transformers = job.transformers.iter().map(|step| plain(&step.parameter.clone().into()) + &step.name);
    options.insert("its transformers".to_owned(), digest(transformers));
    options
}

/// A value as text, without the freedoms of its spelling.
fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join("\0"),
        Value::Object(object) => {
            format!("{:?}", object.iter().map(|(key, value)| (key, plain(value))).collect::<BTreeMap<_, _>>())
        }
        other => other.to_string(),
    }
}

/// Steps point into the list. So a statement may be mended before a resume, but not added, removed or regrouped.
fn outline_of_statements(plugin: &Plugin, key: &str) -> String {
    static GROUPING: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^\s*(begin|start|commit|end|rollback)\b"));
    let statements = Findings::default().params("", &plugin.parameter).texts(key);
    statements.iter().map(|sql| if GROUPING.is_match(sql) { '|' } else { '.' }).collect()
}

/// What chooses a reader's rows besides its filter: a migration's patterns, and the variables that a view, a policy or
/// the filter may consult, such as `app.tenant` or `@tenant`.
pub fn row_choosers(reader: &Plugin) -> Vec<String> {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
        let name = r#"(?:set|session|local|-c\+?|set_config\s*\(\s*')\s*"?(?<dotted>[[:word:]]+\.[[:word:].]+)["']?"#;
        let value = r"\s*(?::?=|,|\sto\s)\s*(?<value>'[^']*'|[^\s&;,]+)";
        pattern(&format!(r"(?i)(?:{name}|[\s,=](?<own>@[[:word:]]+)){value}"))
    });
    let findings = Findings::default();
    let params = findings.params("", &reader.parameter);
    let urls = params.objects("connection").into_iter().flat_map(|connection| connection.texts("jdbcUrl"));
    let url_options =
        urls.filter_map(|url| Some(percent_decode_str(url.split_once('?')?.1).decode_utf8_lossy().into_owned()));
    let mut choosers = Vec::new();
    for text in params.texts("session").into_iter().chain(url_options).filter(|text| text.contains(['.', '@'])) {
        for found in VARIABLE.captures_iter(&text) {
            let name = found.name("dotted").or(found.name("own")).map_or("", |name| name.as_str()).to_lowercase();
            if !["pg_", "auto_explain.", "plpgsql."].iter().any(|extension| name.starts_with(extension)) {
                choosers.push(format!("{name}={}", found["value"].trim_matches('\'')));
            }
        }
    }
    for key in ["include", "exclude"] {
        choosers.extend(params.texts(key).iter().map(|pattern| format!("{key} {pattern}")));
    }
    choosers.sort();
    choosers.dedup();
    choosers
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_users_own_variables_choose_rows() {
        let choosers = |session: &str, options: &str| {
            let parameter =
                json!({"session": [session], "connection": [{"jdbcUrl": format!("jdbc:x://h.example/d?{options}")}]});
            row_choosers(&Plugin {
                name: String::new(),
                key: String::new(),
                parameter: parameter.as_object().unwrap().clone(),
            })
        };
        for (session, options) in [
            ("SET app.tenant TO '7'", ""),
            ("select set_config('app.tenant', '7', false)", ""),
            ("set work_mem = '1.5GB'", "options=-c%20app.tenant=7&ssl=true"),
        ] {
            assert_eq!(choosers(session, options), ["app.tenant=7"], "{session}");
        }
        assert_eq!(choosers("set @@session.wait_timeout = 1, @t := 7", "sessionVariables=@u=8"), ["@t=7", "@u=8"]);
        assert_eq!(choosers("set pg_hint_plan.enable_hint = on", "sslrootcert=ca.pem"), [""; 0]);
    }
}
