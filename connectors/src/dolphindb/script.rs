//! All the DolphinDB script that Drover writes. No row's value is ever part of one.

use super::options::{Options, Save};

/// The cheapest request that shows a connection to be alive.
pub const PING: &str = "1";

fn literal(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

fn table(options: &Options) -> String {
    match &options.database {
        Some(database) => format!("loadTable({},{})", literal(database), literal(&options.table)),
        None => options.table.clone(),
    }
}

pub fn columns(options: &Options) -> String {
    format!("schema({}).colDefs", table(options))
}

pub fn partition_columns(options: &Options) -> String {
    format!("schema({}).partitionColumnName", table(options))
}

/// Gives `TRANS` if a write to the database is undone as a whole when it fails.
pub fn atomic_level(database: &str) -> String {
    format!("schema(database({})).atomic", literal(database))
}

pub fn close_session(session: u64) -> String {
    format!("closeSessions({session})")
}

/// The function that is called with each table of rows. `keys` are those of a merge.
pub fn save_function(options: &Options, keys: &[&str]) -> String {
    let upsert = |arguments: &[String]| {
        let arguments: String = arguments.iter().map(|argument| format!(",{argument}")).collect();
        format!("(def(mutable tb,data){{upsert!(tb,data{arguments});return 0;}}){{{}}}", table(options))
    };
    match &options.save {
        Save::Append => format!("tableInsert{{{}}}", table(options)),
        Save::Merge => {
            let keys: Vec<String> = keys.iter().map(|key| literal(key)).collect();
            upsert(&["ignoreNull=false".to_owned(), format!("keyColNames=[{}]", keys.join(","))])
        }
        Save::Upsert { arguments } => upsert(arguments),
        Save::Function { name, .. } => {
            let database = options.database.as_deref().unwrap_or_default();
            format!("{name}{{{},{}}}", literal(database), literal(&options.table))
        }
    }
}
