//! `drover verify`, and how a verification is reported.

use std::process::ExitCode;

use clap::Args;
use drover_common::Result;
use drover_common::job::Datasources;
use drover_connectors::DirtyRow;
use drover_proto::{SubmitJobRequest, Verification, VerifyMode};
use indicatif::HumanCount;

use crate::arguments::{Client, DatasourceFile, JobFile, Resuming};
use crate::{client, local};

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    file: JobFile,
    #[command(flatten)]
    datasources: DatasourceFile,
    #[command(flatten)]
    resuming: Resuming,
    #[command(flatten)]
    place: Place,
}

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
    pub async fn run(&self, request: SubmitJobRequest, datasources: Datasources) -> Result<ExitCode> {
        match self.on_cluster {
            true => client::see_through(&self.client, request).await,
            false => local::run_request(request, datasources, self.client.json).await,
        }
    }
}

pub async fn verify(arguments: Verify) -> Result<ExitCode> {
    let mut request = arguments.file.request(arguments.file.text()?, &arguments.resuming);
    request.set_verify(VerifyMode::Only);
    arguments.place.run(request, arguments.datasources.load()?).await
}

pub fn summary(verification: &Verification) -> String {
    let Verification { rows, ranges, ranges_done, missing, extra, changed, unnamed } = verification;
    let mut text = format!("{} rows in {ranges_done} of {ranges} tasks", HumanCount(*rows));
    for (count, kind) in [(missing, "missing"), (extra, "extra"), (changed, "changed"), (unnamed, "or more others")] {
        if *count > 0 {
            text += &format!(", {} {kind}", HumanCount(*count));
        }
    }
    if ranges_done == ranges && verification.differences() == 0 {
        text += ", all equal";
    }
    text
}

/// A line for a difference, which is kept like a dirty row.
pub fn describe(line: &str) -> String {
    let Ok(DirtyRow { column, reason, values }) = serde_json::from_str(line) else { return line.to_owned() };
    let values = values.iter().map(|value| value.as_deref().unwrap_or("NULL").escape_debug().to_string());
    let column = column.map(|name| format!(", column {name}")).unwrap_or_default();
    format!("{reason}: ({:.200}){column}", values.collect::<Vec<_>>().join(", "))
}
