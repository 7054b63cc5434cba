//! For steps that ask the coordinator for no permission to commit.

use async_trait::async_trait;
use drover_common::Result;
use drover_common::work::Receipt;
use drover_connector_api::Gate;

/// Only for a step that is safe to run twice, or that is part of one which has its permission already.
pub struct Ungated;

#[async_trait]
impl Gate for Ungated {
    async fn pass(&mut self, _: Receipt) -> Result<()> {
        Ok(())
    }
}
