//! How commands follow a source's change log: the flags, the two jobs of a sync file, and how the lag is shown.

use std::process::ExitCode;

use clap::Args;
use drover_common::job::sync::{self, PART};
use drover_common::{Error, Result};
use drover_engine::follow::Goal;
use drover_proto::{Following, SubmitJobRequest, VerifyMode};
use indicatif::{HumanBytes, HumanCount};

#[derive(Args)]
#[group(multiple = false, conflicts_with_all = ["verify_only", "error_limit"])]
pub struct FollowFlags {
    /// After the copy, apply the source's changes until stopped; the same command goes on from there
    #[arg(long)]
    follow: bool,
    /// As --follow, but exit once the changes up to now are applied
    #[arg(long)]
    catch_up: bool,
    /// Catch up, finish the target for the application, and release the source
    #[arg(long)]
    cutover: bool,
    /// Give up following: only have the source stop keeping its log for this target
    #[arg(long, conflicts_with_all = ["verify", "overwrite", "resume"])]
    release: bool,
}

impl FollowFlags {
    pub fn goal(&self) -> Option<Goal> {
        let flags = [
            (self.follow, Goal::Forever),
            (self.catch_up, Goal::CatchUp),
            (self.cutover, Goal::Cutover),
            (self.release, Goal::Release),
        ];
        flags.into_iter().find_map(|(is_set, goal)| is_set.then_some(goal))
    }
}

/// The messages of a job that follows speak of the flags of `drover migrate`.
const FLAGS_IN_A_SYNC_FILE: &str = "In a sync file, --follow, --catch-up, --cutover and --release are `follow: forever`, \
    `catchUp`, `cutover` and `release`, and --exclude is `skip: true`. For --overwrite, drop the followed tables in the \
    target. Followed tables always resume, but only where they first ran: on that machine, or on the cluster";

/// Has `run` do each job of a request in turn, until one fails. Only a sync file that follows can have two.
///
/// `run` is told whether it must wait for the job's end, since the next may write only if this one succeeds.
pub async fn each_job(
    request: SubmitJobRequest,
    run: impl AsyncFn(SubmitJobRequest, bool) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let mut parts = sync::parts(&request.job_text, &request.params);
    if parts.is_empty() {
        return run(request, false).await;
    }
    let writes = request.verify() != VerifyMode::Only;
    parts.retain(|part| writes || !part.is_repeated() || request.params.contains_key(PART));
    for (place, part) in parts.iter().enumerate() {
        let (mut request, follows) = (request.clone(), part.follows() && writes);
        request.params.insert(PART.to_owned(), part.name.to_owned());
        if follows {
            request.resume = part.resumes;
        }
        if parts.len() > 1 {
            for name in [&mut request.name, &mut request.request_id].into_iter().filter(|name| !name.is_empty()) {
                *name += &format!(" ({})", if part.follows() { sync::FOLLOWED } else { part.name });
            }
        }
        match run(request, follows && place + 1 < parts.len()).await {
            Ok(status) if status == ExitCode::SUCCESS => {}
            Ok(status) if follows && status == ExitCode::FAILURE => {
                eprintln!("{FLAGS_IN_A_SYNC_FILE}");
                return Ok(status);
            }
            Err(error) if follows && error.to_string().contains(" --") => {
                return Err(Error::new(error.kind(), format!("{error}\n{FLAGS_IN_A_SYNC_FILE}")));
            }
            ended => return ended,
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Only the number of changes is known of a follower that does not run.
pub fn summary(following: &Following, is_running: bool) -> String {
    let applied = format!("{} changes applied", HumanCount(following.changes));
    if !is_running {
        return format!("{applied} since the first copy");
    }
    format!(
        "{:.1} s and {} behind, {} changes/s, {applied}; the source keeps {} of log",
        following.lag_seconds,
        HumanBytes(following.lag_bytes),
        HumanCount(following.changes_per_second.round() as u64),
        HumanBytes(following.held_bytes)
    )
}
