//! The mode `follow`. A change log is followed by a migration, so such a file is read as one.

use super::{Mode, SyncTables, TableOptions};
use crate::job::{Params, Plugin};

/// If the tables are followed, makes the two ends those of a migration of just these tables, and returns true.
pub fn convert(sync: &SyncTables, reader: &mut Plugin, writer: &mut Plugin, root: &Params) -> bool {
    if sync.all_options().all(|options| options.mode != Some(Mode::Follow)) {
        return false;
    }
    let (mut include, mut exclude) = (Vec::new(), Vec::new());
    for entry in &sync.entries {
        let mut options = sync.defaults.clone();
        options.overlay(&entry.options);
        let plain = TableOptions { mode: Some(Mode::Follow), skip: options.skip, ..TableOptions::default() };
        if options.skip == Some(true) {
            exclude.push(entry.name.clone());
        } else if options == plain {
            include.push(entry.name.clone());
        } else {
            let problem = "a file that follows a log gives all its tables the mode follow, and no other key";
            root.refuse(&format!("tables.{}", entry.name), format!("{problem}; put this table in a file of its own"));
        }
    }
    if exclude.len() == sync.entries.len() {
        root.refuse("tables", "every table is skipped");
    }
    (reader.name, writer.name) = ("databasereader".to_owned(), "databasewriter".to_owned());
    reader.parameter.shift_remove(super::MASK_KEY);
    let keys = [("include", include.into()), ("exclude", exclude.into()), ("follow", "forever".into())];
    reader.parameter.extend(keys.map(|(key, value): (&str, serde_json::Value)| (key.to_owned(), value)));
    // As `drover migrate` spells it, so that `--cutover` goes on with this job.
    writer.parameter.entry("keepOwners").or_insert(true.into());
    true
}
