use drover_integration_tests::Drover;
use drover_integration_tests::servers::postgres;
use drover_integration_tests::servers::sqlserver::Database;

fn shop() -> Database {
    let shop = Database::with("create schema sales");
    shop.sql(
        "create table users (id int identity(10,1) primary key, mail nvarchar(50) not null unique, \
           active bit not null default 1, kind varchar(9) default 'it''s', seen datetime2(3) default sysdatetime(), \
           uid uniqueidentifier default newid(), code varchar(5) constraint digits check (code like '[0-9]%')); \
         create table sales.orders (id bigint primary key, \
           buyer int constraint of_buyer references users (id) on delete cascade, \
           quantity tinyint constraint positive check (quantity > 0), price money default -1.5, twice as quantity * 2); \
         create index by_price on sales.orders (price desc); \
         create unique index one_large on sales.orders (buyer) where quantity > 100; \
         insert into users (mail) values (N'Ann@example.org'), (N'数据'), (N'gone'); delete from users where id = 12; \
         insert into sales.orders (id, buyer, quantity, price) values (1, 10, 101, 922337203685477.5807), (2, 11, 1, 0)",
    );
    shop.sql("create view mails as select mail from users");
    shop
}

#[test]
fn postgresql_takes_and_refuses_the_rows_that_sql_server_did() {
    let (source, target, user) = (shop(), postgres::Database::with(""), Drover::default());
    let run = user.call(&["migrate", &source.url(), &target.url(), "--verify"]).succeeded();
    assert_eq!(
        target.sql("select * from sales_orders order by id"),
        "1|10|101|922337203685477.5807|202\n2|11|1|0.0000|2"
    );
    target.sql("insert into users (mail) values ('new'); insert into sales_orders (id, quantity) values (3, 4)");
    assert_eq!(
        target.sql("select id, active, kind, seen is not null, uid is not null from users where mail = 'NEW'"),
        "13|t|it's|t|t"
    );
    assert_eq!(target.sql("select price, twice from sales_orders where id = 3"), "-1.5000|8");
    for (statement, constraint) in [
        ("insert into users (mail) values ('ANN@example.org')", "duplicate key"),
        ("insert into sales_orders (id, quantity) values (4, 0)", "positive"),
        ("insert into sales_orders (id, buyer) values (4, 99)", "of_buyer"),
        ("insert into sales_orders (id, buyer, quantity) values (4, 10, 102)", "one_large"),
    ] {
        let refusal = String::from_utf8(target.psql().args(["-c", statement]).output().unwrap().stderr).unwrap();
        assert!(refusal.contains(constraint), "{statement}: {refusal}");
    }
    target.sql("delete from users where id = 10");
    assert_eq!(target.sql("select count(*) from sales_orders"), "2");
    assert_eq!(target.sql("select count(*) from pg_indexes where indexdef like '%price DESC%'"), "1");
    let told = run.stdout + &run.stderr;
    assert!(told.contains("checks: users.digits") && told.contains("views: dbo.mails"), "{told}");
}

#[test]
fn a_seventh_decimal_is_kept_as_text_unless_a_cast_rounds_it() {
    let source = Database::with(
        "create table t (fine datetime2, coarse datetime2); \
         insert into t values ('2024-01-31T08:00:00.1234567', '2024-01-31T08:00:00.123456')",
    );
    for (flags, expected) in [
        (&[][..], "2024-01-31 08:00:00.1234567|timestamp without time zone"),
        (&["--cast", "datetime2=timestamp"], "2024-01-31 08:00:00.123457|timestamp without time zone"),
    ] {
        let target = postgres::Database::with("");
        let run = Drover::default().call(&[&["migrate", &source.url(), &target.url(), "--verify"], flags].concat());
        let told = format!("{:?}", run.succeeded());
        assert!(told.contains("seventh decimal") && told.contains("t.fine") && !told.contains("t.coarse"), "{told}");
        assert_eq!(target.sql("select fine, pg_typeof(coarse) from t"), expected);
    }
}

#[test]
fn a_seventh_decimal_that_is_written_after_its_column_was_planned_is_not_rounded() {
    let source =
        Database::with("create table t (v varchar(9), at datetime2); insert into t values ('long', '2024-01-31')");
    let (target, user) = (postgres::Database::with(""), Drover::default());
    let migrate = |flags: &[&str]| {
        user.call(&[&["migrate", &source.url(), &target.url(), "--cast", "t.v=varchar(1)"], flags].concat())
    };
    migrate(&[]).failed_with(&["dirty"]);
    source.sql("update t set v = 'x', at = '2024-01-31T08:00:00.1234567'");
    migrate(&["--resume"]).failed_with(&["08:00:00.1234567 would be rounded"]);
    migrate(&["--overwrite"]).succeeded();
    assert_eq!(target.sql("select at from t"), "2024-01-31 08:00:00.1234567");
}

#[test]
fn postgresql_is_migrated_to_sql_server_but_replaces_no_rows() {
    let source = postgres::Database::with(
        "create table users (id serial primary key, mail text unique, active bool default true); \
         create table orders (id int primary key, buyer int references users on delete cascade); \
         insert into users (mail) values ('a'), ('A'), (null), (null); insert into orders values (1, 1)",
    );
    let (target, user) = (Database::with(""), Drover::default());
    let migrate = |flag: &str| user.call(&["migrate", &source.url(), &target.url(), flag]);
    migrate("--verify").succeeded();
    migrate("--verify").failed_with(&["already has rows"]);
    migrate("--overwrite").failed_with(&["does not replace tables"]);
    target.sql("insert into users (mail) values ('b'); delete from users where id = 1");
    assert_eq!(target.sql("select id, active from users where mail = 'b'; select count(*) from orders"), "5|1\n0");
    assert!(target.try_sql("insert into users (mail) values ('A')").is_err());
}

#[test]
fn another_sql_server_gets_the_same_types() {
    let (source, target) = (shop(), Database::with(""));
    Drover::default().call(&["migrate", &source.url(), &target.url(), "--verify"]).succeeded();
    let types = "select name, system_type_id, max_length, collation_name from sys.columns \
        where object_id = object_id('users') order by column_id";
    assert_eq!(target.sql(types), source.sql(types));
    assert_eq!(
        target.sql("select * from sales_orders order by id"),
        source.sql("select * from sales.orders order by id")
    );
}
