use drover_integration_tests::conformance::Fixture;

use super::*;

fn fixture(flavor: Flavor, engine: &str, options: &str) -> Fixture {
    let database = flavor.with(&format!(
        "create table t (id bigint primary key, quantity int, note text, ratio double, price decimal(12,2), \
         day date, moment datetime(6), flag bit(1)) engine {engine}"
    ));
    let writer = database.with_options(options).writer("t", json!({}));
    Fixture { reader: Some(database.reader("t", json!({}))), settles: engine == "InnoDB", ..Fixture::new(writer) }
}

mod mariadb {
    drover_integration_tests::conformance!(|| super::fixture(super::Flavor::MariaDb, "InnoDB", ""));
}

mod mysql_by_insert {
    drover_integration_tests::conformance!(|| super::fixture(
        super::Flavor::Mysql,
        "InnoDB",
        "allowLoadLocalInfile=false"
    ));
}

mod myisam {
    drover_integration_tests::conformance!(|| super::fixture(super::Flavor::MariaDb, "MyISAM", ""));
}
