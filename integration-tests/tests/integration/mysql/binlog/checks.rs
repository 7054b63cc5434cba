//! What a source lacks is told before anything is copied.

use drover_integration_tests::row_log;
use drover_integration_tests::servers::mysql::{Flavor, READER};

use super::Pair;

const ITEMS: &str = "create table items (id int primary key);";

#[test]
fn a_server_without_a_row_log_is_told_how_to_keep_one() {
    let mut pair = Pair::on(Flavor::MariaDb.shared(), ITEMS);
    pair.source = pair.source.as_user(READER);
    pair.catch_up().failed_with(&["log-bin", "SET GLOBAL binlog_format = 'ROW'"]);
    assert_eq!(pair.target.sql("show tables"), "");
}

#[test]
fn an_account_without_the_rights_is_told_the_grant() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let mut pair = Pair::on(row_log::shared(flavor), ITEMS);
        pair.source = pair.source.as_user(READER);
        pair.catch_up().failed_with(&["GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO 'drover_reader'@'%'"]);
    }
}

#[test]
fn tables_whose_changes_the_log_does_not_tell_are_named_together() {
    let pair = Pair::on(
        row_log::shared(Flavor::MariaDb),
        "create table plain (n int) engine = MyISAM; create table versioned (n int) with system versioning;
         create table moods (mood enum('😀', 'sad'))",
    );
    pair.catch_up().failed_with(&[
        "plain is a MyISAM",
        "versioned is a SYSTEM VERSIONED",
        "moods.mood has a label with a ?",
    ]);
}
