//! Cuts the log's row events into the changes of single rows.

use drover_common::{Error, Result};
use drover_connector_api::changes::{Cascading, Cell, Event, Row, RowBuilder, TableId};
use mysql_common::io::ParseBuf;

use super::cells::Packing;
use super::compression::inflate;
use super::definitions::Definition;
use super::events::{kinds, unreadable};
use super::facts::Facts;
use super::table_map::{TableMap, types};

/// How the rows of one table are packed.
pub struct RowFormat {
    pub id: TableId,
    /// That of the table map which it was made from.
    pub description: Vec<u8>,
    packings: Vec<Packing>,
    /// Any after these are hidden.
    columns: usize,
    /// The places of the columns whose changes cascade to rows that the log leaves out.
    cascading: Vec<usize>,
}

#[derive(Default)]
pub struct RowCutter {
    rows: RowBuilder,
    cell: Vec<u8>,
}

impl RowFormat {
    /// Fails unless the log has the columns that the table is known to have.
    pub fn new(id: TableId, definition: &Definition, map: &TableMap, facts: &Facts) -> Result<Self> {
        let (mapped, columns) = (map.columns().ok_or_else(|| unreadable("a table map"))?, definition.columns.len());
        let may_be_hidden = if facts.is_mariadb { definition.hidden_columns } else { 0 };
        let hidden = mapped.get(columns..).filter(|hidden| hidden.len() <= may_be_hidden);
        if !hidden.is_some_and(|hidden| hidden.iter().all(|column| column.code == types::BIGINT)) {
            let count = mapped.len();
            return Err(changed_unseen(format!("it has {count} columns in the log, where it had {columns}")));
        }
        let mut packings = Vec::new();
        for (column, mapped) in definition.columns.iter().zip(&mapped) {
            if mapped.name.is_some_and(|name| !column.is_named(&String::from_utf8_lossy(name))) {
                return Err(changed_unseen(format!("its column {} has another name in the log", column.name)));
            }
            let packing = Packing::of(column, mapped, facts.keeps_point_zero);
            packings.push(packing.map_err(|why| Error::user(format!("its column {} {why}", column.name)))?);
        }
        packings.resize_with(mapped.len(), || Packing::Fixed(8));
        let cascading =
            definition.cascading.iter().filter(|_| !facts.logs_cascades).filter_map(|name| definition.place(name));
        Ok(Self { id, description: map.description.to_vec(), packings, columns, cascading: cascading.collect() })
    }
}

fn changed_unseen(how: String) -> Error {
    Error::user(format!(
        "{how}, so it was changed by a statement that is not in the log. Copy the tables again: use --release, and then --overwrite"
    ))
}

fn not_whole(setting: &str) -> Error {
    Error::user(format!(
        "a session of the source has logged only a part of a row. Have all sessions keep {setting}, and copy the tables again: use --release, and then --overwrite"
    ))
}

impl RowCutter {
    pub fn cut(&mut self, format: &RowFormat, kind: u8, body: &[u8], events: &mut Vec<Event>) -> Result<()> {
        const INSERT: u8 = 0;
        const UPDATE: u8 = 1;
        const NO_FOREIGN_KEY_CHECKS: u8 = 2;
        let first_of_three = match kind {
            kinds::PARTIAL_UPDATE => return Err(not_whole("binlog_row_value_options = ''")),
            ..kinds::INSERT => kinds::OLD_INSERT,
            kinds::INSERT..=kinds::DELETE => kinds::INSERT,
            kinds::COMPRESSED_INSERT.. => kinds::COMPRESSED_INSERT,
            _ => kinds::COMPRESSED_OLD_INSERT,
        };
        let (verb, broken) = (kind - first_of_three, || unreadable("a row"));
        let mut rest = ParseBuf(body.get(8..).ok_or_else(broken)?);
        if [kinds::INSERT, kinds::COMPRESSED_INSERT].contains(&first_of_three) {
            let extra = rest.checked_eat_u16_le().and_then(|length| length.checked_sub(2));
            extra.and_then(|length| rest.checked_eat(length.into())).ok_or_else(broken)?;
        }
        let count = format.packings.len();
        rest.checked_eat_lenenc_int().filter(|logged| *logged == count as u64).ok_or_else(broken)?;
        for _ in 0..if verb == UPDATE { 2 } else { 1 } {
            let present = rest.checked_eat(count.div_ceil(8)).ok_or_else(broken)?;
            if !(0..count).all(|place| is_set(present, place)) {
                return Err(not_whole("binlog_row_image = FULL"));
            }
        }
        let inflated =
            (kind >= kinds::COMPRESSED_OLD_INSERT).then(|| inflate(rest.0).ok_or_else(broken)).transpose()?;
        let mut cells = ParseBuf(inflated.as_deref().unwrap_or(rest.0));
        let (table, mut deleted) = (format.id, Vec::new());
        let cascading = if body[6] & NO_FOREIGN_KEY_CHECKS == 0 { &format.cascading[..] } else { &[] };
        while !cells.is_empty() {
            let row = self.row(format, &mut cells).ok_or_else(broken)?;
            match verb {
                INSERT => events.push(Event::Insert(table, row)),
                UPDATE => {
                    let new = self.row(format, &mut cells).ok_or_else(broken)?;
                    events.push(
                        match cascading.iter().any(|place| row.cells().nth(*place) != new.cells().nth(*place)) {
                            true => Event::Cascading(table, Cascading::Update { old: row, new }),
                            false => Event::Update { table, old: Some(row), new },
                        },
                    );
                }
                _ if cascading.is_empty() => events.push(Event::Delete(table, row)),
                _ => deleted.push(row),
            }
        }
        events.extend((!deleted.is_empty()).then_some(Event::Cascading(table, Cascading::Deletes(deleted))));
        Ok(())
    }

    /// A bit for each NULL, and then the other cells.
    #[inline]
    fn row(&mut self, format: &RowFormat, cells: &mut ParseBuf) -> Option<Row> {
        let nulls = cells.checked_eat(format.packings.len().div_ceil(8))?;
        for (place, packing) in format.packings.iter().enumerate() {
            let cell =
                if is_set(nulls, place) { Cell::Null } else { Cell::Value(packing.rewrite(cells, &mut self.cell)?) };
            if place < format.columns {
                self.rows.push(cell);
            }
        }
        Some(self.rows.finish())
    }
}

#[inline]
fn is_set(bits: &[u8], place: usize) -> bool {
    bits[place / 8] >> (place % 8) & 1 == 1
}
