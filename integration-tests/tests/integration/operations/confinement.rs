//! What a job on a cluster cannot reach: the servers' files and variables, and the passwords of datasources.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::Path;

use drover_integration_tests::Cluster;
use drover_integration_tests::drover::plugin;
use drover_integration_tests::process::Scratch;
use drover_integration_tests::servers::certificates::Certificates;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{Database, PASSWORD, Postgres, USER};

use super::*;

const PRIVATE: &str = "not-for-jobs";

fn file_reader(path: &Path) -> Value {
    plugin("txtfilereader", json!({"path": [path], "column": ["*"]}), json!({}))
}

fn file_writer(name: &str, folder: &Path, file: &str) -> Value {
    let extra = if name == "streamwriter" { json!({}) } else { json!({"writeMode": "truncate"}) };
    plugin(name, json!({"path": folder, "fileName": file}), extra)
}

#[test]
fn files_are_held_to_the_allowed_folders() {
    let (mut cluster, outside) = (Cluster::start(1), Scratch::default());
    cluster.add_worker(2, None);
    let home = cluster.user.home.to_owned();
    fs::write(outside.join("private"), PRIVATE).unwrap();
    fs::create_dir(home.join("inbox")).unwrap();
    symlink(&*outside, home.join("link")).unwrap();
    symlink(outside.join("private"), home.join("inbox/file")).unwrap();
    let private = outside.join("private").display().to_string();
    let climbing = Path::new("..").join(outside.file_name().unwrap());
    let refused = |reader, writer, setting| {
        let run = cluster.run(&job(reader, writer, setting)).failed_with(&["--allow-path"]);
        assert!(!format!("{run:?}").contains(PRIVATE));
    };
    for folder in [outside.to_owned(), home.join("link"), home.join(&climbing)] {
        refused(file_reader(&folder.join("private")), nowhere(), json!({}));
        refused(made_up_rows(1), file_writer("txtfilewriter", &folder, "private"), json!({}));
        refused(made_up_rows(1), file_writer("streamwriter", &folder, "private"), json!({}));
        refused(made_up_rows(1), nowhere(), json!({"errorLimit": {"record": 1, "path": folder.join("dirty")}}));
    }
    refused(file_reader(&home.join("inbox")), nowhere(), json!({}));
    refused(file_reader(&home.join("inbox/*")), nowhere(), json!({}));
    refused(made_up_rows(1), file_writer("streamwriter", &home.join("inbox"), "file"), json!({}));
    let by_name = climbing.join("private").display().to_string();
    refused(made_up_rows(1), file_writer("streamwriter", &home, &by_name), json!({}));
    cluster.run(&job(made_up_rows(1), file_writer("txtfilewriter", &home, &by_name), json!({}))).failed_with(&[]);

    // Both servers offer TLS, so that the files would be read.
    let keys = Certificates::default();
    let [certificate, key] = [("cert", "crt"), ("key", "key")]
        .map(|(setting, ending)| format!("ssl_{setting}_file={}", keys.path(&format!("server.{ending}"))));
    let server = Postgres::start(&["ssl=on", &certificate, &key]);
    let (postgres, mysql) = (server.database(), Flavor::Mysql.shared().database());
    for options in ["sslmode=verify-ca&sslrootcert=FILE", "sslmode=require&sslcert=FILE&sslkey=FILE"] {
        let url = format!("{}?{}", postgres.jdbc_url(), options.replace("FILE", &private));
        refused(
            postgres.reader("t", json!({"connection": [{"jdbcUrl": [url], "table": ["t"]}]})),
            nowhere(),
            json!({}),
        );
    }
    for options in ["sslMode=VERIFY_CA&serverSslCert=FILE", "sslCert=FILE&sslKey=FILE"] {
        refused(mysql.with_options(&options.replace("FILE", &private)).query("select 1"), nowhere(), json!({}));
    }

    postgres.sql("create table kept as select 'row' as note");
    let emptying = postgres.writer("kept", json!({"preSql": ["truncate kept"]}));
    refused(made_up_rows(1), emptying, json!({"errorLimit": {"record": 1, "path": outside.join("dirty")}}));
    assert_eq!(postgres.sql("select count(*) from kept"), "1");
    assert_eq!(fs::read_dir(&*outside).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(outside.join("private")).unwrap(), PRIVATE);

    cluster.run(&job(made_up_rows(1), file_writer("txtfilewriter", &home.join("out"), "rows"), json!({}))).succeeded();
    let read = cluster.run(&job(file_reader(&home.join("out")), nowhere(), json!({}))).succeeded();
    assert_eq!(read.count("rowsWritten"), 2);
}

#[test]
fn a_job_reads_no_variable_of_the_servers_and_takes_no_datasource_elsewhere() {
    let (database, folder) = (Database::with("create table t as select 1 as id"), Scratch::default());
    let shop = json!({"jdbcUrl": database.jdbc_url(), "username": USER, "password": {"env": "SHOP_PASSWORD"}});
    let login_only = json!({"username": USER, "password": {"env": "SHOP_PASSWORD"}});
    fs::write(folder.join("sources"), json!({"shop": shop, "login": login_only}).to_string()).unwrap();
    fs::write(folder.join("password"), PASSWORD).unwrap();
    let flags = ["--datasources", &folder.join("sources").display().to_string()];
    let mut cluster = Cluster::start_in(&[("SHOP_PASSWORD", PASSWORD)], 1, &flags);
    cluster.add_worker(2, None);
    let run = |reader| cluster.run(&job(reader, nowhere(), json!({})));
    let from =
        |source, extra| plugin("postgresqlreader", json!({"datasource": source, "table": "t", "column": ["*"]}), extra);
    assert_eq!(run(from("shop", json!({}))).succeeded().count("rowsWritten"), 1);

    let other_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = other_server.local_addr().unwrap();
    let url = format!("jdbc:postgresql://{address}/shop");
    for source in ["shop", "login"] {
        run(from(source, json!({"jdbcUrl": url}))).failed_with(&["cannot be given with a datasource"]);
        run(from(source, json!({"connection": [{"jdbcUrl": [url]}]}))).failed_with(&["cannot be given"]);
        let target = json!({"datasource": source, "host": "127.0.0.1", "port": address.port(), "tableName": "t"});
        let writer = plugin("dolphindbwriter", target, json!({}));
        cluster.run(&job(made_up_rows(1), writer, json!({}))).failed_with(&["cannot be given"]);
    }
    other_server.set_nonblocking(true).unwrap();
    assert!(other_server.accept().is_err(), "a server that only the job named was called");

    // Each of these would log in, were it resolved.
    for password in
        [json!("${SHOP_PASSWORD}"), json!({"env": "SHOP_PASSWORD"}), json!({"file": folder.join("password")})]
    {
        run(database.reader("t", json!({"password": password}))).failed_with(&[]);
    }
    run(from("shop", json!({"where": "'${SHOP_PASSWORD}' = ''"}))).failed_with(&["SHOP_PASSWORD"]);
}

#[test]
fn oversized_and_deeply_nested_jobs_are_refused_at_submission() {
    let cluster = Cluster::start(1);
    let submit = |text: String, flags: &[&str]| {
        fs::write(cluster.user.home.join("job.json"), text).unwrap();
        cluster.call(&[&["submit", "job.json"], flags].concat())
    };
    submit(json!({"job": "x".repeat(2 << 20)}).to_string(), &[]).failed_with(&["1 MiB"]);
    submit(format!(r#"{{"job": {}"#, "[".repeat(500_000)), &[]).failed_with(&["nested at most 32"]);
    let swelling = json!({"job": "${a}".repeat(200_000)}).to_string();
    submit(swelling, &["-p", &format!("a={}", "x".repeat(100_000))]).failed_with(&["MiB"]);

    for (request, reason) in [
        (format!(r#"{{"job": {}1{}}}"#, r#"{"a":"#.repeat(200), "}".repeat(200)), "recursion limit"),
        (json!({"job_text": "x".repeat(5 << 20)}).to_string(), "too large"),
    ] {
        fs::write(cluster.user.home.join("request"), request).unwrap();
        let mut call = Command::new(tool("grpcurl"));
        call.args(["-plaintext", "-d", "@", &cluster.addresses[0], "drover.v1.Jobs/SubmitJob"]);
        let refused = finish(call.stdin(fs::File::open(cluster.user.home.join("request")).unwrap()));
        assert!(
            refused.stderr.contains(reason),
            "{reason}: {:.300}",
            &refused.stderr[refused.stderr.len().saturating_sub(300)..]
        );
    }
    cluster.submit(&small_job());
    assert_eq!(cluster.call(&["jobs"]).succeeded().stdout.matches("job.json").count(), 1);
}
