//! MySQL and MariaDB as the source.

use drover_integration_tests::servers::mysql::{Database, Flavor, PASSWORD};
use drover_integration_tests::servers::postgres::Postgres;
use drover_integration_tests::{Drover, Finished};

use super::{command, migrate};

const SHOP: &str = r"
    create table `Cust``omers` (
        id bigint unsigned auto_increment primary key,
        `select` varchar(20) not null default 'it''s \\ ok' comment 'a name',
        active tinyint(1) not null default 1, stars tinyint(1), flag bit(1) default b'1', bits bit(12),
        size enum('s', 'it''s') default 's', tags set('a', 'b'), code char(4), price decimal(8,2) default 1.50,
        huge bigint unsigned, ratio float, exact double, born date not null default '0000-00-00',
        opens time(3), lasts time, made datetime(3) default current_timestamp(3),
        seen timestamp null default current_timestamp on update current_timestamp, yr year,
        body text, photo blob, doc json, twice int as (stars * 2) stored,
        unique key name (`select`), key body (body(10)), fulltext key words (body), constraint sane check (stars < 100)
    ) charset utf8mb4 auto_increment = 50 comment 'who buys';
    insert into `Cust``omers` (id, `select`, stars, bits, tags, code, huge, ratio, exact, opens, lasts, yr, body, photo, doc)
        values (1, '名字 😀', 5, 9, 'a,b', 'ab', 18446744073709551615, 1.2345678, 1e300, '09:30:00.5', '-838:59:59', 2024,
        'x\ty', x'00ff', json_object('b', 1, 'a', 2.5)), (2, '', null, null, null, null, null, null, null, null, null, null,
        null, null, null);
    create table orders (id int auto_increment primary key, customer bigint unsigned, last int, key name (last),
        constraint buyer foreign key (customer) references `Cust``omers` (id) on delete cascade,
        constraint earlier foreign key (last) references orders (id));
    set foreign_key_checks = 0;
    insert into orders values (0, 1, 7), (7, 2, 0);
    create table log (line text);
    insert into log values ('a'), ('a');
    create view recent as select id from orders;
    create trigger logged after insert on orders for each row insert into log values ('new');";

pub fn url(database: &Database) -> String {
    format!("mysql://{}:{PASSWORD}@127.0.0.1:{}/{}", database.user, database.port, database.name)
}

fn to_postgres(flavor: Flavor) {
    let (source, target) = (flavor.with(SHOP), Postgres::shared().database());
    let run = migrate(&url(&source), &target.url(), &["--verify"]).succeeded();
    for lost in ["trigger logged", "Cust`omers.words"] {
        assert!(run.stderr.contains(lost), "{lost} is not in {}", run.stderr);
    }
    let types = r#"select string_agg(format_type(atttypid, atttypmod), ', ' order by attnum) from pg_attribute
        where attrelid = '"Cust`omers"'::regclass and attname in ('id', 'active', 'stars', 'huge', 'opens', 'lasts', 'seen')"#;
    assert_eq!(
        target.sql(types),
        "bigint, boolean, smallint, numeric(20,0), time(3) without time zone, interval, timestamp(0) with time zone"
    );
    assert_eq!(
        target.sql(r#"select "select", huge, ratio, opens, lasts, born, photo, twice from "Cust`omers" where id = 1"#),
        r"名字 😀|18446744073709551615|1.2345678|09:30:00.5|-838:59:59||\x00ff|10"
    );
    let defaults =
        r#"insert into "Cust`omers" default values returning id, "select", active, flag, size, price, made is null"#;
    assert_eq!(target.sql(defaults), r"50|it's \ ok|t|t|s|1.50|f");
    assert_eq!(target.sql("insert into orders default values returning id"), "8");
    let constraints = "select string_agg(conname || ' ' || convalidated, ', ' order by conname) from pg_constraint \
        where conrelid = 'orders'::regclass";
    assert_eq!(target.sql(constraints), "buyer true, earlier true, orders_pkey true");
    assert_eq!(target.sql("select count(*) from pg_indexes where schemaname = 'public'"), "6");

    migrate(&url(&source), &target.url(), &[]).failed_with(&["already has rows"]);
    migrate(&url(&source), &target.url(), &["--overwrite"]).succeeded();
    target.sql(r#"update "Cust`omers" set ratio = 1.2345679 where id = 1"#);
    migrate(&url(&source), &target.url(), &["--verify-only"])
        .failed_with(&["changed in Cust`omers: (1), column ratio"]);
}

#[test]
fn mariadb_becomes_postgres_with_a_list_of_what_is_left() {
    to_postgres(Flavor::MariaDb);
}

#[test]
fn mysql_becomes_postgres_with_a_list_of_what_is_left() {
    to_postgres(Flavor::Mysql);
}

#[test]
fn mysql_to_mysql_keeps_every_table_as_it_is() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let (source, target) = (flavor.with(SHOP), flavor.shared().database());
        super::mysql_programs::trust_programs(flavor);
        migrate(&url(&source), &url(&target), &["--verify", "--no-owner"]).succeeded();
        for table in ["`Cust``omers`", "orders", "log"] {
            let state = format!("show create table {table}; select * from {table}");
            assert_eq!(target.sql(&state), source.sql(&state));
        }
        migrate(&url(&source), &url(&target), &[]).failed_with(&["already has rows"]);
        migrate(&url(&source), &url(&source), &["--overwrite"]).failed_with(&["the same database"]);
        migrate(&url(&source), &url(&target), &["--overwrite", "--no-owner"]).succeeded();
        target.sql("update `Cust``omers` set ratio = 1.2345679, seen = seen where id = 1; delete from log limit 1");
        migrate(&url(&source), &url(&target), &["--verify-only"])
            .failed_with(&["(1), column ratio", "missing in log: (a)"]);
    }
}

#[test]
fn mysql_tables_become_folders_of_parquet() {
    let (source, user) = (Flavor::MariaDb.with(SHOP), Drover::default());
    let flags = ["--exclude", "Cust*", "--verify", "--json"];
    let run = Finished::from(command(&user, &url(&source), "out", &flags).output().unwrap()).succeeded();
    assert_eq!(run.report()["verification"]["rows"], 4);
    assert!(user.home.join("out/orders").is_dir());
}
