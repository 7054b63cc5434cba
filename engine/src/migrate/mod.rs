//! `databasereader` and `databasewriter`: a whole database as one job, which `drover migrate` writes for its user.
//!
//! The tables and their DDL are read when the job is planned, under the snapshot that the rows are read under.
//! Splits carry their own query and target, so the ordinary readers and writers move the rows.

mod comparisons;
mod ends;
mod export;
mod folder;
mod locate;
mod masks;
mod plan;
mod sink;
mod source;

use drover_common::job::{Findings, Plugin, Verify};
use drover_common::{Error, Job, Params, Result};
use drover_connector_api::database::Access;
use drover_connector_api::migration::{Patterns, Reshaping};
use drover_connector_api::{Connector, Connectors, Context, Sink, Source};

pub(crate) use self::ends::Ends;
use self::ends::MigrationTarget;
use self::export::Export;
use self::folder::TableFolders;
use self::masks::MigrationMasks;
pub(crate) use self::plan::target_tables;
use crate::assembly::Parts;
use crate::end::{Destination, params};
use crate::follow::{Division, Follower, Goal};
use crate::verify::{Verifier, Written};

pub const READER: &str = "databasereader";
pub const WRITER: &str = "databasewriter";

pub fn can_be_source(connector: &Connector) -> bool {
    connector.schema_source.is_some() || connector.table_list.is_some()
}

pub fn can_be_target(connector: &Connector) -> bool {
    connector.schema_target.is_some_and(|target| target.takes_migrations()) && connector.catalog.is_some()
}

pub fn is_migration(job: &Job) -> bool {
    job.reader.name == READER && job.writer.name == WRITER
}

/// Problems with single keys are noted in `findings`.
pub(crate) fn assemble(job: &Job, connectors: Connectors, context: &Context, findings: &Findings) -> Result<Parts> {
    let (reader, writer) = (params(&job.reader, findings), params(&job.writer, findings));
    let (patterns, (overwrite, keep_owners), verify) =
        (reader_keys(&reader), writer_keys(&writer), job.settings.verify);
    if !job.transformers.is_empty() {
        return Err(Error::user("a migration takes no transformer"));
    }
    // An instant may become a wall-clock time in another system, so the default is a zone that never repeats an hour.
    let mut context = context.clone();
    if writer.text("path").is_none() {
        context.settings.column.time_zone.get_or_insert_with(|| "UTC".to_owned());
    }
    let context = &context;
    let source = access(&job.reader, &reader, connectors, can_be_source, context)?;
    let target = match writer.text("path") {
        Some(path) => MigrationTarget::Folders(TableFolders::new(path, overwrite, &writer, connectors, context)?),
        None => MigrationTarget::Database(access(&job.writer, &writer, connectors, can_be_target, context)?),
    };
    let (sink, written): (Box<dyn Sink>, _) = match &target {
        MigrationTarget::Folders(folders) => (Box::new(folders.clone()), folders.as_written()),
        MigrationTarget::Database(to) => {
            let sink = sink::DatabaseSink { source: source.clone(), target: to.clone(), overwrite };
            (Box::new(sink), Written::Database(to.clone(), None))
        }
    };
    let database = if let MigrationTarget::Database(to) = &target { Some(to.clone()) } else { None };
    let (goal, mut follower) = (Goal::read(&reader).filter(|_| verify != Verify::Only), None);
    let reshaping = Reshaping::read(&writer);
    let reshaping = if goal.is_some() { reshaping.for_following()? } else { reshaping };
    let mut masks = MigrationMasks::read(&reader);
    masks.are_of_sync_file = job.reader.key == drover_common::job::sync::SIDES[0];
    let division = Division::read(&reader)?;
    let is_plain = goal.is_none() && !reshaping.is_asked_for() && masks.is_empty();
    let source: Box<dyn Source> = match (source.connector.schema_source, source.connector.table_list, target) {
        (_, Some(list), MigrationTarget::Folders(folders)) if is_plain => {
            Box::new(Export { source, list, patterns, folders, verify })
        }
        (Some(schema), _, target) => {
            let ends = Ends { source, schema, target, patterns, reshaping, masks, overwrite, keep_owners, verify };
            if ends.is_within_one_system() && ends.reshaping.is_asked_for() {
                return Err(Error::user(
                    "--lowercase and --cast are for a translated schema, but between two servers of one system the \
                     server's own definitions are used",
                ));
            }
            follower = goal.map(|goal| Follower::new(&ends, goal, division, &job.settings, connectors)).transpose()?;
            Box::new(ends)
        }
        _ => return Err(connectors.lacking(source.connector, "read a schema", |other| other.schema_source.is_some())),
    };
    let verifier = Some(Verifier::of_migration(written));
    Ok(Parts { follower, verifier, written: Destination::Migrated(database), ..Parts::new(source, sink) })
}

/// The one database of an end, whose URL tells its system.
fn access(
    plugin: &Plugin,
    params: &Params,
    connectors: Connectors,
    is_able: fn(&Connector) -> bool,
    context: &Context,
) -> Result<Access> {
    let [connection] = &params.objects("connection")[..] else {
        return Err(params.error("connection", "needs exactly one entry"));
    };
    let connector =
        connection.texts("jdbcUrl").first().and_then(|url| connectors.of_url(url)).filter(|one| is_able(one));
    // The user of `drover migrate` wrote no job, so its keys are told of by their side alone.
    let findings = Findings::default();
    let keys = findings.params(plugin.key.rsplit('.').next().unwrap_or_default(), &plugin.parameter);
    keys.accept(&plugin.parameter.keys().map(String::as_str).collect::<Vec<_>>());
    let access = connector.and_then(|connector| Access::read(connector, &keys, context));
    let access =
        access.ok_or_else(|| params.error("connection", format!("needs one {} URL", schemes(connectors, is_able))))?;
    findings.finish()?;
    access.source().map(|_| access)
}

/// For messages: `postgresql:// or mysql://`.
pub fn schemes(connectors: Connectors, is_able: impl Fn(&Connector) -> bool) -> String {
    let usual = connectors.iter().filter(|one| is_able(one)).filter_map(|one| one.schemes.first());
    usual.map(|scheme| format!("{scheme}://")).collect::<Vec<_>>().join(" or ")
}

fn login_keys(params: &Params) {
    params.text("username");
    params.secret("password");
    params.objects("connection").iter().for_each(|connection| drop(connection.texts("jdbcUrl")));
}

fn reader_keys(params: &Params) -> Patterns {
    login_keys(params);
    Goal::read(params);
    MigrationMasks::read(params);
    Patterns::read(params)
}

fn writer_keys(params: &Params) -> (bool, bool) {
    login_keys(params);
    params.text("path");
    (params.flag("overwrite").unwrap_or(false), params.flag("keepOwners").unwrap_or(true))
}

/// Reads the keys of a reader whose job lacks the other half.
pub(crate) fn lone_reader(params: &Params) -> Error {
    reader_keys(params);
    Error::user(format!("{READER} works only with {WRITER}"))
}

pub(crate) fn lone_writer(params: &Params) -> Error {
    writer_keys(params);
    Reshaping::read(params);
    Error::user(format!("{WRITER} works only with {READER}"))
}
