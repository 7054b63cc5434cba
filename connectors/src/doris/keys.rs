//! The keys that only DataX's Stream Load writers have.

use drover_common::Params;
use drover_connector_api::sql::JdbcUrl;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};

use super::address::QUERY_PORT;
use super::{System, quote, split_name};

/// A label has at most 128 characters, and the attempt's name takes the rest.
const LONGEST_PREFIX: usize = 40;
/// Drover chooses the format, so these of `loadProps` change nothing.
const OF_FORMAT: &str = "format column_separator line_delimiter row_delimiter strip_outer_array read_json_by_line \
    num_as_string fuzzy_parse ignore_json_size enclose escape trim_double_quotes trim_space strict_mode";
/// These neither drop a row nor change a value.
const PASSED_ON: &str = "timeout partitions temporary_partitions exec_mem_limit load_mem_limit timezone \
    partial_columns partial_update partial_update_mode merge_condition function_column.sequence_col \
    load_to_single_tablet send_batch_parallelism memtable_on_sink_node redirect-policy cloud_cluster warehouse";

#[derive(Clone, Default)]
pub struct LoadOptions {
    pub label_prefix: String,
    pub headers: Vec<(String, String)>,
}

impl LoadOptions {
    pub fn read(params: &Params) -> Self {
        params.accept(&["maxBatchRows", "maxBatchSize", "flushInterval", "flushQueueLength", "maxRetries"]);
        // `in_usual_form` has taken these in.
        params.accept(&["database", "selectedDatabase", "jdbcUrl", "table"]);
        params.objects("connection").iter().for_each(|connection| connection.accept(&["selectedDatabase"]));

        let label_prefix = params.text("labelPrefix").unwrap_or_default();
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if label_prefix.len() > LONGEST_PREFIX || !label_prefix.bytes().all(is_allowed) {
            params.refuse("labelPrefix", format!("takes up to {LONGEST_PREFIX} letters, digits, - and _"));
        }
        let (properties, mut headers) = (params.object("loadProps"), Vec::new());
        for key in params.value("loadProps").and_then(Value::as_object).into_iter().flat_map(Map::keys) {
            let (name, value) = (key.to_lowercase(), properties.exact_text(key).unwrap_or_default());
            let is_among = |list: &str| list.split(' ').any(|known| known == name);
            if is_among(PASSED_ON) && value.contains(char::is_control) {
                properties.refuse(key, "cannot hold a control character");
            } else if is_among(PASSED_ON) {
                headers.push((name, value));
            } else if name == "max_filter_ratio" {
                properties.warn(key, "ignored: the server may drop no row. errorLimit sets dirty rows aside");
            } else if !is_among(OF_FORMAT) {
                let why = "is not passed on, since Drover could not vouch for the rows; choose and compute them in the reader";
                properties.refuse(key, why);
            }
        }
        Self { label_prefix, headers }
    }

    /// Whether the job asks that a sequence column choose among the rows with one key.
    pub fn names_sequence(&self) -> bool {
        self.headers.iter().any(|(name, _)| name == "function_column.sequence_col")
    }

    /// Whether a load leaves the columns that it does not list as they are.
    pub fn is_partial(&self) -> bool {
        let is_partial = |name: &str| ["partial_columns", "partial_update"].contains(&name);
        self.headers.iter().any(|(name, value)| is_partial(name) && value.eq_ignore_ascii_case("true"))
    }
}

/// DataX takes `jdbcUrl` and `table` outside `connection` too, and names the database by a key of its own.
pub fn in_usual_form(system: System, given: &Map<String, Value>) -> Option<Map<String, Value>> {
    let mut connection = match given.get("connection") {
        Some(Value::Array(connections)) if connections.len() == 1 => connections[0].as_object()?.clone(),
        None | Some(Value::Null) => Map::new(),
        Some(lone) => lone.as_object()?.clone(),
    };
    for key in ["jdbcUrl", "table"] {
        if let Some(value) = given.get(key) {
            connection.entry(key).or_insert_with(|| value.clone());
        }
    }
    let named = [connection.get("selectedDatabase"), given.get("selectedDatabase"), given.get("database")];
    let database = named.into_iter().flatten().filter_map(Value::as_str).find(|name| !name.trim().is_empty());
    if let Some(database) = database.map(str::to_owned) {
        select_database(system, &mut connection, &database);
    }
    let mut usual = given.clone();
    usual.insert("connection".to_owned(), vec![connection].into());
    Some(usual)
}

/// `preSql` runs in the URL's own database if it has one, as in DataX. What is malformed is left for the writer to refuse.
fn select_database(system: System, connection: &mut Map<String, Value>, database: &str) -> Option<()> {
    let Value::String(text) = items(connection.get_mut("jdbcUrl")?).first_mut()? else { return None };
    match JdbcUrl::parse(text, &[system.name(), "mysql"], QUERY_PORT).ok()?.database {
        None => {
            let (location, options) = text.split_at(text.find('?').unwrap_or(text.len()));
            let database = utf8_percent_encode(database, NON_ALPHANUMERIC);
            *text = format!("{}/{database}{options}", location.trim_end().trim_end_matches('/'));
        }
        Some(own) if own != database => {
            for table in items(connection.get_mut("table")?) {
                if let (None, name) = split_name(table.as_str()?) {
                    *table = format!("{}.{}", quote(database), quote(&name)).into();
                }
            }
        }
        Some(_) => {}
    }
    Some(())
}

fn items(value: &mut Value) -> &mut [Value] {
    match value {
        Value::Array(items) => items,
        lone => std::slice::from_mut(lone),
    }
}
