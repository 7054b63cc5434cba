//! seekdb: a real server of OceanBase's engine, for one machine.
