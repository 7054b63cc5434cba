//! A merged table whose key is hashed, after the secret or the mask has changed; and masked tables under new names.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use drover_integration_tests::process::wait_for;
use drover_integration_tests::servers::postgres::{Database, Postgres};
use drover_integration_tests::{Cluster, Finished};

use super::{MASK_KEY, Sync, finish};

const OTHER_KEY: &str = "another secret, long enough";
const USERS: &str = "create table users (login varchar(12) primary key, email text, n int);
    insert into users values ('ann', 'ann@secret.example', 1), ('bob', 'bob@secret.example', 2)";
const UPSERT: &str = "tables: {users: {mode: upsert, mask: {login: hash}}}";
const REFUSAL: [&str; 2] = ["masks of its key (login)", "twice"];

fn start() -> (Database, Database, Sync) {
    let (source, target) = (Database::with(USERS), Postgres::shared().database());
    let sync = Sync::between(&source.url(), &target.url());
    (source, target, sync)
}

fn under_other_key(sync: &Sync, job: &str) -> Finished {
    finish(sync.command("run", job).env("DROVER_MASK_KEY", OTHER_KEY))
}

fn rows(target: &Database) -> String {
    target.sql("select * from users order by n")
}

/// The state files of the runs, and their summaries.
fn state_files(sync: &Sync) -> Vec<std::path::PathBuf> {
    let (mut folders, mut files) = (vec![sync.user.home.to_path_buf()], Vec::new());
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() { folders.push(path) } else { files.push(path) }
        }
    }
    files.retain(|path| path.parent().unwrap().ends_with("runs"));
    assert!(!files.is_empty());
    files
}

#[test]
fn a_merge_stops_before_any_change_once_its_keys_hashes_differ() {
    for job in [UPSERT.to_owned(), UPSERT.replace("upsert", "incremental, column: n")] {
        let (source, target, sync) = start();
        sync.run(&job).succeeded();
        let before = rows(&target);
        source.sql("alter table users add added int");
        under_other_key(&sync, &job).failed_with(&REFUSAL);
        sync.run(&job.replace("login: hash", "email: hash")).failed_with(&REFUSAL);
        assert_eq!(rows(&target), before, "{job}");

        target.sql("truncate users");
        under_other_key(&sync, &job).succeeded();
        under_other_key(&sync, &job).succeeded();
        source.sql("alter table users alter login type varchar(14)");
        under_other_key(&sync, &job).failed_with(&REFUSAL);
        assert_eq!(target.sql("select count(*) from users"), "2", "{job}");
    }
}

#[test]
fn the_last_writer_of_a_table_counts_in_any_mode_and_only_its_key_does() {
    let (_source, target, sync) = start();
    let only_email = UPSERT.replace("login", "email");
    sync.run(&only_email).succeeded();
    under_other_key(&sync, &only_email).succeeded();
    sync.run(UPSERT).failed_with(&REFUSAL);
    sync.run(&UPSERT.replace("upsert", "overwrite")).succeeded();
    under_other_key(&sync, &UPSERT.replace("mode:", "where: n = 1, mode:")).failed_with(&REFUSAL);
    sync.run(UPSERT).succeeded();
    assert_eq!(target.sql("select count(*) from users"), "2");
}

#[test]
fn the_state_keeps_no_digest_of_the_secret_and_outlasts_the_run() {
    let (_source, _target, sync) = start();
    sync.run(UPSERT).succeeded();
    let quick_digest = hex::encode(&digest(&SHA256, format!("{MASK_KEY}\0").as_bytes()).as_ref()[..12]);
    for path in state_files(&sync) {
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
        assert!(!text.contains(&quick_digest) && !text.contains(MASK_KEY), "{path:?}");
        let month_ago = SystemTime::now() - Duration::from_secs(30 * 24 * 3600);
        File::options().write(true).open(&path).unwrap().set_modified(month_ago).unwrap();
    }
    under_other_key(&sync, UPSERT).failed_with(&REFUSAL);
}

#[test]
fn a_cluster_remembers_the_hashes_after_other_jobs_have_expired() {
    let ((_source, _target, sync), mut cluster) = (start(), Cluster::start_with(1, &["--keep-jobs", "1s"]));
    cluster.add_worker(2, None);
    let submit = |job: &str, key: &str| {
        let path = cluster.user.home.join("sync.yaml");
        fs::write(&path, format!("{}{job}", sync.ends)).unwrap();
        finish(cluster.command(&["submit", path.to_str().unwrap(), "--wait", "--json"]).env("DROVER_MASK_KEY", key))
    };
    submit(UPSERT, MASK_KEY).succeeded();
    let later = submit("tables: {users: {to: plain}}", MASK_KEY).succeeded().report();
    let status = || cluster.call(&["status", later["jobId"].as_str().unwrap(), "--json"]).report();
    wait_for("the later job's expiry", || (status()["hasExpired"] == true).then_some(()));
    submit(UPSERT, OTHER_KEY).failed_with(&REFUSAL);
}

#[test]
fn a_pattern_does_not_take_a_masked_table_under_a_new_name_until_that_has_an_entry() {
    let job = "defaults: {mode: overwrite}\ntables:\n  '*':\n  users: {mask: {email: hash}}\n";
    let (source, target, to_database) = start();
    let syncs = [to_database, Sync::between(&source.url(), "lake/")];
    syncs.iter().for_each(|sync| drop(sync.run(job).succeeded()));
    source.sql("create table leads (id int, email text); insert into leads values (1, 'public')");
    syncs.iter().for_each(|sync| drop(sync.run(job).succeeded()));
    source.sql("alter table users rename to old; create table users (like old); insert into users table old");
    for sync in &syncs {
        sync.run(job).failed_with(&["old is new, and has no mask for email"]);
        sync.run(&format!("{job}  old: {{mask: {{email: null}}}}")).succeeded();
    }
    assert_eq!(target.sql("select count(*), count(email) from old"), "2|0");
}
