//! The global names of transactions. Unlike a file and an offset, they mean the same on a replica that takes over.

use std::collections::BTreeMap;
use std::fmt;

use mysql_common::io::ParseBuf;
use mysql_common::misc::read_varlen_uint;
use mysql_common::packets::{GnoInterval, Sid, Tag};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// One transaction.
#[derive(Debug, PartialEq, Eq)]
pub enum Gtid {
    Mysql { origin: Uuid, tag: String, number: u64 },
    MariaDb { domain: u32, server: u32, number: u64 },
}

/// All transactions up to a point. It is stored as the server writes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Gtids {
    /// MySQL's: for each server and tag, the first and last number of each range, in order.
    ranges: BTreeMap<(Uuid, String), Vec<(u64, u64)>>,
    /// MariaDB's: for each domain, the server and the number of its last transaction.
    domains: BTreeMap<u32, (u32, u64)>,
}

impl Gtid {
    pub fn of_plain_event(mut body: ParseBuf) -> Option<Self> {
        let (_flags, origin) = (body.checked_eat_u8()?, Uuid::from_slice(body.checked_eat(16)?).ok()?);
        Some(Self::Mysql { origin, tag: String::new(), number: body.checked_eat_u64_le()? })
    }

    /// After a header of three numbers come the flags, the origin, the number and the tag, each behind its own id.
    pub fn of_tagged_event(mut body: ParseBuf) -> Option<Self> {
        let mut numbers = std::iter::from_fn(|| read_varlen_uint(&mut body).ok());
        let fields: [u64; 26] = numbers.by_ref().take(26).collect::<Vec<_>>().try_into().ok()?;
        let [_, _, _, 0, _flags, 1, origin @ .., 2, doubled_number, 3, tag_length] = fields else { return None };
        let tag = str::from_utf8(body.checked_eat(tag_length as usize)?).ok()?.to_owned();
        Some(Self::Mysql { origin: Uuid::from_bytes(origin.map(|byte| byte as u8)), tag, number: doubled_number / 2 })
    }
}

impl Gtids {
    pub fn add(&mut self, gtid: Gtid) {
        match gtid {
            Gtid::MariaDb { domain, server, number } => _ = self.domains.insert(domain, (server, number)),
            Gtid::Mysql { origin, tag, number } => {
                let ranges = self.ranges.entry((origin, tag)).or_default();
                ranges.insert(ranges.partition_point(|(first, _)| *first < number), (number, number));
                ranges.dedup_by(|next, kept| {
                    let touches = next.0 <= kept.1 + 1;
                    if touches {
                        kept.1 = kept.1.max(next.1);
                    }
                    touches
                });
            }
        }
    }

    /// As MySQL's request for the log takes them.
    pub fn sids(&self) -> Vec<Sid<'static>> {
        let sid = |((origin, tag), ranges): (&(Uuid, String), &Vec<(u64, u64)>)| {
            let intervals = ranges.iter().map(|(first, last)| GnoInterval::new(*first, last + 1));
            let sid = Sid::new(origin.into_bytes()).with_intervals(intervals.collect());
            Tag::new(tag.clone()).into_iter().fold(sid, Sid::with_tag)
        };
        self.ranges.iter().map(sid).collect()
    }

    /// `uuid:1-5:7:tag:1-2,uuid:3`, or `0-1-25,1-2-7`.
    fn parse(text: &str) -> Option<Self> {
        let mut gtids = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let Some((origin, parts)) = item.split_once(':') else {
                let [domain, server, number] = item.split('-').collect::<Vec<_>>()[..] else { return None };
                gtids.domains.insert(domain.parse().ok()?, (server.parse().ok()?, number.parse().ok()?));
                continue;
            };
            let (origin, mut tag): (Uuid, _) = (origin.parse().ok()?, "");
            for part in parts.split(':') {
                if !part.starts_with(|first: char| first.is_ascii_digit()) {
                    tag = part;
                    continue;
                }
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                let range = (first.parse().ok()?, last.parse().ok()?);
                gtids.ranges.entry((origin, tag.to_owned())).or_default().push(range);
            }
        }
        Some(gtids)
    }
}

impl TryFrom<String> for Gtids {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("{text:?} is not a set of GTIDs"))
    }
}

impl From<Gtids> for String {
    fn from(gtids: Gtids) -> Self {
        gtids.to_string()
    }
}

impl fmt::Display for Gtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of_mysql = self.ranges.iter().map(|((origin, tag), ranges)| {
            let ranges: String = ranges.iter().map(|(first, last)| format!(":{first}-{last}")).collect();
            format!("{origin}{}{tag}{ranges}", if tag.is_empty() { "" } else { ":" })
        });
        let of_mariadb = self.domains.iter().map(|(domain, (server, number))| format!("{domain}-{server}-{number}"));
        f.write_str(&of_mysql.chain(of_mariadb).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transactions_that_come_out_of_order_close_their_gaps() {
        let origin = Uuid::from_u128(7);
        let mut gtids = Gtids::parse(&format!("{origin}:1-3:7:x:2")).unwrap();
        for number in [5, 9, 4, 6, 2] {
            gtids.add(Gtid::Mysql { origin, tag: String::new(), number });
        }
        assert_eq!(gtids.to_string(), format!("{origin}:1-7:9-9,{origin}:x:2-2"));
    }
}
