//! The reader's keys: DataX's own for MongoDB, or those of any database.

use drover_common::{Params, Result};
use drover_connector_api::sql::{self, Located, Login, ReaderKeys, SplitKey, unquote};
use drover_connector_api::{Context, FileAccess};
use serde_json::Value;

use crate::mongodb::abilities::Mongo;
use crate::mongodb::address::Address;
use crate::mongodb::kind::Kind;
use crate::mongodb::sql::{Condition, Expression, Item, Select, quote, select};
use crate::mongodb::{ID, SYNTAX, json};

pub struct Keys {
    pub common: ReaderKeys<Address>,
    /// One for each input. A reader that is only asked queries has none.
    pub selects: Vec<Select>,
    /// The index by which a filter's documents are found.
    pub hint: Option<String>,
    pub wants_snapshot: bool,
}

impl Keys {
    pub fn read(params: &Params, context: &Context) -> Result<Self> {
        let (hint, wants_snapshot) = (params.text("hint"), params.flag("snapshot") == Some(true));
        // With neither form, as when the job's schema is made, the keys of both are asked for.
        let (has_table, has_collection) =
            (params.value("connection").is_some(), params.value("collectionName").is_some());
        let keys = if has_table && !has_collection {
            let login = Login::of(&Mongo, params);
            let parse = |url: &str| Address::parse(url, &login, &context.files);
            Self::of_sql(ReaderKeys::read(params, SYNTAX, login.clone(), parse))?
        } else {
            params.objects("connection").iter().for_each(|connection| connection.accept(&["table", "querySql"]));
            Self::of_datax(params, &context.files)
        };
        if matches!(&keys.common.split_key.value, SplitKey::Column(key) if unquote(key) != ID) {
            params.warn("splitPk", "a collection is always split on _id");
        }
        Ok(Self { hint, wants_snapshot, ..keys })
    }

    pub fn of_sql(common: ReaderKeys<Address>) -> Result<Self> {
        let mut selects = Vec::new();
        for input in &common.inputs {
            let text = match &input.relation {
                sql::Relation::Table(name) => common.select_from(&common.columns.value, &quote(&unquote(name)), None),
                sql::Relation::Query(text) if text == "SELECT 1" => continue,
                sql::Relation::Query(text) => text.clone(),
            };
            selects.push(select(&text).map_err(|error| error.context(&input.place))?);
        }
        Ok(Self { common, selects, hint: None, wants_snapshot: false })
    }

    fn of_datax(params: &Params, files: &FileAccess) -> Self {
        let address = Located { value: Vec::from_iter(Address::read(params, files)), place: params.place("address") };
        let (name, place) = (params.required_text("collectionName"), params.place("collectionName"));
        let mut select = Select::of(name.clone(), items(params));
        let query = params.value("query").map(|query| query.as_str().map_or_else(|| query.to_string(), str::to_owned));
        match query.filter(|query| !query.trim().is_empty()).map(|query| json::document(&query)) {
            Some(Ok(filter)) if !filter.is_empty() => select.filter = Condition::Filter(filter),
            Some(Err(why)) => params.refuse("query", why),
            _ => {}
        }
        for key in ["where", "incremental"].into_iter().filter(|key| params.value(key).is_some()) {
            params.refuse(key, "needs the keys connection, jdbcUrl and table in place of address and collectionName");
        }
        params.accept(&["batchSize"]);
        let input = sql::Input { connection: 0, relation: sql::Relation::Table(name.clone()), name, place };
        let mut common = ReaderKeys::for_all_columns(Login::default(), vec![address], vec![input], SYNTAX);
        common.split_factor = params.number("splitFactor").filter(|factor| *factor > 0);
        common.split_key.value = params.text("splitPk").map_or(SplitKey::Unset, SplitKey::Column);
        Self { common, selects: vec![select], hint: None, wants_snapshot: false }
    }
}

fn items(params: &Params) -> Vec<Item> {
    let star = || Item { name: "*".to_owned(), value: Expression::Star };
    let item = |(place, entry): (usize, &Value)| {
        let (name, kind) = match entry.as_str() {
            Some(name) => (name.to_owned(), None),
            None => {
                let column = params.nested(&format!("column[{place}]"), params.values("column").get(place));
                (column.required_text("name"), declared(&column))
            }
        };
        match (name.as_str(), kind) {
            ("*", None) => star(),
            ("*", Some(_)) => {
                Item { name: "document".to_owned(), value: Expression::Field(Vec::new(), Some(Kind::Json)) }
            }
            (_, kind) => Item { value: Expression::Field(name.split('.').map(str::to_owned).collect(), kind), name },
        }
    };
    let items: Vec<Item> = params.values("column").iter().enumerate().map(item).collect();
    if items.is_empty() { vec![star()] } else { items }
}

/// DataX reads every whole number as a long, and has the type `document` for any value within a document.
fn declared(column: &Params) -> Option<Kind> {
    let is_any = column.text("type").is_some_and(|name| name.trim().eq_ignore_ascii_case("document"));
    Kind::declared(column).filter(|_| !is_any).map(|kind| if kind == Kind::Int { Kind::Long } else { kind })
}
