//! PostgreSQL, GaussDB and Oracle as sources, and MySQL and GaussDB as targets.

use drover_integration_tests::servers::gaussdb::{self, PLAIN};
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::oracle::Oracle;
use drover_integration_tests::servers::postgres::{Database, Postgres};

use super::application::assert_alike;
use super::{assert_has, leftovers, migrate, url};

/// In SQL that GaussDB takes too.
const SHOP: &str = "
    create table customers (id serial primary key, mail varchar(20) not null unique, state varchar(5) default 'new',
        made timestamp default now(), tags int[], constraint known check (state in ('new', 'done')), constraint short check (length(mail) > 2));
    create table orders (id bigserial primary key, buyer smallint references customers on delete cascade,
        price numeric(6,2) check (price between 0 and 100), free numeric, n int default 2 * 3);
    create unique index one_gift on orders (buyer) where price = 0;
    create view totals as select c.mail, count(o.id) as orders, sum(o.price) as spent from customers c left join orders o on o.buyer = c.id group by c.mail;
    comment on table orders is 'sold';
    insert into customers (mail, tags) values ('名字@x', '{1,2}'), ('b@x', null);
    insert into orders (buyer, price, free) values (1, 9.99, 1.234), (1, 0, 5)";

#[test]
fn checks_defaults_and_generated_columns_of_postgres_behave_in_mysql() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let (source, target) = (Database::with(SHOP), flavor.shared().database());
        source.sql(
            r"alter table orders add twice numeric(8,2) generated always as (price * 2) stored, add token uuid default gen_random_uuid(),
                add due date default current_date + interval '1 month', add code text check (code ~ '^[A-Z]\d+$' or code like 'x\_%')",
        );
        assert_has(
            &leftovers(&source.url(), &url(&target), &[]),
            &["CREATE VIEW totals AS", "CREATE UNIQUE INDEX one_gift"],
        );
        let statements = "insert into orders (buyer, price, code) values (2, 5, 'A1'), (2, 6, 'x_')
            select id, twice, n, length(concat(token)), due > current_date from orders order by id
            select count(distinct token) from orders
            !insert into orders (id, price) values (9, 101)
            !insert into orders (id, code) values (9, 'a1')
            !insert into orders (id, code) values (9, 'xy')
            !insert into orders (id, buyer) values (9, 9)
            !insert into customers (id, mail, state) values (9, 'c@x', 'NEW')
            !insert into customers (id, mail) values (9, '名字')";
        assert_alike(&source, &target, statements);
    }
}

/// `sql` runs a statement in a copy of [`SHOP`].
fn assert_is_the_shop(sql: &dyn Fn(&str) -> String) {
    assert_eq!(sql("insert into customers (mail) values ('c@x') returning id, state, made is null"), "3|new|f");
    assert_eq!(sql("insert into orders (buyer, price) values (3, 1) returning id, n"), "3|6");
    assert_eq!(sql("select orders, spent from totals where mail = '名字@x'"), "2|9.99");
    assert_eq!(sql("select tags[2], free from customers c join orders on buyer = c.id where price > 1"), "2|1.234");
    let constraints = "select count(*) from pg_constraint where convalidated and conname in ('known', 'short', 'orders_price_check', 'orders_buyer_fkey')";
    assert_eq!(sql(constraints), "4");
    assert_eq!(sql("select count(*) from pg_index where indisunique and indpred is not null"), "1");
    assert_eq!(sql("select obj_description('orders'::regclass)"), "sold");
}

#[test]
fn gaussdb_is_migrated_to_and_from_postgres_and_to_itself() {
    for gauss in gaussdb::Database::each("") {
        let (source, back, twin) =
            (Database::with(SHOP), Database::with(""), gaussdb::Database::with(gauss.mode, PLAIN, ""));
        leftovers(&source.url(), &gauss.url(), &[]);
        leftovers(&source.url(), &gauss.url(), &["--overwrite"]);
        leftovers(&gauss.url(), &back.url(), &[]);
        leftovers(&gauss.url(), &twin.url(), &[]);
        migrate(&gauss.url(), &gauss.url(), &["--overwrite"]).0.failed_with(&["source"]);
        assert_is_the_shop(&|sql| back.sql(sql));
        assert_is_the_shop(&|sql| gauss.sql(sql));
        assert_is_the_shop(&|sql| twin.sql(sql));
    }
}

#[test]
fn gaussdb_is_migrated_to_and_from_mysql() {
    let source = Flavor::MariaDb.with(
        "create table t (id int auto_increment primary key, mail varchar(3) unique, n int, twice int as (n * 2) stored,
           changed datetime on update current_timestamp); insert into t (mail, n) values ('名字@', 1)",
    );
    // Only an administrator may make the trigger's function in the schema public.
    for gauss in gaussdb::Database::each("").map(|gauss| gauss.as_user(gaussdb::ADMINISTRATOR)) {
        assert_has(&leftovers(&url(&source), &gauss.url(), &[]), &["ignoring case in the application's queries"]);
        gauss.sql("update t set n = 2; insert into t (mail, n) values ('a', 5)");
        assert_eq!(gauss.sql("select id, twice, changed is null from t order by id"), "1|4|f\n2|10|t");
        let back = Flavor::Mysql.shared().database();
        leftovers(&gauss.url(), &url(&back), &[]);
        assert_eq!(
            back.sql("insert into t (mail) values ('b'); select id, mail from t order by id"),
            "1|名字@\n2|a\n3|b"
        );
    }
}

#[test]
fn oracle_is_migrated_to_postgres_and_gaussdb() {
    let oracle = Oracle::emulator();
    oracle.create(
        "moved_customers",
        "id NUMBER(9) PRIMARY KEY, mail VARCHAR2(20) NOT NULL UNIQUE, state CHAR(3) DEFAULT 'new', made DATE, \
         photo BLOB, CONSTRAINT moved_known CHECK (state IN ('new', 'ok'))",
    );
    oracle.create(
        "moved_orders",
        "id NUMBER(18) PRIMARY KEY, buyer NUMBER(4), price NUMBER(8,2) DEFAULT 1.5, free NUMBER, \
         CONSTRAINT moved_buyer FOREIGN KEY (buyer) REFERENCES moved_customers (id)",
    );
    oracle.sql("INSERT INTO moved_customers (id, mail, state) VALUES (1, 'a@x', 'ok')");
    oracle.sql("INSERT INTO moved_orders VALUES (1, 1, 9.99, 1.234)");
    oracle.sql("CREATE VIEW moved_totals AS SELECT buyer, SUM(price) AS spent FROM moved_orders GROUP BY buyer");
    let (postgres, flags) = (Postgres::shared().database(), ["--include", "MOVED_*", "--lowercase"]);
    let check = |url: String, sql: &dyn Fn(&str) -> String| {
        let left = leftovers(&oracle.url(), &url, &flags);
        assert_eq!(
            sql("insert into moved_customers (id, mail) values (2, 'b@x') returning state, pg_typeof(made)"),
            "new|timestamp without time zone",
            "{left}"
        );
        assert_eq!(
            sql("insert into moved_orders (id, buyer) values (2, 1) returning price, pg_typeof(buyer)"),
            "1.50|integer"
        );
        assert_eq!(sql("select spent, free from moved_totals, moved_orders where id = 1"), "11.49|1.234");
        assert_eq!(
            sql("select count(*) from pg_constraint where conname in ('moved_known', 'moved_buyer')"),
            "2",
            "{left}"
        );
    };
    check(postgres.url(), &|sql| postgres.sql(sql));
    assert_eq!(postgres.sql("select id from moved_customers where state = 'ok'"), "1");
    for gauss in gaussdb::Database::each("") {
        check(gauss.url(), &|sql| gauss.sql(sql));
    }
    let reads = oracle.statements();
    assert!(
        reads.iter().any(|sql| sql.contains("\"PRICE\"") && sql.contains("\"MOVED_ORDERS\" AS OF SCN")),
        "{reads:?}"
    );
}
