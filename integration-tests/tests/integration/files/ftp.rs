//! SFTP and FTP, judged by what lies on the server's disk.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::ftp::{FileServer, PASSWORD};
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

use super::by_path::{copy, from, text_of, to, with_files};
use super::place::Place;
use super::{print, printed};

fn datax(server: &FileServer, name: &str, folder: &str, extra: Value) -> Value {
    let mut keys = server.keys.clone();
    keys["path"] = format!("{}/{folder}", server.path).into();
    plugin(name, keys, extra)
}

fn every_row_arrives_once_through_kills_and_is_read_back(server: &FileServer) {
    let numbers = |file: u32| (0..40_000).map(|row| format!("{}\n", file * 1_000_000 + row)).collect::<String>();
    let drover = with_files(&[("in/1", &numbers(1)), ("in/2", &numbers(2)), ("old", "old\n")]);
    let (place, text) = (Place::Local(server.files.join("a b/数据")), numbers(1) + &numbers(2));
    let upload = |source: &str| {
        let writer = datax(server, "ftpwriter", "a b/数据", json!({"fileName": "part", "writeMode": "truncate"}));
        job(plugin("txtfilereader", json!({"path": source}), json!({})), writer, json!({"speed": {"channel": 1}}))
    };
    drover.run(&upload("old")).succeeded();
    let job = drover.save(&upload("in"));
    let run = |flags: &[&str], failpoint: &str| -> Finished {
        drover.command(&["run", job]).args(flags).env("DROVER_FAILPOINT", failpoint).output().unwrap().into()
    };
    assert_eq!(run(&[], "mid-copy=kill@4").code, None);
    assert_eq!(place.text(), "old\n");
    assert_eq!(run(&["--resume"], "mid-publish=kill").code, None);
    run(&["--resume"], "").succeeded();
    assert!(place.text() == text && place.names() == place.visible(), "{:?}", place.names());

    let reader = datax(server, "ftpreader", "a b/*", json!({"column": ["*"], "splitSize": 150_000}));
    copy(&drover, reader, to("back.csv", json!({"header": false}))).succeeded();
    assert!(text_of(&drover, "back.csv") == text);
}

fn one_file_is_written_replaced_and_read_by_its_url(server: &FileServer) {
    let drover = with_files(&[("1.csv", "id\n1\n"), ("2.csv", "id\n2\n")]);
    let at = |name: &str, extra| plugin(name, server.by_url("one/t.parquet"), extra);
    copy(&drover, from("1.csv", json!({})), at("filewriter", json!({}))).succeeded();
    copy(&drover, from("2.csv", json!({})), at("filewriter", json!({}))).failed_with(&["exists"]);
    copy(&drover, from("2.csv", json!({})), at("filewriter", json!({"writeMode": "overwrite"}))).succeeded();
    assert_eq!(Place::Local(server.files.join("one")).names(), ["t.parquet"]);
    assert_eq!(printed(print(&drover, at("filereader", json!({})), json!({}))), ["2"]);
}

fn a_folder_that_cannot_be_entered_is_not_taken_for_empty(server: &FileServer) {
    let closed = server.files.join("tree/closed");
    fs::create_dir_all(&closed).unwrap();
    fs::write(server.files.join("tree/open.csv"), "1\n").unwrap();
    fs::set_permissions(&closed, fs::Permissions::from_mode(0o000)).unwrap();
    let run = print(&Drover::default(), datax(server, "ftpreader", "tree", json!({})), json!({}));
    fs::set_permissions(&closed, fs::Permissions::from_mode(0o755)).unwrap();
    run.failed_with(&["tree/closed", "ermission denied"]);
}

#[test]
fn openssh_is_a_store() {
    let server = FileServer::openssh();
    one_file_is_written_replaced_and_read_by_its_url(&server);
    every_row_arrives_once_through_kills_and_is_read_back(&server);
    a_folder_that_cannot_be_entered_is_not_taken_for_empty(&server);
}

#[test]
fn vsftpd_is_a_store_in_passive_and_active_mode() {
    let mut server = FileServer::vsftpd();
    every_row_arrives_once_through_kills_and_is_read_back(&server);
    a_folder_that_cannot_be_entered_is_not_taken_for_empty(&server);
    server.keys["connectPattern"] = "PORT".into();
    one_file_is_written_replaced_and_read_by_its_url(&server);
}

#[test]
fn ftps_is_a_store_and_checks_the_certificate_and_the_password() {
    let server = FileServer::pyftpdlib();
    one_file_is_written_replaced_and_read_by_its_url(&server);
    every_row_arrives_once_through_kills_and_is_read_back(&server);
    let read = |keys| print(&Drover::default(), datax(&server, "ftpreader", "one", keys), json!({}));
    read(json!({"caFile": null})).failed_with(&["caFile"]);
    read(json!({"password": "wrong"})).failed_with(&["530", "password"]);
}

#[test]
fn an_sftp_server_must_show_a_known_host_key() {
    let (server, drover) = (FileServer::openssh(), Drover::default());
    fs::write(server.files.join("in.csv"), "1\n").unwrap();
    let public_key = |name: &str| fs::read_to_string(server.folder.join(format!("{name}.pub"))).unwrap();
    let read = |keys: Value| -> Finished {
        let writer = plugin("streamwriter", json!({}), json!({}));
        let job = drover.save(&job(datax(&server, "ftpreader", "in.csv", keys), writer, json!({})));
        drover.command(&["run", job]).env("HOME", &*drover.home).output().unwrap().into()
    };
    let fingerprint = server.keys["hostKey"].as_str().unwrap();
    read(json!({"hostKey": null})).failed_with(&["host key is not known", fingerprint]);
    read(json!({"hostKey": public_key("user")})).failed_with(&["not the known one"]);
    read(json!({"keyFile": server.folder.join("host_ecdsa")})).failed_with(&["refused the login"]);

    // The server would rather show its other key.
    fs::create_dir(drover.home.join(".ssh")).unwrap();
    let known = format!("[127.0.0.1]:{} {}", server.port, public_key("host_ecdsa"));
    fs::write(drover.home.join(".ssh/known_hosts"), known).unwrap();
    fs::copy(server.folder.join("user"), drover.home.join(".ssh/id_ed25519")).unwrap();
    assert_eq!(read(json!({"hostKey": null, "keyFile": null})).succeeded().stdout, "1\n");
}

#[test]
fn a_password_in_a_url_is_refused_and_not_shown() {
    let run =
        print(&Drover::default(), from(&format!("ftp://etl:{PASSWORD}@127.0.0.1:1/in.csv"), json!({})), json!({}));
    assert!(!run.failed_with(&["must not hold a password"]).stderr.contains(PASSWORD));
}

#[test]
fn a_job_cannot_send_a_datasources_password_to_a_server_of_its_own() {
    let drover =
        with_files(&[("sources.json", &json!({"shop": {"username": "etl", "password": PASSWORD}}).to_string())]);
    let reader = from("FTP://127.0.0.1:1/in.csv", json!({"datasource": "shop"}));
    let job = drover.save(&job(reader, to("out.csv", json!({})), json!({})));
    drover.call(&["run", job, "--datasources", "sources.json"]).failed_with(&["file system of the datasource shop"]);
}
