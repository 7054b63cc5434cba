use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::mongodb::Database;
use drover_integration_tests::servers::postgres;
use drover_integration_tests::{Drover, job};
use serde_json::{Value, json};

use super::{EVERY_TYPE, columns, copy, numbers, reasons};

#[test]
fn splits_hold_every_document_once_whatever_the_types_of_the_ids() {
    let database = Database::with(
        "db.create_collection('mixed', collation={'locale': 'en', 'strength': 2})
        kinds = [int, lambda n: n + 0.5, lambda n: 'aB'[n % 2] + str(n), lambda n: ObjectId(), lambda n: {'part': n}]
        kinds += [lambda n: bytes([n]), lambda n: DatetimeMS(n)]
        ids = [kind(n) for kind in kinds for n in range(60)] + [MinKey(), None, float('nan'), True, MaxKey()]
        db.mixed.insert_many({'_id': id, 'n': n} for n, id in enumerate(ids))",
    );
    let run =
        copy(database.reader("mixed", json!({"splitFactor": 5})), database.writer("copied", json!({}))).succeeded();
    assert!(run.stderr.contains("10 ranges of _id") || run.stdout.contains("10 ranges of _id"), "{run:?}");
    assert_eq!(database.python("len(raw(db.copied)), raw(db.copied) == raw(db.mixed)"), json!([425, true]));

    let reader = database.reader("mixed", json!({"splitFactor": 3, "query": "{n: {$mod: [2, 0]}}"}));
    copy(reader, database.writer("even", json!({}))).succeeded();
    assert_eq!(database.python("sorted(one['n'] for one in db.even.find()) == list(range(0, 425, 2))"), true);
}

#[test]
fn documents_pass_between_collections_byte_for_byte() {
    let database = Database::with(EVERY_TYPE);
    // Undefined, a symbol and a pointer, which pymongo cannot write.
    database.python(
        r"body = b'\x10_id\0\1\0\0\0' + b'\x06u\0' + b'\x0es\0\2\0\0\0x\0' + b'\x0cp\0\2\0\0\0c\0' + bytes(12) + b'\0'
        db.every.insert_one(RawBSONDocument((len(body) + 4).to_bytes(4, 'little') + body))",
    );
    copy(database.reader("every", json!({})), database.writer("copied", json!({}))).succeeded();
    assert_eq!(database.python("raw(db.copied)"), database.python("raw(db.every)"));

    // Through JSON.
    let whole = database.reader("every", json!({"column": columns(&[("_id", "json"), ("*", "json")])}));
    copy(whole, database.writer("wrapped", json!({}))).succeeded();
    let unwrap = "list(db.wrapped.aggregate([{'$replaceWith': '$document'}, {'$out': 'unwrapped'}]))";
    assert_eq!(database.python(&format!("{unwrap}\nraw(db.unwrapped)")), database.python("raw(db.every)"));
}

#[test]
fn every_type_reaches_a_new_table_and_comes_back_unchanged() {
    let (source, target) = (Database::with(EVERY_TYPE), postgres::Database::with("select 1"));
    let writer = target.writer("every", json!({"createTable": true}));
    Drover::default().run(&job(source.reader("every", json!({})), writer, json!({"verify": true}))).succeeded();
    assert_eq!(
        target
            .sql(
                "select _id, int, long, double, nan, decimal, bool, text, date at time zone 'UTC', bytes, uuid, list,
             nested::json -> 'at', nested::json -> 'big' from every"
            )
            .replace(": ", ":")
            .replace(", ", ","),
        "65a1b2c3d4e5f60718293a4b|-7|4611686018427387905|0.1|NaN|1234567890123456789012345678.901230|t|数据 \"😀\"|\
         1969-12-31 23:59:59.999|\\x00ff|00010203-0405-0607-0809-0a0b0c0d0e0f|[1,2.0,\"three\",null,[]]|\
         {\"$date\":\"2024-02-29T01:02:03.04Z\"}|9007199254740993"
    );
    copy(target.reader("every", json!({})), source.writer("back", json!({}))).succeeded();
    let fields = |name: &str| source.python(&format!("canonical(db.{name}.find_one(projection={{'_id': False}}))"));
    assert_eq!(fields("back"), fields("every"));
}

#[test]
fn datax_columns_reach_into_documents_and_join_arrays() {
    let source = Database::with(
        "db.shop.insert_many([
        {'_id': 1, 'stock': 2**40, 'price': 3, 'tags': ['a', 'b'], 'seller': {'name': 'Li', 'rank': '7'}},
        {'_id': 2, 'tags': [], 'seller': None},
        {'_id': 3, 'stock': 1.5}, {'_id': 4, 'tags': ['a b']}, {'_id': 5, 'price': 2**53 + 1},
        {'_id': 6, 'seller': [{'name': 'Wu'}]}])",
    );
    let target = postgres::Database::with(
        "create table shop (id int, stock bigint, price float8, tags text, name text, rank int)",
    );
    let listed = json!([
        {"name": "_id", "type": "string"}, {"name": "stock", "type": "int"}, {"name": "price", "type": "Double"},
        {"name": "tags", "type": "Array", "splitter": " "}, {"name": "seller.name", "type": "document"},
        {"name": "seller.rank", "type": "document.long"},
    ]);
    let dirty = reasons(source.reader("shop", json!({"column": listed})), target.writer("shop", json!({})));
    assert_eq!(target.sql("select * from shop order by 1"), "1|1099511627776|3|a b|Li|7\n2|||||");
    assert_eq!(dirty.len(), 4, "{dirty:?}");
    for phrase in ["1.5", "holds the splitter", "9007199254740993", "below an array"] {
        assert!(dirty.iter().any(|reason| reason.contains(phrase)), "{phrase}: {dirty:?}");
    }
}

#[test]
fn filters_are_written_as_in_the_shell_or_in_sql() {
    let database = Database::with(
        "db.t.insert_many([{'_id': 1, 'at': datetime(2024, 1, 1), 'name': 'ann', 'ref': ObjectId('a' * 24)},
        {'_id': 2, 'at': datetime(2024, 6, 1), 'name': \"o'b -- c\"}, {'_id': 3, 'name': None}])",
    );
    let by_sql = |filter: &str| {
        let connection = json!([{"jdbcUrl": [database.url()], "table": ["t"]}]);
        plugin("mongodbreader", json!({"connection": connection, "column": ["_id"], "where": filter}), json!({}))
    };
    let by_query = |query: Value| database.reader("t", json!({"query": query}));
    for (reader, ids) in [
        (by_query(json!("{'at': {'$gte': ISODate('2024-03-01T08:00:00.000+0800')}}")), json!([2])),
        (by_query(json!({"at": {"$lt": {"$date": "2024-03-01T00:00:00Z"}}})), json!([1])),
        (by_query(json!("{name: /^A/i, _id: NumberLong(1), ref: ObjectId('aaaaaaaaaaaaaaaaaaaaaaaa')}")), json!([1])),
        (by_sql("at > '2024-03-01' or ref = 'aaaaaaaaaaaaaaaaaaaaaaaa'"), json!([1, 2])),
        (by_sql("not (name = 'ann')"), json!([2])),
        (by_sql("name is null or name in ('x', 'o''b -- c') and _id between 2 and 5"), json!([2, 3])),
        (by_sql(r#"{"at": {"$exists": false}}"#), json!([3])),
    ] {
        copy(reader.clone(), database.writer("found", json!({"preSql": {"type": "drop"}}))).succeeded();
        assert_eq!(database.python("sorted(db.found.distinct('_id'))"), ids, "{reader}");
    }
    copy(by_sql("name like 'a%'"), database.writer("found", json!({}))).failed_with(&["like", "a comparison"]);
}

#[test]
fn mistakes_are_named_before_the_target_is_touched() {
    let database = numbers(3);
    database.python("db.kept.insert_one({})");
    for (collection, keys, phrase) in [
        ("absent", json!({}), "there is no collection"),
        ("numbers", json!({"query": "{n: "}), "the text ends where a value is expected"),
        ("numbers", json!({"query": "{n: {$near_to: 1}}"}), "unknown operator"),
        ("numbers", json!({"query": "[".repeat(5000)}), "levels deep"),
        ("numbers", json!({"column": ["nn"]}), "no document has the field nn"),
        ("numbers", json!({"snapshot": true, "query": "{n: 1, n: 2}"}), "stands twice"),
        ("kept", json!({}), "the source is the target"),
    ] {
        let writer = database.writer("kept", json!({"preSql": {"type": "drop"}}));
        copy(database.reader(collection, keys), writer).failed_with(&[phrase]);
    }
    assert_eq!(database.python("db.kept.count_documents({})"), 1);
}
