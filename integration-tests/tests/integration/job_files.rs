//! Job files through the binary: their forms, datasources, the schema and the examples.

use std::fs;
use std::process::Command;

use drover_integration_tests::cluster::Cluster;
use drover_integration_tests::drover::repository;
use drover_integration_tests::process::{output_of, tools_folder};
use drover_integration_tests::servers::postgres::{Database, PASSWORD, USER};
use drover_integration_tests::{Drover, Finished};
use serde_json::json;

const DATAWORKS_JOB: &str = r#"{
    "type": "job", "version": "2.0", // as the console saves it
    "steps": [
        {"stepType": "postgresql", "name": "Reader", "category": "reader",
         "parameter": {"datasource": "shop", "table": "orders", "column": ["id"], "where": "id > ${last}", "splitPk": ""}},
        {"stepType": "postgresql", "name": "Writer", "category": "writer",
         "parameter": {"datasource": "shop", "table": "copied", "column": ["id"], "writeMode": "copy"}}
    ],
    "setting": {"errorLimit": {"record": "0"}, "speed": {"throttle": false, "concurrent": 2, "mbps": "12"}},
    "order": {"hops": [{"from": "Reader", "to": "Writer"}]}
}"#;

fn shop() -> Database {
    Database::with("create table orders as select generate_series(1, 5) as id; create table copied (id int)")
}

#[test]
fn a_job_as_typed_on_windows_runs_with_a_warning_for_a_misspelt_key() {
    let (drover, database) =
        (Drover::default(), Database::with("create table t_08 as select 8; create table t_09 as select 9"));
    let text = format!(
        "\u{feff}// 每日导出\r\n{{job: {{content: {{\r\n reader: {{name: 'postgresqlreader', parameter: {{
            username: '{USER}' password: \"${{password}}\", column: '*', splitPK: 'id', where: \"true\r\n\tand true\",
            connection: {{jdbcUrl: '{}', table: 't_[08-09]',}}}}}},
         writer: {{name: 'streamwriter', parameter: {{print: 'TRUE'}}}}}}, setting: {{speed: {{channel: ${{n}}}}}}}}}}",
        database.jdbc_url()
    );
    fs::write(drover.home.join("job.txt"), text).unwrap();
    let run = drover.call(&["run", "job.txt", "-p", "n=1", "-p", &format!("password={PASSWORD}")]).succeeded();
    assert_eq!(run.stdout, "8\n9\n");
    assert!(
        run.stderr.contains("splitPK (line 4, column 70): unknown key, ignored; did you mean splitPk?"),
        "{}",
        run.stderr
    );
}

#[test]
fn check_names_the_problems_of_settings_and_plugins_at_once() {
    let drover = Drover::default();
    let content = json!({"reader": {"name": "hbase11xreader"}, "writer": {"name": "streamwriter", "parameter": {"print": "maybe"}}});
    let job = json!({"job": {"content": [content], "setting": {"errorLimit": {"percentage": 5}}}, "common": {"column": {"timeZone": "Mars"}}});
    let phrases = [
        "percentage (line ",
        "no plugin \"hbase11xreader\", which DataX has for HBase;",
        "streamreader",
        "print (line ",
        "\"Mars\" is not a time zone",
    ];
    let check = drover.call(&["check", drover.save(&job), "--offline"]).failed_with(&phrases);
    assert_eq!(check.stderr.matches("Mars").count(), 1);
}

#[test]
fn a_dataworks_job_takes_its_password_from_the_environment() {
    let (drover, database) = (Drover::default(), shop());
    let datasources =
        json!({"shop": {"jdbcUrl": database.jdbc_url(), "username": USER, "password": {"env": "SHOP_PASSWORD"}}});
    fs::write(drover.home.join("datasources.json"), datasources.to_string()).unwrap();
    fs::write(drover.home.join("job.json"), DATAWORKS_JOB).unwrap();
    drover.call(&["run", "job.json", "-p", "last=3"]).failed_with(&["no datasource \"shop\"", "--datasources"]);
    for command in ["check", "run"] {
        let mut command = drover.command(&[command, "job.json", "-p", "last=3", "--datasources", "datasources.json"]);
        Finished::from(command.output().unwrap()).failed_with(&["SHOP_PASSWORD is not set"]);
        let done = Finished::from(command.env("SHOP_PASSWORD", PASSWORD).output().unwrap()).succeeded();
        assert!(!done.stderr.contains("warning") && !format!("{done:?}").contains(PASSWORD), "{done:?}");
    }
    assert_eq!(database.sql("select id from copied order by id"), "4\n5");
}

#[test]
fn a_coordinator_lends_its_datasources_only_with_their_own_address() {
    let (folder, database) = (Drover::default().home, shop());
    let datasources =
        json!({"shop": {"jdbcUrl": database.jdbc_url(), "username": USER, "password": {"file": "password"}}});
    fs::write(folder.join("datasources.json"), datasources.to_string()).unwrap();
    fs::write(folder.join("password"), format!("{PASSWORD}\n")).unwrap();
    let mut cluster = Cluster::start_with(1, &["--datasources", folder.join("datasources.json").to_str().unwrap()]);
    cluster.add_worker(2, None);
    let submit = |text: &str| {
        fs::write(folder.join("job.json"), text).unwrap();
        cluster.call(&["submit", folder.join("job.json").to_str().unwrap(), "-p", "last=4", "--wait"])
    };
    submit(DATAWORKS_JOB).succeeded();
    let with_own_url = DATAWORKS_JOB.replace("\"splitPk\": \"\"", &format!("\"jdbcUrl\": \"{}\"", database.jdbc_url()));
    submit(&with_own_url).failed_with(&["jdbcUrl", "cannot be given with a datasource"]);
    submit(&DATAWORKS_JOB.replace("${last}", "${PATH}")).failed_with(&["variable PATH has no value"]);
    assert_eq!(database.sql("table copied"), "5");
}

fn examples() -> Vec<String> {
    let files =
        fs::read_dir(repository().join("examples")).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    files.filter(|file| file.ends_with(".json") && !file.ends_with("datasources.json")).collect()
}

#[test]
fn every_example_passes_its_check_without_a_warning() {
    let (drover, datasources) = (Drover::default(), repository().join("examples/datasources.json"));
    for example in examples() {
        let mut check = drover.command(&[
            "check",
            &example,
            "--offline",
            "-p",
            "day=2024-01-01",
            "-p",
            "password=x",
            "--datasources",
        ]);
        let check = Finished::from(
            check.arg(&datasources).envs([("SHOP_PASSWORD", "x"), ("WAREHOUSE_PASSWORD", "x")]).output().unwrap(),
        );
        assert_eq!(check.succeeded().stderr, "", "{example}");
    }
    let first = repository().join("examples/stream-to-stream.json");
    assert_eq!(drover.call(&["run", first.to_str().unwrap()]).succeeded().stdout.lines().count(), 10);
}

#[test]
fn a_validator_takes_the_examples_and_refuses_mistakes_by_the_schema() {
    const VALIDATE: &str = "
import json, sys, jsonschema
schema, *jobs = [json.load(open(path, encoding='utf-8')) for path in sys.argv[1:]]
jsonschema.Draft7Validator.check_schema(schema)
print(*[jsonschema.Draft7Validator(schema).is_valid(job) for job in jobs])";
    let drover = Drover::default();
    fs::write(drover.home.join("schema.json"), drover.call(&["schema"]).succeeded().stdout).unwrap();
    let verdicts = |files: &[String]| {
        let mut python = Command::new(tools_folder().join("jsonschema/bin/python"));
        output_of(python.args(["-c", VALIDATE, "schema.json"]).args(files).current_dir(&*drover.home))
    };
    assert_eq!(verdicts(&examples()).trim(), vec!["True"; examples().len()].join(" "));
    for reader in
        [json!({"name": "nosuchreader"}), json!({"name": "postgresqlreader", "parameter": {"where": ["a list"]}})]
    {
        let job = json!({"job": {"content": [{"reader": reader, "writer": {"name": "streamwriter"}}]}});
        assert_eq!(verdicts(&[drover.save(&job).to_owned()]).trim(), "False");
    }
}
