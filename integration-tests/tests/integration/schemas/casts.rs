//! `--lowercase`, `--cast`, and the names that are settled without being asked.

use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{Database, Postgres};
use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::application::assert_alike;
use super::{assert_has, leftovers, migrate, url};

#[test]
fn lowercase_names_need_no_quotes_and_are_verified() {
    let source = Flavor::MariaDb.with(
        "create table Users (Id int auto_increment primary key, Age int check (Age > 0), Twice int as (Age * 2) stored, key ByAge (Age));
         create table Orders (UserId int, foreign key (UserId) references Users (Id));
         create view Adults as select U.Id UserId, Age from Users U where Age > 17;
         insert into Users (Age) values (30), (9); insert into Orders values (1)",
    );
    let (from, target) = (url(&source), Postgres::shared().database());
    assert_eq!(leftovers(&from, &target.url(), &["--lowercase"]), "");
    migrate(&from, &target.url(), &["--lowercase", "--verify-only"]).0.succeeded();
    let statements = "insert into Users (Age) values (40)
        !insert into Users (Id, Age) values (9, 0)
        !insert into Orders (UserId) values (9)
        select Id, Twice from Users order by Id
        select UserId from Adults order by Age";
    assert_alike(&source, &target, statements);
    target.sql("update users set age = 31 where id = 1");
    migrate(&from, &target.url(), &["--lowercase", "--verify-only"]).0.failed_with(&["changed in Users: (1), column"]);
}

#[test]
fn names_that_clash_or_are_the_targets_own_are_changed_and_listed() {
    let long = "名".repeat(21);
    let source = Flavor::MariaDb.with(&format!(
        "create table t (n int); create table T (n int); create table pg_class (ctid int, ctid_ int, {long}甲 int, {long}乙 int);
         insert into t values (1); insert into T values (2); insert into pg_class values (3, 4, 5, 6)"
    ));
    let target = Postgres::shared().database();
    let left = leftovers(&url(&source), &target.url(), &["--lowercase"]);
    assert_has(&left, &["T is now t_2", "pg_class is now _pg_class", "ctid is now ctid__2"]);
    assert_eq!(target.sql(&format!("select t.n, t_2.n, ctid__2, ctid_, {long} from t, t_2, _pg_class")), "1|2|3|4|6");
}

#[test]
fn casts_choose_types_and_say_what_stands_in_for_other_values() {
    let source = Flavor::MariaDb.with(
        "create table people (id varchar(9) primary key, born date not null, left_on date, flag tinyint(1) default 1, age varchar(9), mail varchar(9));
         create table pets (owner varchar(9), foreign key (owner) references people (id));
         insert into people values ('1', '1948-00-00', '2020-02-00', 1, 'old', 'A@x'), ('2', '2000-01-02', null, 0, '7', 'a@x');
         insert into pets values ('2')",
    );
    let (from, target) = (url(&source), Postgres::shared().database());
    migrate(&from, &target.url(), &[]).0.failed_with(&["1948-00-00", "--cast"]);
    let rules = [
        "date=date else null",
        "people.left_on=date else '1999-12-31'",
        "tinyint(1)=smallint",
        "*.age=integer else -1",
        "people.id=bigint",
        "people.mail=exact",
    ];
    let flags: Vec<&str> = rules.into_iter().flat_map(|rule| ["--cast", rule]).collect();
    let run = migrate(&from, &target.url(), &[&flags[..], &["--overwrite", "--verify"]].concat()).0.succeeded();
    assert_has(&run.stderr, &["3 values replaced"]);
    assert_eq!(target.sql("select * from people order by id"), "1||1999-12-31|1|-1|A@x\n2|2000-01-02||0|7|a@x");
    assert_eq!(
        target.sql("select pg_typeof(owner), id from pets join people on id = owner and mail = 'a@x'"),
        "bigint|2"
    );

    let verify = || migrate(&from, &target.url(), &[&flags[..], &["--verify-only"]].concat()).0;
    verify().succeeded();
    target.sql("update people set age = 0 where id = 1");
    verify().failed_with(&["changed in people: (1), column age"]);
}

#[test]
fn a_cast_converts_the_default_too() {
    let source = Flavor::MariaDb.with(
        "create table t (n decimal(9,2) default 0, blank varchar(10) default '', word varchar(10) default 'soon')",
    );
    let (from, target) = (url(&source), Postgres::shared().database());
    migrate(&from, &target.url(), &["--cast", "varchar=date"]).0.failed_with(&["t.word: its default"]);
    leftovers(&from, &target.url(), &["--cast", "t.n=bigint", "--cast", "varchar=date else '2030-01-01'"]);
    assert_eq!(target.sql("insert into t default values returning *"), "0||2030-01-01");
}

#[test]
fn json_with_a_nul_is_replaced_or_kept_as_text() {
    let source = Flavor::Mysql
        .with(r#"create table t (a json, b json); insert into t values ('["\\u0000"]', '["\\u0000"]'), ('1', '1')"#);
    let target = Postgres::shared().database();
    leftovers(&url(&source), &target.url(), &["--cast", "json=json else '{}'", "--cast", "t.b=text"]);
    assert_eq!(target.sql("select * from t order by b"), "1|1\n{}|[\"\\u0000\"]");
}

#[test]
fn an_infinity_is_replaced_on_its_way_to_parquet() {
    let source = Database::with(
        r#"create table "Days" ("Day" date, n numeric); insert into "Days" values ('infinity', 1.5), ('2024-02-29', 'NaN')"#,
    );
    let user = Drover::default();
    let casts = ["--cast", "date=date else null", "--cast", "numeric=decimal(5,2) else 0"];
    user.call(&[&["migrate", &source.url(), "out", "--lowercase", "--verify"], &casts[..]].concat()).succeeded();
    let reader = plugin("parquetreader", json!({"path": user.home.join("out/public.days")}), json!({}));
    user.run(&job(reader, source.writer("back", json!({"createTable": true})), json!({}))).succeeded();
    assert_eq!(source.sql("select day, n from back order by n"), "2024-02-29|0.00\n|1.50");
}

#[test]
fn a_cast_that_cannot_work_is_refused_before_anything_is_made() {
    let source = Flavor::MariaDb.with(
        "create table a (id int primary key, day date); create table b (a int, foreign key (a) references a (id))",
    );
    let target = Postgres::shared().database();
    for (rules, phrase) in [
        (&["int"][..], "write it as TYPE=TYPE"),
        (&["int=hugeint"], "name one of these types"),
        (&["int=integer else 'x'"], "\"x\""),
        (&["float=double"], "whose types are date, int"),
        (&["a.absent=text"], "matches no column"),
        (&["a.day=integer"], "no value of date is one of integer"),
        (&["a.id=bigint", "b.a=text"], "foreign keys join a.id and b.a"),
    ] {
        let flags: Vec<&str> = rules.iter().flat_map(|rule| ["--cast", rule]).collect();
        migrate(&url(&source), &target.url(), &flags).0.failed_with(&[phrase]);
    }
    assert_eq!(target.sql("select to_regclass('a')"), "");
    migrate(&target.url(), &Postgres::shared().database().url(), &["--lowercase"])
        .0
        .failed_with(&["two servers of one system"]);
}
