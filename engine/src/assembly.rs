//! Makes a job's source and sink, and lays over them the features that the job asks for.

use async_trait::async_trait;
use drover_common::job::{Findings, Plugin, Verify};
use drover_common::{Error, Job, Params, Result};
use drover_connector_api::{Connector, Connectors, Context, Plan, PlanRequest, Sink, Source};

use crate::end::{Destination, End, params};
use crate::follow::Follower;
use crate::incremental::Incremental;
use crate::refresh::Refreshing;
use crate::route::{Checked, Planner, Route};
use crate::sync::{self, SyncJob};
use crate::verify::{self, Verifier};
use crate::{migrate, new_table, plugin_names};

/// All of a route but its transformers.
pub struct Parts {
    pub source: Box<dyn Source>,
    pub sink: Box<dyn Sink>,
    pub planner: Box<dyn Planner>,
    pub incremental: Option<Incremental>,
    pub follower: Option<Follower>,
    pub sync: Option<SyncJob>,
    pub verifier: Option<Verifier>,
    pub written: Destination,
}

impl Parts {
    /// A plain copy.
    pub fn new(source: Box<dyn Source>, sink: Box<dyn Sink>) -> Self {
        Self {
            source,
            sink,
            planner: Box::new(Copying),
            incremental: None,
            follower: None,
            sync: None,
            verifier: None,
            written: Destination::Other,
        }
    }
}

/// Leaves the plan to the source.
pub struct Copying;

#[async_trait]
impl Planner for Copying {
    async fn plan(&self, route: &Route, Checked { tables, target, channels }: &Checked) -> Result<Plan> {
        let request = PlanRequest { tables, channels: *channels, keep_order: target.keep_order };
        let mut plan = route.source.plan(&request).await?;
        route.source.add_snapshot(&mut plan).await?;
        if target.takes_one_split {
            drover_connector_api::joined::join(&mut plan)?;
        }
        plan.after.extend(target.after.iter().cloned());
        Ok(plan)
    }
}

/// `None` if there are problems. All of them are noted in `findings`.
pub fn assemble(job: &Job, connectors: Connectors, context: &Context, findings: &Findings) -> Option<Parts> {
    let mut parts = match &job.sync {
        Some(tables) => noted(sync::assemble(job, tables, connectors, context, findings), findings)?,
        None if migrate::is_migration(job) => noted(migrate::assemble(job, connectors, context, findings), findings)?,
        None => assemble_copy(job, connectors, context, findings)?,
    };
    if job.settings.verify == Verify::Only {
        parts.sink = verify::untouched(parts.sink);
    }
    Some(parts)
}

fn assemble_copy(job: &Job, connectors: Connectors, context: &Context, findings: &Findings) -> Option<Parts> {
    let [reader, writer] = [(&job.reader, "reader"), (&job.writer, "writer")]
        .map(|(plugin, side)| noted(plugin_names::resolved(plugin, side, connectors, findings), findings));
    let job = &Job { reader: reader?, writer: writer?, ..job.clone() };
    let usual = in_usual_form(job, connectors);
    let job = usual.as_ref().unwrap_or(job);
    let readers = connectors.readers().collect();
    let reader = make(readers, (migrate::READER, migrate::lone_reader), &job.reader, findings, context, connectors);
    let writers = connectors.writers().collect();
    let refreshing = Refreshing::read(job, connectors, findings);
    let inserting = refreshing.as_ref().map(|refreshing| refreshing.writer(job));
    let writer = inserting.as_ref().unwrap_or(&job.writer);
    let writer = make(writers, (migrate::WRITER, migrate::lone_writer), writer, findings, context, connectors);
    let (reader, source) = reader?;
    let (source, incremental) = Incremental::wrap(source, job, reader, connectors, findings);
    let (writer, sink) = writer?;
    let writer = End { plugin: &job.writer, ..writer };
    let written =
        writer.as_written_database().map_or(Destination::Other, |tables| Destination::Tables(Box::new(tables)));
    let mut parts = Parts { incremental, written, ..Parts::new(source, sink) };
    if let Some(refreshing) = refreshing {
        parts = noted(refreshing.wrap(parts, job, (reader, writer)), findings)?;
    }
    parts.sink = noted(new_table::wrap(parts.sink, job, (reader, writer), connectors), findings)?;
    if job.settings.verify == Verify::No {
        return Some(parts);
    }
    if parts.incremental.is_some() {
        findings.add(Error::user("an incremental run cannot verify itself; `drover verify` compares its whole tables"));
    }
    parts.verifier = Some(noted(Verifier::of_job(reader, writer, connectors), findings)?);
    Some(Parts { planner: Box::new(verify::Verifying), ..parts })
}

/// The job with its writer's keys as every feature reads them. `None` if it has them so already.
fn in_usual_form(job: &Job, connectors: Connectors) -> Option<Job> {
    let (_, connector, _) = connectors.writers().find(|(name, ..)| *name == job.writer.name)?;
    let parameter = connector.database?.usual_writer_keys(&job.writer.parameter)?;
    Some(Job { writer: Plugin { parameter, ..job.writer.clone() }, ..job.clone() })
}

fn noted<T>(result: Result<T>, findings: &Findings) -> Option<T> {
    result.map_err(|error| findings.add(error)).ok()
}

type Make<T> = fn(&Params, &Context) -> Result<T>;

/// `lone` is the name of the migration's plugin for this end, and its refusal to work without the other.
fn make<'a, T>(
    known: Vec<(String, &'static Connector, Make<T>)>,
    (lone_name, refuse_lone): (&str, fn(&Params) -> Error),
    plugin: &'a Plugin,
    findings: &Findings,
    context: &'a Context,
    connectors: Connectors,
) -> Option<(End<'a>, T)> {
    if let Some((_, connector, make)) = known.iter().find(|(name, ..)| *name == plugin.name) {
        let made = noted(make(&params(plugin, findings), context), findings)?;
        return Some((End { plugin, connector, context }, made));
    }
    if plugin.name == lone_name {
        findings.add(refuse_lone(&params(plugin, findings)));
        return None;
    }
    let names: Vec<&str> = known.iter().map(|(name, ..)| name.as_str()).chain([lone_name]).collect();
    let side = if lone_name == migrate::READER { "reader" } else { "writer" };
    let message = plugin_names::unknown(&plugin.name, side, &names, connectors);
    findings.add(Error::user(message).context(findings.place(&format!("{}.name", plugin.key))));
    None
}
