//! Orders out of MongoDB, into it, and between two collections, against pymongo.

use std::fs;

use drover_integration_tests::drover::plugin;
use drover_integration_tests::job;
use drover_integration_tests::process::{Scratch, output_of};
use drover_integration_tests::servers::mongodb::{Database, Mongo, pymongo};
use serde_json::{Value, json};

use crate::Bench;
use crate::race::{Race, measure};

const FIELDS: [(&str, &str); 6] = [
    ("_id", "long"),
    ("customer", "int"),
    ("status", "string"),
    ("note", "string"),
    ("amount", "double"),
    ("placed", "date"),
];
const SUMS: &str = "aggregate([{'$group': {'_id': 0, 'rows': {'$sum': 1}, 'customers': {'$sum': '$customer'},
    'notes': {'$sum': {'$strLenBytes': '$note'}}, 'last': {'$max': '$placed'}}}]).next()";

pub fn against_pymongo(bench: &Bench) {
    let (server, folder, rows) = (Mongo::start(&[]), Scratch::default(), bench.rows / 3);
    let database = server.database();
    database.python(&format!(
        "db.orders.insert_many({{'_id': Int64(n), 'customer': n * 7919 % 100003, 'status': ['new', 'paid', 'sent'][n % 3],
        'note': f'order {{n * 2654435761:x}} by mail', 'amount': n % 9973 / 4, 'placed': DatetimeMS(1700000000000 + n * 1000)}}
        for n in range({rows})).acknowledged"
    ));
    let peer = |task: &str, collection: &str, other: &str| {
        let mut command = pymongo("mongodb_peer.py");
        command.args([task, &database.url(), collection, other]);
        command
    };
    let column: Value = FIELDS.iter().map(|(name, kind)| json!({"name": name, "type": kind})).collect();
    let [file, exported] = ["orders.csv", "out"].map(|name| folder.join(name).display().to_string());
    output_of(&mut peer("export", "orders", &file));

    let empty_folder = || {
        let _ = fs::remove_dir_all(&exported);
        fs::create_dir(&exported).unwrap();
    };
    let count_lines = |tool: &str| {
        let lines =
            |entry: std::io::Result<fs::DirEntry>| fs::read_to_string(entry.unwrap().path()).unwrap().lines().count();
        assert_eq!(fs::read_dir(&exported).unwrap().map(lines).sum::<usize>() as u64, rows, "{tool}");
    };
    let files = json!({"path": exported, "fileName": "orders", "writeMode": "append", "fileFormat": "csv"});
    let export =
        |keys| job(database.reader("orders", keys), plugin("txtfilewriter", files.clone(), json!({})), json!({}));
    Race::new(bench, &format!("MongoDB to CSV, {rows} documents"), empty_folder, count_lines)
        .drover_run("drover run", export(json!({"column": column, "splitPk": "_id"})))
        .drover_run("drover run, finding the types", export(json!({"splitPk": "_id"})))
        .add("pymongo", || measure(&peer("export", "orders", &format!("{exported}/orders.csv"))))
        .run();

    let texts = plugin("txtfilereader", json!({"path": [file], "column": ["*"]}), json!({}));
    race_into(bench, &format!("CSV to MongoDB, {rows} documents"), &database)
        .drover_run("drover run", job(texts, database.writer("copied", json!({"column": column})), json!({})))
        .add("pymongo", || measure(&peer("import", "copied", &file)))
        .run();
    race_into(bench, &format!("MongoDB to MongoDB, {rows} documents"), &database)
        .drover_run(
            "drover run",
            job(database.reader("orders", json!({})), database.writer("copied", json!({})), json!({})),
        )
        .add("pymongo, undecoded", || measure(&peer("copy", "orders", "copied")))
        .run();
}

fn race_into<'a>(bench: &'a Bench, title: &str, database: &'a Database) -> Race<'a> {
    let expected = database.python(&format!("db.orders.{SUMS}"));
    let check = move |tool: &str| assert_eq!(database.python(&format!("db.copied.{SUMS}")), expected, "{tool}");
    Race::new(bench, title, || drop(database.python("db.copied.drop()")), check)
}
