//! Random expressions of MySQL, over the columns of [`COLUMNS`].

use rand::prelude::*;

use super::any;

#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    Integer,
    Decimal,
    Text,
    Date,
    Condition,
}

/// Each with the types that it may have, and the values that it may hold.
pub const COLUMNS: [(Sort, &[&str], &[&str]); 7] = [
    (Sort::Integer, &["int", "smallint", "bigint"], &["0", "1", "-7", "32767", "12"]),
    (Sort::Integer, &["tinyint", "mediumint"], &["0", "2", "-128", "5"]),
    (Sort::Decimal, &["decimal(7,2)", "decimal(9,3)", "decimal(6,1)"], &["0", "0.5", "-2.5", "99.9", "1234.5"]),
    (Sort::Text, &["varchar(9)", "text", "char(9)"], TEXTS),
    (Sort::Text, &["varchar(9) collate utf8mb4_bin", "varchar(9)"], TEXTS),
    (Sort::Date, &["date"], &["'2024-01-31'", "'2024-02-29'", "'1969-12-31'", "'2000-06-15'"]),
    (Sort::Condition, &["tinyint(1)", "boolean"], &["true", "false"]),
];

const TEXTS: &[&str] = &["'abc'", "'ABC'", "''", "'a_c'", "'it''s'", "'50%'", "' x'", "'名字'", "'a🙂'"];

/// `I`, `N`, `T`, `D` and `C` stand for an integer, a decimal, a text, a date and a condition.
fn forms(sort: Sort) -> &'static [&'static str] {
    match sort {
        Sort::Integer => &[
            "I + I",
            "I - I",
            "I * 3",
            "-I",
            "I div I",
            "I % I",
            "abs(I)",
            "char_length(T)",
            "length(T)",
            "year(D)",
            "month(D)",
            "dayofmonth(D)",
            "datediff(D, D)",
            "if(C, I, I)",
            "ifnull(I, I)",
            "nullif(I, I)",
            "least(I, I)",
            "greatest(I, I, I)",
            "cast(N as signed)",
            "floor(N)",
            "ceiling(N)",
            "round(N)",
            "C + I",
            "case I when 0 then I when I then 1 end",
        ],
        Sort::Decimal => &[
            "N + N",
            "N - I",
            "N * 1.5",
            "N / I",
            "I / 3",
            "round(N, 1)",
            "truncate(N, 1)",
            "abs(N)",
            "coalesce(N, I)",
            "if(C, N, I)",
            "cast(N as decimal(20,1))",
            "greatest(N, I)",
        ],
        Sort::Text => &[
            "concat(T, T)",
            "concat(T, I)",
            "concat(N, '/', D)",
            "concat_ws('-', T, I, T)",
            "upper(T)",
            "lower(T)",
            "trim(T)",
            "left(T, 2)",
            "right(T, 1)",
            "substring(T, 2)",
            "substring(T, 1, 2)",
            "replace(T, 'a', 'b')",
            "md5(T)",
            "if(C, T, T)",
            "coalesce(T, T)",
            "ifnull(T, I)",
            "date_format(D, '%d.%m.%Y')",
            "cast(I as char)",
            "case when C then T else 'no' end",
        ],
        Sort::Date => {
            &["D + interval 1 month", "D - interval 45 day", "D + interval 1 year", "coalesce(D, D)", "least(D, D)"]
        }
        Sort::Condition => &[
            "I < I",
            "I = N",
            "N >= N",
            "I between I and I",
            "I in (1, 2, I)",
            "I not in (0, I)",
            "T = T",
            "T <> T",
            "T in ('abc', 'A_C')",
            "T like 'a%'",
            "T not like '%\\\\_%'",
            "T regexp '^[a-c]+.?$'",
            "D > '2000-06-15'",
            "D <= D",
            "T is null",
            "I <=> I",
            "C and C",
            "C or C",
            "not C",
            "C xor C",
            "C is not true",
            "C = 1",
        ],
    }
}

/// `names` are those of [`COLUMNS`], as SQL.
pub fn expression(random: &mut StdRng, names: &[String], sort: Sort, depth: u32) -> String {
    if depth == 0 {
        let places: Vec<usize> = (0..COLUMNS.len()).filter(|place| COLUMNS[*place].0 == sort).collect();
        let place = any(random, &places);
        // A server computes a constant date as text, and shows an emoji in a definition as question marks.
        // MySQL 5.7 cannot open a table whose definition has a quote in a text.
        let is_constant = sort != Sort::Date && random.random_bool(0.2);
        let constants: Vec<&str> =
            COLUMNS[place].2.iter().copied().filter(|text| !text.contains('🙂') && !text.contains("t''s")).collect();
        return if is_constant { format!("({})", any(random, &constants)) } else { names[place].clone() };
    }
    let (form, mut sql) = (any(random, forms(sort)), String::new());
    for (place, piece) in form.split('\'').enumerate() {
        if place % 2 == 1 {
            sql += &format!("'{piece}'");
            continue;
        }
        for letter in piece.chars() {
            let sorts = [
                ('I', Sort::Integer),
                ('N', Sort::Decimal),
                ('T', Sort::Text),
                ('D', Sort::Date),
                ('C', Sort::Condition),
            ];
            match sorts.into_iter().find(|(own, _)| *own == letter) {
                Some((_, sort)) => {
                    let depth = random.random_range(0..depth);
                    sql += &expression(random, names, sort, depth);
                }
                None => sql.push(letter),
            }
        }
    }
    format!("({sql})")
}
