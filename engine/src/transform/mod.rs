//! A job's transformers, applied to whole columns.

mod edit;
mod filter;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use drover_common::job::{Findings, Plugin, nearest};
use drover_common::{Error, Params, Result};
use drover_connector_api::batch::{WITH_RAW_TEXT, WITH_ZERO_DATES};
use drover_connector_api::convert::{self, Faults, Rules};
use drover_connector_api::{Context, Layout, Rejects, originals};
use serde_json::Value;

use edit::Edit;
use filter::Filter;

pub(crate) const NAMES: [&str; 5] = ["dx_substr", "dx_pad", "dx_replace", "dx_filter", "dx_digest"];

pub struct Transformers {
    steps: Vec<Step>,
    rules: Rules,
}

pub(crate) struct Step {
    column: usize,
    action: Action,
    /// Of its `parameter`, in the job file.
    place: String,
}

enum Action {
    Edit(Edit),
    Filter(Filter),
}

impl Transformers {
    /// Problems are noted in `findings`.
    pub fn new(plugins: &[Plugin], findings: &Findings, context: &Context) -> Self {
        let rules = Rules::new(&context.settings.column).map_err(|error| findings.add(error)).unwrap_or_default();
        let step = |plugin: &Plugin| {
            if !NAMES.contains(&plugin.name.as_str()) {
                findings.add(unknown(&plugin.name).context(findings.place(&format!("{}.name", plugin.key))));
                return None;
            }
            Step::read(&plugin.name, &findings.params(&format!("{}.parameter", plugin.key), &plugin.parameter))
        };
        Self { steps: plugins.iter().filter_map(step).collect(), rules }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// The places of the columns whose values may change. A filter changes none.
    pub(crate) fn edited_columns(&self) -> Vec<usize> {
        self.steps.iter().filter(|step| matches!(step.action, Action::Edit(_))).map(|step| step.column).collect()
    }

    /// The layout of the rows that come out. Of the native encodings, it keeps those that transformers can work on.
    pub fn layout(&self, input: &Layout) -> Result<Layout> {
        let schema = self.schema(&input.schema)?;
        let reads_raw_text = self.steps.iter().any(|step| convert::charset(input.schema.field(step.column)).is_some());
        let is_kept = |name: &&str| {
            self.is_empty()
                || originals::are_in(name)
                || *name == WITH_ZERO_DATES
                || *name == WITH_RAW_TEXT && !reads_raw_text
        };
        Ok(Layout { schema, native: input.native.iter().copied().filter(is_kept).collect() })
    }

    /// The schema of the rows that come out. Refuses a transformer that does not suit its column.
    pub fn schema(&self, input: &SchemaRef) -> Result<SchemaRef> {
        if self.is_empty() {
            return Ok(input.clone());
        }
        let mut fields: Vec<Field> = input.fields().iter().map(|field| field.as_ref().clone()).collect();
        let check = |step: &Step| {
            let Some(field) = fields.get_mut(step.column) else {
                let (index, count) = (step.column, input.fields().len());
                return Err(Error::user(format!(
                    "columnIndex is {index}, but the reader gives {count} columns, counted from 0"
                )));
            };
            match &step.action {
                Action::Edit(_) => *field = as_text(field),
                Action::Filter(filter) => filter.check(field, &self.rules)?,
            }
            Ok(())
        };
        let results = self.steps.iter().map(check).zip(&self.steps);
        Error::join(results.filter_map(|(result, step)| Some(result.err()?.context(&step.place))))?;
        Ok(Arc::new(Schema::new(fields)))
    }

    /// Rows that are neither returned nor rejected count as filtered.
    /// `input` is the split's own schema, which says what a column holds when it travels as text.
    pub fn apply(&self, input: &SchemaRef, batch: RecordBatch, rejects: &mut Rejects) -> Result<RecordBatch> {
        let (batch, mut originals) = originals::detach(batch, input.fields().len())?;
        let (mut declared, mut columns) = (input.fields().to_vec(), batch.columns().to_vec());
        let (mut alive, mut dirty) = (vec![true; batch.num_rows()], Faults::default());
        for Step { column, action, .. } in &self.steps {
            let (field, array) = (declared[*column].clone(), columns[*column].clone());
            let mut faults = Faults::default();
            match action {
                Action::Edit(edit) => {
                    let texts = convert::cast(&field, &array, &DataType::Utf8, &self.rules, &mut faults)?;
                    columns[*column] = Arc::new(edit.column(field.name(), texts.as_string(), &alive, &mut faults)?);
                    declared[*column] = Arc::new(as_text(&field));
                    originals::forget(&mut originals, *column, &columns[*column]);
                }
                Action::Filter(filter) => filter.drop_matches(&field, &array, &self.rules, &mut alive, &mut faults)?,
            }
            for (row, column, reason) in faults.iter() {
                if std::mem::take(&mut alive[row]) {
                    dirty.add(row, column, reason);
                }
            }
        }
        // bin/datax.py reads this count by its name.
        rejects.tally("failed in a transformer", dirty.len() as u64);
        dirty.reject(&batch, rejects)?;
        let typed = declared
            .iter()
            .zip(&columns)
            .map(|(field, array)| field.as_ref().clone().with_data_type(array.data_type().clone()));
        let schema = Arc::new(Schema::new(typed.collect::<Vec<_>>()));
        let changed = RecordBatch::try_new(schema, columns).map_err(Error::internal)?;
        filter_record_batch(&originals::attach(changed, originals)?, &BooleanArray::from(alive))
            .map_err(Error::internal)
    }
}

impl Step {
    pub(crate) fn read(name: &str, params: &Params) -> Option<Self> {
        let column = params.required("columnIndex", params.number("columnIndex"));
        // Blank ones count: a pad is often a space.
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let arguments: Vec<String> = params.values("paras").iter().map(text).collect();
        let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
        let action = match name {
            "dx_filter" => Filter::new(&arguments, params).map(Action::Filter),
            _ => Edit::new(name, &arguments, params).map(Action::Edit),
        };
        Some(Self { column, action: action.map_err(|why| params.refuse("paras", why)).ok()?, place: params.place("") })
    }
}

fn as_text(field: &Field) -> Field {
    convert::field(field.name(), DataType::Utf8, "text")
}

fn unknown(name: &str) -> Error {
    let names = NAMES.join(", ");
    if name == "dx_groovy" {
        return Error::user(format!(
            "Drover cannot run dx_groovy; write the change as SQL in the reader's column, where or querySql, or use {names}"
        ));
    }
    let hint = nearest(name, NAMES).map(|name| format!(" (did you mean {name}?)")).unwrap_or_default();
    Error::user(format!("Drover has no transformer {name:?}{hint}; it has {names}"))
}
