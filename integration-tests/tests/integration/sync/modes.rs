//! Which tables a sync file takes, and what each mode leaves in their targets.

use drover_integration_tests::servers::gaussdb;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::oracle::Oracle;
use drover_integration_tests::servers::postgres::{Database, Postgres, Release};

use super::{Sync, mysql_url, written};

/// In SQL that all systems take.
const SHOP: &str = "create table ref_a (id int primary key, name varchar(10)); create table ref_b (n int);
    create table orders (id int primary key, version int not null, total decimal(8,2));
    create table stock (sku varchar(8) primary key, units int); create table log (line varchar(20));
    create table users (id int primary key, name varchar(20), password_hash varchar(20), deleted int);
    insert into ref_a values (1, 'one'), (2, null); insert into ref_b values (7), (7);
    insert into orders values (1, 1, 1.50), (2, 2, 2.50), (5, 3, 0); insert into stock values ('a', 1), ('b', 2), ('c', 3);
    insert into log values ('x'); insert into users values (1, 'ann', 'secret', 0), (2, 'bob', 'secret', 1)";
const NEXT_DAY: &str =
    "update ref_a set name = 'two' where id = 2; update orders set total = 9, version = 4 where id = 1;
    insert into orders values (3, 5, 3); delete from orders where id = 5; delete from stock where sku = 'a';
    update stock set units = 0 where sku = 'b'; update users set name = 'anna' where id = 1";
const NIGHTLY: &str = "defaults: {mode: overwrite}
tables:
  \"ref_*\":
  orders: {mode: incremental, column: version, deletes: true}
  stock: {mode: mirror}
  log:
  users: {mode: upsert, to: dim_users, where: \"deleted = 0\", exclude: [password_hash]}
";

fn two_nights(sync: &Sync, source: impl Fn(&str) -> String, target: impl Fn(&str) -> String) {
    sync.call("check", NIGHTLY, &[]).succeeded();
    let first = sync.call("run", NIGHTLY, &["--json", "--verify"]).succeeded();
    assert_eq!(["ref_a", "orders", "stock", "dim_users"].map(|table| written(&first, table)), [2, 3, 3, 1]);
    assert!(first.stderr.contains("users -> dim_users"), "{}", first.stderr);
    source(NEXT_DAY);
    sync.call("verify", NIGHTLY, &[]).failed_with(&["changed"]);
    let second = sync.run(NIGHTLY).succeeded();
    assert_eq!(written(&second, "orders"), 2);
    for table in ["ref_a", "ref_b", "orders", "stock"] {
        let rows = format!("select * from {table} order by 1");
        assert_eq!(target(&rows), source(&rows), "{table}");
    }
    assert_eq!([target("select * from dim_users"), target("select * from log")], ["1|anna|0", "x"]);
}

#[test]
fn each_table_has_its_own_mode_between_postgres_accounts_of_few_rights() {
    for release in [Release::V11, Release::V18] {
        let server = Postgres::shared_of(release);
        let (source, target) = (server.database(), server.owned_database());
        source.sql(SHOP);
        two_nights(
            &Sync::between(&source.select_only().url(), &target.url()),
            |sql| source.sql(sql),
            |sql| target.sql(sql),
        );
    }
}

#[test]
fn each_table_has_its_own_mode_from_mysql_and_into_it() {
    let (source, target) = (Flavor::Mysql57.with(SHOP), Postgres::shared().database());
    let sync = Sync::between(&mysql_url(&source.read_only()), &target.url());
    two_nights(&sync, |sql| source.sql(sql), |sql| target.sql(sql));
    let (source, target) = (Database::with(SHOP), Flavor::Mysql96.shared().database());
    two_nights(&Sync::between(&source.url(), &mysql_url(&target)), |sql| source.sql(sql), |sql| target.sql(sql));
}

#[test]
fn each_table_has_its_own_mode_in_gaussdb() {
    let [source, target] = [SHOP, ""].map(|setup| gaussdb::Database::with(gaussdb::Mode::Pg, gaussdb::PLAIN, setup));
    let sync = Sync::between(&source.url(), &target.url());
    two_nights(&sync, |sql| source.sql(sql), |sql| target.sql(sql));
    source.sql(
        "alter table stock add note text default 'new', alter units type bigint; update stock set units = 5000000000",
    );
    target.sql("create table numbered (id serial, line varchar(20))");
    sync.run("tables: {stock: {mode: mirror}, numbered: {query: select 41 as id}}").succeeded();
    assert_eq!(target.sql("select min(units), min(note), nextval('numbered_id_seq') from stock"), "5000000000|new|42");
}

#[test]
fn oracles_tables_are_read_at_one_scn() {
    let (oracle, target) = (Oracle::emulator(), Postgres::shared().database());
    for table in ["synced_a", "synced_b"] {
        oracle.create(table, "id NUMBER(9) PRIMARY KEY, amount NUMBER(8,2), secret NUMBER(9)");
        oracle.sql(&format!("INSERT INTO {table} VALUES (1, 2.5, 3)"));
    }
    let job = "tables: {'SYNCED_*': {exclude: secret}, synced_b: {to: b, mode: upsert, key: id}}";
    Sync::between(&oracle.url(), &target.url()).run(job).succeeded();
    assert_eq!(target.sql("select * from \"SYNCED_A\", b"), "1|2.50|1|2.50");
    let statements = oracle.statements();
    let reads: Vec<_> = statements.iter().filter(|sql| sql.contains("SYNCED_") && sql.contains("AS OF SCN")).collect();
    assert!(
        ["SYNCED_A", "SYNCED_B"].iter().all(|table| reads.iter().any(|sql| sql.contains(table))),
        "{statements:#?}"
    );
}

#[test]
fn without_a_mode_a_table_with_rows_is_refused_before_any_other_is_made() {
    let (source, target) =
        (Database::with(SHOP), Database::with("create table log (line text); insert into log values ('old')"));
    Sync::between(&source.url(), &target.url())
        .run("tables: [stock, log]")
        .failed_with(&["already has rows in log", "mode"]);
    assert_eq!(target.sql("select to_regclass('stock'), line from log"), "|old");
}

#[test]
fn a_pattern_takes_whole_tables_of_the_schemas_that_it_names() {
    let source = Database::with(
        "create table events (id int, day int) partition by range (day); create table events_1 partition of events default;
         insert into events values (1, 1); create view recent as select * from events; create table secrets (a int);
         create table \"Odd \"\"name\" (\"A b\" int); insert into \"Odd \"\"name\" values (4);
         create schema sales; create table sales.leads (id int); insert into sales.leads values (2); create schema hr;
         create table hr.pay (id int)",
    );
    let target = Postgres::shared().database();
    let tables =
        "tables: {'*': , 'sales.*': , secrets: {skip: true}, recent: {to: raw.v_*}, total: {query: select 3 as n;}}";
    Sync::between(&source.url(), &target.url()).call("run", tables, &["--verify"]).succeeded();
    let made = "select string_agg(schemaname || '.' || tablename, ',' order by schemaname, tablename) from pg_tables \
        where schemaname !~ '^(pg_|info)'";
    assert_eq!(target.sql(made), "public.Odd \"name,public.events,public.total,raw.v_recent,sales.leads");
    assert_eq!(target.sql("select * from events, raw.v_recent, sales.leads, total, \"Odd \"\"name\""), "1|1|1|1|2|3|4");
}

#[test]
fn names_that_are_mistakes_are_refused() {
    let (source, target) = (Database::with(SHOP), Postgres::shared().database());
    let sync = Sync::between(&source.url(), &target.url());
    for (tables, problem) in [
        ("{odrers: }", "tables.odrers (line 3, column 10): the source has no table odrers"),
        ("['x*']", "matches no table"),
        ("{'ref_*': {to: refs}}", "would both go to refs"),
        ("{users: {exclude: [pasword_hash]}}", "exclude names pasword_hash"),
        ("{users: {where: nope = 1}}", "nope"),
        ("{log: {mode: upsert}}", "needs a key"),
        ("{orders: {mode: incremental}}", "needs a column"),
    ] {
        sync.run(&format!("tables: {tables}")).failed_with(&[problem]);
    }
    assert_eq!(target.sql("select count(*) from pg_tables where schemaname = 'public'"), "0");
    let same = Sync::between(&source.url(), &source.url().replace("127.0.0.1", "localhost"));
    same.run("tables: {stock: {mode: overwrite}}").failed_with(&["the source is the target"]);
    same.run("tables: {stock: {to: stock_copy}}").succeeded();
}

#[test]
fn parents_are_written_before_their_children_and_sequences_pass_the_rows() {
    let schema =
        "create table z (id serial primary key); create table a (id int generated by default as identity primary key,
        z int references z)";
    let source = Database::with(&format!("{schema}; insert into z values (40); insert into a values (7, 40)"));
    let target = Database::with(schema);
    let sync = Sync::between(&source.url(), &target.url());
    sync.run("tables: {a: {mode: upsert}, z: {mode: overwrite}}").failed_with(&["a has a foreign key to z"]);
    sync.run("tables: ['*']").succeeded();
    assert_eq!(target.sql("select nextval('z_id_seq'), nextval('a_id_seq'), * from a"), "41|8|7|40");
}

#[test]
fn a_table_without_a_key_is_followed_once_and_never_doubled() {
    let source = Database::with("create table log (n int, line text); insert into log values (1, 'a'), (2, 'b')");
    let target = Postgres::shared().database();
    let (sync, tables) = (Sync::between(&source.url(), &target.url()), "tables: {log: {mode: incremental, column: n}}");
    sync.run(tables).succeeded();
    source.sql("insert into log values (3, 'c')");
    assert_eq!(written(&sync.run(tables).succeeded(), "log"), 1);
    assert!(sync.user.call(&["watermark", "show", "sync.yaml"]).succeeded().stdout.contains("is at 3"));
    Sync::between(&source.url(), &target.url()).run(tables).failed_with(&["no watermark accounts for"]);
    target.sql("drop table log");
    sync.run(tables).succeeded();
    assert_eq!(target.checksum("log"), source.checksum("log"));
}

#[test]
fn many_small_tables_share_their_tasks_and_a_large_one_is_split() {
    let small = (0..60).map(|n| format!("create table t{n} as select {n} as n;")).collect::<String>();
    let source = Database::with(&format!(
        "{small} create table large as select n, repeat('x', 1000) as pad from generate_series(1, 12000) n; analyze"
    ));
    let target = Postgres::shared().database();
    let run =
        Sync::between(&source.url(), &target.url()).run("tables: {'*': , large: {where: n <= 11000}}").succeeded();
    assert!((5..20).contains(&run.report()["splits"]["total"].as_u64().unwrap()), "{}", run.stderr);
    assert_eq!((written(&run, "t59"), written(&run, "large")), (1, 11_000));
    assert_eq!(target.sql("select count(distinct n), (select n from t59) from large where n <= 11000"), "11000|59");
}
