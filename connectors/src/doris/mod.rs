//! Apache Doris and StarRocks, which began as one program. Rows go in by Stream Load over HTTP, and SQL goes over
//! MySQL's protocol.

mod address;
mod browser;
mod catalog;
mod changes;
mod commit;
mod ddl;
mod definition;
mod encode;
mod front;
mod keys;
mod load;
mod locate;
mod read;
mod rows;
mod sink;
mod steps;

use drover_common::Result;
use drover_connector_api::browser::Browsing;
use drover_connector_api::database::{Database, Url};
use drover_connector_api::sql::{ReaderKeys, Syntax, name_parts, unquote};
use drover_connector_api::{Connector, Context, Source};
use serde_json::{Map, Value};

use self::address::Address;

pub const DORIS: Connector = Connector {
    schemes: &["doris"],
    reader: Some(|params, context| read::source(System::Doris, params, context)),
    writer: Some(|params, context| sink::sink(System::Doris, params, context)),
    browser: Some(Browsing {
        example_url: "doris://host:9030/database?loadUrl=host:8030",
        open: |params, context| browser::open(System::Doris, params, context),
    }),
    ..System::Doris.connector()
};

pub const STARROCKS: Connector = Connector {
    schemes: &["starrocks"],
    reader: Some(|params, context| read::source(System::StarRocks, params, context)),
    writer: Some(|params, context| sink::sink(System::StarRocks, params, context)),
    browser: Some(Browsing {
        example_url: "starrocks://host:9030/database?loadUrl=host:8030",
        open: |params, context| browser::open(System::StarRocks, params, context),
    }),
    ..System::StarRocks.connector()
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum System {
    Doris,
    StarRocks,
}

impl System {
    const fn name(self) -> &'static str {
        match self {
            Self::Doris => "doris",
            Self::StarRocks => "starrocks",
        }
    }

    const fn title(self) -> &'static str {
        match self {
            Self::Doris => "Doris",
            Self::StarRocks => "StarRocks",
        }
    }

    const fn connector(&'static self) -> Connector {
        Connector {
            database: Some(self),
            catalog: Some(self),
            schema_target: Some(self),
            table_catalog: Some(self),
            change_target: Some(self),
            ..Connector::named(self.name(), self.title())
        }
    }
}

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// The database, if one is named, and the table. DataX takes a name such as `my-table` without quotes.
fn split_name(written: &str) -> (Option<String>, String) {
    match name_parts(written).as_deref() {
        Some([table]) => (None, unquote(table)),
        Some([database, table]) => (Some(unquote(database)), unquote(table)),
        _ => (None, written.to_owned()),
    }
}

impl Database for System {
    fn syntax(&self) -> Syntax {
        Syntax::Mysql
    }

    fn has_logins(&self) -> bool {
        true
    }

    fn shares_snapshots(&self) -> bool {
        false
    }

    fn quote(&self, name: &str) -> String {
        quote(name)
    }

    fn literal(&self, text: &str) -> String {
        literal(text)
    }

    fn table_sql(&self, written: &str) -> String {
        match split_name(written) {
            (Some(database), table) => format!("{}.{}", quote(&database), quote(&table)),
            (None, table) => quote(&table),
        }
    }

    fn column_name(&self, written: &str) -> String {
        unquote(written)
    }

    fn is_same_column(&self, one: &str, other: &str) -> bool {
        one.to_lowercase() == other.to_lowercase()
    }

    fn source(&self, keys: ReaderKeys<Url>, context: &Context) -> Result<Box<dyn Source>> {
        Ok(read::source_of(keys.parse(|url| Address::parse(*self, url, &context.files))?))
    }

    fn usual_writer_keys(&self, given: &Map<String, Value>) -> Option<Map<String, Value>> {
        keys::in_usual_form(*self, given)
    }
}
