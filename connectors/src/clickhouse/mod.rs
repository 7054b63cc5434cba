//! ClickHouse.

use drover_connector_api::Connector;

pub const CLICKHOUSE: Connector = Connector::named("clickhouse", "ClickHouse");
