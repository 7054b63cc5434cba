//! The manual's links, its jobs, and the example jobs.

use std::fs;
use std::path::{Path, PathBuf};

use drover_common::job::ParseOptions;
use drover_common::{Job, Result};
use drover_connector_api::FileAccess;
use drover_engine::Route;
use drover_integration_tests::drover::{plugin, repository};
use drover_integration_tests::servers::mysql::{self, Flavor};
use drover_integration_tests::servers::postgres::{Database, PASSWORD, USER};
use drover_integration_tests::{Drover, job};
use regex::Regex;
use serde_json::{Value, json};

fn pages(root: &Path) -> impl Iterator<Item = (PathBuf, String)> {
    let files = ["", "docs", "docs/connectors"].map(|folder| fs::read_dir(root.join(folder)).unwrap());
    let pages = files.into_iter().flatten().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|page| (page.clone(), fs::read_to_string(page).unwrap()))
}

/// Each job in the manual that names its own servers. A lone plugin gets a stream as its other end.
pub fn jobs() -> Vec<Value> {
    let (block, variable) = (Regex::new("(?s)```json\n(.*?)```").unwrap(), Regex::new(r"\$\{\w+\}").unwrap());
    let column = json!([{"type": "long", "value": 1}]);
    let source = plugin("streamreader", json!({"sliceRecordCount": 1, "column": column}), json!({}));
    let sink = plugin("streamwriter", json!({}), json!({}));
    let mut jobs = Vec::new();
    for (_, page) in pages(&repository()) {
        for (_, [text]) in block.captures_iter(&page).map(|found| found.extract()) {
            let text = variable.replace_all(text, "x");
            let text = if text.starts_with('"') { format!("{{{text}}}") } else { text.into_owned() };
            for value in serde_json::Deserializer::from_str(&text).into_iter::<Value>().map(Result::unwrap) {
                jobs.extend(match value["name"].as_str() {
                    Some(name) if name.ends_with("reader") => Some(job(value, sink.clone(), json!({}))),
                    Some(_) => Some(job(source.clone(), value, json!({}))),
                    None if value["reader"].is_object() => Some(json!({"job": {"content": [value]}})),
                    None => (value["job"].is_object() && !text.contains("datasource")).then_some(value),
                });
            }
        }
    }
    jobs.sort_by_key(Value::to_string);
    jobs
}

/// What `drover check --offline` does. Returns the warnings.
pub fn check_offline(job: &Value, files: FileAccess) -> Result<Vec<String>> {
    let parsed = Job::parse(&job.to_string(), &ParseOptions::default())?;
    Ok([parsed.warnings, Route::new(&parsed.job, drover_connectors::ALL, files)?.warnings].concat())
}

#[test]
fn every_job_in_the_manual_passes_its_check_without_a_warning() {
    let jobs = jobs();
    assert!(jobs.len() >= 12, "{jobs:#?}");
    for job in jobs {
        assert_eq!(check_offline(&job, FileAccess::Anywhere).map_err(|error| error.to_string()), Ok(vec![]), "{job}");
    }
}

/// What follows the `#` in a link to each of the page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).collect::<String>()
    };
    fs::read_to_string(page).unwrap().lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

/// The links of the manual below `root` that lead to no file, or to no heading in it.
pub fn broken_links(root: &Path) -> Vec<String> {
    let mut broken = Vec::new();
    for (page, text) in pages(root) {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_found = target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|name| name == anchor));
            if !is_found {
                broken.push(format!("{} links to {link}", page.display()));
            }
        }
    }
    broken
}

#[test]
fn every_link_in_the_manual_leads_to_its_file_and_heading() {
    assert_eq!(broken_links(&repository()), Vec::<String>::new());
}

#[test]
fn the_example_jobs_run() {
    let orders = "create table orders (id int primary key, customer_id int, total numeric(8, 2), created_at timestamp, day date);";
    let shop = Database::with(&format!(
        "{orders} insert into orders values (1, 7, 1.5, '2024-01-01 10:00', '2024-01-01'), (2, 7, 2, null, '2024-01-02');
         create table customers (id int, phone text, email text);
         insert into customers values (1, '13812345678', 'a@example.org'), (2, '13800000000', 'b@example.com')"
    ));
    let warehouse = Database::with(&format!("{orders} create table customers (id int, phone text, email_hash text)"));
    let shard = |number| {
        format!(
            "create table orders_{number:02} (id int primary key, customer_id int, total decimal(8, 2), created_at datetime);
             insert into orders_{number:02} (id) values (100 + {number});"
        )
    };
    let shards = Flavor::MariaDb.with(&(0..16).map(shard).collect::<String>());

    let (user, login) = (Drover::default(), Regex::new(r#""username": "\w+""#).unwrap());
    let run = |name: &str, day: &str| {
        for file in [name, "datasources.json"] {
            let text = fs::read_to_string(repository().join("examples").join(file))
                .unwrap()
                .replace("jdbc:postgresql://localhost:5432/shop", &shop.jdbc_url())
                .replace("jdbc:postgresql://localhost:5432/warehouse", &warehouse.jdbc_url())
                .replace("jdbc:mysql://localhost:3306/shop", &shards.jdbc_url())
                .replace("/tmp", user.home.to_str().unwrap());
            fs::write(user.home.join(file), &*login.replace_all(&text, format!(r#""username": "{USER}""#))).unwrap();
        }
        let password = if name.starts_with("mysql") { mysql::PASSWORD } else { PASSWORD };
        let [day, password] = [format!("day={day}"), format!("password={password}")];
        let mut command =
            user.command(&["run", name, "--datasources", "datasources.json", "-p", &day, "-p", &password]);
        command.envs([("SHOP_PASSWORD", PASSWORD), ("WAREHOUSE_PASSWORD", PASSWORD)]);
        drover_integration_tests::Finished::from(command.output().unwrap()).succeeded();
    };
    run("postgresql-to-postgresql.json", "2024-01-01");
    run("dataworks.json", "2024-01-02");
    assert_eq!(warehouse.checksum("orders"), shop.checksum("orders"));
    run("mysql-to-postgresql.json", "2024-01-01");
    assert_eq!(warehouse.sql("select count(*) from orders"), "18");
    run("masked-copy.json", "2024-01-01");
    assert_eq!(warehouse.sql("select id, phone, length(email_hash) from customers"), "1|138****5678|40");
    run("postgresql-to-csv.json", "2024-01-01");
    let file = fs::read_dir(user.home.join("exports/2024-01-01")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(fs::read_to_string(file).unwrap(), "id,total,created_at\n1,1.50,2024-01-01 10:00:00\n");
}
