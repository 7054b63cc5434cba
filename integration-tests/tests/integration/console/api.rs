//! The calls behind the pages, and who may make them.

use drover_integration_tests::browser::http_client;
use drover_integration_tests::job;
use drover_integration_tests::servers::mysql::{self, Flavor};
use drover_integration_tests::servers::postgres::{self, Database};
use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};

use super::{Console, TOKEN, WORKER_TOKEN};

fn status(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}

/// One key of each item in a list.
fn each(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

#[test]
fn other_sites_cannot_drive_a_console_that_has_no_token() {
    let console = Console::start(1, false, &json!({}));
    let list = || console.request("ListJobs", &json!({}));
    assert_eq!(status(list().header("origin", &console.url)), 200);
    assert_eq!(status(list().header("origin", "http://site.example")), 403);
    assert_eq!(status(list().header("sec-fetch-site", "cross-site")), 403);
    assert_eq!(status(list().header("host", "site.example").header("origin", "http://site.example")), 403);
    // What a form or an image on another site could send.
    let url = format!("{}/api/ListJobs", console.url);
    assert_eq!(status(http_client().post(&url).header("content-type", "text/plain").body("{}")), 400);
    assert_eq!(status(http_client().get(&url)), 405);
    let page = http_client().get(&console.url).send().unwrap();
    assert!(page.headers()["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));
}

#[test]
fn calls_need_the_token_and_give_away_no_password() {
    let database = Database::with("create table t (id int); insert into t values (1); create sequence s");
    let login = json!({"jdbcUrl": database.jdbc_url(), "username": postgres::USER, "password": postgres::PASSWORD});
    let console = Console::start(1, true, &json!({"shop": login, "bucket": {"endpoint": "x", "secretKey": "y"}}));
    for call in ["ListJobs", "ListDatasources", "CheckJob", "dirty-rows.csv"] {
        assert_eq!(status(console.request(call, &json!({}))), 401, "{call}");
        assert_eq!(status(console.request(call, &json!({})).bearer_auth(WORKER_TOKEN)), 401, "{call}");
    }
    assert_eq!(status(console.request("ListJobs", &json!({})).bearer_auth(TOKEN).header("host", "ops.example")), 200);

    let listed = console.call("ListDatasources", json!({})).unwrap();
    assert_eq!(listed["datasources"], json!([{"name": "shop", "system": "postgresql"}]));
    let redirected = json!({"database": {"datasource": "shop", "jdbcUrl": database.jdbc_url()}});
    assert!(console.call("ListTables", redirected).unwrap_err().contains("either a datasource"));
    assert!(!console.call("ListTables", json!({"database": "s3cret"})).unwrap_err().contains("s3cret"));

    let preview = |filter| {
        console.call("PreviewRows", json!({"database": {"datasource": "shop"}, "table": "t", "filter": filter}))
    };
    assert!(preview("nextval('s') > 0").unwrap_err().contains("read-only"));
    assert!(preview("true); commit; delete from t; select (1").unwrap_err().contains("multiple commands"));
    assert_eq!(preview("id = 1; ").unwrap()["rows"], json!([{"values": [{"text": "1"}]}]));
}

#[test]
fn the_tables_of_mysql_and_mariadb_are_listed_previewed_and_matched() {
    let console = Console::start(1, false, &json!({}));
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let server = flavor.with(
            "create table `order` (note varchar(300), id int unsigned auto_increment primary key, data blob, flag bit(3),
               at datetime(3) not null);
             insert into `order` values (repeat('单', 300), 1, x'00ff', 5, '2024-02-29 01:02:03.456');
             create table copy (note varchar(300), id smallint, at datetime, twice int as (id * 2), tag varchar(9))",
        );
        let database = json!({"system": "mysql", "jdbcUrl": server.jdbc_url(), "username": mysql::USER, "password": mysql::PASSWORD});
        let about = |call, table| console.call(call, json!({"database": database, "table": table})).unwrap();
        assert_eq!(about("ListTables", "")["tables"], json!(["`copy`", "`order`"]));
        let described = about("DescribeTable", "`order`");
        assert_eq!(described["splitKey"], "`id`");
        assert_eq!(each(&described["columns"], "required"), json!([false, false, false, false, true]));
        assert_eq!(about("DescribeTable", "copy")["columns"][3]["generated"], true);
        let values = each(&about("PreviewRows", "`order`")["rows"][0]["values"], "text");
        assert_eq!(values, json!(["单".repeat(200), "1", "0x00FF", "5", "2024-02-29 01:02:03.456"]));

        let mappings = json!([
            {"target": "note", "source": "`note`"}, {"target": "id", "source": "id + 1"},
            {"target": "at", "source": "`at`"}, {"target": "tag", "source": "a'\\b", "constant": true},
            {"target": "id", "source": "missing"},
        ]);
        let request = json!({
            "source": database, "sourceTable": "`order`", "target": database, "targetTable": "copy", "mappings": mappings,
        });
        let pairs = &console.call("MatchColumns", request).unwrap()["pairs"];
        assert_eq!(
            each(pairs, "fit"),
            json!(["FIT_EXACT", "FIT_NARROWER", "FIT_ROUNDED", "FIT_EXACT", "FIT_IMPOSSIBLE"])
        );
        assert!(pairs[4]["problem"].as_str().unwrap().contains("missing"));

        let reader = server.reader("`order`", json!({"column": each(pairs, "source").as_array().unwrap()[..4]}));
        let job = job(reader, server.writer("copy", json!({"column": ["note", "id", "at", "tag"]})), json!({}));
        let checked = console.call("CheckJob", json!({"jobText": job.to_string()})).unwrap();
        assert_eq!(each(&checked["columns"], "fit"), json!(["FIT_EXACT", "FIT_NARROWER", "FIT_ROUNDED", "FIT_EXACT"]));
        console.cluster.run(&job).succeeded();
        assert_eq!(server.sql("select hex(tag) from copy"), "61275C62");
    }
}
