//! Connections. tokio-postgres runs every statement, over a stream layer that does the rest:
//!
//! ```text
//! Connection -> Link -> tokio-postgres -> Wire -> TLS -> Socket
//!      `------------- COPY data -----------^
//! ```

mod address;
mod connection;
mod describe;
mod fault;
mod gauss_login;
mod link;
mod login;
mod replication;
pub mod reserve;
mod session;
mod settings;
mod tls;
mod watchdog;
mod wire;

pub use address::{Address, Endpoint, Role, Server};
pub use connection::{Answer, Connection, Record};
pub use describe::Described;
pub use fault::Fault;
pub use settings::SessionStatement;
pub use wire::Rows;
