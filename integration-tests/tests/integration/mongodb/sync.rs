use drover_common::job::Findings;
use drover_connector_api::Context;
use drover_integration_tests::servers::mongodb::Database;
use drover_integration_tests::servers::postgres;
use drover_integration_tests::{Drover, Finished, job};
use serde_json::json;

use super::{EVERY_TYPE, numbers};

fn copy(user: &Drover, source: &str, target: &str, flags: &str) -> Finished {
    user.call(&["copy", source, target, "--json"].into_iter().chain(flags.split(' ')).collect::<Vec<_>>())
}

#[test]
fn every_field_gets_a_column_however_rare_it_is() {
    let (source, target, user) = (numbers(3000), postgres::Database::with("select 1"), Drover::default());
    source.python(
        "db.numbers.update_one({'n': 1500}, {'$set': {'rare': {'a': 1}, 'filler': 7}})
        db['odd-ids'].insert_many([{'_id': 1}, {'_id': 'one'}, {'_id': None}]), db.create_collection('empty')",
    );
    copy(&user, &source.url(), &target.url(), "--table * --verify").succeeded();
    let rare =
        "select count(*), max(rare::json ->> 'a'), min(filler::text collate \"C\") < max(filler::text) from numbers";
    assert_eq!(target.sql(rare), "3000|1|t");
    assert_eq!(target.sql(r#"select _id from "odd-ids" order by length(_id)"#), "1\none\nnull");

    source.python("db.numbers.update_one({'n': 7}, {'$set': {'later': 0.5}}), db.numbers.delete_one({'n': 8})");
    for (mode, rows) in [("upsert", 3000), ("mirror", 2999), ("overwrite", 2999)] {
        copy(&user, &source.url(), &target.url(), &format!("--table numbers --mode {mode}")).succeeded();
        assert_eq!(target.sql("select count(*), sum(later) from numbers"), format!("{rows}|0.5"), "{mode}");
    }
    target.sql("update numbers set n = -1 where n = 9");
    std::fs::write(
        user.home.join("sync.yaml"),
        format!("source: {}\ntarget: {}\ntables: [numbers]", source.url(), target.url()),
    )
    .unwrap();
    assert_ne!(user.call(&["verify", "sync.yaml"]).code, Some(0));
}

#[test]
fn a_late_value_of_another_type_changes_no_other_row() {
    let source = Database::with("db.t.insert_many([{'_id': 'a', 'zip': '01234'}, {'_id': '6', 'zip': 'x'}])");
    let (target, user) = (postgres::Database::with("select 1"), Drover::default());
    let run = || copy(&user, &source.url(), &target.url(), "--table t --mode upsert");
    run().succeeded();
    source.python("db.t.insert_one({'_id': 5, 'zip': 99999})");
    run().succeeded();
    assert_eq!(target.sql("select * from t order by 1"), "5|99999\n6|x\na|01234");
    source.python("db.t.insert_one({'_id': 6})");
    run().failed_with(&["has the same text"]);
}

#[test]
fn a_field_that_has_left_its_last_document_leaves_no_stale_value() {
    let source = Database::with("db.t.insert_many([{'_id': 1, 'v': 1, 'gone': 'x'}, {'_id': 2, 'v': 2}])");
    let (target, user) = (postgres::Database::with("select 1"), Drover::default());
    let run = |flags: &str| copy(&user, &source.url(), &target.url(), &format!("--table t --mode {flags}"));
    run("upsert").succeeded();
    source.python("db.t.update_many({}, {'$unset': {'gone': 1}})");
    for mode in ["upsert", "mirror"] {
        run(mode).failed_with(&["t.gone has values"]);
    }
    run("upsert --exclude gone").succeeded();
    target.sql("update t set gone = null");
    run("mirror").succeeded();

    // A query keeps the column, whatever the documents have.
    target.sql("update t set gone = 'x'");
    let query = "SELECT _id, v, CAST(gone AS string) FROM t";
    user.call(&["copy", &source.url(), &target.url(), "--query", query, "--to", "t", "--mode", "upsert"]).succeeded();
    assert_eq!(target.sql("select count(*), count(gone) from t"), "2|0");
}

#[test]
fn documents_that_pass_as_columns_keep_values_of_any_type() {
    let source =
        Database::with("db.t.insert_one({'_id': 1, 'hook': {'n': {'$numberInt': '5'}, 'at': {'$date': 'x'}}})");
    let (target, user) = (Database::with("None"), Drover::default());
    let run = || copy(&user, &source.url(), &target.url(), "--table t --mode incremental --column _id");
    run().succeeded();
    assert_eq!(target.python("raw(db.t)"), source.python("raw(db.t)"));
    source.python("db.t.insert_one({'_id': 2, 'hook': 7})");
    run().succeeded();
    assert_eq!(target.python("raw(db.t)"), source.python("raw(db.t)"));
}

/// Some lack fields, and each field's values have types that no one column has.
const UNEVEN: &str = "db.t.insert_many([
    {'_id': 1, 'v': 1, 'n': 1, 'secret': 'hidden', 'any': 'five', 'in': {'small': Int64(5)}},
    {'_id': 2, 'v': 1, 'n': 2.5, 'secret': None, 'any': 5, 'in': None},
    {'_id': 3, 'v': 1, 'n': Int64(3)}])";

#[test]
fn absent_fields_and_types_survive_masks_and_incremental_runs() {
    let (source, target, user) = (Database::with(UNEVEN), Database::with("None"), Drover::default());
    let (from, to) = (source.url(), target.url());
    for change in ["None", "db.t.insert_one({'_id': 4, 'v': 1, 'any': [Int64(1)]})"] {
        source.python(change);
        copy(&user, &from, &to, "--table t --mode incremental --column v").succeeded();
        assert_eq!(target.python("raw(db.t)"), source.python("raw(db.t)"));
    }
    let query = r#"SELECT _id, v, n, secret, "any", "in" FROM t"#;
    user.call(&["copy", &from, &to, "--query", query, "--where", "v > 0", "--to", "queried"]).succeeded();
    assert_eq!(target.python("raw(db.queried)"), source.python("raw(db.t)"));
    copy(&user, &from, &to, "--table t --to masked --mask secret=null").succeeded();
    let flags = "--table t --to both --mask secret=null --mode incremental --column v";
    copy(&user, &from, &to, flags).succeeded();
    source.python("db.t.update_one({'_id': 1}, {'$set': {'secret': None}})");
    for name in ["masked", "both"] {
        assert_eq!(target.python(&format!("raw(db.{name})")), source.python("raw(db.t)"), "{name}");
    }
}

#[test]
fn a_transformer_changes_only_its_own_field_and_no_dirty_row_shows_a_masked_value() {
    let (source, target, user) = (Database::with(UNEVEN), Database::with("None"), Drover::default());
    let mut edit = job(source.reader("t", json!({})), target.writer("t", json!({})), json!({}));
    edit["job"]["content"][0]["transformer"] =
        json!([{"name": "dx_substr", "parameter": {"columnIndex": 4, "paras": ["0", "1"]}}]);
    user.run(&edit).succeeded();
    source.python("[db.t.update_one({'_id': id}, {'$set': {'any': text}}) for id, text in [(1, 'f'), (2, '5')]]");
    assert_eq!(target.python("raw(db.t)"), source.python("raw(db.t)"));

    source.python("db.t.update_one({'_id': 1}, {'$set': {'in': {'word': 'hidden'}}})");
    let repeated =
        copy(&user, &source.url(), &target.url(), "--table t --mode append --mask in=null --mask secret=null");
    let shown = format!("{:?}", repeated.failed_with(&["duplicate key"]));
    assert!(!shown.contains("hidden"), "{shown}");
}

#[test]
fn an_incremental_run_takes_only_new_and_changed_documents() {
    let source =
        Database::with("db.t.insert_many({'_id': n, 'at': DatetimeMS(n * 1000), 'v': 0} for n in range(5000))");
    let (target, user) = (postgres::Database::with("select 1"), Drover::default());
    let run = || copy(&user, &source.url(), &target.url(), "--table t --mode incremental --column at").succeeded();
    assert_eq!(run().count("rowsWritten"), 5000);
    assert_eq!(run().count("rowsWritten"), 0);
    // One is changed, one is dated far below the watermark, and one has no date.
    source.python(
        "db.t.update_one({'_id': 3}, {'$set': {'at': datetime(2024, 1, 1), 'v': 1}})
        db.t.insert_many([{'_id': 5000, 'at': DatetimeMS(5), 'v': 10}, {'_id': 5001, 'v': 100}])",
    );
    assert_eq!(run().count("rowsWritten"), 3);
    assert_eq!(target.sql("select count(*), sum(v) from t"), "5002|111");
}

#[test]
fn tables_become_collections_in_each_mode() {
    let source = postgres::Database::with(
        "create table a (id int primary key, note text, secret text); create table b as select 1 as _id;
         insert into a select n, 'first', 's' from generate_series(1, 10) n",
    );
    let (target, user) = (Database::with("None"), Drover::default());
    let run = |flags: &str| copy(&user, &source.url(), &target.url(), flags);
    let state = || target.python("db.a.count_documents({}), db.a.distinct('note'), db.a.distinct('secret')");
    run("--table * --exclude secret").succeeded();
    assert_eq!((state(), target.python("list(db.b.find())")), (json!([10, ["first"], []]), json!([{"_id": 1}])));
    run("--table a").failed_with(&["already has documents"]);
    run("--table a --mode upsert --exclude id").failed_with(&["matched by _id", "--key"]);
    run("--table a --mode mirror").failed_with(&["collections take the modes"]);

    target.python("db.a.create_index('id', unique=True)");
    source.sql("update a set note = 'second'");
    run("--table a --mode upsert --mask secret=null").succeeded();
    assert_eq!(state(), json!([10, ["second"], [null]]));
    run("--table a --mode overwrite --where id<3").failed_with(&["allowShrink"]);
    assert_eq!(state()[0], 10);
    run("--table a --mode overwrite --where id<9").succeeded();
    assert_eq!(state(), json!([8, ["second"], ["s"]]));
    assert_eq!(
        target.python("sorted(db.list_collection_names()), len(db.a.index_information())"),
        json!([["a", "b"], 2])
    );
    for written in [10, 0] {
        assert_eq!(run("--table a --mode incremental --column id --key id").succeeded().count("rowsWritten"), written);
    }
    assert_eq!(state()[0], 10);
    target.python("db.a.drop()");
    run("--table a --mode incremental --column id --key id").succeeded();
    assert_eq!(state()[0], 10);
}

#[test]
fn collections_are_copied_as_they_are_and_a_killed_copy_resumes() {
    let (source, target, user) = (Database::with(EVERY_TYPE), Database::with("None"), Drover::default());
    source.python("db.every.insert_one({'secret': 1, 'a.b': 2, 'int': 'x'}), db.other.insert_one({'k': 1})");
    let (from, to) = (source.url(), target.url());
    let mut command = user.command(&["copy", &from, &to, "--table", "*", "--exclude", "secret"]);
    assert_eq!(command.env("DROVER_FAILPOINT", "after-commit=kill").output().unwrap().status.code(), None);
    copy(&user, &from, &to, "--table * --exclude secret --resume").succeeded();
    source.python("db.every.update_many({}, {'$unset': {'secret': 1}})");
    assert_eq!(target.python("raw(db.every), raw(db.other)"), source.python("raw(db.every), raw(db.other)"));
    copy(&user, &from, &from, "--table other --mode overwrite").failed_with(&["the source is the target"]);
}

#[test]
fn json_lines_keep_their_types_both_ways() {
    let (database, user) = (Database::with("None"), Drover::default());
    let line = json!({"_id": 1, "price": 2.5, "ok": true, "name": "x", "tags": ["a", {"b": 1}]});
    std::fs::write(user.home.join("rows.jsonl"), format!("{line}\n")).unwrap();
    copy(&user, "rows.jsonl", &database.url(), "--to t").succeeded();
    assert_eq!(
        database.python("canonical(db.t.find_one({'_id': 1, 'price': 2.5}, {'_id': 0, 'price': 0}))")["ok"],
        true
    );
    copy(&user, &database.url(), "back.jsonl", "--table t").succeeded();
    let back = std::fs::read_to_string(user.home.join("back.jsonl")).unwrap();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&back).unwrap(), line);
}

#[tokio::test]
async fn the_wizard_lists_collections_fields_and_rows() {
    let database =
        Database::with("db['a b'].insert_many([{'_id': 1, 'in': {'x': 2.5}}, {'_id': 2, 'note': 'y' * 300}])");
    let (keys, findings) = (json!({"jdbcUrl": database.url()}), Findings::default());
    let browsing = drover_connectors::ALL.of_url(&database.url()).unwrap().browser.unwrap();
    let opening = (browsing.open)(&findings.params("", keys.as_object().unwrap()), &Context::default());
    let mut browser = opening.unwrap().await.unwrap();
    let table = browser.tables().await.unwrap().remove(0);
    let columns = browser.columns(&table).await.unwrap();
    assert_eq!(
        columns.iter().map(|column| column.sql.as_str()).collect::<Vec<_>>(),
        [r#""_id""#, r#""in""#, r#""note""#]
    );
    assert!(browser.expression(&table, r#""in".x"#).await.unwrap().data_type().is_floating());
    let rows = browser.sample(&table, &columns, "_id > 1").await.unwrap();
    assert_eq!(rows, [[Some("2".to_owned()), None, Some("y".repeat(200))]]);
}
