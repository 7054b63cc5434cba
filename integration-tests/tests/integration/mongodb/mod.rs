//! MongoDB, on the real server, with pymongo as the judge.
