//! The list of commands.

use clap::{Parser, Subcommand};

use crate::arguments::{Assume, Check, Client, Coordinator, JobOnCluster, Run, Submit, Worker};

/// Copies tables between databases and files, in bulk. Runs DataX jobs on one machine or across a cluster.
#[derive(Parser)]
#[command(name = "drover", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job on this machine
    Run(Run),
    /// Validate a job and show its plan; writes nothing
    Check(Check),
    /// Copy tables, a query or files, with no job file
    Copy(Box<crate::copy::Copying>),
    /// Copy a whole database, with its schema
    Migrate(crate::migrate::Migrate),
    /// Compare a job's target with its source, and name the rows that differ
    Verify(crate::verify::Verify),
    /// Serve the API and lease work to workers
    Coordinator(Box<Coordinator>),
    /// Do the work that a coordinator leases
    Worker(Worker),
    /// Give a job to a cluster
    Submit(Submit),
    /// List a cluster's jobs, newest first
    Jobs(crate::history::Jobs),
    /// Run a cluster's past job again, from the start
    Rerun(crate::history::Rerun),
    /// Have a cluster run a job at set times
    #[command(subcommand)]
    Schedule(crate::schedule::Command),
    /// List a cluster's workers
    Workers(Client),
    /// Show a job's state and counts
    Status {
        #[command(flatten)]
        job: JobOnCluster,
        /// List its splits too
        #[arg(long)]
        splits: bool,
    },
    /// Follow a job to its end
    Watch(JobOnCluster),
    /// Stop a job; nothing commits after this returns
    Cancel(JobOnCluster),
    /// Run the unfinished part of a failed or cancelled job
    Resume {
        #[command(flatten)]
        job: JobOnCluster,
        /// Follow the job to its end
        #[arg(long)]
        wait: bool,
        /// What became of the tasks whose outcome the target cannot tell
        #[arg(long)]
        assume: Option<Assume>,
    },
    /// Print a job's dirty rows as JSON Lines, whether it ran here or on a cluster
    Dirty(JobOnCluster),
    /// Print the JSON Schema of a job, for editors
    Schema,
    /// Show, set or reset how far an incremental job has come
    Watermark(crate::watermark::Arguments),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    #[test]
    fn every_command_in_the_manual_parses() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let files = ["", "docs", "docs/connectors"].map(|folder| fs::read_dir(root.join(folder)).unwrap());
        let pages = files.into_iter().flatten().map(|entry| entry.unwrap().path());
        let pages = pages.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
        let manual: String = pages.map(|page| fs::read_to_string(page).unwrap()).collect();
        let commands: Vec<&str> = manual.lines().filter(|line| line.starts_with("drover ")).collect();
        assert!(commands.len() > 20);
        for line in commands {
            let pieces = line.split(['#', '&']).next().unwrap().split('\'').zip([false, true].into_iter().cycle());
            let words = pieces.flat_map(|(piece, is_quoted)| match is_quoted {
                true => vec![piece],
                false => piece.split_whitespace().collect(),
            });
            assert_eq!(Arguments::try_parse_from(words).err().map(|error| error.to_string()), None, "{line}");
        }
    }
}
