//! From PostgreSQL to MySQL and MariaDB, and back.

use drover_integration_tests::Drover;
use drover_integration_tests::process::{Daemon, Signal, wait_for};
use drover_integration_tests::servers::mysql::{self, Flavor, Mysql};
use drover_integration_tests::servers::postgres::{Database, Postgres, Release};

use super::faults::kill_and_resume;
use super::mysql::url;
use super::{AWKWARD, command, migrate};

const SHOP: &str = include_str!("shop.sql");

fn tables(target: &mysql::Database) -> String {
    let mut names: Vec<String> = target.sql("show tables").lines().map(str::to_owned).collect();
    names.sort();
    names.join(" ")
}

fn types(target: &mysql::Database, table: &str) -> String {
    target.sql(&format!(
        "select group_concat(data_type order by ordinal_position separator ' ') from information_schema.columns \
         where table_schema = database() and table_name = '{table}'"
    ))
}

#[track_caller]
fn assert_named(report: &str, all: &[&str]) {
    all.iter().for_each(|text| assert!(report.contains(text), "{text} is not in {report}"));
}

fn shop_arrives(release: Release, flavor: Flavor) {
    let (source, target) = (Postgres::shared_of(release).database(), flavor.shared().database());
    source.sql(SHOP);
    let (from, to) = (source.select_only().url(), url(&target));
    let run = migrate(&from, &to, &["--verify"]).succeeded();
    let lost = ["views: recent", "function stamp()", "trigger stamped", "sequences: tickets", "customers.only_big"];
    assert_named(&run.stderr, &lost);
    assert_named(&run.stderr, &["copied as text: odd.day", "DEFERRABLE: orders.buyer"]);
    assert_eq!(tables(&target), "audit_log customers events heir odd orders parent tags usual");

    assert_eq!(
        types(&target, "usual"),
        "int date datetime datetime time float double decimal decimal decimal tinyint char longblob"
    );
    assert_eq!(
        target.sql("select day, at, instant, clock, single + 0e0, twice, free, fixed, cash, flag, uuid, hex(bytes) from usual order by id"),
        "0001-01-01|0001-01-01 00:00:00.000000|0001-01-01 00:00:00.000|00:00:00.000000|0.5|5e-324|-0.001|-999.99|-1.50|0|\
         00000000-0000-0000-0000-000000000000|\n\
         9999-12-31|9999-12-31 23:59:59.999999|2024-11-03 06:30:00.123|23:59:59.999999|3.4028234663852886e38|\
         1.7976931348623157e308|12345678901234567890123456789012345678901234567890.500|0.10|92233720368547758.07|1|\
         a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|00FF5C"
    );
    let odd =
        "select day, at, clock, single, twice, fixed, long_one, doc, written, list, span, address from odd order by id";
    assert_eq!(target.sql(odd).replace("NULL", "").replace(r"\\", r"\"), source.sql(odd).replace("NULL", ""));
    assert_eq!(target.sql("select instant from odd order by id"), "-infinity\n2024-01-01 00:00:00.5");
    assert_eq!(target.sql("select json_extract(doc, '$.a[0]'), name from customers where id = 1"), "1.10|名字 😀");
    assert_eq!(
        target.sql("select count(*) from events; select count(*) from parent; select * from heir"),
        "20\n2\n2|x"
    );

    let new_row = "insert into customers (name) values ('new'); \
        select id, mood, vip, credit, rank_, hex(motto), code, made > '2020-01-01' from customers where name = 'new'";
    assert_eq!(target.sql(new_row), "50|it's ok|1|0.125|2|697427735CF09F9880|ab  |1");
    if flavor != Flavor::Mysql57 {
        let newer = "select hex(note), hex(photo), doc, born > '2020-01-01', \
            abs(timestampdiff(minute, seen, utc_timestamp())) < 9 from customers where name = 'new'";
        assert_eq!(target.sql(newer), "697427735CF09F9880|00FF|{}|1|1");
        assert_eq!(target.sql("select count(*) from tags where name = 'a'"), "1");
    }
    assert_eq!(target.sql("insert into orders (customer) values (1); select max(id) from orders"), "8");
    assert_eq!(target.sql("delete from customers where id = 1; select id from orders"), "7");
    let indexes = "select group_concat(distinct index_name order by index_name) from information_schema.statistics \
        where table_schema = database() and table_name = 'customers'";
    assert_eq!(target.sql(indexes), "by_note,customers_name_key,PRIMARY");
    assert_named(&target.sql("show create table customers"), &["COMMENT 'it''s a name'", "COMMENT='who buys'"]);

    migrate(&from, &to, &[]).failed_with(&["already has rows", "--overwrite"]);
    migrate(&from, &to, &["--verify-only"])
        .failed_with(&["missing in public.customers: (1)", "extra in public.customers: (50)"]);
    target.sql("create trigger own before insert on orders for each row set new.earlier = null");
    let run = migrate(&from, &to, &["--overwrite"]).succeeded();
    assert_named(&run.stderr, &["triggers are dropped with their tables: orders.own"]);
    migrate(&from, &to, &["--verify-only"]).succeeded();
}

#[test]
fn postgres_15_becomes_mariadb_with_every_value_and_a_list_of_what_is_left() {
    shop_arrives(Release::V15, Flavor::MariaDb);
}

#[test]
fn postgres_15_becomes_mysql_8() {
    shop_arrives(Release::V15, Flavor::Mysql);
}

#[test]
fn postgres_11_becomes_mysql_5() {
    shop_arrives(Release::V11, Flavor::Mysql57);
}

#[test]
fn postgres_18_becomes_mysql_9() {
    shop_arrives(Release::V18, Flavor::Mysql96);
}

#[test]
fn the_rows_of_an_awkward_schema_arrive() {
    let (source, target) = (Database::with(AWKWARD), Flavor::Mysql.shared().database());
    let run = migrate(&source.url(), &url(&target), &["--verify"]).succeeded();
    assert_named(&run.stderr, &["tables without columns: public.no_columns", "policy nobody", "extension citext"]);
    assert_eq!(
        target.sql("select doubled, feels, moods, two, amount, doc, born from people order by id"),
        "2|it's ok|{sad,NULL}|(1,\"x y\")|NaN|{\"b\":  1}|infinity\n4|NULL|NULL|NULL|1.500|NULL|0044-03-15 BC"
    );
    assert_eq!(target.sql(r#"select count(*) from `Odd Schema_Mixed "Case".; $x`"#), "2");
}

#[test]
fn wide_rows_and_long_keys_are_made_to_fit() {
    let columns = |count, length| {
        (0..count).map(|n| format!("c{n} varchar({length}) default repeat('😀', {length})")).collect::<Vec<_>>()
    };
    let source = Database::with(&format!(
        "create table long_columns ({}); insert into long_columns default values;
         create table many_columns ({}); insert into many_columns default values;
         create table pairs (a text, b text, c bytea, primary key (a, b, c)); create index on pairs (b, a);
         insert into pairs values (repeat('x', 600), 'y', 'z');
         create table uses (c bytea, b text, a varchar(5000), foreign key (c, b, a) references pairs (c, b, a));
         insert into uses select c, b, a from pairs;
         create table too_long (a text primary key); insert into too_long values (repeat('x', 900) || 1), (repeat('x', 900) || 2)",
        columns(30, 1000).join(", "),
        columns(120, 40).join(", ")
    ));
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let target = flavor.shared().database();
        let run = migrate(&source.url(), &url(&target), &["--verify"]).succeeded();
        assert_named(&run.stderr, &["cannot hold or tell apart: too_long.a", "no room for them: long_columns."]);
        let lengths = "select char_length(c29) from long_columns; select char_length(c119) from many_columns; \
            select length(a) from uses natural join pairs; select right(a, 2) from too_long order by 1";
        assert_eq!(target.sql(lengths), "1000\n40\n600\nx1\nx2");
        assert_named(&target.sql("show create table uses"), &["FOREIGN KEY (`a`, `b`, `c`) REFERENCES `pairs`"]);
    }
}

#[test]
fn names_that_the_target_cannot_have_are_refused_before_anything_is_dropped() {
    let server = Mysql::start(Flavor::MariaDb, "UTC", &["lower-case-table-names=1"]);
    let target = server.database();
    target.sql("create table kept (id int); insert into kept values (1)");
    let long = "s".repeat(40);
    for (setup, why) in [
        ("create schema a; create table a.b (id int); create table a_b (id int)".to_owned(), "would both be a_b"),
        (r#"create table t (id int); create table "T" (id int)"#.to_owned(), "only in case"),
    ] {
        let source = Database::with(&format!("create table kept (id int); {setup}"));
        migrate(&source.url(), &url(&target), &["--overwrite"]).failed_with(&[why, "--exclude"]);
    }
    let source =
        Database::with(&format!(r#"create schema {long}; create table {long}.{long} as select 1 id, 2 "ID", 3 "id ""#));
    let settled = server.database();
    migrate(&source.url(), &url(&settled), &["--verify"]).succeeded();
    assert_eq!(settled.sql(&format!("select ID, id_2, id_3 from {long}_{}", &long[..23])), "2|1|3");
    let source = Database::with(r#"create table "Kept" as select 2 as id"#);
    migrate(&source.url(), &url(&target), &["--dry-run"]).failed_with(&["already has rows in `kept`"]);
    assert_eq!(target.sql("show tables; select * from kept"), "kept\n1");
    migrate(&source.url(), &url(&target), &["--overwrite", "--verify"]).succeeded();
}

#[test]
fn large_partitioned_tables_and_parents_are_split_and_hold_each_row_once() {
    let source = Database::with(
        "create table parted (id int, body text) partition by list ((id % 3));
         create table part_0 partition of parted for values in (0); create table part_1 partition of parted for values in (1);
         create table part_2 partition of parted for values in (2);
         insert into parted select g, repeat('x', 1500) from generate_series(1, 18000) g;
         create table parent (id int primary key, body text); create table heir () inherits (parent);
         insert into parent select * from parted where id <= 12000; insert into heir values (1, 'a'), (1, 'a'); analyze",
    );
    let (target, flags) = (Flavor::MariaDb.shared().database(), ["--exclude", "part_2", "--channels", "2"]);
    let plan = migrate(&source.url(), &url(&target), &[&flags[..], &["--dry-run"]].concat()).succeeded().stdout;
    for table in ["-- public.parted, ", "-- public.parent, "] {
        assert!(plan.matches(table).count() > 1, "{plan}");
    }
    migrate(&source.url(), &url(&target), &[&flags[..], &["--verify"]].concat()).succeeded();
    let sums = "select count(*), sum(id) from parted where id % 3 < 2";
    assert_eq!(target.sql("select count(*), sum(id) from parted"), source.sql(sums));
    assert_eq!(
        target.sql("select count(*), count(distinct id) from parent; select count(*) from heir"),
        "12000|12000\n2"
    );
}

#[test]
fn a_table_that_becomes_a_partition_meanwhile_is_copied_once() {
    let source = Database::with(
        "create table parted (id int) partition by list (id); create table one partition of parted for values in (1);
         insert into parted values (1); create table two as select 2 as id",
    );
    let (target, user) = (Flavor::MariaDb.shared().database(), Drover::default());
    let mut run = command(&user, &source.url(), &url(&target), &["--exclude", "two"]);
    let mut run = Daemon::start(run.env("DROVER_FAILPOINT", "step-after-grant=freeze"), &user.home.join("log"));
    run.wait_for_log("failpoint");
    source.sql("alter table parted attach partition two for values in (2)");
    let status = wait_for("its end", || {
        run.signal(Signal::CONT);
        run.exit_status()
    });
    assert!(status.success(), "{}", run.log());
    assert_eq!(target.sql("select * from parted"), "1");
}

#[test]
fn a_key_that_became_text_is_verified_as_text() {
    let source = Database::with(
        "create table t (id numeric primary key); insert into t select generate_series(1, 41000); insert into t values ('NaN'); analyze",
    );
    let target = Flavor::MariaDb.shared().database();
    for flag in ["--verify", "--verify-only"] {
        migrate(&source.url(), &url(&target), &[flag, "--channels", "2"]).succeeded();
    }
    assert_eq!(target.sql("select count(*), max(id) from t"), "41001|NaN");
}

const SMALL: &str = "create type size as enum ('s', 'm');
    create table a (id serial primary key, name varchar(20) not null unique default 'x', price numeric(8,2), at timestamp(3),
        done boolean default false, body text, doc jsonb, photo bytea, size size);
    create table b (id bigint primary key, a int references a on delete cascade, day date, clock time, ratio float8);
    create index on b (day desc);
    insert into a values (default, 'a', 1.5, '2024-02-29 01:02:03.456', true, E'😀\\t\\\\', '{\"n\": [1.10]}', '\\x00ff', 'm'),
        (default, 'A', null, null, null, '', 'null', '', null);
    insert into b values (-1, 1, '1582-10-10', '01:02:03.000004', 0.1), (0, null, null, null, null)";

#[test]
fn a_migration_to_mysql_killed_in_any_phase_resumes_to_the_same_result() {
    let (source, whole) = (Database::with(SMALL), Flavor::MariaDb.shared().database());
    migrate(&source.url(), &url(&whole), &[]).succeeded();
    // Its steps are drop, create, indexes, constraints and statistics.
    let steps = (2..=4).map(|step| format!("step-after-commit=kill@{step}"));
    for failpoint in steps.chain(["mid-copy=kill@2", "after-commit=kill"].map(String::from)) {
        let target = Flavor::MariaDb.shared().database();
        kill_and_resume(&source.url(), &url(&target), &failpoint);
        let state =
            "show create table a; show create table b; select id, name, hex(photo) from a; select * from b order by id";
        assert_eq!(target.sql(state), whole.sql(state), "{failpoint}");
    }
}

#[test]
fn postgres_to_mysql_and_back_keeps_rows_keys_and_counters() {
    let (source, between, back) =
        (Database::with(SMALL), Flavor::Mysql.shared().database(), Postgres::shared().database());
    migrate(&source.url(), &url(&between), &["--verify"]).succeeded();
    migrate(&url(&between), &back.url(), &["--verify"]).succeeded();
    let state = "insert into a default values; select * from a order by id; select * from b order by id;
        select pg_get_constraintdef(oid) from pg_constraint where conrelid = 'b'::regclass order by 1;
        select format_type(atttypid, atttypmod) from pg_attribute where attrelid = 'a'::regclass and attnum between 1 and 8 order by attnum";
    assert_eq!(back.sql(state), source.sql(state));
}
