//! The comparisons that verify a sync file's tables.

use drover_common::Result;
use drover_common::job::Verify;
use drover_common::job::sync::Mode;
use drover_common::work::Comparison;
use drover_connector_api::PlanRequest;
use drover_connector_api::convert::source_type;
use drover_connector_api::database::{Access, Checksum, Habits, Probe};
use drover_connector_api::migration::notes_on;
use drover_connector_api::schema::Column;

use super::Shared;
use super::reading::ReadTable;
use super::splits::Move;
use super::survey::Pair;
use crate::verify::cutting::{Cutting, KeyColumn};
use crate::verify::{Comparisons, Pairing, Range, Rows, SideQuery};

impl Shared {
    pub async fn comparisons(
        &self,
        target: &Access,
        pairs: &[(&ReadTable, &Pair)],
        request: &PlanRequest<'_>,
        tokens: &[String],
        notes: &mut Vec<String>,
    ) -> Result<Vec<Comparison>> {
        let source = self.origin.database().ok();
        // Files are never asked a question.
        let mut session = source.map_or_else(|| target.session(&[]), |source| source.session(tokens))?;
        let mut probe = Probe::new(&mut session, 0);
        let (mut habits, mut checksum) = (Habits::default(), None);
        if let Some(theirs) = target.connector.catalog {
            let mut session = target.session(&[])?;
            habits = theirs.habits(&mut Probe::new(&mut session, 0)).await?;
            if let Some(ours) = source.and_then(|source| source.connector.catalog)
                && let Some(theirs) = theirs.checksum(&mut Probe::new(&mut session, 0)).await?
            {
                checksum = ours.checksum(&mut probe).await?.filter(|ours| ours.name == theirs.name);
            }
        }
        let (mut comparisons, mut left_out) = (Comparisons::default(), Vec::new());
        for &(table, pair) in pairs.iter().filter(|(_, pair)| pair.found.is_some() && pair.changes.added.is_empty()) {
            if table.choice.mode() == Mode::Incremental && self.verify != Verify::Only {
                left_out.push(table.choice.name.clone());
                continue;
            }
            let one = Move { table, pair, staging: None };
            let mut pairing = self.pairing(one, target, habits, checksum);
            if pairing.source.is_none() {
                pairing.whole.source.extend(self.all_rows(one, request).await?.into_iter().map(Rows::Split));
            }
            let bytes = table.description.size.map_or(u64::from(u32::MAX), |size| size.bytes);
            comparisons.add(pairing.ranges(&mut probe, request.channels).await?, bytes);
        }
        notes
            .extend(notes_on("not verified, since only new rows are copied; `drover verify` compares them", &left_out));
        comparisons.finish()
    }

    /// It has no source if the rows must pass through the job's own reader: they are masked, or are in files.
    fn pairing(
        &self,
        Move { table, pair, .. }: Move,
        target: &Access,
        habits: Habits,
        checksum: Option<Checksum>,
    ) -> Pairing {
        let ours: Vec<&Column> = pair.read.iter().filter_map(|name| table.schema().column(name)).collect();
        let found = pair.found.as_ref().map(|found| &found.schema);
        let theirs: Vec<&Column> = pair.written.iter().filter_map(|name| found?.column(name)).collect();
        let key = table.schema().key.iter().map(|name| pair.read.iter().position(|read| read == name));
        let key = key.collect::<Option<Vec<usize>>>().unwrap_or_default();
        let source = self.origin.database().ok().filter(|_| table.masks.is_empty());

        let is_alike = ours.iter().zip(&theirs).all(|(one, other)| one.declared == other.declared);
        let checksum = checksum.filter(|_| is_alike && source.is_some());
        let side = |sql: String, names: &[String]| {
            let type_of = |name: &String| table.table.schema.field_with_name(name).ok().and_then(source_type);
            let typed =
                names.iter().zip(&pair.read).map(|(name, read)| (name.as_str(), type_of(read).unwrap_or_default()));
            let sums = checksum.map(|checksum| (checksum.sums)(&typed.collect::<Vec<_>>()));
            SideQuery { table: 0, sql, sums, inputs: None }
        };
        let key_of = |columns: &[&Column]| -> Vec<KeyColumn> {
            let part = |&place: &usize| {
                let Column { name, type_, is_nullable, .. } = columns[place].clone();
                KeyColumn { name, type_, is_nullable, collation: None }
            };
            key.iter().map(part).collect()
        };
        let indexed = if table.choice.options.key.is_empty() { key.len() } else { 0 };
        let cutting =
            source.and_then(|source| Cutting::new((source, &key_of(&ours)), (target, &key_of(&theirs)), indexed));
        let sql = format!("SELECT {} FROM {}", target.database.quote_all(&pair.written), pair.target.address);
        Pairing {
            whole: Range {
                table: pair.target.shown.clone(),
                key,
                is_exact: true,
                empty_is_null: habits.empty_is_null,
                ..Range::default()
            },
            source: source.map(|source| side(table.selection(source, &pair.read).query().sql(), &pair.read)),
            target: Some(side(sql, &pair.written)),
            cutting,
            estimated_rows: table.description.size.map_or(0, |size| size.rows),
        }
    }
}
