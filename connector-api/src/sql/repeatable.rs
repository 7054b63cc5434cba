//! Whether many queries over parts of a table give the rows that one query would.
//!
//! The tests know which functions are safe, not which are unsafe: SQL that they do not understand is not split.

use super::tokens::{Syntax, Token, TokenKind};

/// Keywords and types that may stand before a parenthesis.
const NOT_CALLS: &str = "and or xor not in any all some exists between like ilike rlike regexp similar to is escape div \
    where on using from join lateral select as by having union except intersect minus case when then else for zone \
    interval of overlaps array row values partition index key only binary char character varying varchar varchar2 nvarchar2 nchar \
    numeric decimal number float bit raw timestamp timestamptz datetime date time";
/// Functions of their arguments alone.
const STEADY: &str = "cast convert coalesce nullif nvl nvl2 ifnull isnull if decode encode greatest least elt field \
    abs sign mod round floor ceil ceiling trunc truncate power pow sqrt cbrt exp ln log log2 log10 pi sin cos tan asin \
    acos atan atan2 degrees radians conv bin oct width_bucket bitand bit_count \
    lower upper lcase ucase initcap length lengthb char_length character_length octet_length bit_length substr substrb \
    substring substring_index split_part mid left right trim ltrim rtrim btrim lpad rpad concat concat_ws replace \
    translate overlay insert repeat reverse space format position strpos instr locate find_in_set starts_with strcmp \
    ascii chr ord quote quote_ident quote_literal hex unhex rawtohex hextoraw from_base64 convert_from convert_to \
    md5 sha sha1 sha2 sha224 sha256 sha384 sha512 crc32 hashtext ora_hash standard_hash bin_to_uuid uuid_to_bin \
    inet_aton inet_ntoa inet6_aton inet6_ntoa host cardinality unnest string_to_array generate_series row_to_json \
    extract year quarter month week day hour minute second microsecond yearweek weekday weekofyear dayofweek \
    dayofmonth dayofyear dayname monthname last_day date_trunc date_part date_bin date_format time_format date_add \
    date_sub adddate subdate addtime subtime add_months months_between datediff timediff timestampadd timestampdiff \
    str_to_date from_unixtime unix_timestamp from_days sec_to_time time_to_sec makedate maketime convert_tz timezone \
    from_tz sys_extract_utc numtodsinterval numtoyminterval int4 int8 float8 text \
    soundex unaccent digest aes_decrypt compress uncompress get_byte gcd scale isfinite period_add period_diff \
    num_nulls num_nonnulls match against rowidtochar getclobval database version current_database sleep pg_sleep";
/// SQL Server's own such functions and types, and the `WITH` of a table's hints.
const STEADY_IN_SQL_SERVER: &str = "with nvarchar varbinary datetime2 datetimeoffset try_cast try_convert iif len \
    datalength charindex patindex stuff str replicate dateadd datepart datename eomonth switchoffset hashbytes";
/// Families of such functions. Their aggregates end in `agg`, or are among [`SPATIAL_AGGREGATES`].
const STEADY_PREFIXES: [&str; 7] = ["to_", "json_", "jsonb_", "array_", "regexp_", "make_", "st_"];
const SPATIAL_AGGREGATES: [&str; 7] =
    ["st_collect", "st_union", "st_extent", "st_makeline", "st_polygonize", "st_asmvt", "st_generatepoints"];
/// In a subquery these see all its rows in every split, and their order does not matter.
const AGGREGATES: &str = "min max count sum avg bool_and bool_or bit_and bit_or";
const CLOCKS: &str = "current_date current_time current_timestamp localtime localtimestamp sysdate systimestamp \
    utc_date utc_time utc_timestamp";
const CLOCK_CALLS: &str = "now curdate curtime clock_timestamp statement_timestamp transaction_timestamp";

const COMBINES_ROWS: &str = "its SQL combines rows, by an aggregate, DISTINCT or the like";

impl Syntax {
    /// Why a select list, a filter or a query could give other rows when it runs once for each split.
    /// The reason completes "is read as one split, since …".
    pub fn why_unsteady(self, sql: &str) -> Option<&'static str> {
        let tokens = self.tokens(sql);
        // For each open parenthesis, whether it is in a subquery.
        let mut open: Vec<bool> = Vec::new();
        for (place, token) in tokens.iter().enumerate() {
            let in_subquery = open.last() == Some(&true);
            let (before, after) = (&tokens[..place], &tokens[place + 1..]);
            if token.is("(") {
                open.push(in_subquery || is_first(after, "select with"));
            } else if token.is(")") && open.pop().is_none() {
                return Some("its SQL closes a parenthesis that it did not open");
            } else if let Some(reason) = self.why_token_is_unsteady(before, token, after, in_subquery) {
                return Some(reason);
            }
        }
        None
    }

    fn why_token_is_unsteady(
        self,
        before: &[Token],
        token: &Token,
        after: &[Token],
        in_subquery: bool,
    ) -> Option<&'static str> {
        let follows = |choices| before.last().is_some_and(|token| token.is(choices));
        // Oracle writes an outer join as `name(+)`. After `::` or `AS` stands a type or an alias.
        let is_call = matches!(token.kind, TokenKind::Word | TokenKind::QuotedName)
            && is_first(after, "(")
            && !(is_first(&after[1..], "+") && is_first(&after[2..], ")"))
            && !follows(": as )");
        let is_keyword = |choices| token.is(choices) && !follows(". as");
        if token.is("over") && follows(") nulls") {
            Some("its SQL has a window function, which would start again in each split")
        } else if is_keyword("limit fetch rownum tablesample") || self == Self::SqlServer && is_keyword("top offset") {
            Some("its SQL limits or numbers its rows")
        } else if is_keyword(CLOCKS)
            || is_call && (token.is(CLOCK_CALLS) || token.is("unix_timestamp") && is_first(&after[1..], ")"))
            || matches!(self, Self::Postgres | Self::Sqlite)
                && token.kind == TokenKind::String
                && names_the_present(token.text)
        {
            Some("its SQL reads the clock, which would differ between splits")
        } else if self == Self::Mysql && token.is("@") && !follows("@") && !is_first(after, "@") {
            Some("its SQL has a user variable, which would start again in each split")
        } else if token.is("nextval currval dbms_random") || token.is("next") && is_first(after, "value") {
            Some("its SQL draws numbers from a sequence or at random")
        } else if is_call && token.is(AGGREGATES) {
            (!in_subquery && !ends_in_window(after)).then_some(COMBINES_ROWS)
        } else if is_keyword("distinct distinctrow unique group having union except intersect minus connect") {
            // `IS DISTINCT FROM` compares two values, and `DISTINCT ON` picks any row of each group.
            (!follows("is not") && (!in_subquery || is_first(after, "on"))).then_some(COMBINES_ROWS)
        } else if self == Self::SqlServer && is_keyword(STEADY_IN_SQL_SERVER) {
            None
        } else if is_call && !is_steady_call(before, token) && !ends_in_window(after) {
            Some("its SQL calls a function that may give another answer in each split")
        } else {
            None
        }
    }

    /// Whether a select list has only names, constants and `*`, each perhaps with `::` casts and an alias.
    pub(super) fn columns_are_plain(self, select_list: &str) -> bool {
        let tokens = self.tokens(select_list);
        let is_plain = |(place, token): (usize, &Token)| {
            let follows = |back: usize, choices| place.checked_sub(back).is_some_and(|at| tokens[at].is(choices));
            match token.text {
                "(" => follows(2, ":"),
                "+" | "-" => place == 0 || follows(1, ","),
                "*" => place == 0 || follows(1, ", ."),
                _ => token.kind != TokenKind::Symbol || token.is(", . : ) [ ]"),
            }
        };
        tokens.iter().enumerate().all(is_plain)
    }
}

fn is_first(tokens: &[Token], choices: &str) -> bool {
    tokens.first().is_some_and(|token| token.is(choices))
}

/// Whether `OVER` follows the arguments that `tokens` start with. It then gives the better reason.
fn ends_in_window(tokens: &[Token]) -> bool {
    tokens.iter().position(|token| token.is(")")).is_some_and(|end| is_first(&tokens[end + 1..], "over"))
}

fn is_steady_call(before: &[Token], name: &Token) -> bool {
    let is_in_a_schema = matches!(before, [.., schema, dot] if dot.is(".") && !schema.is("pg_catalog dbms_lob"));
    let lowered = name.text.to_lowercase();
    let is_of_a_family = STEADY_PREFIXES.iter().any(|prefix| lowered.starts_with(prefix))
        && !["agg", "random", "shuffle", "sample"].iter().any(|part| lowered.contains(part))
        && !SPATIAL_AGGREGATES.contains(&lowered.as_str());
    !is_in_a_schema && (name.is(NOT_CALLS) || name.is(STEADY) || is_of_a_family)
}

/// PostgreSQL reads `'now'` and `'yesterday 10:00'` as times.
fn names_the_present(literal: &str) -> bool {
    let word = literal.trim_start_matches(['\'', ' ']).split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
    ["now", "today", "tomorrow", "yesterday"].iter().any(|known| known.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter_is_steady(filter: &str) -> bool {
        [Syntax::Postgres, Syntax::Mysql].iter().all(|syntax| syntax.why_unsteady(filter).is_none())
    }

    #[test]
    fn only_names_and_constants_are_plain() {
        for list in ["*", "a, t.*, `c d`, \"E\" as e, 名字", "1, -2.5, 'x,''y' tag, null", "j::text, n::numeric(9, 2)"]
        {
            assert!(Syntax::Postgres.columns_are_plain(list), "{list}");
        }
        for list in ["count(1)", "a, now()", "a+1", "a * 2"] {
            assert!(!Syntax::Postgres.columns_are_plain(list), "{list}");
        }
    }

    #[test]
    fn expressions_of_a_row_alone_are_steady() {
        for sql in [
            "id > 5 and (a in (1, 2) or b = 'f(x) limit')",
            "DATE(t) >= to_date('2024', 'yyyy') -- not now()",
            "nowhere = 1, t.limit, a is distinct from b, cast(a as decimal(5, 2)), unix_timestamp(t)",
            "(select count(distinct x) from u where u.id = t.id group by y), json_extract(j, '$.a')",
        ] {
            assert!(filter_is_steady(sql), "{sql}");
        }
    }

    #[test]
    fn what_would_differ_between_splits_is_named() {
        for (sql, reason) in [
            ("t > NOW ()", "clock"),
            ("t > current_date - 1", "clock"),
            ("t < 'today'", "clock"),
            ("unix_timestamp()", "clock"),
            ("row_number() over (order by id)", "window"),
            ("(select rank() over w from u) s", "window"),
            ("coalesce(max(a), 0)", "combines"),
            ("DISTINCT a, b", "combines"),
            ("rownum < 9", "limits"),
            ("id in (select id from u limit 5)", "limits"),
            ("random() < 0.1", "function"),
            ("json_agg(a)", "function"),
            ("mine.lower(t)", "function"),
            ("true) group by (a", "parenthesis"),
        ] {
            assert!(Syntax::Postgres.why_unsteady(sql).unwrap().contains(reason), "{sql}");
        }
        assert!(Syntax::Mysql.why_unsteady("@n := @n + 1").unwrap().contains("user variable"));
    }
}
