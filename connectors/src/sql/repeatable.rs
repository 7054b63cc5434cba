//! Whether many queries over parts of a table give the rows that one query would.
//!
//! Both tests know what is safe, not what is unsafe: SQL that they do not understand is not split.

use std::sync::LazyLock;

use regex::Regex;

use super::tables::{NAME, pattern, split_list};

const STRING: &str = "'(?:[^']|'')*'";

/// What differs from one query to the next without being written as a call.
static UNSTEADY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?ix) \b(current_(date|time|timestamp) | local(time|timestamp) | sys(date|timestamp) | utc_(date|time|timestamp)
            | rownum | nextval | dbms_random | limit | fetch | tablesample)\b
        | '\s*(now|today|tomorrow|yesterday)\b",
    )
});

/// Names, constants and `*`, each perhaps with a `::` cast and an alias.
pub(super) fn columns_are_plain(select_list: &str) -> bool {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
        let value = format!(r"(?:{NAME}\.)*(?:{NAME}|\*)|[-+]?[0-9]+(?:\.[0-9]+)?|{STRING}");
        pattern(&format!(
            r"^(?:{value})(?:\s*::\s*[[:word:]]+(?:\([0-9, ]+\))?(?:\[\])?)*(?:\s+(?:(?i:as)\s+)?{NAME})?$"
        ))
    });
    static DISTINCT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^\s*(distinct|distinctrow|unique)\b"));
    !DISTINCT.is_match(select_list)
        && !UNSTEADY.is_match(select_list)
        && split_list(select_list, ',').iter().all(|column| PLAIN.is_match(column))
}

/// Calls neither the clock nor any function that might.
pub fn filter_is_steady(filter: &str) -> bool {
    /// Keywords and types that may stand before a parenthesis, and functions of their arguments alone.
    const STEADY: &str = "and or not in any all some exists between like where on from join select when then else \
        char varchar numeric decimal timestamp date time cast coalesce nullif nvl ifnull greatest least abs mod round \
        floor ceil trunc lower upper length char_length substr substring left right trim ltrim rtrim concat replace \
        extract year month day date_trunc date_part date_format date_add date_sub str_to_date to_char to_date \
        to_timestamp to_number from_unixtime min max count sum";
    static CALL: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"{STRING}|({NAME})\s*\(")));
    let mut called = CALL.captures_iter(filter).filter_map(|found| found.get(1));
    !UNSTEADY.is_match(filter)
        && called.all(|name| STEADY.split(' ').any(|steady| steady.eq_ignore_ascii_case(name.as_str())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_and_constants_are_plain() {
        for list in ["*", "a, t.b, `c d`, \"E\" as e, 名字", "1, -2.5, 'x,''y' tag, null", "j::text, n::numeric(9, 2)"]
        {
            assert!(columns_are_plain(list), "{list}");
        }
        for list in
            ["count(1)", "distinct a", "DISTINCT a, b", "a, now()", "a, sysdate", "rownum", "'now'::date", "a+1"]
        {
            assert!(!columns_are_plain(list), "{list}");
        }
    }

    #[test]
    fn a_filter_that_may_call_the_clock_is_not_steady() {
        for filter in ["id > 5 and (a in (1, 2) or b = 'f(x)')", "DATE(t) >= to_date('2024', 'yyyy')", "nowhere = 1"] {
            assert!(filter_is_steady(filter), "{filter}");
        }
        for filter in ["t > NOW ()", "t > current_date - 1", "t < 'today'", "random() < 0.1", "mine(t)", "rownum < 9"] {
            assert!(!filter_is_steady(filter), "{filter}");
        }
    }
}
