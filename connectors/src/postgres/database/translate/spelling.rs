//! Writes translated expressions for PostgreSQL and GaussDB.

use drover_connector_api::schema::translation::{Function, Kind, Spelling, Step, Unit, Value};

use super::server::{COLLATION, Caseless, Server};
use crate::postgres::{Dialect, identifier, literal};

fn type_name(kind: Kind) -> Option<&'static str> {
    Some(match kind {
        Kind::Boolean => "boolean",
        Kind::Integer => "bigint",
        Kind::Decimal(_) => "numeric",
        Kind::Float => "double precision",
        Kind::Text => "text",
        Kind::Bytes => "bytea",
        Kind::Date => "date",
        Kind::Time => "time",
        Kind::Timestamp => "timestamp",
        Kind::Instant => "timestamptz",
        Kind::Json => "jsonb",
        Kind::Uuid => "uuid",
        Kind::Null | Kind::Other => return None,
    })
}

/// The start of the statement. A column with fewer decimals would round it, to a time that is yet to come.
pub fn now(digits: u32) -> String {
    match digits {
        0 => "date_trunc('second', statement_timestamp())".to_owned(),
        3 => "date_trunc('milliseconds', statement_timestamp())".to_owned(),
        _ => "statement_timestamp()".to_owned(),
    }
}

impl Spelling for Server {
    fn quote(&self, name: &str) -> String {
        identifier(name)
    }

    fn constant(&self, text: &str, kind: Kind) -> Option<String> {
        match kind {
            _ if text.contains('\0') || text.is_empty() && self.has_no_empty_text => None,
            Kind::Json if text.contains(r"\u0000") => None,
            Kind::Text => Some(literal(text)),
            Kind::Bytes => Some(format!("decode('{text}', 'hex')")),
            kind => Some(format!("CAST({} AS {})", literal(text), type_name(kind)?)),
        }
    }

    fn has_caseless_text(&self) -> bool {
        self.caseless != Caseless::Lacking
    }

    fn call(&self, function: &Function, arguments: &[Value]) -> Option<String> {
        use Function::*;
        let all: Vec<&str> = arguments.iter().map(|value| value.sql.as_str()).collect();
        let [first, second] = [0, 1].map(|place| all.get(place).copied().unwrap_or_default());
        let kind = arguments.first().map_or(Kind::Null, |value| value.kind);
        let plain = |name: &str| format!("{name}({})", all.join(", "));
        let is_float = arguments.iter().any(|value| value.kind == Kind::Float);
        let is_postgres = self.dialect == Dialect::Postgres;
        let number = |sql: &str| format!("CAST({sql} AS {})", if is_float { "double precision" } else { "numeric" });
        let unless_null =
            |sql: String| format!("CASE WHEN {} IS NOT NULL THEN {sql} END", all.join(" IS NOT NULL AND "));
        Some(match function {
            Convert(Kind::Integer) if kind == Kind::Boolean => format!("CAST({first} AS integer)"),
            Convert(Kind::Text) if kind == Kind::Date => format!("to_char({first}, 'YYYY-MM-DD')"),
            Convert(Kind::Date) if !is_postgres => format!("CAST(date_trunc('day', {first}) AS date)"),
            Convert(wanted) => format!("CAST({first} AS {})", type_name(*wanted)?),
            IgnoringCase if self.caseless == Caseless::Citext => format!("CAST({first} AS citext)"),
            IgnoringCase => format!("({first} COLLATE {COLLATION})"),
            HeedingCase if self.caseless == Caseless::Citext => format!("CAST({first} AS text)"),
            HeedingCase => format!("({first} COLLATE \"default\")"),
            IsSame => format!("({first} IS NOT DISTINCT FROM {second})"),
            Coalesce => plain("COALESCE"),
            Least => unless_null(plain("LEAST")),
            Greatest => unless_null(plain("GREATEST")),

            // Where empty text is NULL, joining passes over NULL.
            Concat if self.has_no_empty_text => unless_null(format!("({})", all.join(" || "))),
            Concat => format!("({})", all.join(" || ")),
            ConcatWith => plain("concat_ws"),
            Upper => plain("upper"),
            Lower => plain("lower"),
            Characters => plain("char_length"),
            Octets if self.is_utf8 || kind == Kind::Bytes => plain("octet_length"),
            Md5 if self.is_utf8 => plain("md5"),
            _ if self.has_no_empty_text && function.may_leave_nothing() => return None,
            Trim => plain("btrim"),
            TrimStart => plain("ltrim"),
            Unpadded if self.has_no_empty_text => unless_null(format!("COALESCE(rtrim({first}), ' ')")),
            TrimEnd | Unpadded => plain("rtrim"),
            Left => plain("left"),
            Right => plain("right"),
            Substring => plain("substr"),
            Replace => plain("replace"),
            Unhex => format!("decode({first}, 'hex')"),
            Matches { ignores_case } if is_postgres => {
                format!("({first} ~{} {second})", if *ignores_case { "*" } else { "" })
            }

            Abs => plain("abs"),
            Floor => format!("floor({})", number(first)),
            Ceiling => format!("ceil({})", number(first)),
            Round => format!("round({}, {second})", number(first)),
            Truncate => format!("trunc({}, {second})", number(first)),
            // By itself the server gives a quotient as few as 16 digits, but never fewer decimals than the dividend has.
            Divide if !is_float => format!("(round({}, 40) / NULLIF({second}, 0))", number(first)),
            Divide => format!("({} / NULLIF({second}, 0))", number(first)),
            DivideWhole => format!("CAST(div({}, NULLIF({}, 0)) AS bigint)", number(first), number(second)),
            Remainder => format!("({first} % NULLIF({second}, 0))"),
            Random => "random()".to_owned(),

            Now(digits) => now(*digits),
            UtcNow(digits) => format!("({} AT TIME ZONE 'UTC')", now(*digits)),
            Today => "CURRENT_DATE".to_owned(),
            Part(unit) => {
                let time = if kind == Kind::Date { format!("CAST({first} AS timestamp)") } else { first.to_owned() };
                format!("CAST(floor(EXTRACT({} FROM {time})) AS integer)", unit.name())
            }
            DayNumber if is_postgres => format!("(CAST({first} AS date) - DATE '1970-01-01' + 719528)"),
            Epoch => format!("CAST(floor(EXTRACT(EPOCH FROM {first})) AS bigint)"),
            Add(unit) => {
                let one = if *unit == Unit::Quarter { "3 MONTH".to_owned() } else { format!("1 {}", unit.name()) };
                let sum = format!("({first} + {second} * INTERVAL '{one}')");
                if kind == Kind::Date && !unit.is_within_a_day() { format!("CAST({sum} AS date)") } else { sum }
            }
            FormatTime(pattern) => {
                let fields = [("%Y", "YYYY"), ("%m", "MM"), ("%d", "DD"), ("%H", "HH24"), ("%M", "MI"), ("%S", "SS")];
                // Empty quotes keep two fields from being read as a third.
                let spell = |pattern: String, (field, own): (&str, &str)| pattern.replace(field, &format!("{own}\"\""));
                format!("to_char({first}, {})", literal(&fields.into_iter().fold(pattern.clone(), spell)))
            }

            NewUuid if self.release >= 13 => "CAST(gen_random_uuid() AS text)".to_owned(),
            NewUuid => "CAST(CAST(md5(random()::text || clock_timestamp()::text) AS uuid) AS text)".to_owned(),
            NextValue(sequence) => format!("nextval({})", literal(&identifier(sequence))),

            JsonAt(path) => {
                let step = |step: &Step| match step {
                    Step::Key(key) => format!(" -> {}", literal(key)),
                    Step::Item(place) => format!(" -> {place}"),
                };
                format!("({first}{})", path.iter().map(step).collect::<String>())
            }
            JsonText if is_postgres => {
                format!(
                    "CASE jsonb_typeof({first}) WHEN 'string' THEN {first} #>> '{{}}' ELSE CAST({first} AS text) END"
                )
            }
            JsonScalar([yes, no]) if is_postgres => format!(
                "CASE WHEN jsonb_typeof({first}) IN ('string', 'number') THEN {first} #>> '{{}}' \
                 WHEN {first} = 'true' THEN '{yes}' WHEN {first} = 'false' THEN '{no}' END"
            ),
            IsJson if kind == Kind::Json => unless_null("TRUE".to_owned()),
            IsJson if self.release >= 16 => format!("(CAST({first} AS text) IS JSON)"),
            JoinAll { is_distinct: false, order } => format!("string_agg(CAST({first} AS text), {second}{order})"),
            // It may then sort only by what it joins.
            JoinAll { order, .. } => {
                format!(
                    "array_to_string(array_agg(DISTINCT {first}{order}) FILTER (WHERE {first} IS NOT NULL), {second})"
                )
            }
            _ => return None,
        })
    }
}
