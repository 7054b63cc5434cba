//! The choice between this machine and a cluster, for the commands that can use either.

use std::process::ExitCode;

use clap::Args;
use drover_common::Result;
use drover_common::job::Datasources;
use drover_proto::SubmitJobRequest;

use crate::arguments::Client;
use crate::{client, follow, local};

/// Where a job runs that is followed to its end.
#[derive(Args)]
pub struct Place {
    /// Run on the cluster that DROVER_COORDINATOR or --coordinator names, and not on this machine
    #[arg(long)]
    on_cluster: bool,
    #[command(flatten)]
    client: Client,
}

impl Place {
    pub fn prints_json(&self) -> bool {
        self.client.json
    }

    pub async fn run(&self, request: SubmitJobRequest, datasources: Datasources) -> Result<ExitCode> {
        let run = async |request, _| match self.on_cluster {
            true => client::submit_and_wait(&self.client, request).await,
            false => local::run_request(request, datasources.clone(), self.client.json).await,
        };
        follow::each_job(request, run).await
    }
}
