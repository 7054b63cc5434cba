use drover_integration_tests::servers::mongodb::Database;
use drover_integration_tests::servers::postgres;
use serde_json::json;

use super::{columns, copy, numbers, reasons};

#[test]
fn datax_columns_give_each_field_its_type() {
    let source = postgres::Database::with(
        r#"create table t as select 'aaaaaaaaaaaaaaaaaaaaaaaa' id, 5::bigint small, '1|2' list, '{"a": [1e400, 0.5]}' inner_,
           timestamptz '2024-01-01 00:00:00.0006+08' at_, array[date '2024-01-02', null] days, 1.50 price"#,
    );
    let target = Database::with("None");
    let listed = json!([
        {"name": "_id", "type": "ObjectId"}, {"name": "small", "type": "int"},
        {"name": "list", "type": "Array", "splitter": "\\|", "itemtype": "long"}, {"name": "inner", "type": "json"},
        {"name": "at", "type": "date"}, "days", "price",
    ]);
    copy(source.reader("t", json!({})), target.writer("t", json!({"column": listed}))).succeeded();
    let expected = "canonical({'_id': ObjectId('a' * 24), 'small': 5, 'list': [Int64(1), Int64(2)],
        'inner': {'a': [Decimal128('1e400'), 0.5]}, 'at': datetime(2023, 12, 31, 16, 0, 0, 1000),
        'days': [datetime(2024, 1, 2), None], 'price': Decimal128('1.50')})";
    assert_eq!(target.python("canonical(db.t.find_one())"), target.python(expected));
}

#[test]
fn what_a_collection_cannot_hold_is_a_dirty_row_and_spares_the_others() {
    let source = postgres::Database::with(
        "create table t (_id int, at_ timestamptz, price numeric, note text, body json);
         insert into t values (1, null, null, null, null), (1, null, null, 'again', null),
           (2, '2024-01-01 00:00:00.000001', null, null, null), (3, 'infinity', null, null, null),
           (4, null, 1.00000000000000000000000000000000001, null, null), (5, null, null, repeat('x', 17000000), null),
           (6, null, null, 'forbidden', null), (7, null, null, null, '{\"a\": 1, \"a\": 2}'), (8, null, 'NaN', '', 'null')",
    );
    let target = Database::with("db.create_collection('t', validator={'note': {'$ne': 'forbidden'}})");
    let dirty = reasons(source.reader("t", json!({})), target.writer("t", json!({})));
    assert_eq!(target.python("sorted(db.t.distinct('_id'))"), json!([1, 8]));
    for phrase in ["duplicate key", "only milliseconds", "infinity", "34 digits", "16 MiB", "validation", "twice"] {
        assert!(dirty.iter().any(|reason| reason.contains(phrase)), "{phrase}: {dirty:?}");
    }
}

#[test]
fn an_upsert_replaces_by_its_key_and_never_by_null_or_an_operator() {
    let source = postgres::Database::with(
        r#"create table t (code json, note text);
           insert into t values ('1', 'new'), ('2', 'added'), (null, 'no key'), ('{"$gt": 0}', 'odd')"#,
    );
    let target =
        Database::with("db.t.insert_many([{'code': 1, 'old': True}, {'code': 3, 'note': 'kept'}, {'note': 'bare'}])");
    let writer = target.writer("t", json!({"writeMode": {"isReplace": "true", "replaceKey": "code"}}));
    for _ in 0..2 {
        assert!(reasons(source.reader("t", json!({})), writer.clone()).iter().any(|reason| reason.contains("NULL")));
        let found = target.python("list(db.t.find({'note': {'$ne': 'odd'}}, {'_id': False}).sort('note'))");
        let expected = json!([{"code": 2, "note": "added"}, {"note": "bare"}, {"code": 3, "note": "kept"}, {"code": 1, "note": "new"}]);
        assert_eq!(found, expected);
    }
}

#[test]
fn pre_sql_removes_what_it_names_once_for_all_channels() {
    let database = numbers(100);
    let reader = database.reader("numbers", json!({"column": columns(&[("n", "long")]), "splitFactor": 2}));
    for (pre_sql, left) in [
        (json!(r#"{"type": "remove", "json": "{old: {$gt: 1}}"}"#), 1),
        (json!({"type": "remove", "item": [{"name": "old", "condition": "$lt", "value": 2}]}), 2),
        (json!({"type": "drop"}), 0),
    ] {
        database.python("db.t.drop(), db.t.insert_many({'old': n} for n in [1, 2, 3])");
        copy(reader.clone(), database.writer("t", json!({"preSql": pre_sql}))).succeeded();
        assert_eq!(database.python("db.t.count_documents({})"), 100 + left, "{pre_sql}");
    }
}

#[test]
fn a_target_that_would_lose_rows_is_refused() {
    let database = numbers(1);
    database
        .python("db.create_collection('ring', capped=True, size=4096), db.create_collection('seen', viewOn='ring')");
    for (collection, keys, phrase) in [
        ("ring", json!({}), "capped"),
        ("seen", json!({}), "is a view"),
        ("t", json!({"column": ["a"]}), "the reader gives 3 columns"),
        ("t", json!({"writeMode": {"isReplace": true}}), "replaceKey"),
        ("t", json!({"writeMode": "replace (code)"}), "which is no column"),
        ("t", json!({"preSql": ["truncate table t"]}), "must be"),
        ("t", json!({"address": [format!("{}?w=0", database.url())]}), "w=0"),
    ] {
        copy(database.reader("numbers", json!({})), database.writer(collection, keys)).failed_with(&[phrase]);
    }
}
