//! SQLite at either end of a migration, and as the target of `createTable`.

mod ddl;
mod recreate;
mod source;
mod staging;
mod tables;
mod target;
mod translate;
