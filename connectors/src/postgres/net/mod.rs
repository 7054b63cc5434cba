//! Connections. tokio-postgres runs every statement, over a stream layer that does the rest:
//!
//! ```text
//! Connection -> tokio-postgres -> Wire -> TLS -> Socket
//!      `--------- COPY data -------^
//! ```

mod address;
mod connection;
mod fault;
mod gauss_login;
mod tls;
mod watchdog;
mod wire;

pub use address::{Address, Endpoint, Role, Server};
pub use connection::{Answer, Connection, Record};
pub use fault::Fault;
pub use wire::Rows;
