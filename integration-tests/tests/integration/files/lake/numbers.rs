//! Numbers of no declared size, on their way into typed files.

use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::super::place::Place;
use super::super::writer;
use super::python;

#[test]
fn a_bare_numeric_is_a_decimal_in_every_file_if_all_values_fit_one_and_else_text() {
    let database = Database::with(
        "create table t as select g id, g::numeric fine, g::numeric odd, g::numeric long, null::numeric empty from generate_series(1, 300) g;
         update t set fine = -0.00125, odd = 'NaN', long = 1e38 where id = 300;
         alter table t add primary key (id); analyze t",
    );
    let drover = Drover::default();
    let (place, reader) =
        (Place::local(&drover.home), database.reader("t", json!({"splitPk": "id", "splitFactor": 2})));
    let mut copy = job(reader, writer("parquetwriter", json!({})), json!({"verify": true}));
    let run = drover.run(&copy).succeeded();
    assert!(run.stderr.contains("column odd is written as text"), "{}", run.stderr);
    let read = place.by_pyarrow("parquet");
    assert!(place.visible().len() > 1);
    assert_eq!(
        read["types"],
        json!(["id int32", "fine decimal128(38, 5)", "odd string", "long string", "empty decimal128(38, 0)"])
    );
    assert_eq!(read["rows"][299], json!(["300", "-0.00125", "NaN", format!("1{}", "0".repeat(38)), null]));

    database.sql("delete from t where id > 1");
    copy["job"]["content"][0]["writer"]["parameter"]["writeMode"] = "append".into();
    copy["job"]["setting"]["verify"] = false.into();
    drover.run(&copy).succeeded();
    assert_eq!(
        python(&drover, "print(len({parquet.read_schema(file) for file in pathlib.Path('out').iterdir()}))"),
        "1"
    );
}

#[test]
fn sums_and_averages_keep_every_digit_as_decimals() {
    let (database, drover) = (Database::with("select"), Drover::default());
    let query = "select sum(g::bigint), avg(g) from (values (0), (0), (1)) t(g)";
    let reader = database.reader("", json!({"connection": [{"jdbcUrl": [database.jdbc_url()], "querySql": [query]}]}));
    drover.run(&job(reader, plugin("filewriter", json!({"path": "sums.parquet"}), json!({})), json!({}))).succeeded();
    let row = python(&drover, "print(*map(repr, parquet.read_table('sums.parquet').to_pylist()[0].values()))");
    assert_eq!(row, "Decimal('1') Decimal('0.33333333333333333333')");
}
