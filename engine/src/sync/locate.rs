//! What the names of a sync file resolve to, and so the job's identity.

use drover_common::footprint::{Footprint, Increment, Purpose, digest};
use drover_common::job::sync::Mode;
use drover_common::{Error, Result};
use drover_connector_api::database::Probe;
use drover_connector_api::locate::{Arrival, Erasure, Extent, Timing};
use drover_connector_api::sql::TargetTable;
use drover_connector_api::{Reads, Writes};

use super::choice::Choice;
use super::ends::{Origin, Receiver};
use super::naming::TargetName;
use super::sink::Writing;
use super::{Shared, SyncJob, sink, with_rows};

impl Shared {
    pub async fn reads(&self) -> Result<Reads> {
        let source = match &self.origin {
            Origin::Database(source) => source,
            Origin::Files(source) => return source.locate().await,
        };
        let mut reads = self.whole_source(source).await?.locate().await?;
        for (selection, Choice { options, .. }) in reads.selections.iter_mut().zip(self.choices().await?) {
            let column = options.incremental.get("column").filter(|_| options.mode() == Mode::Incremental);
            let column = column.and_then(|column| column.as_str()).unwrap_or_default().to_lowercase();
            let filter = options.filter.as_deref().unwrap_or_default().split_whitespace();
            selection.filter = digest([selection.filter.as_str(), column.as_str()].into_iter().chain(filter));
        }
        // No two tables have one target.
        reads.repeats.clear();
        Ok(reads)
    }

    /// See `Footprint::found_empty`.
    async fn empty_incremental_targets(&self) -> Result<Vec<usize>> {
        let count = self.choices().await?.iter().filter(|choice| choice.mode() == Mode::Incremental).count();
        let (targets, mut filled) = (&self.names().await?.targets[..count], Vec::new());
        match &self.receiver {
            Receiver::Database(target) if count > 0 => {
                let places: Vec<usize> = (0..count).filter(|place| targets[*place].listed.is_some()).collect();
                let tables: Vec<String> = places.iter().map(|place| targets[*place].address.clone()).collect();
                let (mut session, syntax) = (target.access.session(&[])?, target.access.database.syntax());
                let found = with_rows(&mut Probe::new(&mut session, 0), syntax, &tables).await?;
                filled.extend(found.into_iter().map(|found| places[found]));
            }
            Receiver::Database(_) => {}
            Receiver::Files(files) => {
                for (place, target) in targets.iter().enumerate() {
                    filled.extend((files.sink(&target.address)?.has_rows().await? != Some(false)).then_some(place));
                }
            }
        }
        Ok((0..count).filter(|place| !filled.contains(place)).collect())
    }

    pub async fn writes(&self) -> Result<Writes> {
        let (choices, targets) = (self.choices().await?, &self.names().await?.targets);
        let mut writes = Writes::default();
        match &self.receiver {
            Receiver::Database(target) => {
                let table = |(choice, target): (&Choice, &TargetName)| TargetTable {
                    connection: 0,
                    name: target.address.clone(),
                    place: choice.place.clone(),
                };
                let tables = choices.iter().zip(targets).map(table).collect();
                writes = sink::writer(&target.access, Writing::default(), Some(tables))?.locate().await?;
                for (choice, location) in choices.iter().zip(&writes.targets) {
                    let extent = match choice.mode() {
                        Mode::Overwrite | Mode::Mirror => Extent::Whole,
                        Mode::Incremental if choice.options.deletes == Some(true) => Extent::Part,
                        _ => continue,
                    };
                    let (locations, place) = (vec![location.clone()], choice.place.clone());
                    writes.erasures.push(Erasure { locations, extent, timing: Timing::OnPublishing, place });
                }
            }
            Receiver::Files(files) => {
                for target in targets {
                    let own = files.sink(&target.address)?.locate().await?;
                    writes.targets.extend(own.targets);
                    writes.storage.extend(own.storage);
                    writes.erasures.extend(own.erasures);
                }
            }
        }
        let in_modes = |modes: &[Mode]| {
            let own = choices.iter().zip(&writes.targets).filter(|(choice, _)| modes.contains(&choice.mode()));
            Some(own.map(|(_, target)| target.clone()).collect())
        };
        let appended = in_modes(&[Mode::Append]);
        let merged = in_modes(&[Mode::Upsert, Mode::Incremental]).filter(|_| self.receiver.database().is_some());
        let has_mode = |mode| choices.iter().any(|choice| choice.mode() == mode);
        let appends = has_mode(Mode::Append) && self.receiver.database().is_some();
        // Not even a merge may have its source as its target.
        let arrival = if appends { Arrival::Appended } else { Arrival::Published };
        Ok(Writes { arrival, appended, merged, is_exclusive: has_mode(Mode::None), is_staging: false, ..writes })
    }
}

impl SyncJob {
    /// Adds what the entries say, and the tables that they have turned out to name.
    pub(crate) async fn complete(&self, footprint: &mut Footprint) -> Result<()> {
        let job = &*self.0;
        let choices = job.choices().await?;
        let mut copying = Vec::new();
        for Choice { options, .. } in choices {
            let keys = (options.mode(), &options.exclude, &options.masks, &options.key, &options.partition_by);
            copying.push(serde_json::to_string(&keys).map_err(Error::internal)?);
        }
        footprint.options.insert("its tables' modes, keys, masks or columns".to_owned(), digest(copying));
        if footprint.purpose == Purpose::Copy {
            footprint.hashed = Some(job.hashed().await?);
            footprint.concealed = job.concealed().await?;
            // The check names whatever is wrong with a target.
            footprint.found_empty = job.empty_incremental_targets().await.unwrap_or_default();
            let followed = &job.names().await?.followed;
            if let Some(target) = job.receiver.database().filter(|_| !followed.is_empty()) {
                footprint.followed =
                    sink::writer(&target.access, Writing::default(), Some(followed.clone()))?.locate().await?.targets;
            }
        }
        let Some(claim) = &job.claim else { return Ok(()) };
        let incremental = choices.iter().filter(|choice| choice.mode() == Mode::Incremental);
        footprint.incremental = Some(Increment {
            name: claim.name.clone(),
            is_named: job.tables.watermark.is_some(),
            positions: incremental.map(|choice| choice.name.clone()).collect(),
            ..Increment::default()
        });
        Ok(())
    }
}
