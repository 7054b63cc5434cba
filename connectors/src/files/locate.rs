//! What the paths of a job resolve to.

use std::path::{Component, Path};

use drover_common::footprint::Selection;
use drover_common::location::{self, Server};
use drover_common::{Error, Result};
use drover_connector_api::context::resolve;
use drover_connector_api::locate::{Arrival, Reads, Timing, Writes};

use super::find::{self, Wildcards};
use super::folder::{Destination, WriteMode, name_and_tag};
use super::partitions::Filter;
use super::store::Location;

/// A local file or folder, with links followed. It need not exist.
pub fn on_disk(path: &Path) -> Result<location::Location> {
    let absolute = std::path::absolute(path).map_err(|error| Error::user(format!("{}: {error}", path.display())))?;
    let real = resolve(&absolute).unwrap_or(absolute);
    let names = real.components().filter(|part| !matches!(part, Component::RootDir));
    let path = names.map(|name| name.as_os_str().to_string_lossy().into_owned()).collect();
    Ok(location::Location { server: Server::default().into(), path })
}

pub fn in_store(store: &Location, path: &str) -> Result<location::Location> {
    let Some(address) = store.address() else { return on_disk(Path::new(path)) };
    let path = path.split('/').filter(|name| !name.is_empty()).map(str::to_owned).collect();
    Ok(location::Location { server: Server::at([address]).into(), path })
}

/// Stands for all the files that writers with one `fileName` put into a folder.
fn set_of_files(file_name: &str) -> String {
    format!("{file_name}__*")
}

pub async fn reads(locations: &[Location], wildcards: Wildcards, filter: &Filter) -> Result<Reads> {
    let mut reads = Reads::default();
    for location in locations {
        reads.selections.push(Selection { location: in_store(location, &location.path)?, filter: filter.text.clone() });
        if super::delta::is_table(location).await.unwrap_or_default() {
            reads.copied.push(in_store(location, &location.path)?);
            continue;
        }
        // What keeps the files from being listed is for the check to report. A resumed job needs no listing.
        let files = async { find::files(&*location.connect()?, location, wildcards, filter).await }.await;
        for file in files.unwrap_or_default() {
            let mut found = in_store(location, &file.path)?;
            if let Some(name) = found.path.last_mut()
                && let Some((file_name, _)) = name_and_tag(name)
            {
                *name = set_of_files(file_name);
            }
            reads.copied.push(found);
        }
    }
    reads.copied.dedup();
    Ok(reads)
}

/// `is_whole_folder` is for a writer whose files lie in partitions, or belong to a table.
pub fn writes(destination: &Destination, is_whole_folder: bool) -> Result<Writes> {
    let mut files = in_store(&destination.location, &destination.location.path)?;
    files.path.extend((!is_whole_folder).then(|| set_of_files(&destination.file_name)));
    let writes = Writes::to(files, Arrival::Published);
    Ok(match destination.mode {
        WriteMode::Append => Writes { appended: Some(writes.targets.clone()), ..writes },
        WriteMode::NonConflict => Writes { is_exclusive: true, ..writes },
        WriteMode::Truncate => writes.emptied(Timing::OnPublishing, "writeMode truncate"),
    })
}
