//! What every part of Drover shares: the typed job, errors, secrets and telemetry.

pub mod checkpoint;
pub mod client;
pub mod error;
pub mod failpoint;
pub mod footprint;
pub mod job;
pub mod listener;
pub mod location;
pub mod pacer;
mod pattern;
pub mod retry;
pub mod seal;
pub mod secret;
pub mod state;
pub mod telemetry;
pub mod tls;
pub mod work;

pub use error::{Error, ErrorKind, Result};
pub use job::{Job, Params};
pub use pattern::pattern;
pub use secret::Secret;
