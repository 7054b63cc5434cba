//! One Parquet file into DolphinDB's wire format, against the makers' Python client. The server only counts rows.

use drover_integration_tests::job;
use drover_integration_tests::process::Scratch;
use drover_integration_tests::servers::dolphindb::DolphinTable;
use serde_json::json;

use crate::Bench;
use crate::race::{Race, measure};

/// No decimal: pandas holds those as Python objects, which would make it no contest.
const COLUMNS: &str = "id INT, a_bigint LONG, a_boolean BOOL, a_char SYMBOL, a_date DATE, a_double DOUBLE, \
    a_real FLOAT, a_smallint SHORT, a_text STRING, a_timestamp NANOTIMESTAMP";

pub fn against_the_makers_client(bench: &Bench) {
    let (folder, one_channel) = (Scratch::default(), json!({"speed": {"channel": 1}}));
    let names: Vec<&str> = COLUMNS.split(',').filter_map(|column| column.split_whitespace().next()).collect();
    let source = bench.pref_test();
    let query = format!("select {} from pref_test", names.join(", "));
    let reader =
        source.reader("pref_test", json!({"connection": [{"jdbcUrl": [source.jdbc_url()], "querySql": [query]}]}));
    let writer =
        json!({"name": "parquetwriter", "parameter": {"path": &*folder, "fileName": "rows", "writeMode": "append"}});
    bench.drover.run(&job(reader, writer, one_channel.clone())).succeeded();
    let mut files = std::fs::read_dir(&*folder).unwrap().map(|entry| entry.unwrap().path());
    let file = files.find(|file| file.file_name().unwrap().to_string_lossy().starts_with("rows")).unwrap();

    let table = DolphinTable::on_stand_in(COLUMNS);
    table.state().discard = true;
    let reset = || table.state().tables.values_mut().for_each(|frame| frame.length = 0);
    let check = |name: &str| {
        assert_eq!(table.state().tables[&table.expression()].length as u64, bench.rows, "{name} lost rows")
    };
    let reader = json!({"name": "parquetreader", "parameter": {"path": [file], "column": ["*"]}});
    Race::new(bench, &format!("Parquet to a DolphinDB stand-in, {} rows, one connection", bench.rows), reset, check)
        .drover_run("drover run", job(reader, table.writer(json!({})), one_channel))
        .add("pyarrow and DolphinDB's Python client", || measure(table.makers_client("load").arg(&file)))
        .run();
}
