//! Makes a job's source and sink, and lays over them the features that the job asks for.

use async_trait::async_trait;
use drover_common::job::{Findings, Plugin, Verify};
use drover_common::{Error, Job, Params, Result};
use drover_connector_api::{Connector, Connectors, Context, Plan, PlanRequest, Sink, Source};

use crate::end::{Destination, ReaderEnd, WriterEnd, params};
use crate::follow::Follower;
use crate::incremental::Incremental;
use crate::plugin_names::Side;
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
    let reader = noted(plugin_names::resolved(&job.reader, Side::Reader, connectors, findings), findings);
    let writer = noted(plugin_names::resolved(&job.writer, Side::Writer, connectors, findings), findings);
    let job = &Job { reader: reader?, writer: writer?, ..job.clone() };
    let usual = in_usual_form(job, connectors);
    let job = usual.as_ref().unwrap_or(job);
    let source = make(Side::Reader, &job.reader, connectors.readers(), connectors, context, findings);
    let refreshing = Refreshing::read(job, connectors, findings);
    let inserting = refreshing.as_ref().map(|refreshing| refreshing.writer(job));
    let plugin = inserting.as_ref().unwrap_or(&job.writer);
    let (writer, sink) = make(Side::Writer, plugin, connectors.writers(), connectors, context, findings).unzip();
    let writer = writer.map(|connector| WriterEnd::new(&job.writer, connector, context));

    // The problems of `incremental` are noted even if the writer has failed.
    let (connector, source) = source?;
    let reader = ReaderEnd::new(&job.reader, connector, context);
    let (source, incremental) = Incremental::wrap(source, job, &reader, writer.as_ref(), connectors, findings);
    let (writer, sink) = writer.zip(sink)?;

    let written = writer.database.clone().map_or(Destination::Other, Destination::Tables);
    let mut parts = Parts { incremental, written, ..Parts::new(source, sink) };
    if let Some(refreshing) = refreshing {
        parts = noted(refreshing.wrap(parts, job, &reader, &writer), findings)?;
    }
    parts.sink = noted(new_table::wrap(parts.sink, job, &reader, &writer, connectors), findings)?;
    if job.settings.verify == Verify::No {
        return Some(parts);
    }
    if parts.incremental.is_some() {
        findings.add(Error::user("an incremental run cannot verify itself; `drover verify` compares its whole tables"));
    }
    parts.verifier = Some(noted(Verifier::of_job(&reader, &writer, connectors), findings)?);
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

/// Makes the source or the sink of a plugin, which must be one of those `known`.
fn make<T>(
    side: Side,
    plugin: &Plugin,
    known: impl Iterator<Item = (String, &'static Connector, Make<T>)>,
    connectors: Connectors,
    context: &Context,
    findings: &Findings,
) -> Option<(&'static Connector, T)> {
    let known: Vec<_> = known.collect();
    if let Some((_, connector, make)) = known.iter().find(|(name, ..)| *name == plugin.name) {
        return Some((*connector, noted(make(&params(plugin, findings), context), findings)?));
    }
    findings.add(match (side, plugin.name.as_str()) {
        (Side::Reader, migrate::READER) => migrate::lone_reader(&params(plugin, findings)),
        (Side::Writer, migrate::WRITER) => migrate::lone_writer(&params(plugin, findings)),
        (_, name) => {
            let names: Vec<&str> = known.iter().map(|(name, ..)| name.as_str()).collect();
            let message = plugin_names::unknown(name, side, &names, connectors);
            Error::user(message).context(findings.place(&format!("{}.name", plugin.key)))
        }
    });
    None
}
