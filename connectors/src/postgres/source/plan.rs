//! Chooses how each table is cut into splits. Estimates only make the splits even: any ranges hold every row once.

mod numbers;

use drover_common::Result;
use drover_common::work::{Spec, Split};
use drover_connector_api::sizing::Scales;
use drover_connector_api::sql::{Input, KeyRange, Relation, Size, SplitKey, Splitting, Syntax, name_parts, unquote};
use drover_connector_api::{Plan, PlanRequest};
use serde::{Deserialize, Serialize};

use super::boundaries::{self, Sample};
use super::{Origin, snapshot};
use crate::postgres::net::{Answer, Connection, Record};
use crate::postgres::{column_name, identifier, literal, with_family};

/// Before this version, a range of pages costs a scan of the whole table.
const PAGE_RANGES_SINCE: u32 = 14;

/// A split's spec.
#[derive(Serialize, Deserialize)]
pub struct Part {
    key: String,
    range: KeyRange,
    #[serde(default, skip_serializing_if = "Scales::is_empty")]
    pub scales: Scales,
}

impl Part {
    pub fn condition(&self) -> Option<String> {
        self.range.condition(&format!("({})", self.key))
    }
}

/// What the catalog and the server's planner know of an input.
#[derive(Default)]
pub struct TableStatistics {
    /// The pages of the table and of each of its partitions and heirs.
    pub pages: Vec<u64>,
    /// All of them store their rows in pages of their own: none is a view or a foreign table.
    pub is_stored: bool,
    has_page_ranges: bool,
    /// In order. Empty if it is no key of all the rows that the name stands for.
    primary_key: Vec<String>,
    /// The first columns of indexes.
    indexed: Vec<String>,
    /// Why a view, or one below it, could give other rows if it were read in parts.
    why_unsteady: Option<&'static str>,
    /// Before the job's filter.
    pub all_rows: u64,
    /// After it.
    pub size: Size,
}

/// How a table is cut.
struct Cut {
    key: String,
    ranges: Vec<KeyRange>,
    rows_stay_put: bool,
    /// Completes a sentence that starts with the table.
    note: String,
}

impl Cut {
    fn whole(why: &str) -> Self {
        let note = format!("is read as one split, since {why}");
        Self { key: String::new(), ranges: vec![KeyRange::ALL], rows_stay_put: true, note }
    }

    fn on_key(key: &str, sample: &Sample, splits: usize, statistics: &TableStatistics) -> Self {
        let is_primary = statistics.primary_key.contains(&column_name(key));
        let ranges = KeyRange::cover(sample.boundaries(splits), !is_primary);
        let note = format!("is read in {} ranges of {}", ranges.len(), unquote(key));
        Self { key: key.to_owned(), rows_stay_put: is_primary || ranges.len() == 1, ranges, note }
    }

    /// The ranges hold for each partition alike, so all are read through their parent, with its rights and policies.
    fn on_pages(splits: usize, statistics: &TableStatistics) -> Self {
        let ranges = KeyRange::cover(boundaries::of_pages(&statistics.pages, splits), false);
        let note = format!("is read in {} ranges of pages", ranges.len());
        Self { key: "ctid".to_owned(), rows_stay_put: ranges.len() == 1, ranges, note }
    }
}

pub async fn plan(origin: &Origin, request: &PlanRequest<'_>) -> Result<Plan> {
    let (mut plan, mut views) = (Plan { rows_stay_put: true, ..Plan::default() }, Vec::new());
    let mut extents = numbers::Extents::default();
    for server in 0..origin.servers.len() {
        let ask = |connection: &mut Connection| {
            origin.inputs(server).for_each(|(_, input)| TableStatistics::ask(origin, connection, input));
            Ok(())
        };
        let (mut view, answers) = snapshot::View::hold_and_ask(origin, server, &[], &ask).await?;
        let is_shared = view.is_shared();
        let connection = &mut view.connection;
        for ((table, input), answer) in origin.inputs(server).zip(answers) {
            let statistics = TableStatistics::read(&answer.map_err(|fault| fault.at(&input.place))?);
            let planner = Planner { origin, request, table, input, statistics: &statistics };
            let cut = planner.cut(connection, is_shared).await?;
            if let Some(checked) = request.tables.get(table) {
                extents.measure(connection, &origin.keys.select(input, None), &checked.schema).await?;
            }
            plan.rows_stay_put &= cut.rows_stay_put;
            if cut.ranges.len() > 1 || origin.keys.inputs.len() == 1 {
                plan.notes.push(format!("{} {}", input.name, cut.note));
            }
            let shares = cut.ranges.iter().filter(|range| **range != KeyRange::Null).count() as u64;
            for range in cut.ranges {
                let estimated_rows = if range == KeyRange::Null { 0 } else { statistics.size.rows / shares };
                let label = range.label(&input.name, &unquote(&cut.key));
                let spec = Spec::new(&Part { key: cut.key.clone(), range, scales: Scales::new() })?;
                plan.splits.push(Split { table, label, estimated_rows, spec });
            }
        }
        plan.notes.push(match is_shared {
            true => format!("all splits read one snapshot of {}", connection.endpoint()),
            false => format!("{} shares no snapshots, so splits are read at different times", connection.endpoint()),
        });
        views.push(view);
    }
    let scales = extents.scales(&mut plan.notes);
    for split in plan.splits.iter_mut().filter(|_| !scales.is_empty()) {
        split.spec = Spec::new(&Part { scales: scales.clone(), ..split.spec.decode()? })?;
    }
    plan.snapshot = snapshot::keep(views)?;
    Ok(plan)
}

struct Planner<'a> {
    origin: &'a Origin,
    request: &'a PlanRequest<'a>,
    table: usize,
    input: &'a Input,
    statistics: &'a TableStatistics,
}

impl Planner<'_> {
    async fn cut(&self, connection: &mut Connection, shares_snapshot: bool) -> Result<Cut> {
        let Self { origin, request, input, statistics, .. } = *self;
        let splits = origin.keys.split_count(statistics.size, request.channels);
        let key = match origin.keys.splitting(input, request, shares_snapshot) {
            Splitting::Whole(why) => return Ok(Cut::whole(why)),
            _ if splits == 1 => return Ok(Cut::whole("it is small")),
            _ if let Some(why) = statistics.why_unsteady => return Ok(Cut::whole(why)),
            Splitting::OnKey(key) => key,
            Splitting::Free if statistics.is_stored => {
                return self.cut_freely(connection, splits, shares_snapshot).await;
            }
            // A view may hide anything, so it is split only on request.
            Splitting::Free => match self.first_number().filter(|_| origin.keys.split_key.value == SplitKey::Auto) {
                Some(key) => key,
                None => return Ok(Cut::whole("it is a view or a foreign table, and the job names no splitPk")),
            },
        };
        // Without an index, every split reads the whole table.
        let is_cheap = statistics.indexed.contains(&column_name(&key)) || origin.keys.split_factor.is_some();
        let splits = if is_cheap { splits } else { splits.min(request.channels as usize) };
        let sample = Sample::take(origin, connection, input, statistics, &key, splits, false).await?;
        Ok(Cut::on_key(&key, &sample, splits, statistics))
    }

    /// The primary key lets a job resume, but is slow to follow unless the rows lie in its order.
    async fn cut_freely(&self, connection: &mut Connection, splits: usize, shares_snapshot: bool) -> Result<Cut> {
        let Self { origin, input, statistics, .. } = *self;
        let by_pages = statistics.has_page_ranges && shares_snapshot;
        if let Some(key) = statistics.primary_key.first().map(|name| identifier(name)) {
            let sample = Sample::take(origin, connection, input, statistics, &key, splits, by_pages).await?;
            let cut = Cut::on_key(&key, &sample, splits, statistics);
            if !by_pages || sample.follows_pages() && cut.ranges.len() > splits / 2 {
                return Ok(cut);
            }
        }
        Ok(match by_pages {
            true => Cut::on_pages(splits, statistics),
            false => Cut::whole("it has no primary key, and its pages cannot be read in ranges; set splitPk"),
        })
    }

    /// A column to split on, where all columns are the input's own.
    fn first_number(&self) -> Option<String> {
        let fields = self.request.tables.get(self.table)?.schema.fields();
        let field = fields.iter().find(|field| field.data_type().is_integer() || field.data_type().is_temporal())?;
        let listed = &self.origin.keys.columns.value;
        let is_own = listed == "*" || listed.split(", ").any(|column| column_name(column) == *field.name());
        is_own.then(|| identifier(field.name()))
    }
}

impl TableStatistics {
    fn ask(origin: &Origin, connection: &mut Connection, input: &Input) {
        let mut sql = format!("EXPLAIN {}\n", origin.keys.select(input, None));
        if let Relation::Table(table) = &input.relation
            && name_parts(table).is_some()
        {
            let (family, name) = (with_family(table), literal(table));
            // Compressed TimescaleDB chunks and other storage engines have no usable ctid.
            let is_heap = match connection.is_at_least(PAGE_RANGES_SINCE) {
                true => "relam IN (0, 2) AND relnamespace::regnamespace::text !~ '^_timescaledb'",
                false => "false",
            };
            sql += &format!(
                "; SELECT 'all'; EXPLAIN SELECT 1 FROM {table}; \
                 {family} SELECT 'member', relkind, pg_relation_size(c.oid) / current_setting('block_size')::int, \
                   pg_table_size(c.oid), {is_heap} AND has_table_privilege({name}, 'select') \
                 FROM family JOIN pg_class c ON c.oid = family.oid; \
                 SELECT 'index', attname, indisprimary, place = 0 \
                 FROM pg_index, pg_attribute, generate_series(0, 31) AS places(place) \
                 WHERE indrelid = {name}::regclass AND attrelid = indrelid AND attnum = indkey[place] \
                   AND indisvalid AND indpred IS NULL AND indclass[place] IS NOT NULL ORDER BY place; \
                 WITH RECURSIVE views(id) AS (SELECT oid FROM pg_class WHERE oid = {name}::regclass AND relkind = 'v' \
                   UNION SELECT c.oid FROM views, pg_rewrite r, pg_depend, pg_class c WHERE ev_class = id AND ev_type = '1' \
                     AND classid = 'pg_rewrite'::regclass AND objid = r.oid AND c.oid = refobjid AND relkind = 'v') \
                 SELECT 'view', pg_get_viewdef(id) FROM views"
            );
        }
        connection.send(&sql);
    }

    fn read(answer: &Answer) -> Self {
        let tagged = |tag: &'static str| answer.rows.iter().filter(move |row| row.text(0) == tag);
        let estimate = |plan: &[Record], field: &str| {
            let value = plan.iter().find_map(|line| line.text(0).rsplit_once(field))?.1;
            value.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u64>().ok()
        };
        let rows = estimate(&answer.rows, " rows=").unwrap_or_default();
        let unfiltered = answer.rows.iter().position(|row| row.text(0) == "all");
        let all_rows = unfiltered.and_then(|start| estimate(&answer.rows[start..], " rows=")).unwrap_or(rows).max(1);
        let kinds: String = tagged("member").map(|member| member.text(1)).collect();
        let is_stored = !kinds.is_empty() && kinds.chars().all(|kind| "rpm".contains(kind));
        let stored_bytes: f64 = tagged("member").map(|member| member.number::<f64>(3)).sum();
        let bytes = match is_stored {
            true => (stored_bytes * (rows as f64 / all_rows as f64).min(1.0)) as u64,
            false => rows.saturating_mul(estimate(&answer.rows, " width=").unwrap_or_default()),
        };
        // A parent's key does not bind its heirs, though it does bind its partitions.
        let has_heirs = kinds.len() > 1 && !kinds.contains('p');
        let names = |flag| tagged("index").filter(move |index| index.flag(flag)).map(|index| index.text(1).to_owned());
        Self {
            pages: tagged("member").map(|member| member.number(2)).collect(),
            is_stored,
            has_page_ranges: is_stored && tagged("member").all(|member| member.flag(4)),
            primary_key: if has_heirs { Vec::new() } else { names(2).collect() },
            indexed: names(3).collect(),
            why_unsteady: tagged("view").find_map(|view| Syntax::Postgres.why_unsteady(&format!("({})", view.text(1)))),
            all_rows,
            size: Size { rows, bytes },
        }
    }
}
