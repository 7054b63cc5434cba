//! Finds the rows that have appeared where a run does not otherwise look: below the edge, or among many that have
//! no value or lie far ahead.
//!
//! Each run counts those rows in ranges of the column, and notes the highest key. The next run copies the ones with a
//! higher key, which no run has seen. If [`Buckets`] show that a range has gained others too, nothing tells which: a
//! target that merges gets the range again, and any other job stops.

use drover_common::footprint::digest;
use drover_common::{Error, Result};
use drover_connector_api::database::cursor::{Kind, Value};

use super::buckets::{Bucket, Buckets, Count};
use super::column::{ALWAYS, Column, Edge, NEVER};
use super::watermark::{Census, CountedRange, Fingerprints, Nulls, Position};
use super::window::{Window, WindowPlanner, number};

/// With more ranges, a row that leaves is less likely to hide one that has come.
const MOST_RANGES: u64 = 24;
/// For all tables of a job.
const MOST_RANGES_IN_ALL: u64 = 2000;

struct Range {
    to: Edge,
    skipped: bool,
    count: Count,
}

/// Rows that are counted together.
struct Group {
    /// Holds for them, and perhaps for rows of earlier groups.
    test: String,
    /// Holds for them alone.
    condition: String,
    /// Completes "the rows have …".
    description: String,
    /// What the last run counted, if it did.
    before: Option<Count>,
    skipped: bool,
    /// The rows with a higher key than the last run saw.
    new: Count,
    others: Count,
}

impl Group {
    fn new(condition: String, description: String, before: Option<Count>) -> Self {
        let (new, others) = Default::default();
        Self { test: condition.clone(), condition, description, before, skipped: false, new, others }
    }

    fn count(&self) -> Count {
        let mut all = self.others.clone();
        all.add(&self.new);
        all
    }

    fn between(column: &Column, from: Option<Edge>, range: &Range, before: Option<Count>) -> Self {
        let (to, show) = (range.to, |edge: Edge| column.kind.show(edge.value));
        let upper = format!("{} {}", if to.closed { "up to" } else { "below" }, show(to));
        let description = match from {
            Some(from) if from.value == to.value => format!("the value {}", show(to)),
            Some(from) => format!("a value {} {} and {upper}", if from.closed { "above" } else { "from" }, show(from)),
            None => format!("a value {upper}"),
        };
        let test = column.below(Some(to));
        let group = Self::new(format!("{} AND {test}", column.above(from)), description, before);
        Self { test, skipped: range.skipped, ..group }
    }
}

impl WindowPlanner<'_, '_> {
    /// Adds the rows that have appeared to the window. Returns how many rows have no value, if the job looks back.
    pub async fn take_census(
        &mut self,
        window: &mut Window<'_>,
        old: &Position,
        start: Option<&str>,
    ) -> Result<Option<u64>> {
        window.position.census = None;
        if !self.options.looks_back {
            return Ok(None);
        }
        let (column, last) = (window.column, old.census.as_ref());
        let mut ranges = ranges_to_count(window, last, start)?;
        // Without a key, rows are told apart by the column.
        let extras = &window.identity.extras;
        let hash = self.cursors.hash(if extras.len() > 1 { &extras[1..] } else { extras });
        let bucket =
            hash.as_ref().map_or("0".to_owned(), |hash| format!("{hash} % {}", Buckets::per_range(self.tables)));
        let hashing = if hash.is_some() { digest([&bucket]) } else { String::new() };
        let is_hashed_alike = hash.is_some() && last.is_some_and(|last| last.hashing == hashing);
        let counted = |rows: u64, buckets: &Fingerprints| match window.has_other_rows {
            true => Count::default(),
            false => Count { rows, buckets: is_hashed_alike.then(|| Buckets::from_stored(buckets)) },
        };
        let mut groups = Vec::new();
        for (place, range) in ranges.iter().enumerate() {
            let before = last.and_then(|last| last.ranges.get(place)).map(|range| counted(range.rows, &range.buckets));
            groups.push(Group::between(&column, place.checked_sub(1).map(|place| ranges[place].to), range, before));
        }
        // A target that merges gets all of these in each run.
        let nulls = last.filter(|_| old.nulls == Nulls::Counted && !self.target_merges);
        let nulls = nulls.map(|last| counted(last.nulls, &last.null_buckets));
        groups.push(Group::new(column.is_null(), "no value".to_owned(), nulls));
        let old_far = old.far.as_deref().map(|far| column.parse(far)).transpose()?;
        // First the rows that were far ahead already, then those that this run has added.
        for (far, before) in [(old_far, last.map(|last| counted(last.far, &last.far_buckets))), (window.far, None)] {
            let condition = far.map_or(NEVER.to_owned(), |far| column.is(">=", far));
            groups.push(Group::new(condition, "a value far ahead".to_owned(), before));
        }

        let key = window.key.clone();
        let key = key.as_deref().map(|sql| Column { sql, kind: Kind::Number, ..column });
        let old_key = last.and_then(|last| last.highest_key.as_ref()).zip(key).filter(|((sql, _), key)| sql == key.sql);
        let old_key = old_key.map(|((_, highest), key)| key.parse(highest)).transpose()?;
        let is_new = key.zip(old_key).map_or(NEVER.to_owned(), |(key, highest)| key.is(">", highest));
        let hashed = [bucket.as_str(), hash.as_deref().unwrap_or("0")];
        let highest_key = key.zip(self.count_groups(&mut groups, key, &is_new, hashed).await?.max(old_key));
        window.was_counted =
            highest_key.map(|(key, highest)| format!("({} OR {})", key.is("<=", highest), key.is_null()));
        for group in &groups {
            self.catch_up(window, group, &is_new)?;
        }

        ranges.iter_mut().zip(&groups).for_each(|(range, group)| range.count = group.count());
        let (nulls, mut far) = (groups[ranges.len()].count(), Count::default());
        groups[ranges.len() + 1..].iter().for_each(|group| far.add(&group.count()));
        join_down_to((MOST_RANGES_IN_ALL / self.tables).min(MOST_RANGES) as usize, &mut ranges);
        let stored = |Range { to, skipped, count }: &Range| CountedRange {
            to: column.kind.show(to.value),
            closed: to.closed,
            rows: count.rows,
            skipped: *skipped,
            buckets: count.stored_buckets(),
        };
        window.position.closed_rows = None;
        window.position.census = Some(Census {
            highest_key: highest_key.map(|(key, highest)| (key.sql.to_owned(), highest.to_string())),
            ranges: ranges.iter().map(stored).collect(),
            nulls: nulls.rows,
            far: far.rows,
            hashing,
            null_buckets: nulls.stored_buckets(),
            far_buckets: far.stored_buckets(),
        });
        Ok(Some(nulls.rows))
    }

    /// One statement, so that the counts and the highest key, which it returns, are of one moment.
    async fn count_groups(
        &mut self,
        groups: &mut [Group],
        key: Option<Column<'_>>,
        is_new: &str,
        [bucket, hash]: [&str; 2],
    ) -> Result<Option<Value>> {
        let cases: String =
            groups.iter().enumerate().map(|(place, group)| format!(" WHEN {} THEN {place}", group.test)).collect();
        let columns = format!(
            "CASE{cases} END AS drover_group, CASE WHEN {is_new} THEN 1 ELSE 0 END AS drover_new, \
             {} AS drover_key, {bucket} AS drover_bucket, {hash} AS drover_hash",
            key.map_or("0", |key| key.sql)
        );
        let sql = format!(
            "SELECT drover_group, drover_new, drover_bucket, MAX(drover_key), COUNT(*), SUM(drover_hash) \
             FROM ({}) drover_rows GROUP BY drover_group, drover_new, drover_bucket",
            self.relation.select(&columns, ALWAYS)
        );
        let mut highest_keys = Vec::new();
        for row in self.probe.rows(sql).await? {
            if row[0].is_some() {
                let group = &mut groups[number(&row[0])? as usize];
                let count = if number(&row[1])? == 1 { &mut group.new } else { &mut group.others };
                let (rows, sum) = (number(&row[4])?, number(&row[5])?);
                count.rows += rows;
                let bucket = Bucket { rows: rows as u32, sum: sum as u32 };
                count.buckets.get_or_insert_default().add(number(&row[2])? as usize, bucket);
            }
            // Of a key with a fraction, the next whole number is as good a bound.
            let whole = |text: &str| Some(Kind::Number.parse(text.split_once('.')?.0)?.saturating_add(1));
            highest_keys.extend(row[3].as_deref().map(|text| Kind::Number.parse(text).or_else(|| whole(text))));
        }
        Ok(highest_keys.into_iter().collect::<Option<Vec<_>>>().and_then(|keys| keys.into_iter().max()))
    }

    fn catch_up(&self, window: &mut Window, group: &Group, is_new: &str) -> Result<()> {
        let Group { condition, description, before: Some(before), skipped, new, others, .. } = group else {
            return Ok(());
        };
        let (table, rows) = (&self.relation.name, new.rows + others.rows);
        let appeared = new.rows + others.arrivals_since(before);
        let found = format!("{appeared} rows of {table} have appeared with {description}");
        if appeared == 0 {
            return Ok(());
        } else if *skipped {
            window.notes.push(format!("{found}; they are not copied, since the job was started above that"));
        } else if appeared == new.rows {
            window.counted.push(format!("{condition} AND {is_new}"));
            window.notes.push(format!("{found}; they are copied"));
        } else if self.target_merges {
            window.counted.push(condition.clone());
            window.notes.push(format!("{found}; all {rows} such rows are copied again"));
        } else if window.has_other_rows {
            return Err(Error::user(format!(
                "the filter now picks other rows than in the last run, and {rows} of them have {description}, so they \
                 would be passed over. Put the filter's variables into incremental.name too"
            )));
        } else {
            let copied = rows - appeared;
            return Err(Error::user(format!(
                "{rows} rows have {description}, of which {copied} were copied, and nothing tells which are new. A \
                 writer that merges would get them all again. Or copy the new ones with a job of their own, and then run \
                 this job once with incremental.lookBack set to false, or choose where it goes on with: drover watermark \
                 set {} VALUE. If rows commit late, raise incremental.lag",
                self.name
            )));
        }
        Ok(())
    }
}

/// The last run's ranges, and those up to the new edge.
fn ranges_to_count(window: &Window, last: Option<&Census>, start: Option<&str>) -> Result<Vec<Range>> {
    let mut ranges = Vec::new();
    for range in last.iter().flat_map(|last| &last.ranges) {
        let to = Edge { value: window.column.parse(&range.to)?, closed: range.closed };
        ranges.push(Range { to, skipped: range.skipped, count: Count::default() });
    }
    let before_ties = window.new_edge.map(|edge| Edge::open(edge.value));
    let start = start.and_then(|start| window.column.kind.parse(start)).map(|value| Edge { value, closed: true });
    let start = start.filter(|start| Some(*start) <= window.old_edge);
    for (to, skipped) in [(start, true), (window.old_edge, false), (before_ties, false), (window.new_edge, false)] {
        let to = to.filter(|to| ranges.last().is_none_or(|last| last.to < *to));
        ranges.extend(to.map(|to| Range { to, skipped, count: Count::default() }));
    }
    Ok(ranges)
}

/// Joins the neighbours that are smallest beside all that lies above them, so ranges stay fine near the edge.
fn join_down_to(most: usize, ranges: &mut Vec<Range>) {
    while ranges.len() > most {
        let weight = |place: usize| {
            let above: u64 = ranges[place + 2..].iter().map(|range| range.count.rows).sum();
            (ranges[place].count.rows + ranges[place + 1].count.rows) as f64 / (above + 1) as f64
        };
        let places = (0..ranges.len() - 1).filter(|place| !ranges[*place].skipped);
        let Some(place) = places.min_by(|a, b| weight(*a).total_cmp(&weight(*b))) else { return };
        let lower = ranges.remove(place);
        ranges[place].count.add(&lower.count);
    }
}
