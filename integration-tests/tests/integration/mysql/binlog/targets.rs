//! MySQL and SQLite as the targets of another system's log.

use drover_integration_tests::servers::mysql::Flavor;

#[test]
fn a_row_that_the_target_has_lost_stops_the_job() {
    let pair = super::Pair::copied(
        Flavor::MariaDb,
        "create table items (id int primary key); insert into items values (1), (2)",
    );
    pair.target.sql("delete from items where id = 1");
    pair.source.sql("delete from items");
    pair.catch_up().failed_with(&["lacks a row that the source has changed"]);
    assert_eq!(pair.target.sql("select * from items"), "2");
}
