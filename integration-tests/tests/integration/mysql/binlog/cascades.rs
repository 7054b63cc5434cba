//! Foreign keys that change rows, which only MySQL 9.6 logs.

use drover_integration_tests::row_log::{self, url};
use drover_integration_tests::servers::mysql::Flavor;

use super::{Pair, on_each_server};

on_each_server!(what_a_foreign_key_changes_is_changed_in_the_target);

const FAMILY: &str = "
    create table parents (id int primary key, note text, boss int, foreign key (boss) references parents (id) on delete set null);
    create table children (id int primary key, parent int, foreign key (parent) references parents (id) on delete cascade on update cascade);
    create table toys (child int, foreign key (child) references children (id) on delete cascade);
    insert into parents values (1, 'a', null), (2, 'b', 1), (3, 'c', null), (4, 'd', null), (5, 'e', null);
    insert into children select id * 10, id from parents; insert into toys select id from children";

fn what_a_foreign_key_changes_is_changed_in_the_target(flavor: Flavor) {
    let pair = Pair::copied(flavor, FAMILY);
    pair.follows(
        "insert into children values (11, 1); delete from parents where id = 1; insert into parents values (1, 'again', null);
         update parents set note = 'only a note' where id = 2; update parents set id = 30 where id = 3;
         update children set id = 31 where id = 11; replace into parents values (4, 'replaced', null);
         set foreign_key_checks = 0; delete from parents where id = 5",
    );
    pair.follows(
        "create table makers (id int primary key); insert into makers values (1), (2);
         create table parts (maker int, constraint made foreign key (maker) references makers (id) on delete cascade);
         insert into parts values (1), (2); delete from makers where id = 1",
    );
    pair.follows("delete from makers; delete from parents where id < 40");
}

#[test]
fn a_cascade_that_the_target_cannot_repeat_is_refused() {
    let mut pair = Pair::on(row_log::shared(Flavor::Mysql), FAMILY);
    pair.user
        .call(&["migrate", &url(&pair.source), "sqlite:target.db", "--catch-up"])
        .failed_with(&["children_ibfk_1", "9.6"]);
    pair.flags = vec!["--exclude", "parents"];
    pair.catch_up().failed_with(&["children_ibfk_1", "not followed"]);
}
