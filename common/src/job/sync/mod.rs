//! Reads a sync file: a source, a target, and what is to become of each table.

mod address;
mod follow;
mod masks;
mod tables;

use std::collections::BTreeMap;

use serde_json::{Map, Value};

pub use self::address::{Address, DatabaseUrl};
pub use self::follow::{ENTRIES, FOLLOWED, PART, Part, parts};
pub use self::masks::{MASK_KEY, Mask};
pub use self::tables::{Mode, OtherPartitions, SyncTables, TableEntry, TableOptions};
use super::settings::{self, positive, set_channels};
use super::text::Document;
use super::variables::Variables;
use super::{Findings, Job, Params, ParseOptions, Plugin, Rate, Settings};
use crate::{Error, Result};

pub const READER: &str = "syncreader";
pub const WRITER: &str = "syncwriter";
/// The keys for a job's two ends.
pub const SIDES: [&str; 2] = ["source", "target"];

/// The first line of a file that a command wrote. Its user has not seen it, so errors name no line of it.
pub const GENERATED: &str = "# Written by a command\n";

/// Whether a job's text is YAML. A sync file may also be JSON, which its keys then tell.
pub(super) fn is_yaml(text: &str) -> bool {
    let text = text.trim_start_matches('\u{feff}');
    let starts_with_key = |line: &str| {
        let key = line.split_once(':').map(|(key, _)| key.trim().trim_matches(['"', '\'']));
        key.is_some_and(|key| ["source", "target", "tables", "defaults"].contains(&key))
    };
    !text.trim_start().starts_with(['{', '/']) && text.split(['\n', '\r']).any(starts_with_key)
}

pub(super) fn is_sync(root: &Map<String, Value>) -> bool {
    !root.contains_key("job") && !root.contains_key("steps") && SIDES.iter().any(|side| root.contains_key(*side))
}

/// The variable that holds an end's password if the file gives none.
pub fn password_variable(side: &str) -> String {
    format!("{side}.password")
}

/// The ends of a sync file that are URLs without a password. Empty for any other job, and for one that is faulty.
pub fn urls_without_password(text: &str, variables: &Variables) -> Vec<(&'static str, DatabaseUrl)> {
    let root = super::read_document(text, variables).map(|document| document.root).unwrap_or_default();
    let of_side = |side: &'static str| {
        let end = root.get(side).filter(|_| is_sync(&root))?;
        let given = |key: &str| end.get(key).and_then(Value::as_str).map(str::to_owned);
        let Address::Database(url) = Address::of(end.as_str().or(end.get("url").and_then(Value::as_str))?) else {
            return None;
        };
        let url = DatabaseUrl { username: given("username").or(url.username), ..url };
        (url.password.is_none() && given("password").is_none()).then_some((side, url))
    };
    SIDES.into_iter().filter_map(of_side).collect()
}

/// A misspelt key is an error here, since a `mask` that is passed over would leak what it was to hide.
pub(super) fn parse(document: Document, options: &ParseOptions) -> Result<Job> {
    let Document { root, positions, warnings } = document;
    let findings = Findings::new(positions.clone());
    let job = read(&findings.params("", &root), options);
    let unknown = findings.finish();
    let as_error = |warning: &String| Error::user(warning.replace("unknown key, ignored", "unknown key"));
    let unknown = unknown.map_err(|problems| as_error(&problems.to_string()))?;
    Error::join(warnings.iter().chain(&unknown).map(as_error))?;
    Ok(Job { positions, ..job })
}

pub(super) fn read(root: &Params, options: &ParseOptions) -> Job {
    let [mut reader, mut writer] = [(READER, SIDES[0]), (WRITER, SIDES[1])].map(|(name, side)| {
        let mut end = Plugin { name: name.to_owned(), key: side.to_owned(), parameter: address::read(root, side) };
        address::connect(&mut end, root, options);
        end
    });
    if let Some(key) = root.text(MASK_KEY).or(options.variables.get(MASK_KEY).cloned()) {
        reader.parameter.insert(MASK_KEY.to_owned(), key.into());
    }
    if writer.parameter.get("fileType").is_some_and(|format| format == "delta") {
        // It gets new columns, as a database's table does.
        writer.parameter.entry("mergeSchema").or_insert(true.into());
    }
    let mut sync = SyncTables::read(root);
    if reader.parameter.contains_key("path") {
        // Files are one table, whose reader chooses the rows itself. Other files need its types.
        let filter = sync.entries.first_mut().and_then(|entry| entry.options.filter.take());
        reader.parameter.extend(filter.or(sync.defaults.filter.take()).map(|sql| ("where".to_owned(), sql.into())));
        if writer.parameter.contains_key("path") {
            reader.parameter.entry("inferTypes").or_insert(true.into());
        }
    }
    let is_followed = follow::convert(&sync, [&mut reader, &mut writer], root, &options.variables);
    let (sync, settings) = ((!is_followed).then_some(sync), read_settings(root));
    Job { reader, writer, transformers: Vec::new(), sync, settings, positions: BTreeMap::new() }
}

fn read_settings(root: &Params) -> Settings {
    let mut settings = settings::read(root, root);
    set_channels(&mut settings, positive(root, "channels"), root, "channels");
    settings.job_rate = Rate { rows: positive(root, "rowsPerSecond"), bytes: positive(root, "bytesPerSecond") };
    let column = &mut settings.column;
    if let Some(zone) = root.text("timeZone") {
        (column.time_zone, column.zone_is_default) = (Some(zone), false);
    } else if column.time_zone.is_none() {
        // An instant may become a wall-clock time in another system, and this zone never repeats an hour.
        (column.time_zone, column.zone_is_default) = (Some("UTC".to_owned()), true);
    }
    settings
}
