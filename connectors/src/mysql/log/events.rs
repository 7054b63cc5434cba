//! The kinds of event in a binary log, and the header that all have.

use drover_common::Error;
use mysql_common::io::ParseBuf;

pub const HEADER: usize = 19;

pub mod kinds {
    pub const QUERY: u8 = 2;
    pub const ROTATE: u8 = 4;
    pub const FORMAT: u8 = 15;
    pub const COMMIT: u8 = 16;
    pub const LOAD_QUERY: u8 = 18;
    pub const TABLE_MAP: u8 = 19;
    pub const OLD_INSERT: u8 = 23;
    pub const OLD_DELETE: u8 = 25;
    pub const INCIDENT: u8 = 26;
    pub const HEARTBEAT: u8 = 27;
    pub const INSERT: u8 = 30;
    pub const DELETE: u8 = 32;
    pub const GTID: u8 = 33;
    pub const XA_PREPARE: u8 = 38;
    pub const PARTIAL_UPDATE: u8 = 39;
    pub const COMPRESSED_TRANSACTION: u8 = 40;
    pub const TAGGED_GTID: u8 = 42;
    pub const MARIADB_GTID: u8 = 162;
    pub const COMPRESSED_QUERY: u8 = 165;
    pub const COMPRESSED_OLD_INSERT: u8 = 166;
    pub const COMPRESSED_INSERT: u8 = 169;
    pub const COMPRESSED_DELETE: u8 = 171;

    /// Those that change no table by themselves.
    pub fn is_harmless(kind: u8) -> bool {
        // About the log: a stop, a new file, heartbeats, a transaction without a GTID, and lists of earlier ones.
        matches!(kind, 3 | ROTATE | FORMAT | HEARTBEAT | 41 | 34 | 35 | 161 | 163 | 164)
            // The variables and the file for a statement that follows, and the text of one whose rows follow.
            || matches!(kind, 5 | 13 | 14 | 9 | 11 | 17 | 28 | 29 | 160)
            // Group replication's own.
            || matches!(kind, 36 | 37)
    }

    /// Each three are for inserts, updates and deletes.
    pub fn has_rows(kind: u8) -> bool {
        matches!(kind, OLD_INSERT..=OLD_DELETE | INSERT..=DELETE | COMPRESSED_OLD_INSERT..=COMPRESSED_DELETE)
    }
}

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub kind: u8,
    /// Seconds since 1970.
    pub time: u32,
    pub server: u32,
    /// The offset after it, as far as 32 bits tell. 0 in an event that is in no file.
    pub end: u32,
    flags: u16,
    pub body: &'a [u8],
}

impl<'a> Event<'a> {
    /// `bytes` are without a checksum.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, body) = bytes.split_at_checked(HEADER)?;
        let mut header = ParseBuf(header);
        let time = header.eat_u32_le();
        let kind = header.eat_u8();
        let server = header.eat_u32_le();
        let _size = header.eat_u32_le();
        Some(Self { kind, time, server, end: header.eat_u32_le(), flags: header.eat_u16_le(), body })
    }

    /// Whether the server says that a reader which does not know its kind may skip it.
    pub fn may_be_skipped(&self) -> bool {
        self.flags & 0x80 != 0
    }
}

pub fn unreadable(what: &str) -> Error {
    Error::system(format!("the binary log has {what} that cannot be read"))
}
