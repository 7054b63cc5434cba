//! Plans the comparisons of an ordinary job, and reads its target.

use std::collections::HashSet;

use arrow::datatypes::{FieldRef, SchemaRef};
use drover_common::job::{Findings, Plugin};
use drover_common::work::Comparison;
use drover_common::{Error, Job, Result};
use serde_json::{Map, Value};

use super::hashes::Clock;
use super::{Pairing, Range, Release, Rows, Selection, checksum, comparison};
use crate::convert::{holds_numbers, source_type};
use crate::database::Probe;
use crate::database::{Access, ColumnFacts, Family, is_name, key_of};
use crate::migrate::Renewing;
use crate::route::Checked;
use crate::sql::{ReaderKeys, Relation, TargetTable, WriterKeys};
use crate::{Context, Plan, Route, Source, SourceSession, files};

pub struct Verifier {
    /// `None` for a source that takes no queries.
    source: Option<Access>,
    /// `None` for Parquet files.
    target: Option<Access>,
    writer: Plugin,
    context: Context,
}

impl Verifier {
    pub(crate) fn new(job: &Job, context: &Context) -> Result<Self> {
        let target = Access::of(&job.writer, context);
        if target.is_none() && !["parquetwriter", crate::migrate::WRITER].contains(&job.writer.name.as_str()) {
            let message = "cannot be verified; only PostgreSQL, MySQL and Parquet targets can";
            return Err(Error::user(format!("what {} writes {message}", job.writer.name)));
        }
        let (writer, context) = (job.writer.clone(), context.clone());
        Ok(Self { source: Access::of(&job.reader, &context), target, writer, context })
    }

    pub(super) async fn target_session(&self) -> Result<Box<dyn SourceSession>> {
        let target = self.target.as_ref().ok_or_else(|| Error::internal("a query for files"))?;
        Ok(Box::new(Renewing::new(target.source()?.into(), &[])))
    }

    /// A reader of the writer's files.
    pub(super) fn files(&self, keys: Map<String, Value>) -> Result<Box<dyn Source>> {
        let mut parameter = self.writer.parameter.clone();
        parameter.extend(keys);
        let text = |key| parameter.get(key).and_then(Value::as_str).unwrap_or_default().trim_end_matches('/');
        let path = format!("{}/{}__*", text("path"), text("fileName"));
        parameter.extend([("path".to_owned(), path.into()), ("column".to_owned(), "*".into())]);
        files::parquet_reader(&Findings::default().params("writer", &parameter), &self.context)
    }

    /// The comparisons for the rows that `plan` reads. Adds to its notes.
    pub(crate) async fn plan(&self, route: &Route, checked: &Checked, plan: &mut Plan) -> Result<Vec<Comparison>> {
        let tokens: Vec<String> = plan.snapshot.iter().map(|snapshot| snapshot.token()).collect();
        let mut source = route.source.session(&tokens).await?;
        let mut planner = Planner {
            route,
            checked,
            reader: self.source.as_ref().map(|access| (access.family, access.reader_keys())),
            source: Probe { session: source.as_mut(), table: 0 },
            plan,
        };
        let all: Vec<usize> = (0..checked.tables.len()).collect();
        let Some(target) = &self.target else {
            let files =
                Range { table: "the files".to_owned(), target: vec![Rows::Files(Map::new())], ..Range::default() };
            return planner.comparisons(&planner.pairing(files, &all)).await;
        };
        let (keys, mut comparisons) = (target.writer_keys(), Vec::new());
        keys.check_pairing(all.len())?;
        for (place, table) in keys.tables.iter().enumerate() {
            let sources: Vec<usize> = all.iter().copied().filter(|source| keys.target_of(*source) == place).collect();
            let pairing = planner.pair_with_table(target, &keys, table, &sources).await;
            comparisons.extend(planner.comparisons(&pairing.map_err(|error| error.context(&table.place))?).await?);
        }
        Ok(comparisons)
    }
}

struct Planner<'a> {
    route: &'a Route,
    checked: &'a Checked,
    reader: Option<(Family, ReaderKeys<()>)>,
    source: Probe<'a>,
    plan: &'a mut Plan,
}

impl Planner<'_> {
    async fn comparisons(&mut self, pairing: &Pairing) -> Result<Vec<Comparison>> {
        let ranges = pairing.ranges(&mut self.source, self.checked.channels).await?;
        ranges.into_iter().map(|(label, range)| comparison(label, &[range])).collect()
    }

    /// All rows of `sources`, as one range that is read in full.
    fn pairing(&self, mut whole: Range, sources: &[usize]) -> Pairing {
        let splits = self.plan.splits.iter().filter(|split| sources.contains(&split.table));
        let estimated_rows = splits.clone().fold(0_u64, |rows, split| rows.saturating_add(split.estimated_rows));
        let sources = match &self.reader {
            Some((family, keys)) => {
                let sql = |table: usize| keys.select(&keys.inputs[table], None);
                let select =
                    |&table| Selection { family: *family, table, sql: sql(table), key: String::new(), sums: None };
                sources.iter().map(select).collect()
            }
            None => {
                whole.source = splits.cloned().map(Rows::Split).collect();
                Vec::new()
            }
        };
        Pairing {
            whole,
            sources,
            target: None,
            key_type: None,
            is_key_nullable: true,
            is_indexed: false,
            estimated_rows,
        }
    }

    async fn pair_with_table(
        &mut self,
        access: &Access,
        keys: &WriterKeys<()>,
        table: &TargetTable,
        sources: &[usize],
    ) -> Result<Pairing> {
        let (family, mut session) = (access.family, access.source()?.session(&[]).await?);
        let mut target = Probe { session: session.as_mut(), table: table.connection };
        let release = Release::ask(family, &mut target).await?;
        let all = family.columns(&mut target, &table.name).await?;
        let first = sources.first().copied().ok_or_else(|| Error::user("the source has nothing to compare"))?;
        let schema = self.route.transformers.schema(&self.checked.tables[first].schema)?;
        let (places, columns): (Vec<usize>, Vec<&ColumnFacts>) =
            written(family, &all, keys, table, &schema)?.into_iter().unzip();
        let sql =
            format!("SELECT {} FROM {}", family.quote_all(columns.iter().map(|c| &c.name)), family.table(&table.name));
        let theirs = target.ask(format!("{sql} LIMIT 0")).await?.0;
        let ours: Vec<&FieldRef> = places.iter().map(|&place| &schema.fields()[place]).collect();

        let source_columns = self.source_columns(first).await?;
        let places_of = |key: Vec<&str>, names: Vec<&str>| {
            let places = key.iter().map(|part| names.iter().position(|name| name == part));
            places.collect::<Option<Vec<usize>>>().filter(|places| !places.is_empty())
        };
        let target_key = places_of(key_of(&all), columns.iter().map(|column| column.name.as_str()).collect());
        let source_key = places_of(key_of(&source_columns), ours.iter().map(|field| field.name().as_str()).collect());
        let is_indexed = target_key.as_ref().zip(source_key.as_ref()).is_some_and(|(one, other)| one[0] == other[0]);
        let key = target_key.or(source_key).unwrap_or_default();
        let clocks = columns.iter().enumerate().filter_map(|(at, column)| Clock::of(at, &column.declared, release));
        let whole = Range { table: table.name.clone(), places, key, clocks: clocks.collect(), ..Range::default() };
        let mut pairing = Pairing { is_indexed, ..self.pairing(whole, sources) };
        let sql = self.filtered(access, table, sql).await?;
        let mut selection = Selection { family, table: table.connection, sql, key: String::new(), sums: None };

        if let Some(source_family) = self.family_if_queries_nest(sources, &schema, !source_columns.is_empty()) {
            let is_alike = ours.iter().zip(theirs.fields()).all(|(one, other)| source_type(one) == source_type(other));
            let can_sum = is_alike
                && release.can_sum
                && source_family == family
                && Release::ask(family, &mut self.source).await?.can_sum;
            let sums = |fields: &mut dyn Iterator<Item = &FieldRef>| {
                let columns = fields.map(|field| (field.name().as_str(), source_type(field).unwrap_or_default()));
                can_sum.then(|| checksum::sums(family, columns))
            };
            let first = pairing.whole.key.first().copied().unwrap_or_default();
            (selection.key, selection.sums) = (columns[first].name.clone(), sums(&mut theirs.fields().iter()));
            for source in &mut pairing.sources {
                (source.key, source.sums) = (ours[first].name().clone(), sums(&mut ours.iter().copied()));
            }
            let [one, other] = [&**ours[first], theirs.field(first)].map(|key| (key.data_type(), holds_numbers(key)));
            if !pairing.whole.key.is_empty() && (one == other || one.0.is_integer() && other.0.is_integer()) {
                pairing.key_type = source_type(ours[first]).map(str::to_owned);
            }
        }
        pairing.target = Some(selection);
        Ok(pairing)
    }

    /// Empty unless the source is a table.
    async fn source_columns(&mut self, source: usize) -> Result<Vec<ColumnFacts>> {
        let Some((family, keys)) = &self.reader else { return Ok(Vec::new()) };
        self.source.table = source;
        match &keys.inputs[source].relation {
            Relation::Table(table) if is_name(table) => family.columns(&mut self.source, table).await,
            _ => Ok(Vec::new()),
        }
    }

    /// The source's kind, if its rows reach the target as they are, and its queries can be part of others.
    fn family_if_queries_nest(&self, sources: &[usize], schema: &SchemaRef, is_table: bool) -> Option<Family> {
        const LONGEST_NAME: usize = 64;
        let mut names = HashSet::new();
        let has_names = schema
            .fields()
            .iter()
            .map(|field| field.name().to_lowercase())
            .all(|name| name.len() <= LONGEST_NAME && names.insert(name));
        let are_alike = sources.iter().all(|&source| self.checked.tables[source].schema == *schema);
        let (family, _) = self.reader.as_ref()?;
        (is_table && has_names && are_alike && self.route.transformers.is_empty()).then_some(*family)
    }

    /// A job that copies part of a table answers for the same part of the target.
    async fn filtered(&mut self, access: &Access, table: &TargetTable, sql: String) -> Result<String> {
        let is_partial =
            |keys: &&ReaderKeys<()>| keys.inputs.iter().all(|input| matches!(input.relation, Relation::Table(_)));
        let keys = self.reader.as_ref().map(|(_, keys)| keys).filter(is_partial);
        let Some(filter) = keys.and_then(|keys| keys.filter.as_ref()) else { return Ok(sql) };
        let filtered = format!("{sql} WHERE ({}\n)", filter.value);
        // A session of its own, since an error ends it.
        let mut session = access.source()?.session(&[]).await?;
        let tried =
            Probe { session: session.as_mut(), table: table.connection }.rows(format!("{filtered} LIMIT 0")).await;
        let (sql, note) = match tried {
            Ok(_) => (filtered, "only its rows that pass the reader's where are verified"),
            Err(error) if error.is_passing() => return Err(error),
            Err(_) => (sql, "the reader's where does not apply to it, so all its rows are verified"),
        };
        self.plan.notes.push(format!("{}: {note}", table.name));
        Ok(sql)
    }
}

/// The columns that the writer fills, each with the place of the source's column that it takes.
fn written<'a>(
    family: Family,
    all: &'a [ColumnFacts],
    keys: &WriterKeys<()>,
    table: &TargetTable,
    source: &SchemaRef,
) -> Result<Vec<(usize, &'a ColumnFacts)>> {
    if all.is_empty() {
        return Err(Error::user(format!("the target has no table {}", table.name)));
    }
    let find = |written: &String| {
        let found = all.iter().find(|column| family.is_same_column(&column.name, &family.column(written)));
        found.ok_or_else(|| Error::user(format!("{written} is no column of {}", table.name)))
    };
    let mut listed: Vec<&ColumnFacts> = match &keys.columns.value {
        Some(names) => names.iter().map(find).collect::<Result<_>>()?,
        None => all.iter().collect(),
    };
    let (given, taken) = (source.fields().len(), listed.len());
    listed.retain(|column| given == taken || !column.is_generated);
    if listed.len() != given || listed.iter().all(|column| column.is_generated) {
        return Err(Error::user(format!("the reader gives {given} columns, but the writer takes {taken}")));
    }
    Ok(listed.into_iter().enumerate().filter(|(_, column)| !column.is_generated).collect())
}
