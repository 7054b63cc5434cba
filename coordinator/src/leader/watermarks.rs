//! Plans an incremental job from its checkpoint, whose value is a watermark.

use drover_common::Result;
use drover_common::checkpoint::tracking::Tracked;
use drover_common::checkpoint::{Checkpoint, StartingPoint};
use drover_connector_api::Plan;
use drover_engine::Checked;
use drover_engine::Route;
use drover_engine::incremental::{Position, Watermark};

/// Fails if the checkpoint holds no watermark.
pub fn read(start: &StartingPoint) -> Result<Watermark> {
    start
        .checkpoint
        .decode()
        .map_err(|error| start.claim.unreadable(format!("its stored value is unreadable: {error}")))
}

/// Fails if the watermark is of another source, or of a target that is gone. It must come before the job's first step.
pub async fn check(route: &Route, checked: &Checked, start: Option<&StartingPoint>) -> Result<()> {
    let Some((incremental, start)) = route.incremental.as_ref().zip(start) else { return Ok(()) };
    let under_own_name = |(own, name): (&String, &String)| {
        let stored = start.tracked.iter().find(|tracked| tracked.position == *name)?;
        Some(Tracked { position: own.clone(), ..stored.clone() })
    };
    let tracked: Vec<Tracked> = start.stored_names.iter().flatten().filter_map(under_own_name).collect();
    incremental.check_continuity(route, checked, &start.claim.name, &as_own(&read(start)?, start), &tracked).await
}

/// The job's plan and, if the job is incremental, the checkpoint that holds once it has succeeded.
pub async fn plan(
    route: &Route,
    checked: &Checked,
    start: Option<&StartingPoint>,
) -> Result<(Plan, Option<Checkpoint>)> {
    let Some(start) = start.filter(|_| route.watermark_claim().is_some()) else {
        return Ok((route.plan_to_run(checked).await?, None));
    };
    let stored = read(start)?;
    let (plan, mut next) = route.plan_from(&start.claim.name, &as_own(&stored, start), checked).await?;
    if let Some(names) = &start.stored_names {
        // The positions of other tables stay as they are.
        let moved = std::mem::replace(&mut next.tables, stored.tables);
        next.tables.extend(names.iter().filter_map(|(own, name)| Some((name.clone(), moved.get(own)?.clone()))));
    }
    Ok((plan, Some(Checkpoint::new(&next)?)))
}

/// The watermark under the job's own names for its tables.
fn as_own(stored: &Watermark, start: &StartingPoint) -> Watermark {
    let Some(names) = &start.stored_names else { return stored.clone() };
    let as_own = |(own, name): (&String, &String)| {
        let name_among_others = (stored.tables.len() > 1).then(|| name.clone());
        Some((own.clone(), Position { name_among_others, ..stored.tables.get(name)?.clone() }))
    };
    let tables = names.iter().filter_map(as_own).collect();
    Watermark { start: stored.start.clone(), tables, outdated: start.outdated.clone() }
}
