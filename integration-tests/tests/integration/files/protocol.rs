//! The commit protocol on each store, with processes killed at its worst moments.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use drover_integration_tests::cluster::Cluster;
use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::hadoop::Hdfs;
use drover_integration_tests::servers::s3::{ACCESS_KEY, SECRET_KEY};
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

use super::place::Place;
use super::{print, printed, writer};

/// Saves three files of 20,000 numbers, each more than one batch, and returns all their text.
fn save_numbers(home: &Path) -> String {
    fs::create_dir_all(home.join("in")).unwrap();
    let save = |file: u32| {
        let text: String = (0..20_000).map(|row| format!("{}\n", file * 100_000 + row)).collect();
        fs::write(home.join(format!("in/{file}.csv")), &text).unwrap();
        text
    };
    (1..=3).map(save).collect()
}

fn numbers_to(home: &Path, place: &Place) -> Value {
    let reader = json!({"path": home.join("in"), "column": [{"index": 0, "type": "long"}]});
    job(
        plugin("txtfilereader", reader, json!({})),
        place.writer("txtfilewriter", json!({})),
        json!({"speed": {"channel": 1}}),
    )
}

fn write_old_rows(drover: &Drover, place: &Place) {
    let reader = plugin("streamreader", json!({"column": [{"value": "old"}], "sliceRecordCount": 1}), json!({}));
    drover.run(&job(reader, place.writer("txtfilewriter", json!({})), json!({"speed": {"channel": 1}}))).succeeded();
}

#[track_caller]
fn assert_holds_only(place: &Place, text: &str) {
    assert!(place.text() == text, "other rows are in {:?}", place.names());
    assert_eq!(place.names(), place.visible());
    if let Place::S3(bucket) = place {
        assert_eq!(bucket.open_uploads(), [""; 0]);
    }
}

fn a_failed_job_leaves_the_old_files(place: fn(&Path) -> Place) {
    let drover = Drover::default();
    let place = place(&drover.home);
    write_old_rows(&drover, &place);
    save_numbers(&drover.home);
    fs::write(drover.home.join("in/4.csv"), "no number\n").unwrap();
    drover.run(&numbers_to(&drover.home, &place)).failed_with(&["no number"]);
    assert_eq!(place.text(), "old\n");
}

fn a_run_that_is_killed_again_and_again_resumes_to_every_row_once(place: fn(&Path) -> Place) {
    let drover = Drover::default();
    let (place, text) = (place(&drover.home), save_numbers(&drover.home));
    write_old_rows(&drover, &place);
    let job = drover.save(&numbers_to(&drover.home, &place));
    let run = |flags: &[&str], failpoint: &str| -> Finished {
        drover.command(&["run", job]).args(flags).env("DROVER_FAILPOINT", failpoint).output().unwrap().into()
    };
    for (flags, failpoint) in [(&[][..], "mid-copy=kill@4"), (&["--resume"], "after-grant=kill")] {
        assert_eq!(run(flags, failpoint).code, None);
        assert_eq!(place.text(), "old\n");
    }
    assert_eq!(run(&["--resume"], "mid-publish=kill").code, None);
    assert!(place.text().contains("old\n"));
    run(&["--resume"], "").succeeded();
    assert_holds_only(&place, &text);
}

fn workers_that_are_killed_leave_no_partial_or_doubled_file(place: fn(&Path) -> Place) {
    let mut cluster = Cluster::start(1);
    let (place, text) = (place(&cluster.user.home), save_numbers(&cluster.user.home));
    cluster.add_worker(1, Some("mid-copy=kill@2"));
    let id = cluster.submit(&numbers_to(&cluster.user.home, &place));
    cluster.workers[0].wait_for_exit();
    assert_eq!(place.visible(), [""; 0]);
    cluster.add_worker(1, Some("mid-publish=kill"));
    cluster.workers[1].wait_for_exit();
    cluster.add_worker(1, None);
    assert_eq!(cluster.finish(&id).succeeded().count("rowsWritten"), 60_000);
    assert_holds_only(&place, &text);
}

macro_rules! on_every_store {
    ($($case:ident),*) => {$(
        mod $case {
            #[test]
            fn on_disk() {
                super::$case(super::Place::local);
            }

            #[test]
            fn on_s3() {
                super::$case(super::Place::s3);
            }

            #[test]
            fn on_hdfs() {
                super::$case(super::Place::hdfs);
            }
        }
    )*};
}

on_every_store!(
    a_failed_job_leaves_the_old_files,
    a_run_that_is_killed_again_and_again_resumes_to_every_row_once,
    workers_that_are_killed_leave_no_partial_or_doubled_file,
    a_file_of_many_blocks_is_written_whole_and_read_in_parts
);

fn a_file_of_many_blocks_is_written_whole_and_read_in_parts(place: fn(&Path) -> Place) {
    let drover = Drover::default();
    let (place, line) = (place(&drover.home), format!("a,{}", "b".repeat(10_000)));
    let reader = plugin("streamreader", json!({"column": [{"value": line}], "sliceRecordCount": 900}), json!({}));
    let csv = place.writer("txtfilewriter", json!({"fileFormat": "csv"}));
    drover.run(&job(reader, csv, json!({"speed": {"channel": 1}}))).succeeded();
    let text = format!("\"{line}\"\n").repeat(900);
    assert_holds_only(&place, &text);

    let (reader, copy) = (place.reader("txtfilereader", json!({"splitSize": 3_000_000})), drover.home.join("copy"));
    drover
        .run(&job(reader, writer("txtfilewriter", json!({"path": copy, "fileFormat": "csv"})), json!({})))
        .succeeded();
    assert_eq!(Place::Local(copy.clone()).visible().len(), 3);
    assert_holds_only(&Place::Local(copy), &text);
}

#[test]
fn what_a_stopped_job_left_hidden_is_removed_after_a_week() {
    let drover = Drover::default();
    let place = Place::local(&drover.home);
    let week_ago = SystemTime::now() - Duration::from_secs(7 * 24 * 3600 + 60);
    for (folder, modified) in [("aaaaaaaa_0000_0000_0000", week_ago), ("bbbbbbbb_0000_0000_0000", SystemTime::now())] {
        let folder = drover.home.join(format!("out/.drover-{folder}"));
        fs::create_dir_all(&folder).unwrap();
        fs::File::create(folder.join(".1-1")).unwrap().set_modified(modified).unwrap();
        fs::File::open(folder).unwrap().set_modified(week_ago).unwrap();
    }
    write_old_rows(&drover, &place);
    assert_eq!(place.names()[..place.names().len() - 1], [".drover-bbbbbbbb_0000_0000_0000/.1-1"]);
}

#[test]
fn a_resumed_job_refuses_a_file_that_has_changed() {
    let drover = Drover::default();
    save_numbers(&drover.home);
    let job = drover.save(&numbers_to(&drover.home, &Place::local(&drover.home)));
    drover.command(&["run", job]).env("DROVER_FAILPOINT", "mid-copy=kill").output().unwrap();
    fs::write(drover.home.join("in/3.csv"), "1\n").unwrap();
    drover.call(&["run", job, "--resume"]).failed_with(&["3.csv has changed"]);
}

#[test]
fn a_resumed_job_refuses_files_that_have_come_or_grown_since_it_was_planned() {
    let drover = Drover::default();
    let (place, text) = (Place::local(&drover.home), save_numbers(&drover.home));
    fs::write(drover.home.join("in/blank.csv"), "\n").unwrap();
    let job = drover.save(&numbers_to(&drover.home, &place));
    drover.command(&["run", job]).env("DROVER_FAILPOINT", "mid-copy=kill@4").output().unwrap();
    let (new, finished, resume) =
        (drover.home.join("in/4.csv"), drover.home.join("in/1.csv"), ["run", job, "--resume"]);
    fs::write(&new, "4\n").unwrap();
    drover.call(&resume).failed_with(&["cannot resume", "4.csv has come since the job was planned"]);
    fs::rename(&finished, drover.home.join("kept")).unwrap();
    fs::rename(&new, &finished).unwrap();
    drover.call(&resume).failed_with(&["cannot resume", "1.csv has changed"]);
    fs::rename(drover.home.join("kept"), &finished).unwrap();
    drover.call(&resume).succeeded();
    assert_holds_only(&place, &text);
}

#[test]
fn a_cluster_job_stays_within_the_allowed_folders() {
    let (mut cluster, outside) = (Cluster::start(1), Drover::default().home);
    cluster.add_worker(1, None);
    let home = cluster.user.home.to_owned();
    save_numbers(&home);
    save_numbers(&outside);
    let refused = |job: Value| cluster.run(&job).failed_with(&["--allow-path"]);
    refused(numbers_to(&outside, &Place::local(&home)));
    refused(numbers_to(&home, &Place::local(&outside)));
    refused(numbers_to(&home, &Place::local(&home.join("..").join(outside.file_name().unwrap()))));
    std::os::unix::fs::symlink(outside.join("in/1.csv"), home.join("in/link.csv")).unwrap();
    refused(numbers_to(&home, &Place::local(&home)));
    assert!(!outside.join("out").exists() && Place::local(&home).visible().is_empty());
}

#[test]
fn a_worker_that_does_not_share_the_folder_stops_the_job_at_its_first_split() {
    let mut cluster = Cluster::start(1);
    let home = cluster.user.home.to_owned();
    save_numbers(&home);
    cluster.add_worker(1, Some("mid-copy=kill"));
    let id = cluster.submit(&numbers_to(&home, &Place::local(&home)));
    cluster.workers[0].wait_for_exit();
    // The next worker finds a folder of the same name, without what the first one made.
    fs::remove_dir_all(home.join("out")).unwrap();
    fs::create_dir(home.join("out")).unwrap();
    cluster.add_worker(1, None);
    cluster.finish(&id).failed_with(&["do not share this folder"]);
}

#[test]
fn keys_for_s3_come_from_the_environment_only_outside_a_cluster() {
    let mut cluster = Cluster::start(1);
    let (home, place) = (cluster.user.home.to_owned(), Place::s3(&cluster.user.home));
    write_old_rows(&cluster.user, &place);
    let keys = [("AWS_ACCESS_KEY_ID", ACCESS_KEY), ("AWS_SECRET_ACCESS_KEY", SECRET_KEY)];
    let reader = plugin("streamreader", json!({"column": [{"value": "new"}], "sliceRecordCount": 1}), json!({}));
    let keyless = place.writer("txtfilewriter", json!({"accessKey": null, "secretKey": null}));
    let job = job(reader, keyless, json!({"speed": {"channel": 1}}));

    cluster.coordinators.clear();
    let mut coordinator =
        cluster.user.command(&["coordinator", "--listen", &cluster.addresses[0], "--etcd", &cluster.etcd.url]);
    let mut worker = cluster.command(&["worker"]);
    for (name, command) in [("coordinator", &mut coordinator), ("worker", &mut worker)] {
        cluster
            .workers
            .push(drover_integration_tests::Daemon::start(command.envs(keys), &home.join(format!("{name}.log"))));
    }
    cluster.workers[1].wait_for_log("joined");
    cluster.run(&job).failed_with(&["accessKey"]);
    assert_eq!(place.text(), "old\n");

    Finished::from(cluster.user.command(&["run", cluster.user.save(&job)]).envs(keys).output().unwrap()).succeeded();
    assert_eq!(place.text(), "new\n");
}

#[test]
fn wrong_keys_or_a_missing_bucket_fail_at_once_and_show_no_secret() {
    let drover = Drover::default();
    let place = Place::s3(&drover.home);
    let run = print(&drover, place.reader("txtfilereader", json!({"secretKey": "wrong-s3cret"})), json!({}));
    assert!(!run.failed_with(&["check accessKey and secretKey"]).stderr.contains("s3cret"));
    print(&drover, place.reader("txtfilereader", json!({"path": "s3://absent/out"})), json!({}))
        .failed_with(&["s3://absent/out"]);
}

#[test]
fn hdfs_is_reached_through_a_name_service_and_enforces_its_rights() {
    let (drover, hdfs) = (Drover::default(), Hdfs::shared());
    let place = Place::hdfs(&drover.home);
    let Place::Hdfs(folder) = &place else { unreachable!() };
    write_old_rows(&drover, &place);
    let config = json!({
        "dfs.nameservices": "lake",
        "dfs.ha.namenodes.lake": "down,up",
        "dfs.namenode.rpc-address.lake.down": format!("127.0.0.1:{}", drover_integration_tests::free_port()),
        "dfs.namenode.rpc-address.lake.up": format!("127.0.0.1:{}", hdfs.port),
    });
    let keys =
        json!({"defaultFS": "hdfs://lake", "hadoopConfig": config, "path": format!("{folder}/*"), "fileType": "text"});
    let read = |extra| print(&drover, plugin("hdfsreader", keys.clone(), extra), json!({}));
    assert_eq!(printed(read(json!({}))), ["old"]);
    hdfs.client().set_permission(folder, 0o700).unwrap();
    read(json!({"hadoopUser": "guest"})).failed_with(&["Permission denied", "hadoopUser"]);
    let kerberos = json!({"haveKerberos": "true", "kerberosPrincipal": "etl@EXAMPLE.COM", "kerberosKeytabFilePath": "absent.keytab"});
    read(kerberos).failed_with(&["kerberosKeytabFilePath", "absent.keytab"]);
}
