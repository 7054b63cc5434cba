//! The `drover.v1` gRPC API, generated from the `.proto` files beside this crate.

use std::ops::AddAssign;

mod json;

tonic::include_proto!("drover.v1");

/// What gRPC reflection serves.
pub const FILE_DESCRIPTOR_SET: &[u8] = tonic::include_file_descriptor_set!("descriptors");

impl JobState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

impl Verification {
    pub fn differences(&self) -> u64 {
        self.missing + self.extra + self.changed + self.unnamed
    }
}

impl AddAssign<&Counts> for Counts {
    fn add_assign(&mut self, other: &Counts) {
        self.rows_read += other.rows_read;
        self.rows_written += other.rows_written;
        self.rows_dirty += other.rows_dirty;
        self.rows_filtered += other.rows_filtered;
        self.bytes += other.bytes;
        self.source_micros += other.source_micros;
        self.target_micros += other.target_micros;
        self.throttle_micros += other.throttle_micros;
        for (name, count) in &other.tallies {
            *self.tallies.entry(name.clone()).or_default() += count;
        }
        // A migration's lines stay with their splits: it may have more tables than a report has room for.
        for (name, table) in other.tables.iter().filter(|(_, table)| !table.mode.is_empty()) {
            let named =
                || TableCounts { source: table.source.clone(), mode: table.mode.clone(), ..TableCounts::default() };
            let sum = self.tables.entry(name.clone()).or_insert_with(named);
            sum.rows_read += table.rows_read;
            sum.rows_written += table.rows_written;
            sum.rows_dirty += table.rows_dirty;
        }
    }
}

// These carry passwords, so they print no fields.
impl std::fmt::Debug for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lease").field("lease", &self.lease).finish_non_exhaustive()
    }
}

macro_rules! debug_without_fields {
    ($($message:ident),*) => {$(
        impl std::fmt::Debug for $message {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($message)).finish_non_exhaustive()
            }
        }
    )*};
}

debug_without_fields!(SubmitJobRequest, Database, CheckJobRequest, AddScheduleRequest);
