//! Saves what a migration did not carry over.

use drover_common::{Error, Result, state};
use drover_proto::Job;

pub fn save(job: &Job) -> Result<()> {
    if job.leftovers.is_empty() {
        return Ok(());
    }
    // The id comes from a server, and must not lead out of the folder.
    let name: String = job.job_id.chars().filter(|letter| letter.is_ascii_alphanumeric() || *letter == '-').collect();
    let path = state::folder("leftovers")?.join(format!("{name}.sql"));
    std::fs::write(&path, &job.leftovers).map_err(|error| Error::system(format!("{}: {error}", path.display())))?;
    eprintln!("What was not carried over is in {}", path.display());
    Ok(())
}
