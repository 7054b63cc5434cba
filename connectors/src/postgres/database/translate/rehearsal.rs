//! Rehearses a translated schema, and finds the views that the target refuses.

use std::collections::{BTreeSet, HashMap};

use drover_common::Result;
use drover_connector_api::database::Access;
use drover_connector_api::migration::Losses;
use drover_connector_api::schema::Sequence;
use drover_connector_api::schema::translation::{TranslatedView, Translator};

use super::objects::{create_sequence, create_view, drop_all};
use super::table::Statements;
use crate::postgres::database::entries::Entry;
use crate::postgres::database::rehearsal::Rehearsal;
use crate::postgres::database::staging::Dependents;
use crate::postgres::database::target::TargetSchema;

pub struct Schema<'a> {
    pub preparation: &'a [String],
    pub sequences: &'a [Sequence],
    pub tables: &'a [Statements],
    pub views: Vec<TranslatedView<'a>>,
    pub overwrite: bool,
}

impl Schema<'_> {
    /// Where tables are replaced, so are the views and sequences of these names.
    pub async fn drops(&self, destination: &mut TargetSchema) -> Result<Vec<String>> {
        let views = drop_all("VIEW", &destination.schema, self.views.iter().map(|one| &one.view.name));
        let sequences = drop_all("SEQUENCE", &destination.schema, self.sequences.iter().map(|sequence| &sequence.name));
        let [views, sequences] = [views, sequences].map(|sql| sql.filter(|_| !destination.drops.is_empty()));
        let drops: Vec<String> = views.into_iter().chain(destination.drops.iter().cloned()).chain(sequences).collect();
        let target = destination.target.connection();
        Ok(match self.overwrite && target.is_at_least(11) {
            true => [Dependents::find(target, &drops).await?.releases, drops].concat(),
            false => drops,
        })
    }

    /// A view that the target refuses is taken out, and costs only itself.
    pub async fn rehearse(
        &mut self,
        access: &Access,
        destination: &mut TargetSchema,
        losses: &mut Losses,
    ) -> Result<()> {
        let (drops, entries) = (self.drops(destination).await?, self.entries());
        let mut rehearse = async |entries: Vec<&Entry>| {
            let rehearsal =
                Rehearsal { drops: &drops, replaced: Vec::new(), entries, schema: Some(&destination.schema) };
            rehearsal.run(access, destination.target.connection()).await
        };
        match rehearse(entries.iter().collect()).await {
            Err(error) if !error.is_retryable() && !self.views.is_empty() => {}
            outcome => return outcome,
        }
        let first_view = entries.len() - self.views.len();
        rehearse(entries[..first_view].iter().collect()).await?;
        for (place, view) in (first_view..).zip(std::mem::take(&mut self.views)) {
            match rehearse(with_needs(&entries, place)).await {
                Ok(()) => self.views.push(view),
                Err(error) if error.is_retryable() => return Err(error),
                Err(error) => {
                    let cause = error.to_string();
                    let cause = cause.split_once(": ").map_or(&*cause, |(_outcome, cause)| cause);
                    Translator::leave_view(view.view, &format!("the target refuses its translation: {cause}"), losses);
                }
            }
        }
        Ok(())
    }

    /// The statements as a dump would list them, with the views last. The id of each is its place.
    fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut add = |kind: &str, needs: Vec<u32>, sql: String| {
            let id = entries.len() as u32;
            entries.push(Entry { id, kind: kind.to_owned(), needs, sql, ..Entry::default() });
            id
        };
        let mut first: Vec<u32> =
            self.preparation.iter().map(|sql| add("EXTENSION", Vec::new(), sql.clone())).collect();
        first.extend(self.sequences.iter().map(|sequence| add("SEQUENCE", Vec::new(), create_sequence(sequence))));
        let mut ids = HashMap::new();
        for table in self.tables {
            let id = add("TABLE", first.clone(), table.create.join(";\n"));
            ids.insert(table.table.as_str(), id);
            for sql in [&table.primary_key, &table.indexes, &table.checks, &table.triggers].into_iter().flatten() {
                add("INDEX", vec![id], sql.clone());
            }
        }
        for table in self.tables {
            for (parent, sql) in &table.foreign_keys {
                add("FK CONSTRAINT", vec![ids[table.table.as_str()], ids[parent.as_str()]], sql.clone());
            }
        }
        for view in &self.views {
            let needs = view.needs.iter().filter_map(|name| ids.get(name.as_str()).copied()).collect();
            ids.insert(&view.view.name, add("VIEW", needs, create_view(view)));
        }
        entries
    }
}

fn with_needs(entries: &[Entry], place: usize) -> Vec<&Entry> {
    let (mut needed, mut pending) = (BTreeSet::new(), vec![place]);
    while let Some(place) = pending.pop() {
        if needed.insert(place) {
            pending.extend(entries[place].needs.iter().map(|id| *id as usize));
        }
    }
    needed.into_iter().map(|place| &entries[place]).collect()
}
