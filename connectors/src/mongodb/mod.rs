//! `mongodbreader` and `mongodbwriter`, on MongoDB's own driver. Documents cross it as raw BSON, in whole batches.
//!
//! The features that span both ends of a job ask their questions in SQL, which [`sql`] turns into pipelines.

mod abilities;
mod address;
mod browser;
mod connection;
mod documents;
mod json;
mod kind;
mod read;
mod sql;
mod write;

use drover_connector_api::Connector;
use drover_connector_api::sql::Syntax;

use self::abilities::Mongo;

pub const MONGODB: Connector = Connector {
    schemes: &address::SCHEMES,
    reader: Some(read::source),
    writer: Some(write::sink),
    database: Some(&Mongo),
    cursors: Some(&Mongo),
    table_catalog: Some(&Mongo),
    browser: Some(browser::BROWSING),
    ..Connector::named("mongodb", "MongoDB")
};

/// It has no quotes with `$`, which filters are full of.
const SYNTAX: Syntax = Syntax::Sqlite;
const ID: &str = "_id";
/// The native encoding: whole documents, one after another.
const BSON: &str = "bson";
/// See [`drover_connector_api::originals`]. Each is a value's type, as one byte, and then its BSON.
const WITH_ORIGINALS: &str = "bson-with-originals";
