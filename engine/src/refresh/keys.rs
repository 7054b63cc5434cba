//! The keys by which a job asks to be refreshed: the `writeMode` overwrite or mirror, or an incremental reader's deletes.

use std::sync::Arc;

use drover_common::job::{Findings, Plugin, Verify};
use drover_common::{Error, Job, Params, Result};
use drover_connector_api::sql::split_write_mode;
use drover_connector_api::{Connector, Connectors};

use super::Mode;
use super::ends::Refresh;
use super::job::Shared;
use crate::assembly::Parts;
use crate::end::{self, ReaderEnd, WriterEnd};
use crate::transform::Transformers;

/// What a job's text asks for.
pub struct Refreshing {
    pub(super) mode: Mode,
    /// As written in `mirror (a, b)`.
    pub(super) key: Vec<String>,
    pub(super) allow_shrink: bool,
    pub(super) place: String,
}

/// For the job's schema.
pub fn ask_for_reader_keys(reader: &Connector, params: &Params) {
    if reader.cursors.is_some() {
        params.object("incremental").flag("deletes");
    }
}

pub fn ask_for_writer_keys(writer: &Connector, params: &Params) {
    if writer.database.is_some() {
        params.flag("allowShrink");
    }
}

impl Refreshing {
    /// `None` for any other job. Problems are noted in `findings`.
    pub fn read(job: &Job, connectors: Connectors, findings: &Findings) -> Option<Self> {
        let is_database =
            connectors.writers().any(|(name, connector, _)| name == job.writer.name && connector.database.is_some());
        let incremental = job.reader.parameter.get("incremental").filter(|value| !value.is_null());
        let reader = end::params(&job.reader, findings);
        let deletes = incremental.is_some() && reader.object("incremental").flag("deletes") == Some(true);
        if !is_database {
            if deletes {
                reader.object("incremental").refuse("deletes", "rows can be deleted only from a database's table");
            }
            return None;
        }
        let writer = end::params(&job.writer, findings);
        // MongoDB's is an object.
        let text = writer.value("writeMode").and_then(|mode| mode.as_str()).unwrap_or_default();
        let (verb, key) = split_write_mode(text);
        let mode = Mode::of_write_mode(text).or(deletes.then_some(Mode::Deletes))?;
        if mode != Mode::Deletes && incremental.is_some() {
            let problem = "an incremental run reads only new rows, and this would remove all others; use update, \
                           with incremental.deletes";
            writer.refuse("writeMode", problem);
        }
        for key in ["conflictMode", "updateColumn"] {
            if mode != Mode::Deletes && writer.value(key).is_some() {
                let as_written: String = text.trim_start().chars().take(verb.len()).collect();
                writer.refuse(key, format!("has no meaning with the writeMode {as_written}"));
            }
        }
        Some(Self {
            mode,
            key: key.map(str::to_owned).collect(),
            allow_shrink: writer.flag("allowShrink").unwrap_or(false),
            place: writer.place("writeMode"),
        })
    }

    /// The job's writer as its connector is to see it: one that inserts, if it writes only staging tables.
    pub fn writer(&self, job: &Job) -> Plugin {
        let mut writer = job.writer.clone();
        if self.mode != Mode::Deletes {
            writer.parameter.remove("writeMode");
        }
        writer
    }

    pub fn wrap(self, parts: Parts, job: &Job, reader: &ReaderEnd, writer: &WriterEnd) -> Result<Parts> {
        if job.settings.verify == Verify::Only {
            return Ok(parts);
        }
        super::staging_of(&*parts.sink).map_err(|error| error.context(&self.place))?;
        let written = writer.database.clone().ok_or_else(|| Error::internal("staging in no database"))?;
        let read = reader.database.clone().filter(|read| read.access.connector.catalog_for_comparing().is_some());
        let sink = super::sink(parts.sink, read.as_ref().map(|read| read.access.clone()), written.access.clone());
        let source = parts.source;
        // The route reports the transformers' problems.
        let transformers = Transformers::new(&job.transformers, &Findings::default(), reader.context);
        let refresh = Refresh(Arc::new(Shared { asked: self, source, sink, read, written, transformers }));
        Ok(Parts { source: Box::new(refresh.clone()), sink: Box::new(refresh), ..parts })
    }
}
