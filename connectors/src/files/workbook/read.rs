//! Reads the table on a sheet. The whole sheet is scanned first, for the type of each column.

use arrow::datatypes::Fields;
use drover_common::{Params, Result};
use drover_connector_api::{BatchLimit, DirtyRow, columns};
use serde::{Deserialize, Serialize};

use super::sheet::{Row, Workbook};
use crate::files::ahead::Ahead;
use crate::files::format::{Decoded, Decoder, Part, Projection, ReadFormat};
use crate::files::scanned::{self, Builders, Column, Kind, Scans};
use crate::files::store::Input;
use crate::files::title::{self, Title};

const SAMPLE_ROWS: usize = 100;
/// A thread hands over this many rows at once.
const ROWS_AT_ONCE: usize = 256;

pub struct WorkbookIn {
    sheet: Option<String>,
    skip_lines: Option<u32>,
    has_header: bool,
    scans: Scans,
}

/// Where a table lies. Rows and columns count from 0.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Table {
    sheet: String,
    first_row: u32,
    first_column: usize,
    /// Those that the job did not ask to skip.
    title_rows: u32,
    columns: Vec<Column>,
}

impl WorkbookIn {
    pub fn new(params: &Params) -> Self {
        Self {
            sheet: params.text("sheet"),
            skip_lines: params.number("skipLines"),
            has_header: params.flag("skipHeader").unwrap_or(true),
            scans: Scans::default(),
        }
    }

    /// The number of the header, or else of the first row.
    fn start(&self, workbook: &mut Workbook, sheet: &str) -> Result<Option<u32>> {
        if let Some(written) = workbook.written_rows(sheet).filter(|_| self.skip_lines.is_none()) {
            return Ok(Some(written.start));
        }
        let mut rows = Vec::new();
        workbook.rows(sheet, |row| {
            rows.extend((row.number >= self.skip_lines.unwrap_or_default()).then_some(row));
            Ok(rows.len() < SAMPLE_ROWS)
        })?;
        let Some(first) = rows.first().map(|row| row.number) else { return Ok(None) };
        if !self.has_header || self.skip_lines.is_some() {
            return Ok(Some(first));
        }
        let used = || rows.iter().flat_map(|row| &row.cells).map(|cell| cell.column);
        let (left, right) = (used().min().unwrap_or_default(), used().max().unwrap_or_default());
        let (mut grid, mut numbers) = (Vec::new(), Vec::<u32>::new());
        for row in rows {
            let mut texts = vec![String::new(); right + 1 - left];
            if numbers.last().is_some_and(|last| last + 1 < row.number) {
                grid.push(texts.clone());
                numbers.push(row.number - 1);
            }
            row.cells.into_iter().for_each(|cell| texts[cell.column - left] = cell.text);
            grid.push(texts);
            numbers.push(row.number);
        }
        match title::find(&grid) {
            Title::Above(header) => Ok(Some(numbers[header])),
            Title::Perhaps(header) => Err(title::unsure(numbers[header].into())),
            Title::None => title::refuse_lone_cell(&grid[0], &grid[1..], first as usize + 1).map(|()| Some(first)),
        }
    }

    fn scan(&self, file: &Input) -> Result<Option<Table>> {
        let mut workbook = Workbook::open(file)?;
        let Some(sheet) = workbook.choose_sheet(self.sheet.as_deref())? else { return Ok(None) };
        let Some(start) = self.start(&mut workbook, &sheet)? else { return Ok(None) };
        let (mut columns, mut first_column, mut title_rows) = (Vec::<Column>::new(), usize::MAX, 0);
        workbook.rows(&sheet, |row| {
            if row.number < start {
                title_rows += u32::from(self.skip_lines.is_none());
                return Ok(true);
            }
            for cell in row.cells {
                first_column = first_column.min(cell.column);
                columns.resize(columns.len().max(cell.column + 1), Column { name: String::new(), kind: Kind::Null });
                if self.has_header && row.number == start {
                    cell.text.trim().clone_into(&mut columns[cell.column].name);
                } else {
                    columns[cell.column].kind.add(cell.kind);
                }
            }
            Ok(true)
        })?;
        columns.drain(..first_column.min(columns.len()));
        for (place, column) in columns.iter_mut().enumerate().filter(|(_, column)| column.name.is_empty()) {
            column.name = format!("col{place}");
        }
        let first_row = start.saturating_add(self.has_header.into());
        Ok(Some(Table { sheet, first_row, first_column, title_rows, columns }))
    }
}

impl ReadFormat for WorkbookIn {
    fn parts(&self, file: &Input, _bytes: u64) -> Result<Vec<Part>> {
        let columns = self.scans.of(file, &Part::default(), || self.scan(file))?;
        Ok(vec![Part { end: 1, columns, ..Part::default() }])
    }

    fn decoder(&self, file: &Input, part: Part, projection: Projection) -> Result<Option<Box<dyn Decoder>>> {
        let Some(table) = scanned::findings_of::<Table>(&part)? else { return Ok(None) };
        let mut builders = Builders::new(&table.columns, true, projection)?;
        if !self.has_header {
            let unnamed = builders.fields.iter().map(|field| {
                let mut field = field.as_ref().clone();
                field.metadata_mut().insert(columns::UNNAMED.to_owned(), "true".to_owned());
                field
            });
            builders.fields = unnamed.collect();
        }
        Ok(Some(Box::new(SheetDecoder { file: file.clone(), table, builders, rows: None })))
    }
}

struct SheetDecoder {
    file: Input,
    table: Table,
    builders: Builders,
    /// The library's reader borrows its workbook, so both live on a thread. It starts with the first batch.
    rows: Option<Ahead<Vec<Row>>>,
}

impl SheetDecoder {
    fn next_rows(&mut self) -> Result<Option<Vec<Row>>> {
        if let Some(rows) = &mut self.rows {
            return rows.next();
        }
        let (file, sheet, first_row) = (self.file.clone(), self.table.sheet.clone(), self.table.first_row);
        let rows = Ahead::start(move |send| {
            let (mut workbook, mut rows) = (Workbook::open(&file)?, Vec::new());
            let written = workbook.written_rows(&sheet).unwrap_or_default();
            let mut give = |row: Row| -> Result<()> {
                rows.extend((row.number >= first_row).then_some(row));
                if rows.len() == ROWS_AT_ONCE {
                    send(std::mem::take(&mut rows))?;
                }
                Ok(())
            };
            let (of_nulls, mut next) = (|number| Row { number, cells: Vec::new() }, written.start);
            workbook.rows(&sheet, |row| {
                (next..row.number.min(written.end)).map(of_nulls).try_for_each(&mut give)?;
                next = next.max(row.number.saturating_add(1));
                give(row).map(|()| true)
            })?;
            (next..written.end).map(of_nulls).try_for_each(give)?;
            send(rows)
        })?;
        self.rows.insert(rows).next()
    }

    fn push(&mut self, row: &Row, decoded: &mut Decoded) -> Result<()> {
        let mut cells = vec![None; self.table.columns.len()];
        for cell in &row.cells {
            let place = cell.column.checked_sub(self.table.first_column).and_then(|place| cells.get_mut(place));
            *place.ok_or_else(scanned::changed)? = Some(cell);
        }
        let Builders { places, texts, .. } = &mut self.builders;
        if let Some((place, problem)) = places.iter().find_map(|&place| Some((place, cells[place]?.problem?))) {
            decoded.dirty.push(DirtyRow {
                column: Some(self.table.columns[place].name.clone()),
                reason: format!("row {}: the cell {problem}", u64::from(row.number) + 1),
                values: cells.iter().map(|cell| cell.map(|cell| cell.text.clone())).collect(),
            });
            return Ok(());
        }
        for (&place, texts) in places.iter().zip(texts) {
            texts.append_option(cells[place].map(|cell| &cell.text));
        }
        decoded.rows += 1;
        Ok(())
    }
}

impl Decoder for SheetDecoder {
    fn names(&self) -> Vec<String> {
        self.table.columns.iter().map(|column| column.name.clone()).collect()
    }

    fn fields(&self) -> Fields {
        self.builders.fields.clone()
    }

    fn next(&mut self, _limit: BatchLimit) -> Result<Option<Decoded>> {
        let Some(rows) = self.next_rows()? else { return Ok(None) };
        let mut decoded = Decoded::default();
        rows.iter().try_for_each(|row| self.push(row, &mut decoded))?;
        decoded.columns = self.builders.finish()?;
        decoded.tallies = vec![(title::SKIPPED, std::mem::take(&mut self.table.title_rows).into())];
        Ok(Some(decoded))
    }
}
