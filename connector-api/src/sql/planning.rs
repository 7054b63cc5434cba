//! The plan of a source whose sessions share no snapshot, so that each table is planned by itself.

use async_trait::async_trait;
use drover_common::Result;

use super::ReaderKeys;
use crate::{Plan, PlanRequest};

#[async_trait]
pub trait TablePlanner: Send {
    /// Adds the splits and notes of the input at `place`.
    async fn add_splits(&mut self, place: usize, request: &PlanRequest<'_>, plan: &mut Plan) -> Result<()>;
}

impl<A: Sync> ReaderKeys<A> {
    pub async fn plan(&self, mut planner: impl TablePlanner, request: &PlanRequest<'_>) -> Result<Plan> {
        let mut plan = Plan { rows_stay_put: true, ..Plan::default() };
        for (place, input) in self.inputs.iter().enumerate() {
            planner.add_splits(place, request, &mut plan).await.map_err(|error| error.context(&input.place))?;
        }
        Ok(plan)
    }
}
