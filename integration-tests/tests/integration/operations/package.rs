//! The release archive.

use drover_integration_tests::Drover;
use drover_integration_tests::drover::{binary, repository};
use drover_integration_tests::process::{Scratch, output_of};

use super::*;
use crate::manual::broken_links;

#[test]
fn the_archive_unpacked_elsewhere_runs_a_job_like_a_datax_home() {
    let (output, user) = (Scratch::default(), Drover::default());
    // Stripped, a debug build takes less time to pack.
    output_of(Command::new(tool("strip")).arg(binary()).arg("-o").arg(output.join("drover")));
    let mut package = Command::new(repository().join("scripts/package"));
    let archive = output_of(package.arg(&*output).env("DROVER_BIN", output.join("drover")));
    let archive = archive.trim_end();
    output_of(Command::new("sha256sum").args(["--check", &format!("{archive}.sha256")]).current_dir(&*output));

    let home = user.home.join("my datax");
    std::fs::create_dir(&home).unwrap();
    output_of(Command::new("tar").args(["-xzf", archive, "--strip-components=1"]).current_dir(&home));
    assert!(home.join("conf/core.json").is_file());
    assert_eq!(broken_links(&home), Vec::<String>::new());
    let mut launcher = Command::new(tool("python3"));
    launcher.arg(home.join("bin/datax.py")).arg(home.join("job/job.json"));
    let run = finish(launcher.current_dir(&*user.home).env("XDG_STATE_HOME", &*user.home)).succeeded();
    assert_eq!(run.stdout.matches("hello, 世界").count(), 10, "{run:?}");
}
