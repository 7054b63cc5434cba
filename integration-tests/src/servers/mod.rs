//! One module for each kind of server.

pub mod certificates;
pub mod dolphindb;
pub mod etcd;
pub mod gaussdb;
pub mod hadoop;
pub mod mysql;
pub mod oracle;
pub mod postgres;
pub mod s3;
