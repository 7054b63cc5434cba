//! A session that is sent the log's events, and where in the log it stands.

use std::time::Duration;

use drover_common::{Error, Result};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{ComBinlogDump, ComBinlogDumpGtid};
use mysql_common::proto::MySerialize;

use super::events::{Event, kinds, unreadable};
use super::gtids::Gtids;
use super::position::Place;
use crate::mysql::quote;
use crate::mysql::server::Connection;
use crate::mysql::wire::{Client, Failure};

/// The server sends a heartbeat each second, so one that is silent for this long is gone.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(120);
/// Says that checksums and MariaDB's GTIDs are understood. Newer servers read the second spelling.
const SETTINGS: &str = "SET SESSION net_write_timeout = 86400, @mariadb_slave_capability = 4, \
    @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', \
    @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000";
const CANNOT_SEND_LOG: u16 = 1236;
const CHECKSUM: usize = 4;

pub struct Dump {
    client: Client,
    /// Just after the last event.
    pub place: Place,
    /// Each file says so for itself.
    has_checksums: bool,
}

impl Dump {
    /// Opens another session on the host that `connection` has reached. It starts after `gtids`, or else at `place`.
    pub async fn open(connection: &mut Connection, place: &Place, gtids: Option<&Gtids>) -> Result<Self> {
        let mut client = connection.server.connect_bare(&connection.address).await?;
        client.execute(SETTINGS).await?;
        // A server ends the session of any other replica with this id. People choose small ones.
        let (id, mut request) = (rand::random::<u32>() | 1 << 31, Vec::new());
        match gtids {
            Some(gtids) if client.is_mariadb() => {
                client.execute(&format!("SET @slave_connect_state = {}", quote::text(&gtids.to_string()))).await?;
                ComBinlogDump::new(id).with_pos(Place::START as u32).serialize(&mut request);
            }
            Some(gtids) => {
                ComBinlogDumpGtid::new(id).with_pos(Place::START).with_sids(gtids.sids()).serialize(&mut request)
            }
            None => {
                // The request has only 32 bits for the offset, and one large transaction can take a file past them.
                let offset = u32::try_from(place.offset).unwrap_or(Place::START as u32);
                ComBinlogDump::new(id).with_filename(place.file.as_bytes()).with_pos(offset).serialize(&mut request);
            }
        }
        client.set_patience(connection.address.socket_timeout.unwrap_or(LONGEST_SILENCE).max(Duration::from_secs(3)));
        client.start_dump(&request).await?;
        let mut dump = Self { client, place: Place::default(), has_checksums: false };
        while dump.next().await?.kind != kinds::FORMAT {}
        if gtids.is_none() {
            if ![0, dump.place.created].contains(&place.created) {
                return Err(lost_log(format!("it was reset, and {} is another file now", place.file)));
            }
            while dump.place.order() < place.order() {
                dump.next().await?;
            }
        }
        Ok(dump)
    }

    pub async fn has_event_within(&mut self, time: Duration) -> Result<bool> {
        Ok(self.client.has_event_within(time).await?)
    }

    pub async fn next(&mut self) -> Result<Event<'_>> {
        let bytes = match self.client.event().await {
            Ok(Some(bytes)) => bytes,
            Ok(None) => return Err(Error::transient("the source stopped sending its binary log")),
            Err(Failure::Refused(refusal)) if refusal.code == CANNOT_SEND_LOG => return Err(lost_log(refusal.message)),
            Err(failure) => return Err(failure.into()),
        };
        let mut event = Event::parse(bytes).ok_or_else(|| unreadable("an event"))?;
        if event.kind == kinds::FORMAT {
            self.has_checksums = event.body.iter().rev().nth(CHECKSUM) == Some(&1);
            self.place.created = event.time;
        } else if self.has_checksums {
            let (body, sum) = event.body.split_last_chunk::<CHECKSUM>().ok_or_else(|| unreadable("an event"))?;
            let mut crc = flate2::Crc::new();
            crc.update(&bytes[..bytes.len() - CHECKSUM]);
            if crc.sum() != u32::from_le_bytes(*sum) {
                return Err(Error::system(format!(
                    "the binary log is damaged after {}: a checksum is wrong",
                    self.place
                )));
            }
            event.body = body;
        }
        advance(&mut self.place, &event).ok_or_else(|| unreadable("a change of file"))?;
        Ok(event)
    }
}

fn advance(place: &mut Place, event: &Event) -> Option<()> {
    let end = u64::from(event.end);
    match event.kind {
        kinds::ROTATE => {
            let mut body = ParseBuf(event.body);
            *place =
                Place { offset: body.checked_eat_u64_le()?, file: String::from_utf8_lossy(body.0).into(), created: 0 };
        }
        // It tells how far the server has skipped.
        kinds::HEARTBEAT if event.body == place.file.as_bytes() => place.offset = place.offset.max(end),
        kinds::HEARTBEAT | kinds::FORMAT => {}
        _ if end == 0 => {}
        // The difference is right even where the offset has outgrown its 32 bits.
        _ => {
            place.offset += u64::try_from(event.end.wrapping_sub(place.offset as u32).cast_signed()).unwrap_or_default()
        }
    }
    Some(())
}

pub fn lost_log(why: impl std::fmt::Display) -> Error {
    Error::user(format!(
        "the source's binary log no longer has the position that the target has reached: {why}. If the URL leads to \
         the right server, changes are lost, and the tables must be copied again: use --release, and then --overwrite"
    ))
}
