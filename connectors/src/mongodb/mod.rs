//! MongoDB.

use drover_connector_api::Connector;

pub const MONGODB: Connector = Connector::named("mongodb", "MongoDB");
