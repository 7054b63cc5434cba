//! The keys of `dolphindbwriter`.

use std::sync::LazyLock;
use std::time::Duration;

use drover_common::{Params, Secret, pattern};
use regex::Regex;

use super::client::Server;
use super::types::Type;

const DEFAULT_BATCH_ROWS: usize = 100_000;
const USUAL_CALL_TIME: Duration = Duration::from_secs(3600);
const USUAL_SCRIPT_TIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug)]
pub struct Options {
    pub server: Server,
    /// `None` for a shared in-memory table.
    pub database: Option<String>,
    pub table: String,
    /// The columns that take the reader's, in its order. Empty for all columns of the target.
    pub fields: Vec<Field>,
    /// Where `table` or `column` stands in the job.
    pub fields_place: String,
    pub batch_rows: usize,
    pub save: Save,
    pub pre_sql: Vec<String>,
    pub post_sql: Vec<String>,
    /// How long one of those may take.
    pub script_timeout: Duration,
}

#[derive(Debug)]
pub struct Field {
    pub name: String,
    /// Given in `table`, but not in `column`.
    pub declared: Option<Type>,
    pub is_key: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Save {
    Append,
    /// `savePartitionedData` and `saveDimensionData`: on the fields that are keys.
    Merge,
    /// `upsertTable`.
    Upsert(Upsert),
    Function {
        name: String,
        definition: Option<String>,
    },
}

/// The user's further arguments of `upsert!`.
#[derive(Debug, PartialEq, Eq)]
pub struct Upsert {
    /// As written, each after a comma.
    pub arguments: String,
    pub keys: Vec<String>,
    /// Whether a NULL leaves the stored value as it is.
    pub ignores_null: bool,
    pub sorts: bool,
}

impl Upsert {
    fn read(definition: &str) -> Self {
        static ARGUMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\w+)\s*=\s*(\[[^\]]*\]|[^,;]*)"));
        let value = |name: &str| {
            let found =
                ARGUMENT.captures_iter(definition).map(|found| found.extract()).find(|(_, [key, _])| *key == name);
            found.map(|(_, [_, value])| value.trim())
        };
        let keys = value("keyColNames").unwrap_or_default().split(['`', '"', '\'', '[', ']', ',']).map(str::trim);
        let arguments = definition.split(';').map(str::trim).filter(|argument| !argument.is_empty());
        Self {
            arguments: arguments.map(|argument| format!(",{argument}")).collect(),
            keys: keys.filter(|key| !key.is_empty()).map(str::to_owned).collect(),
            ignores_null: value("ignoreNull").is_some_and(|value| matches!(value, "true" | "1b" | "1")),
            sorts: value("sortColumns").is_some(),
        }
    }
}

impl Save {
    /// Whether saving the same rows again leaves the table as it is. An upsert without a key is refused.
    pub fn is_repeatable(&self) -> bool {
        matches!(self, Self::Merge | Self::Upsert(_))
    }

    pub fn ignores_null(&self) -> bool {
        matches!(self, Self::Upsert(upsert) if upsert.ignores_null)
    }
}

impl Options {
    pub fn read(params: &Params) -> Self {
        let timeout = params.number("writeTimeout").filter(|millis| *millis > 0).map(Duration::from_millis);
        let server = Server {
            host: params.required_text("host").trim().to_owned(),
            port: params.required("port", params.number("port")),
            user: params.required("userId", one_of(params, &["userId", "username", "userid"])),
            password: Secret::new(params.required("pwd", one_of(params, &["pwd", "password"]))),
            timeout: timeout.unwrap_or(USUAL_CALL_TIME),
        };
        let database = one_of(params, &["dbPath", "dbpath"]).map(|path| path.trim().trim_matches('\'').to_owned());
        let table = params.required("tableName", one_of(params, &["tableName", "tablename"])).trim().to_owned();
        if database.is_none() && !is_name(&table) {
            params.refuse("tableName", "must be the name of a shared table, since there is no dbPath");
        }
        let batch_rows = params.number("batchSize").unwrap_or(DEFAULT_BATCH_ROWS);
        if batch_rows == 0 {
            params.refuse("batchSize", "must be at least 1");
        }
        let (fields_key, fields) = read_fields(params);
        let mut save = read_save(params);
        if database.is_none() && save != Save::Append {
            params.warn("saveFunctionName", "ignored, since there is no dbPath");
            save = Save::Append;
        }
        if save == Save::Merge && !fields.iter().any(|field| field.is_key) {
            params.refuse("saveFunctionName", "merges on key columns: mark them in table with \"isKeyField\": true");
        }
        let (pre_sql, post_sql) = (params.texts("preSql"), params.texts("postSql"));
        let fields_place = params.place(fields_key);
        let script_timeout = timeout.unwrap_or(USUAL_SCRIPT_TIME);
        Self { server, database, table, fields, fields_place, batch_rows, save, pre_sql, post_sql, script_timeout }
    }
}

/// The value of a key that has several spellings.
fn one_of(params: &Params, keys: &[&str]) -> Option<String> {
    let given: Vec<(&str, String)> = keys.iter().filter_map(|key| Some((*key, params.text(key)?))).collect();
    let (first, value) = given.first()?;
    if let Some((second, _)) = given.iter().find(|(_, other)| other != value) {
        params.refuse(second, format!("means the same as {first}; keep one of them"));
    }
    if value.contains(['\0', '\n']) {
        params.refuse(first, "must not hold a line break or a NUL");
    }
    Some(value.clone())
}

fn is_name(text: &str) -> bool {
    text.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}

fn read_fields(params: &Params) -> (&'static str, Vec<Field>) {
    let names = params.texts("column");
    let entries = params.objects("table");
    if entries.is_empty() {
        if params.value("table").is_none() && names.is_empty() {
            params.refuse("table", "is required, or else column; \"column\": [\"*\"] takes all columns");
        }
        let names = if names == ["*"] { Vec::new() } else { names };
        let field = |name: String| Field { name: name.trim().to_owned(), declared: None, is_key: false };
        return ("column", names.into_iter().map(field).collect());
    }
    if !names.is_empty() {
        params.refuse("column", "cannot be used with table; keep one of them");
    }
    let field = |entry: &Params| {
        let type_name = entry.required_text("type");
        let declared = Type::from_name(&type_name).filter(|kind| kind.arrow(0).is_some());
        if declared.is_none() {
            entry
                .refuse("type", format!("{type_name:?} is not a type that Drover writes, such as DT_INT or DT_SYMBOL"));
        }
        let name = entry.required("name", one_of(entry, &["name"])).trim().to_owned();
        Field { name, declared, is_key: entry.flag("isKeyField").unwrap_or(false) }
    };
    ("table", entries.iter().map(field).collect())
}

fn read_save(params: &Params) -> Save {
    let definition = params.text("saveFunctionDef");
    let Some(name) = params.text("saveFunctionName") else {
        if definition.is_some() {
            params.warn("saveFunctionDef", "ignored, since there is no saveFunctionName");
        }
        return Save::Append;
    };
    let defines = |text: &str| text.split_whitespace().any(|word| word == "def");
    match (name.trim(), definition) {
        ("savePartitionedData" | "saveDimensionData", None) => Save::Merge,
        ("upsertTable", text) if !text.as_deref().is_some_and(defines) => {
            Save::Upsert(Upsert::read(&text.unwrap_or_default().replace(['\r', '\n'], " ")))
        }
        (name, definition) => {
            if !name.split("::").all(is_name) {
                params.refuse("saveFunctionName", "must be the name of a function");
            }
            Save::Function { name: name.to_owned(), definition }
        }
    }
}
