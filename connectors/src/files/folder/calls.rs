//! Makes many calls to a store, several at a time.

use drover_common::{Error, Result};
use tokio::task::JoinSet;

use crate::files::store::Location;

const CONCURRENT_CALLS: usize = 16;

pub struct Calls {
    running: JoinSet<Result<()>>,
    /// The local disk blocks its caller, most of all to sync, so there each call gets a thread.
    needs_threads: bool,
}

impl Calls {
    pub fn to(location: &Location) -> Self {
        Self { running: JoinSet::new(), needs_threads: location.is_local() }
    }

    /// Starts a call once there is room for it. The error may be that of an earlier one.
    pub async fn add(&mut self, call: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
        self.wait_for_all_but(CONCURRENT_CALLS - 1).await?;
        if self.needs_threads {
            self.running.spawn_blocking(move || futures::executor::block_on(call));
        } else {
            self.running.spawn(call);
        }
        Ok(())
    }

    pub async fn finish(&mut self) -> Result<()> {
        self.wait_for_all_but(0).await
    }

    async fn wait_for_all_but(&mut self, most: usize) -> Result<()> {
        while self.running.len() > most
            && let Some(ended) = self.running.join_next().await
        {
            ended.map_err(Error::internal)??;
        }
        Ok(())
    }
}
