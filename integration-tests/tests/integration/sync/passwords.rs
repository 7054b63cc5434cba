//! Where the password comes from that a URL leaves out.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use drover_integration_tests::Cluster;
use drover_integration_tests::servers::mysql::{self, Flavor};
use drover_integration_tests::servers::postgres::{Database, PASSWORD, Postgres};

use super::{Sync, finish, mysql_url};

const ROWS: &str = "create table t (id int); insert into t values (1)";
const JOB: &str = "tables: {t: {mode: append}}";

fn bare(database: &Database) -> String {
    database.url().replace(&format!(":{PASSWORD}"), "")
}

#[test]
fn a_password_comes_from_the_clients_variables_and_files_or_a_datasource() {
    let (source, target) = (Flavor::MariaDb.with(ROWS), Postgres::shared().database());
    let from = mysql_url(&source).replace(&format!(":{}", mysql::PASSWORD), "");
    let sync = Sync::between(&from, &bare(&target));
    let run =
        |name: &str, value: &str| finish(sync.command("run", JOB).env("MYSQL_PWD", mysql::PASSWORD).env(name, value));
    run("PGPASSWORD", PASSWORD).succeeded();

    let (file, home) = (sync.user.home.join(".pgpass"), sync.user.home.to_str().unwrap());
    let lines = format!("# a comment\nother:*:*:*:wrong\n127.0.0.1:{}:*:{}:\\{PASSWORD}\n", target.port, target.user);
    fs::write(&file, lines).unwrap();
    run("HOME", home).failed_with(&["chmod 600"]);
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    run("HOME", home).succeeded();

    let known =
        serde_json::json!({"dw": {"jdbcUrl": target.jdbc_url(), "username": target.user, "password": PASSWORD}});
    fs::write(sync.user.home.join("known.json"), known.to_string()).unwrap();
    let copy = ["copy", &mysql_url(&source), "dw", "--table", "t", "--mode", "append", "--datasources", "known.json"];
    sync.user.call(&copy).succeeded();
    assert_eq!(target.sql("select count(*) from t"), "3");
}

#[test]
fn a_cluster_uses_the_submitters_secrets_and_never_its_own() {
    let (source, target) = (Database::with(ROWS), Postgres::shared().database());
    let own = [("PGPASSWORD", PASSWORD), ("DROVER_MASK_KEY", super::MASK_KEY)];
    let mut cluster = Cluster::start_in(&own, 1, &[]);
    cluster.add_worker(2, None);
    let text =
        format!("source: {}\ntarget: {}\ntables:\n  ${{table}}: {{mask: {{id: hash}}}}", bare(&source), bare(&target));
    fs::write(cluster.user.home.join("sync.yaml"), text).unwrap();
    let submit = || cluster.command(&["submit", "sync.yaml", "--wait", "-p", "table=t"]);
    finish(submit().env_remove("PGPASSWORD")).failed_with(&["password"]);
    finish(submit().env_remove("DROVER_MASK_KEY")).failed_with(&["DROVER_MASK_KEY"]);
    finish(&mut submit()).succeeded();
    assert_eq!(target.sql("select count(*) from t"), "1");
}
