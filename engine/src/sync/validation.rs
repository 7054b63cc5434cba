//! Refuses what the entries ask of two ends that cannot do it, before any server is asked.

use drover_common::job::sync::{Mode, SyncTables, TableOptions};
use drover_common::{Error, Result};

use super::ends::{Origin, Receiver};

pub fn check_entries(tables: &SyncTables, places: &[String], origin: &Origin, receiver: &Receiver) -> Result<()> {
    if origin.is_files() && !matches!(&tables.entries[..], [entry] if !entry.is_pattern()) {
        return Err(Error::user("tables: files are read as one table, so give one entry: the name of its target"));
    }
    // A pattern may give a table the mode that its own keys need.
    let patterns = || tables.entries.iter().filter(|entry| entry.is_pattern());
    let may_follow_pattern = patterns().any(|entry| entry.options.mode() == Mode::Incremental);
    let mut problems = Vec::new();
    for (entry, place) in tables.entries.iter().zip(places) {
        let mut options = tables.defaults.clone();
        options.overlay(&entry.options);
        let own = &entry.options;
        let may_be_incremental = options.mode() == Mode::Incremental || own.mode.is_none() && may_follow_pattern;
        let stray = own.incremental.keys().map(String::as_str).chain(own.deletes.map(|_| "deletes")).next();
        let problem = match stray.filter(|_| !may_be_incremental) {
            Some(key) => Some(format!("{key} belongs to the mode incremental")),
            None => problem_with(&options, origin, receiver).map(str::to_owned),
        };
        problems.extend(problem.map(|problem| Error::user(problem).context(place)));
    }
    Error::join(problems)
}

fn problem_with(options: &TableOptions, origin: &Origin, receiver: &Receiver) -> Option<&'static str> {
    let to_files = receiver.database().is_none();
    let to_collections = matches!(receiver, Receiver::Files(end) if end.has_collections());
    Some(match options.mode() {
        mode if to_collections && (mode == Mode::Mirror || options.deletes == Some(true)) => {
            "collections take the modes append, upsert, overwrite, and incremental without deletes"
        }
        Mode::Upsert | Mode::Mirror if to_files && !to_collections => {
            "files take the modes append, overwrite and incremental"
        }
        Mode::Incremental if origin.is_files() => "only a database can be read in the mode incremental",
        Mode::Incremental if to_files && options.deletes == Some(true) => "rows cannot be deleted from files",
        _ if origin.is_files() && options.query.is_some() => "query needs a database as the source",
        _ if (!to_files || to_collections) && !options.partition_by.is_empty() => {
            "partitionBy needs a folder as the target"
        }
        _ => return None,
    })
}
