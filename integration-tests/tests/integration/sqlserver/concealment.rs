//! Masked columns and filtered rows. The stand-in lists them in its catalog, but hides nothing.

use drover_integration_tests::Drover;
use drover_integration_tests::servers::postgres;
use drover_integration_tests::servers::sqlserver::Database;
use serde_json::json;

fn users() -> Database {
    Database::with("create table users (id int primary key, mail varchar(20)); insert into users values (1, 'a@b.org')")
}

#[test]
fn a_masked_column_is_copied_only_by_an_account_that_sees_its_values_or_on_request() {
    let owner = users();
    owner.sql("alter table users alter column mail add masked with (function = 'default()')");
    owner.sql("create view contacts as select mail as contact from users");
    let source = owner.account("reader", &["SELECT ON users", "SELECT ON contacts"]);
    let copy = |url: &str, flags: &[&str]| Drover::default().call(&[&["copy", url, "-"], flags].concat());
    let (url, refusal) = (source.url(), ["dbo.users.mail is masked", "UNMASK"]);

    copy(&url, &["--table", "users"]).failed_with(&refusal);
    copy(&url, &["--query", "select upper(mail) as shouted from users"]).failed_with(&refusal);
    let target = postgres::Database::with("");
    super::copy(source.reader("users", json!({})), target.writer("t", json!({"createTable": true})))
        .failed_with(&refusal);
    Drover::default().call(&["migrate", &url, &target.url()]).failed_with(&refusal);
    assert_eq!(target.sql("select count(*) from pg_tables where schemaname = 'public'"), "0");
    // A real server shows a view's text only to such an account.
    if drover_integration_tests::servers::sqlserver::is_real() {
        owner.sql(&format!("grant view definition to {}", source.login.user));
    }
    copy(&url, &["--table", "contacts"]).failed_with(&refusal);

    assert_eq!(copy(&url, &["--table", "users", "--exclude", "mail"]).succeeded().stdout, "id\n1\n");
    copy(&url, &["--query", "select count(*) as n from users"]).succeeded();
    copy(&format!("{url}&allowMasking=true"), &["--table", "users"]).succeeded();
    owner.sql(&format!("grant unmask to {}", source.login.user));
    assert_eq!(copy(&url, &["--table", "users"]).succeeded().stdout, "id,mail\n1,a@b.org\n");
}

#[test]
fn a_table_that_a_policy_filters_is_copied_only_on_request() {
    let source = users();
    source.sql("create table open_to_all (id int)");
    source.sql(
        "create function dbo.shows(@id int) returns table with schemabinding as return select 1 as ok where @id = 1",
    );
    source.sql("create security policy own_rows add filter predicate dbo.shows(id) on dbo.users");
    let copy = |options: &str, table: &str| {
        Drover::default().call(&["copy", &format!("{}{options}", source.url()), "-", "--table", table])
    };
    copy("", "users").failed_with(&["policy filters dbo.users", "allowRowSecurity"]);
    copy("&allowMasking=true", "users").failed_with(&["policy filters dbo.users"]);
    copy("", "open_to_all").succeeded();
    assert_eq!(copy("&allowRowSecurity=true", "users").succeeded().stdout, "id,mail\n1,a@b.org\n");
}
