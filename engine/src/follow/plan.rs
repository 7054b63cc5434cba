//! Plans a migration from the snapshot of a new log, and puts the streams among its stages.

use drover_common::Result;
use drover_common::footprint::{Footprint, digest};
use drover_common::work::{Attempt, JobId, Spec, Stage, StageKind, Stream, Work};
use drover_connector_api::Plan;
use drover_connector_api::changes::LogStart;
use drover_connector_api::database::Script;
use drover_connector_api::migration::Inventory;

use super::{Duty, Follower, Goal, StreamSpec, VERSION};

impl Follower {
    /// What a run would do. The source is left as it is.
    pub(crate) async fn preview(&self, channels: u32) -> Result<Plan> {
        if self.goal == Goal::Release {
            let note = "the source would stop keeping its log for this target".to_owned();
            return Ok(Plan { notes: vec![note], ..Plan::default() });
        }
        let migration = self.ends.migration();
        self.log.check(&migration).await?;
        let inventory = self.ends.schema.inventory(&migration).await?;
        self.plan_from(LogStart { inventory, spec: Spec::new(&())?, position: String::new() }, None, channels).await
    }

    /// From here on, the source keeps its log.
    pub(crate) async fn start(&self, footprint: &Footprint, channels: u32) -> Result<Plan> {
        let (migration, name) = (self.ends.migration(), log_name(footprint));
        if self.goal == Goal::Release {
            let released = self.log.release_all(&migration, &name, None).await?;
            let attempt = Attempt { job: JobId(name.clone()), task: 0, number: 1 };
            self.drop_stamp_table(&attempt, self.stamp_table(&name).as_deref()).await;
            let note = match released.is_empty() {
                true => "the source kept nothing for this target and these patterns".to_owned(),
                false => format!("removed from the source: {}", released.join(", ")),
            };
            return Ok(Plan { notes: vec![note], ..Plan::default() });
        }
        self.log.check(&migration).await?;
        let start = self.log.start(&migration, &name).await?;
        let spec = start.spec.clone();
        // Earlier starts go only once the target is known to be free: one may belong to a follower on another machine.
        let planned = async {
            let plan = self.plan_from(start, self.stamp_table(&name), channels).await?;
            self.log.release_all(&migration, &name, Some(&spec)).await.map(|_| plan)
        };
        let planned = planned.await;
        if planned.is_err()
            && let Err(error) = self.log.release(&migration, &spec).await
        {
            tracing::warn!("the source still keeps its log; use --release: {error}");
        }
        planned
    }

    async fn plan_from(&self, start: LogStart, stamp_table: Option<String>, channels: u32) -> Result<Plan> {
        let LogStart { inventory, spec, position } = start;
        // The log's tables go by the source's names, which the plan may change.
        self.ends.masks.check(&self.ends.source, &inventory.tables).await?;
        if !self.ends.masks.is_empty() {
            let cascades = self.log.unlogged_cascades(&self.ends.migration()).await?;
            cascades.iter().try_for_each(|ends| self.ends.masks.check_cascade(ends))?;
        }
        let mut plan = self.ends.plan_from(Inventory { is_followed: true, ..inventory }, channels).await?;
        let mut held_back: Vec<Stage> = plan.after.extract_if(.., |stage| stage.kind == StageKind::Sequences).collect();
        held_back.extend(self.change_target.hold_back(&self.target, &mut plan.after).await?);
        for work in held_back.iter_mut().flat_map(|stage| &mut stage.tasks) {
            if let Work::Step(step) = work
                && let Some(script) = Script::of(step)?
            {
                *step = Script { may_be_outdated: true, is_separable: true, ..script }.step(step.label.clone())?;
            }
        }
        let stream = |kind: StageKind, duty: Duty, label: &str| -> Result<Stage> {
            let (log, start, stamp_table) = (spec.clone(), position.clone(), stamp_table.clone());
            let spec = Spec::new(&StreamSpec { version: VERSION, duty, log, start, stamp_table })?;
            Ok(Stage { kind, tasks: vec![Work::Stream(Stream { label: label.to_owned(), spec })] })
        };
        plan.after.push(stream(StageKind::Follow, Duty::Apply, "following the log")?);
        plan.after.extend(held_back);
        plan.after.push(stream(StageKind::Release, Duty::Release, "releasing the log")?);
        Ok(plan)
    }
}

/// The same for the same tables on their way to the same database, under any spelling of the servers.
fn log_name(footprint: &Footprint) -> String {
    let mut parts: Vec<&String> = Vec::new();
    for source in &footprint.sources {
        parts.extend(source.location.path.iter().chain([&source.filter]));
    }
    for target in &footprint.targets {
        parts.extend(target.server.lineage.iter().chain(&target.server.addresses).take(1).chain(&target.path));
    }
    format!("drover_{}", digest(parts))
}
