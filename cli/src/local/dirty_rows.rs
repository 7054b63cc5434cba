//! The dirty rows of the jobs that ran on this machine.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use drover_common::{Result, state};
use drover_proto::Job;
use drover_worker::dirty_files;

use super::ledger::Ledger;
use crate::output;

/// Joins the splits' files into one. They stay until the job succeeds, since a resumed job adds to them.
pub fn gather(folder: &Path, job: &Job) -> io::Result<Option<PathBuf>> {
    let (parts, whole) = (folder.join(&job.job_id), folder.join(format!("{}.jsonl", job.job_id)));
    if parts.exists() {
        let mut file = BufWriter::new(File::create(&whole)?);
        concatenate(&parts, &mut file)?;
        file.into_inner()?.sync_all()?;
        if job.state() == drover_proto::JobState::Succeeded {
            fs::remove_dir_all(parts)?;
        }
    }
    Ok(whole.metadata().is_ok_and(|metadata| metadata.len() > 0).then_some(whole))
}

fn concatenate(parts: &Path, output: &mut impl Write) -> io::Result<()> {
    dirty_files::of_job(parts)?.values().try_for_each(|part| io::copy(&mut File::open(part)?, output).map(drop))
}

/// False if no job of this id is known to have run on this machine.
pub async fn print(id: &str) -> Result<bool> {
    let Ok(folder) = state::folder("dirty") else { return Ok(false) };
    if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Ok(false);
    }
    let (parts, whole) = (folder.join(id), folder.join(format!("{id}.jsonl")));
    let printed = match File::open(whole) {
        _ if parts.exists() => concatenate(&parts, &mut io::stdout()),
        Ok(mut whole) => io::copy(&mut whole, &mut io::stdout()).map(drop),
        // Whoever asks for a cluster's job needs no state on this machine.
        Err(_) if !Ledger::open().await.is_ok_and(|ledger| ledger.has_run(id)) => return Ok(false),
        Err(_) => {
            eprintln!("Job {id} ran on this machine, and had no dirty rows");
            Ok(())
        }
    };
    output::written(printed).map(|()| true)
}
