//! The incremental tables of a job. They share one watermark, in which each has a position.

use drover_common::checkpoint::CheckpointClaim;
use drover_common::footprint::{Stranger, digest};
use drover_common::job::sync::{Mask, Mode, SyncTables};
use drover_common::{Error, Job, Result};
use drover_connector_api::schema::Type;
use drover_connector_api::{Plan, PlanRequest};
use serde_json::{Value, json};

use super::changes::needs_key;
use super::ends::Receiver;
use super::reading::ReadTable;
use super::survey::Pair;
use super::{Shared, SyncJob};
use crate::Checked;
use crate::incremental::{Incremental, TableRun, Watermark, is_name};
use crate::mask::Hasher;

/// Without a stated name, a watermark is found by what it tracks, and this is only what a new one is called.
pub fn claim(job: &Job, tables: &SyncTables) -> Result<CheckpointClaim> {
    let name = tables.watermark.clone().unwrap_or_else(|| format!("sync-{:.12}", job.fingerprint()));
    match is_name(&name) {
        true => Ok(CheckpointClaim { name, is_read_only: job.settings.dry_run }),
        false => Err(Error::user("watermark: takes up to 128 letters, digits, dots, - and _")),
    }
}

impl SyncJob {
    pub(crate) fn claim(&self) -> Option<&CheckpointClaim> {
        self.0.claim.as_ref()
    }

    pub(crate) fn stated_watermark(&self) -> Option<String> {
        self.0.tables.watermark.clone()
    }

    /// Plans the job, and returns the watermark that holds once it has succeeded.
    pub(crate) async fn plan_from(
        &self,
        name: &str,
        watermark: &Watermark,
        checked: &Checked,
    ) -> Result<(Plan, Watermark)> {
        let Checked { tables, target, channels } = checked;
        let request = PlanRequest { tables, channels: *channels, keep_order: target.keep_order };
        let (mut plan, next) = self.0.plan(&request, Some((name, watermark))).await?;
        plan.after.extend(target.after.iter().cloned());
        Ok((plan, next))
    }
}

/// What stands for the secret, and for the length of a column's hashes.
type Stamp = fn(&Hasher, Option<u32>) -> String;

impl Shared {
    pub fn incremental(&self, table: &ReadTable, pair: &Pair) -> Result<Incremental> {
        let (source, choice) = (self.origin.database()?, &table.choice);
        let keys = table.selection(source, &pair.read).keys(source, &choice.name);
        // Without one, the source's own primary key counts, even if it is not copied.
        let key = if choice.options.key.is_empty() { &[][..] } else { &table.schema().key[..] };
        Incremental::of_table(source, keys, (&choice.place, &choice.options.incremental), key)
    }

    /// What decides the masked values of these columns.
    fn masking<'a>(&self, table: &ReadTable, columns: impl Iterator<Item = &'a String>, stamp: Stamp) -> Value {
        let described = |name: &String| {
            let mask = table.masks.get(name)?;
            let longest = match table.schema().column(name)?.type_ {
                Type::Text(longest) => longest,
                _ => None,
            };
            let hasher = self.hasher.as_ref().filter(|_| matches!(mask, Mask::Hash));
            Some(json!([name, mask, hasher.map(|hasher| stamp(hasher, longest))]))
        };
        columns.filter_map(described).collect()
    }

    /// Plans one table's new rows, and moves its position in `next`.
    pub async fn plan_increment(
        &self,
        (table, pair): (&ReadTable, &Pair),
        (name, watermark): (&str, &Watermark),
        request: &PlanRequest<'_>,
        next: &mut Watermark,
    ) -> Result<Plan> {
        let (choice, target) = (&table.choice, &pair.target.shown);
        let target_merges = match &self.receiver {
            Receiver::Database(_) => needs_key(table),
            Receiver::Files(end) => end.has_collections(),
        };
        let (has_rows, is_empty) = (self.has_rows(pair) == Some(true), self.has_rows(pair) == Some(false));
        let selection = table.selection(self.origin.database()?, &pair.read);
        let rows = json!([selection.table, selection.query, selection.filter]);
        let digests = |stamp: Stamp| {
            let values =
                json!([target_merges.then_some(&pair.written), self.masking(table, table.masks.keys(), stamp)]);
            let parts = [json!(target), self.masking(table, table.schema().key.iter(), stamp), json!([rows, values])];
            parts.map(|part| digest([part.to_string()]))
        };
        let now = digests(|hasher, longest| format!("{} {}", hasher.check_value(), Hasher::text_length(longest)));
        let (position, start) = watermark.position_and_start(&choice.name);
        let stored = watermark.tables.get(&choice.name);
        let is_set = stored.is_some_and(|stored| stored.is_set_by_user);
        // A value that was set for all tables is for their next run only, and not for one that is new or emptied later.
        let start = start.filter(|_| is_set || watermark.tables.is_empty());
        // Rows that cannot be read again are as the user says.
        let stored = stored.filter(|stored| !is_set || target_merges && !stored.copied_as.is_empty());
        let stranger = watermark.strangers.get(&choice.name).copied().filter(|_| start.is_none());
        let alike_parts = |digests: &[String; 3]| {
            let parts = stored.into_iter().flat_map(|stored| stored.copied_as.split('.')).zip(digests);
            parts.take_while(|(stored, digest)| stored == digest).count()
        };
        let mut alike = alike_parts(&now);
        if stored.is_some() && alike < now.len() {
            // Earlier releases stored a sample hash, against which a guess of the secret is quickly tested.
            alike = alike.max(alike_parts(&digests(|hasher, longest| hasher.text("sample", longest))));
        }
        // Giving a column another type may rewrite its values. Earlier releases stored no types.
        let types =
            digest(pair.read.iter().filter_map(|name| table.schema().column(name)).map(|column| &column.declared));
        let stored_types = stored.and_then(|stored| stored.copied_as.split('.').nth(now.len()));
        let is_retyped = target_merges && stored_types.is_some_and(|stored| stored != types);
        let (is_same_place, is_same_key, is_same) = (alike >= 1, alike >= 2, alike == 3 && !is_retyped);

        if stored.is_some_and(|stored| stored.highest.is_some()) && is_same_place && !is_same {
            if self.receiver.database().is_none() && !target_merges && !is_empty {
                return Err(Error::user(format!(
                    "its filter or masks have changed, and reading it again would put its rows into {target} twice. \
                     Give it another folder with `to`"
                )));
            }
            if has_rows && !is_same_key {
                return Err(Error::user(format!(
                    "the masks of its key, or their secret, have changed, so its rows would come twice. Empty {target}"
                )));
            }
        }
        let why_anew = stored.and_then(|stored| match () {
            () if !is_same => Some("its columns, masks, filter or target have changed"),
            () if is_empty && stored.highest.is_some() && !is_set => Some("its target is empty"),
            () if stranger == Some(Stranger::Replaced) => {
                Some("a run of another mode or filter has replaced rows of its target")
            }
            () => None,
        });
        let mut notes =
            Vec::from_iter(why_anew.map(|why| format!("{} is read from its start again, since {why}", choice.name)));
        let (position, start) = if why_anew.is_none() { (position, start) } else { (None, None) };
        let own_start = choice.options.incremental.get("start").and_then(Value::as_str);
        if position.is_none() && start.is_none() && has_rows && !target_merges {
            let table = stored.and_then(|stored| stored.name_among_others.as_ref());
            let flag = table.map(|table| format!(" --table '{table}'")).unwrap_or_default();
            let setting = format!(
                "Empty it, or give the value up to which it is complete: drover watermark set {name}{flag} VALUE"
            );
            let key = if self.receiver.database().is_some() { ", name a `key`," } else { "" };
            let problem = match (why_anew, stranger) {
                (Some(why), _) => {
                    Some(format!("{why}, and without a key its rows would come twice in {target}. {setting}"))
                }
                (None, _) if own_start.is_none() => Some(format!(
                    "{target} has rows that no watermark accounts for, and without a key they would come twice. Empty \
                     it{key} or give the value up to which it is complete as `start`"
                )),
                (None, Some(Stranger::Added)) => Some(format!(
                    "a run with another filter or column wrote {target} last, so it may have rows above `start`. {setting}"
                )),
                (None, _) => None,
            };
            problem.map_or(Ok(()), |problem| Err(Error::user(problem)))?;
        }
        let tables = self.choices().await?.iter().filter(|choice| choice.mode() == Mode::Incremental).count();
        let run = TableRun { name, position, start, target_merges, tables };
        let (mut plan, mut moved) = self.incremental(table, pair)?.plan_table(run, request).await?;
        let from = position.map_or(start.or(own_start), |position| position.highest.as_deref()).unwrap_or("its start");
        let to = moved.highest.as_deref().unwrap_or(from);
        notes.push(format!("watermark {name}: {} is read from {from} to {to}", choice.name));
        plan.notes.splice(..0, notes);
        moved.copied_as = format!("{}.{types}", now.join("."));
        next.tables.insert(choice.name.clone(), moved);
        Ok(plan)
    }
}
