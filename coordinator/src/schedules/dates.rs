//! DataWorks' date variables: `$[…]` counts from a run's time, and `${…}` from the day before it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use drover_common::job::is_secret;
use drover_common::{Error, Result, pattern};
use jiff::{Span, ToSpan, ZonedDateTime};
use regex::{Captures, Regex};

use crate::source::JobSource;

/// Each with what `strftime` calls it. A longer one comes before its own beginning.
const FIELDS: [(&str, &str); 8] = [
    ("yyyy", "%Y"),
    ("yy", "%y"),
    ("mm", "%m"),
    ("dd", "%d"),
    ("hh24", "%H"),
    ("hh", "%I"),
    ("mi", "%M"),
    ("ss", "%S"),
];
const SECONDS_A_DAY: i64 = 86_400;

static MENTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\[[^\[\]\n]{1,80}\]|\$\{[^{}\n]{1,80}\}|\$\w+"));
/// A format, and then offsets such as `-7*2` or `+1/24`.
static EXPRESSION: LazyLock<Regex> = LazyLock::new(|| {
    let format = r"(?:yyyy|yy|mm|dd|hh24|hh|mi|ss)(?:[-/:. _]?(?:yyyy|yy|mm|dd|hh24|hh|mi|ss))*";
    let number = r"\d{1,6}(?:\s*[*/]\s*\d{1,6}){0,3}";
    pattern(&format!(
        r"^(?i)(?:add_months\(\s*(?<inner>{format})\s*,\s*(?<months>[-+]?{number})\s*\)|(?<format>{format}))(?<offsets>(?:\s*[-+]\s*{number})*)$"
    ))
});
static OFFSET: LazyLock<Regex> = LazyLock::new(|| pattern(r"[-+][^-+]+"));

/// The dates that a job uses, as it writes them.
pub fn dates_in(source: &JobSource, time: &ZonedDateTime) -> Result<Vec<String>> {
    let mut dates = BTreeSet::new();
    fill_with(source, time, &mut |date| dates.extend([date.to_owned()]))?;
    Ok(dates.into_iter().collect())
}

/// What each of `dates` stands for.
pub fn values(dates: &[String], time: &ZonedDateTime) -> BTreeMap<String, String> {
    dates.iter().filter_map(|date| Some((date.clone(), value(date, time).ok()??))).collect()
}

/// The job as it is run for `time`.
pub fn fill(source: &JobSource, time: &ZonedDateTime) -> Result<JobSource> {
    fill_with(source, time, &mut |_| ())
}

/// What `rewrite` makes of a job, with its `dates` left as they are written.
/// It sees a number in the place of each, since a job can be parsed only once its dates have values.
pub fn rewrite_keeping_dates(
    dates: &[String],
    source: &JobSource,
    rewrite: impl FnOnce(&JobSource) -> Result<String>,
) -> Result<String> {
    let start: u64 = rand::random_range(10u64.pow(14)..9 * 10u64.pow(14));
    let numbers: BTreeMap<&str, String> =
        dates.iter().zip(start..).map(|(date, number)| (date.as_str(), number.to_string())).collect();
    let number = |found: &Captures| numbers.get(&found[0]).cloned().unwrap_or_else(|| found[0].to_owned());
    let mut numbered = source.clone();
    for text in numbered.params.values_mut().chain([&mut numbered.text]) {
        *text = MENTION.replace_all(text, number).into_owned();
    }
    Ok(numbers.iter().fold(rewrite(&numbered)?, |text, (date, number)| text.replace(number, date)))
}

fn fill_with(source: &JobSource, time: &ZonedDateTime, note: &mut dyn FnMut(&str)) -> Result<JobSource> {
    let mut filled = source.clone();
    for (name, text) in filled.params.iter_mut().filter(|(name, _)| !is_secret(name)) {
        let mut problems = Vec::new();
        let replace = |found: &Captures| match value(&found[0], time) {
            Ok(Some(value)) => {
                note(&found[0]);
                value
            }
            Ok(None) if !looks_like_date(&found[0]) => found[0].to_owned(),
            other => {
                problems
                    .push(other.err().unwrap_or_else(|| unknown(&found[0])).context(format!("the value of {name}")));
                String::new()
            }
        };
        *text = MENTION.replace_all(text, replace).into_owned();
        Error::join(problems)?;
    }
    let mut problems = Vec::new();
    let replace = |found: &Captures| {
        let (mention, name) = (&found[0], found[0].trim_matches(['$', '{', '}']));
        match value(mention, time) {
            _ if source.params.contains_key(name) => {}
            // As a variable, it is left alone wherever the job's parser takes `$` for a character.
            Ok(Some(value)) if built_in(name, time).is_some() => {
                note(mention);
                filled.params.insert(name.to_owned(), value);
            }
            Ok(Some(value)) => {
                note(mention);
                return value;
            }
            Ok(None) if mention.starts_with("$[") && looks_like_date(mention) => problems.push(unknown(mention)),
            Ok(None) => {}
            Err(error) => problems.push(error),
        }
        mention.to_owned()
    };
    filled.text = MENTION.replace_all(&source.text, replace).into_owned();
    Error::join(problems)?;
    Ok(filled)
}

/// A mistyped date must not reach a filter as it is, where it would match no row.
fn looks_like_date(mention: &str) -> bool {
    let inside = mention[1..].trim_start_matches(['[', '{', ' ']).to_lowercase();
    mention.ends_with([']', '}']) && ["yy", "hh", "add_months"].iter().any(|start| inside.starts_with(start))
}

fn unknown(mention: &str) -> Error {
    Error::user(format!(
        "{mention} is no date. Write a format of yyyy, mm, dd, hh24, mi and ss, and perhaps an offset: $[yyyy-mm-dd-1], \
         $[hh24-1/24], $[add_months(yyyymm,-1)] or ${{yyyymm-1}}"
    ))
}

fn built_in(name: &str, time: &ZonedDateTime) -> Option<String> {
    let (day, format) = match name {
        "bizdate" => (time.date().yesterday().ok()?, "%Y%m%d"),
        "gmtdate" => (time.date(), "%Y%m%d"),
        "bizmonth" => (time.date().first_of_month().yesterday().ok()?, "%Y%m"),
        "cyctime" => return Some(time.strftime("%Y%m%d%H%M%S").to_string()),
        _ => return None,
    };
    Some(day.strftime(format).to_string())
}

/// `None` if the mention is no date.
fn value(mention: &str, time: &ZonedDateTime) -> Result<Option<String>> {
    let inside = mention.trim_matches(['$', '{', '}', '[', ']']).trim();
    let is_of_day_before = mention.starts_with("${");
    let parts = EXPRESSION.captures(inside).filter(|_| is_of_day_before || mention.starts_with("$["));
    let Some(parts) = parts else { return Ok(built_in(inside, time).filter(|_| !mention.starts_with("$["))) };
    let format = strftime(parts.name("inner").or(parts.name("format")).map_or("", |format| format.as_str()));
    let refuse = |why: &str| Error::user(format!("{mention} {why}"));
    if is_of_day_before
        && (parts.name("months").is_some() || ["%H", "%I", "%M", "%S"].iter().any(|field| format.contains(field)))
    {
        return Err(refuse("counts in days, months or years; hours and add_months need $[…]"));
    }

    let whole = |term: &str| scaled(term, 1).ok_or_else(|| refuse("needs a whole number there"));
    let mut steps = vec![Ok(if is_of_day_before { -1 } else { 0 }.days())];
    if let Some(months) = parts.name("months") {
        steps.push(Span::new().try_months(whole(months.as_str())?));
    }
    for term in OFFSET.find_iter(&parts["offsets"]).map(|term| term.as_str()) {
        // After `${`, an offset counts in the format's finest field.
        steps.push(match scaled(term, 1) {
            _ if is_of_day_before && !format.contains("%d") && format.contains("%m") => {
                Span::new().try_months(whole(term)?)
            }
            _ if is_of_day_before && !format.contains("%d") => Span::new().try_years(whole(term)?),
            None if !is_of_day_before => {
                Span::new().try_seconds(scaled(term, SECONDS_A_DAY).ok_or_else(|| refuse("needs whole seconds"))?)
            }
            _ => Span::new().try_days(whole(term)?),
        });
    }
    let moved = steps.into_iter().try_fold(time.clone(), |time, step| time.checked_add(step?));
    Ok(Some(moved.map_err(|_| refuse("lies outside the calendar"))?.strftime(&format).to_string()))
}

/// `unit` times a term such as `-2/24/60`, if that is whole.
fn scaled(term: &str, unit: i64) -> Option<i64> {
    let term: String = term.split_whitespace().collect();
    let (mut above, mut below) = (unit, 1i64);
    for factor in term.split('*') {
        let mut numbers = factor.split('/').map(|number| number.parse::<i64>().ok());
        above = above.checked_mul(numbers.next()??)?;
        below = numbers.try_fold(below, |below, number| below.checked_mul(number?))?;
    }
    (above.checked_rem(below)? == 0).then(|| above / below)
}

fn strftime(format: &str) -> String {
    let format = format.to_lowercase();
    let (mut rest, mut translated) = (format.as_str(), String::new());
    while !rest.is_empty() {
        let separator = &rest[..rest.ceil_char_boundary(1)];
        let (field, code) =
            FIELDS.into_iter().find(|(field, _)| rest.starts_with(field)).unwrap_or((separator, separator));
        translated.push_str(code);
        rest = &rest[field.len()..];
    }
    translated
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time() -> ZonedDateTime {
        "2024-03-31T00:30:05[Europe/Berlin]".parse().unwrap()
    }

    fn filled(text: &str, value: &str) -> Result<JobSource> {
        fill(
            &JobSource { text: text.into(), params: [("p".into(), value.into())].into(), ..JobSource::default() },
            &time(),
        )
    }

    #[test]
    fn dates_have_the_values_that_dataworks_gives_them() {
        for (date, expected) in [
            ("$bizdate", "20240330"),
            ("${bizdate}", "20240330"),
            ("$cyctime", "20240331003005"),
            ("$gmtdate", "20240331"),
            ("$bizmonth", "202402"),
            ("${yyyymmdd}", "20240330"),
            ("${yyyy-mm-dd-7*2}", "2024-03-16"),
            ("${yyyymm-1}", "202402"),
            ("${yyyy+1}", "2025"),
            ("$[yyyymmdd-1]", "20240330"),
            ("$[yyyymm-1]", "202403"),
            ("$[yyyy/mm/dd+1] $[hh24:mi:ss+1]", "2024/04/01 00:30:05"),
            ("$[yyyymmddhh24-1/24]", "2024033023"),
            ("$[yyyymmddhh24mi-1-15/24/60]", "202403300015"),
            ("$[add_months(yyyymmdd,-1)]", "20240229"),
            ("$[add_months(yyyy-mm-dd, 12*1)-1]", "2025-03-30"),
            ("$[YYYYMMDD]", "20240331"),
            ("$[0].price, $USD and ${other}", "$[0].price, $USD and ${other}"),
        ] {
            assert_eq!(filled("", date).unwrap().params["p"], expected, "{date}");
        }
    }

    #[test]
    fn the_text_may_hold_dates_and_a_given_value_wins() {
        let source = filled("${bizdate} $[yyyymmdd-1] ${p} $[*]", "x").unwrap();
        assert_eq!((&source.text[..], &source.params["bizdate"][..]), ("${bizdate} 20240330 ${p} $[*]", "20240330"));
        let given = JobSource { text: "$bizdate".into(), params: [("bizdate".into(), "1".into())].into(), ..source };
        assert!(dates_in(&given, &time()).unwrap().is_empty());
    }

    #[test]
    fn a_mistyped_date_is_refused() {
        for date in
            ["$[yyyymmd]", "$[yyyymmdd-]", "${yyyymmddhh24}", "${yyyymmdd-1/24}", "$[yyyymmdd-1/0]", "$[yyyy+999999*9]"]
        {
            assert!(filled("", date).is_err(), "{date}");
        }
        assert!(filled("dt = '$[yyyymmd]'", "").is_err());
    }
}
