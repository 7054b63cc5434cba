//! What `drover check` and `CheckJob` tell of a job.

mod effects;
mod syntax;

use arrow::datatypes::Field;
use drover_common::work::Stage;
use drover_common::{Job, Result};
use drover_connector_api::convert::{fit, source_type, type_name};
use drover_connector_api::{Moment, Plan};
use drover_proto::{CheckJobResponse, ColumnPair, Excerpt, Fit};

use crate::{Checked, Route};

const MOST_LISTED: usize = 20;

/// Does all that a run does before it changes anything, and makes the plan that the run would make.
pub async fn inspect(job: &Job, route: &Route) -> Result<CheckJobResponse> {
    let checked = route.check(Moment::BeforePreparing).await?;
    report(job, route, &checked, &route.plan(&checked).await?)
}

/// The same with the job's SQL and what it destroys, for someone who is about to start it.
pub async fn inspect_with_effects(job: &Job, route: &Route) -> Result<CheckJobResponse> {
    let checked = route.check(Moment::BeforePreparing).await?;
    syntax::check(job, route).await?;
    let plan = route.plan(&checked).await?;
    let mut report = report(job, route, &checked, &plan)?;
    effects::add(&mut report, route, &checked, &plan).await?;
    Ok(report)
}

fn report(job: &Job, route: &Route, checked: &Checked, plan: &Plan) -> Result<CheckJobResponse> {
    let steps = |stages: &[Stage]| excerpt(stages.iter().flat_map(|stage| &stage.tasks).map(|task| task.label()));
    Ok(CheckJobResponse {
        reader: job.reader.name.clone(),
        writer: job.writer.name.clone(),
        channels: checked.channels,
        warnings: route.warnings.clone(),
        columns: columns(route, checked)?,
        before: steps(&checked.target.before),
        splits: excerpt(plan.splits.iter().map(|split| split.label.as_str())),
        after: steps(&plan.after),
        notes: excerpt(checked.target.notes.iter().chain(&plan.notes).map(String::as_str)),
        estimated_rows: plan.splits.iter().fold(0, |rows, split| rows.saturating_add(split.estimated_rows)),
        ..CheckJobResponse::default()
    })
}

fn columns(route: &Route, checked: &Checked) -> Result<Vec<ColumnPair>> {
    let Some(first) = checked.tables.first() else { return Ok(Vec::new()) };
    let transformed = route.transformers.schema(&first.schema)?;
    let pairs = transformed.fields().iter().enumerate().map(|(place, from)| {
        let (target, target_type) = checked.target.columns.get(place).cloned().unwrap_or_default();
        let to = checked.target.fields.iter().find(|field| *field.name() == target);
        let fit = to.map_or(Fit::Unspecified, |to| fit::of_types(from, to)).into();
        ColumnPair {
            source: from.name().clone(),
            source_type: type_of(from),
            target,
            target_type,
            fit,
            problem: String::new(),
        }
    });
    Ok(pairs.collect())
}

/// A column's type in its own system's words.
pub fn type_of(field: &Field) -> String {
    source_type(field).map_or_else(|| type_name(field.data_type()), str::to_owned)
}

fn excerpt<'a>(mut items: impl Iterator<Item = &'a str>) -> Option<Excerpt> {
    let first: Vec<String> = items.by_ref().take(MOST_LISTED).map(str::to_owned).collect();
    Some(Excerpt { total: (first.len() + items.count()) as u64, first })
}
