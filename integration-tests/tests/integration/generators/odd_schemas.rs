//! Migrates random tables with odd names, checks, generated columns and views from MySQL to PostgreSQL.
//!
//! Whatever the leftovers do not name must then do the same on both sides.

use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{Postgres, Release};
use rand::prelude::*;

use super::odd_expressions::{COLUMNS, Sort, expression};
use super::{Failures, any, seeds};
use crate::schemas::application::differences;
use crate::schemas::{leftovers, url};

const NAMES: [&str; 12] =
    ["a", "Order", "select", "two words", "it's", "q\"uote", "名字", "a.b", "$1", "NEW", "user", "x--y"];
const SORTS: [(Sort, &str); 5] = [
    (Sort::Integer, "bigint"),
    (Sort::Decimal, "decimal(30,3)"),
    (Sort::Text, "varchar(300)"),
    (Sort::Date, "date"),
    (Sort::Condition, "int"),
];
const TABLES: usize = 4;
const VIEWS_PER_TABLE: usize = 6;
const ROWS: usize = 12;

/// One table, with a check, a generated column and views of it.
struct Case {
    /// What the leftovers would call each part, and the statements that depend on it.
    statements: Vec<(Vec<String>, String)>,
    setup: Vec<String>,
}

impl Case {
    fn new(random: &mut StdRng, number: usize) -> Self {
        let bare = format!("{}{number}", any(random, &NAMES));
        let chosen: Vec<&str> = NAMES.sample(random, COLUMNS.len()).copied().collect();
        let (table, standard) = (format!("`{bare}`"), |name: &str| format!("\"{}\"", name.replace('"', "\"\"")));
        let names: Vec<String> = chosen.iter().map(|name| format!("`{name}`")).collect();
        let columns: Vec<String> =
            names.iter().zip(COLUMNS).map(|(name, (_, types, _))| format!("{name} {}", any(random, types))).collect();
        let row = |random: &mut StdRng, id: usize| {
            let values =
                COLUMNS.map(|(_, _, values)| if random.random_bool(0.15) { "null" } else { any(random, values) });
            format!("({id}, {})", values.join(", "))
        };
        let (sort, type_) = any(random, &SORTS);
        let mut setup = vec![
            format!("create table {table} (id int primary key, {}) charset utf8mb4", columns.join(", ")),
            format!(
                "alter table {table} add made {type_} as {} {}",
                expression(random, &names, sort, 2),
                any(random, &["stored", "virtual"])
            ),
            format!(
                "alter table {table} add constraint rule{number} check {}",
                expression(random, &names, Sort::Condition, 2)
            ),
        ];
        setup.extend(
            (0..ROWS).map(|id| format!("insert into {table} (id, {}) values {}", names.join(", "), row(random, id))),
        );
        let mut statements = Vec::new();
        for view in (0..VIEWS_PER_TABLE).map(|view| format!("view{number}_{view}")) {
            let (sort, _) = any(random, &SORTS);
            let [value, condition, integer, decimal] =
                [sort, Sort::Condition, Sort::Integer, Sort::Decimal].map(|sort| expression(random, &names, sort, 3));
            let query = match random.random_range(0..5) {
                0 => format!(
                    "select id % 3 id, count(distinct {value}) a, sum({integer}) b, avg({decimal}) c from {table} group by 1"
                ),
                1 => format!(
                    "select id, {value} a from {table} where {condition} or id in (select id + 1 from {table} where {integer} > 0)"
                ),
                2 => format!("select id, {integer} a from {table} union all select id + 100, {decimal} from {table}"),
                _ => format!("select id, {value} a, {condition} b from {table}"),
            };
            setup.push(format!("create view {view} as {query}"));
            statements.push((vec![view.clone()], format!("select * from {view} order by id")));
        }
        let parts = vec![format!("{bare}.made"), format!("{bare}.rule{number}")];
        let listed = chosen.iter().map(|name| standard(name)).collect::<Vec<_>>().join(", ");
        for id in ROWS..2 * ROWS {
            statements.push((
                parts.clone(),
                format!("insert into {} (id, {listed}) values {}", standard(&bare), row(random, id)),
            ));
        }
        statements.push((parts, format!("select * from {} order by id", standard(&bare))));
        Self { statements, setup }
    }
}

#[test]
fn odd_schemas_behave_alike_or_are_named_in_the_leftovers() {
    let mut failures = Failures::default();
    for seed in seeds(4) {
        failures.watch(seed, |story| {
            let random = &mut StdRng::seed_from_u64(seed);
            let (flavor, release) = (Flavor::ALL[seed as usize % Flavor::ALL.len()], any(random, &Release::ALL));
            let (source, target) = (flavor.shared().database(), Postgres::shared_of(release).database());
            let cases: Vec<Case> = (0..TABLES).map(|number| Case::new(random, number)).collect();
            let setup: Vec<&str> = cases.iter().flat_map(|case| &case.setup).map(String::as_str).collect();
            story.push(format!("{flavor:?} to {release:?}"));
            story.extend(setup.iter().filter(|sql| !sql.starts_with("insert")).map(|sql| format!("{sql};")));
            // The server refuses some of it, such as the rows that break a check.
            let script = format!("set sql_mode = 'STRICT_ALL_TABLES';\n{};", setup.join(";\n"));
            let mut file = tempfile::tempfile().unwrap();
            std::io::Write::write_all(&mut file, script.as_bytes())
                .and_then(|()| std::io::Seek::rewind(&mut file))
                .unwrap();
            source.client().arg("--force").stdin(file).output().unwrap();

            let left = leftovers(&url(&source), &target.url(), &[]);
            story.push(left.clone());
            assert!(!left.contains("the target refuses") && !left.contains("cannot be parsed"));
            let is_carried = |parts: &[String]| parts.iter().all(|part| !left.contains(&format!("-- {part}: ")));
            let all = cases.iter().flat_map(|case| &case.statements);
            let statements: Vec<&str> =
                all.filter(|(parts, _)| is_carried(parts)).map(|(_, sql)| sql.as_str()).collect();
            assert!(statements.iter().filter(|sql| sql.contains("from view")).count() > TABLES * VIEWS_PER_TABLE / 2);
            let differences = differences(&source, &target, &statements, false);
            assert!(differences.is_empty(), "{}", differences.join("\n"));
        });
    }
    failures.assert_none();
}
