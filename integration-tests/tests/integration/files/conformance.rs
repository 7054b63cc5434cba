//! The shared suite, on each format and each store.

use drover_integration_tests::conformance::Fixture;
use drover_integration_tests::process::Scratch;
use serde_json::{Value, json};

use super::declare;
use super::place::Place;

const COLUMNS: &str = "id bigint; quantity int; note string; ratio double; price decimal(12,2); day date";

fn fixture(place: fn(&std::path::Path) -> Place, plugins: &str, writer: Value, reader: Value) -> Fixture {
    let home = Scratch::default();
    let place = place(&home);
    Fixture {
        reader: Some(place.reader(&format!("{plugins}reader"), reader)),
        keep: Some(Box::new(home)),
        ..Fixture::new(place.writer(&format!("{plugins}writer"), writer))
    }
}

mod csv_on_disk {
    use super::*;

    drover_integration_tests::conformance!(|| {
        let (writer, reader) = (json!({"fileFormat": "csv", "nullFormat": ""}), json!({"nullFormat": ""}));
        Fixture { unfit: None, ..fixture(Place::local, "txtfile", writer, reader) }
    });
}

mod parquet_on_s3 {
    use super::*;

    drover_integration_tests::conformance!(|| fixture(Place::s3, "parquet", json!({}), json!({})));
}

mod orc_on_hdfs {
    use super::*;

    drover_integration_tests::conformance!(|| {
        // The suite has the one second that an ORC timestamp cannot hold.
        let columns = declare(&format!("{COLUMNS}; moment string; flag boolean"));
        let writer = json!({"fileType": "orc", "compress": "SNAPPY", "column": columns});
        fixture(Place::hdfs, "hdfs", writer, json!({"fileType": "orc"}))
    });
}

mod hive_parquet_on_disk {
    use super::*;

    drover_integration_tests::conformance!(|| {
        let writer =
            json!({"fileType": "parquet", "column": declare(&format!("{COLUMNS}; moment timestamp; flag boolean"))});
        fixture(Place::local, "hdfs", writer, json!({"fileType": "parquet"}))
    });
}
