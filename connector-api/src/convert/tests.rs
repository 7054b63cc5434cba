use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, TimeUnit};
use drover_common::job::ColumnSettings;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Rejects;

/// Reads exact text as `from`, casts it, and prints it exactly. Text is taken and shown as it is.
fn convert(text: &str, from: &DataType, to: &DataType, rules: &Rules) -> Result<String, Reason> {
    let mut parser = Parser::new(from, &Rules::exact()).unwrap();
    parser.push(text.as_bytes()).unwrap();
    show(&Field::new("c", from.clone(), true), &parser.finish(), to, rules)
}

fn show(field: &Field, array: &ArrayRef, to: &DataType, rules: &Rules) -> Result<String, Reason> {
    assert!(can_cast(field.data_type(), to));
    let mut faults = Faults::default();
    let cast = cast(field, array, to, rules, &mut faults).unwrap();
    assert_eq!(cast.data_type(), to);
    if let Some((_, _, reason)) = faults.iter().next() {
        return Err(reason.to_owned());
    }
    let batch = RecordBatch::try_from_iter([("c", cast)]).unwrap();
    Ok(dirty_row(&batch, 0, None, "").values.remove(0).unwrap_or_else(|| "NULL".to_owned()))
}

/// An expected result that starts with `!` is part of the reason for a refusal.
#[track_caller]
fn check(rules: &Rules, cases: &[(&str, DataType, DataType, &str)]) {
    for (text, from, to, expected) in cases {
        let result = convert(text, from, to, rules);
        match expected.strip_prefix('!') {
            Some(reason) => {
                assert!(result.as_ref().is_err_and(|given| given.contains(reason)), "{text} to {to}: {result:?}")
            }
            None => assert_eq!(result.as_deref(), Ok(*expected), "{text} from {from} to {to}"),
        }
    }
}

fn in_zone(zone: &str) -> Rules {
    Rules::new(&ColumnSettings { time_zone: Some(zone.to_owned()), ..ColumnSettings::default() }).unwrap()
}

fn pattern(pattern: &str) -> Rules {
    in_zone("GMT+8").with_pattern(pattern).unwrap()
}

#[test]
fn a_number_arrives_whole_or_not_at_all() {
    check(
        &Rules::default(),
        &[
            ("18446744073709551615", UInt64, Decimal128(20, 0), "18446744073709551615"),
            ("9223372036854775808", UInt64, Int64, "!does not fit in int64"),
            ("-1", Int8, UInt8, "!does not fit"),
            ("1000", Int32, Decimal128(5, 2), "!does not fit in decimal(5,2)"),
            ("999.99", Decimal128(5, 2), Decimal128(5, 3), "!does not fit"),
            ("1.9", Utf8, Int32, "!does not fit"),
            (" +12.00 ", Utf8, Int32, "12"),
            ("1e3", Utf8, Int16, "1000"),
            ("1e2000000000", Utf8, Int64, "!does not fit"),
            ("1,000", Utf8, Int32, "!is not a number"),
            ("", Utf8, Int8, "NULL"),
            ("", Utf8, Binary, "\\x"),
            ("-1.005", Decimal128(9, 3), Decimal128(9, 2), "-1.01"),
            ("0.004", Utf8, Decimal256(50, 2), "0.00"),
            ("99.995", Utf8, Decimal128(4, 2), "!does not fit"),
            ("NaN", Float64, Decimal128(9, 2), "!does not fit"),
            ("true", Boolean, Decimal128(3, 1), "1.0"),
            ("2", Int8, Boolean, "!not true or false"),
        ],
    );
}

#[test]
fn a_float_takes_a_number_only_if_it_keeps_every_digit() {
    check(
        &Rules::default(),
        &[
            ("9007199254740992", Int64, Float64, "9.007199254740992e+15"),
            ("9007199254740993", Int64, Float64, "!does not fit"),
            ("0.10000000000000001", Utf8, Float64, "0.1"),
            ("0.1", Float32, Float64, "0.1"),
            ("0.1", Float64, Float32, "0.1"),
            ("0.123456789012", Float64, Float32, "!does not fit in float32"),
            ("1e39", Float64, Float32, "!does not fit"),
            ("1e-400", Utf8, Float64, "!does not fit"),
            ("-inf", Utf8, Float32, "-Infinity"),
            ("-0.0", Utf8, Float64, "-0"),
            ("1000000", Int32, Float32, "1e+06"),
            ("0.00001", Utf8, Float64, "1e-05"),
        ],
    );
}

#[test]
fn dates_and_times_lose_no_part() {
    let millis = Timestamp(TimeUnit::Millisecond, None);
    check(
        &Rules::default(),
        &[
            ("2024-02-29 00:00:00", WALL_CLOCK, Date32, "2024-02-29"),
            ("2024-02-29 00:00:00.000001", WALL_CLOCK, Date32, "!has a time of day"),
            ("2024-02-29 01:02:03", WALL_CLOCK, TIME, "!has a date"),
            ("0044-03-15 BC", Date32, WALL_CLOCK, "0044-03-15 00:00:00 BC"),
            ("5874897-12-31", Date32, WALL_CLOCK, "!out of the target's range"),
            ("1969-12-31 23:59:59.1235", WALL_CLOCK, millis, "1969-12-31 23:59:59.124"),
            ("2300-01-01", Date32, Timestamp(TimeUnit::Nanosecond, None), "!out of the target's range"),
            ("24:00:00", Utf8, TIME, "24:00:00"),
            ("25:00:00", Utf8, TIME, "!is not a time"),
            ("12:00:00+02", Utf8, TIME, "!zone offset"),
            ("2024/2/9 8:05", Utf8, WALL_CLOCK, "2024-02-09 08:05:00"),
            ("20240229", Int32, Date32, "2024-02-29"),
            ("2024021", Utf8, Date32, "!is not a date"),
            ("2023-02-29", Utf8, Date32, "!is not a date"),
            ("2024-02-00", Utf8, Date32, "!is not a date"),
            ("01/02/2024", Utf8, Date32, "!is not a date"),
        ],
    );
}

#[test]
fn the_zone_is_the_jobs_or_else_that_of_the_server_with_the_instant() {
    let (shanghai, new_york) = (instant_type("Asia/Shanghai"), instant_type("America/New_York"));
    check(
        &Rules::default(),
        &[
            ("2024-07-15 00:00:00+00", shanghai.clone(), Utf8, "2024-07-15 08:00:00"),
            ("2024-07-15 00:00:00+00", shanghai.clone(), new_york.clone(), "2024-07-15 00:00:00+00"),
            ("2024-07-15 08:00:00", WALL_CLOCK, new_york.clone(), "2024-07-15 12:00:00+00"),
            ("2024-03-10 02:30:00", WALL_CLOCK, new_york.clone(), "!clocks skipped"),
            ("2024-11-03 01:30:00", Utf8, new_york.clone(), "2024-11-03 06:30:00+00"),
            ("2024-01-01T12:00:00Z", Utf8, WALL_CLOCK, "2024-01-01 12:00:00"),
        ],
    );
    check(
        &in_zone("GMT+8"),
        &[
            ("2024-01-01 12:00:00", WALL_CLOCK, new_york.clone(), "2024-01-01 04:00:00+00"),
            ("2024-01-01 04:00:00+00", new_york, WALL_CLOCK, "2024-01-01 12:00:00"),
            ("2024-01-01T12:00:00Z", Utf8, WALL_CLOCK, "2024-01-01 20:00:00"),
        ],
    );
    assert_eq!(Zone::new("Etc/UTC").unwrap().fixed_offset(), Some(0));
    assert_eq!(Zone::new("GMT-0530").unwrap().name(), "-05:30");
    assert!(Zone::new("CST").is_err());
}

#[test]
fn a_batch_that_travels_as_text_gives_what_a_typed_one_gives() {
    let field = Field::new("c", instant_type("+08:00"), true);
    let show =
        |text, to, rules: &Rules| show(&field, &(Arc::new(StringArray::from(vec![text])) as ArrayRef), &to, rules);
    assert_eq!(show("2024-01-01 04:00:00+00", WALL_CLOCK, &Rules::default()).unwrap(), "2024-01-01 12:00:00");
    assert_eq!(show("2024-01-01 04:00:00+00", Utf8, &pattern("HH'h'")).unwrap(), "12h");
    assert_eq!(show("infinity", Utf8, &pattern("HH")).unwrap(), "infinity");
    assert!(show("infinity", WALL_CLOCK, &Rules::default()).unwrap_err().contains("infinity"));
}

#[test]
fn java_patterns_print_and_parse() {
    for (java, value, text) in [
        ("yyyy-MM-dd HH:mm:ss.SSS", "2024-05-05 01:02:03.45", "2024-05-05 01:02:03.450"),
        ("yyyy-MM-dd HH:mm:ss.SSS", "2024-05-05 01:02:03", "2024-05-05 01:02:03.000"),
        ("yyyyMMddHHmmssSSSSSS", "2024-05-05 01:02:03.000004", "20240505010203000004"),
        ("YYYY年M月d日", "2024-12-30 00:00:00", "2024年12月30日"),
        ("EEE, d MMM yy h:mm a ''", "1999-01-03 00:05:00", "Sun, 3 Jan 99 12:05 AM '"),
        ("yyyy-MM-dd'T'HH:mmXXX", "2024-01-01 12:00:00", "2024-01-01T12:00+08:00"),
        ("MMMM dd yyyy G kk Z", "0044-03-15 00:00:00 BC", "March 15 0044 BC 24 +0800"),
        ("yyyy DDD", "2024-12-31 00:00:00", "2024 366"),
    ] {
        check(&pattern(java), &[(value, WALL_CLOCK, Utf8, text), (text, Utf8, WALL_CLOCK, value)]);
    }
    check(
        &pattern("dd.MM.yyyy HH:mm:ss"),
        &[
            ("01.02.2024 03:04:05.678", Utf8, WALL_CLOCK, "2024-02-01 03:04:05.678"),
            ("30.02.2024 03:04:05", Utf8, WALL_CLOCK, "!of the form dd.MM.yyyy"),
            ("01.02.24 03:04:05", Utf8, WALL_CLOCK, "!of the form"),
            ("12:34:56", TIME, Utf8, "01.01.1970 12:34:56"),
            ("0044-03-15 BC", Date32, Utf8, "!before the year 1"),
        ],
    );
    assert!(Rules::default().with_pattern("yyyy-MM-ddTHH").unwrap_err().to_string().contains("write 'T'"));
}

#[test]
fn bytes_uuids_and_lists_convert_without_loss() {
    let uuid = "00112233-4455-6677-8899-aabbccddeeff";
    let list = |item| DataType::new_list(item, true);
    check(
        &Rules::default(),
        &[
            ("\\x616263", Binary, Utf8, "abc"),
            ("\\xff", Binary, Utf8, "!not UTF-8"),
            (uuid, UUID, Binary, "\\x00112233445566778899aabbccddeeff"),
            ("\\x00112233445566778899aabbccddeeff", Binary, UUID, uuid),
            ("\\x00", Binary, UUID, "!not a UUID"),
            ("{1,NULL}", list(Int32), list(Float64), "{1,NULL}"),
            ("{300}", list(Int32), list(Int8), "!does not fit"),
            (r#"{ a b ,"","NULL","q\"\\"}"#, Utf8, list(Utf8), r#"{"a b","","NULL","q\"\\"}"#),
            ("{{1},{2}}", Utf8, list(Int32), "!not a list"),
        ],
    );
    let gbk = Rules::default().with_bytes(BytesFormat::Text(encoding_rs::GBK));
    check(&gbk, &[("数据", Utf8, Binary, "\\xcafdbedd"), ("😀", Utf8, Binary, "!GBK lacks")]);
    check(
        &Rules::default().with_bytes(BytesFormat::Base64),
        &[("\\xff00", Binary, Utf8, "/wA="), ("/wA=", Utf8, Binary, "\\xff00")],
    );
}

#[test]
fn a_failed_row_is_rejected_as_it_came_and_the_others_go_on() {
    let column = |texts: [&str; 3]| Arc::new(StringArray::from(texts.to_vec())) as ArrayRef;
    let batch = RecordBatch::try_from_iter([("a", column(["1", "02", "3"])), ("b", column(["x", "y", ""]))]).unwrap();
    let (caster, mut rejects) =
        (Caster::new(&batch.schema(), &[Int8, Int8], &Rules::default()).unwrap(), Rejects::default());
    let cast = caster.apply(&batch.slice(1, 2), &mut rejects).unwrap();
    assert_eq!((cast.num_rows(), dirty_row(&cast, 0, None, "").values), (1, vec![Some("3".to_owned()), None]));
    assert_eq!(rejects.sample(), [r#"{"split":"","column":"b","reason":"\"y\" is not a number","row":["02","y"]}"#]);
    let same = super::cast(batch.schema().field(0), batch.column(0), &Utf8, &Rules::default(), &mut Faults::default());
    assert!(Arc::ptr_eq(&same.unwrap(), batch.column(0)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_printed_value_parses_back(days: i32, micros: i64, bits: u64, unscaled in -(10_i128.pow(37))..10_i128.pow(37), scale in 0..38_i8) {
        let printed = |print: &dyn Fn(&mut Vec<u8>)| {
            let mut text = Vec::new();
            print(&mut text);
            text
        };
        prop_assert_eq!(parse::date(&printed(&|out| print::date(days, out))), Some(days));
        prop_assert_eq!(parse::timestamp(&printed(&|out| print::timestamp(micros, out))), Some(micros));
        prop_assert_eq!(parse::int(&printed(&|out| print::int(micros, out))), Some(micros));
        prop_assert_eq!(parse::decimal(&printed(&|out| print::decimal(unscaled, scale, out)), 38, scale), Some(unscaled));
        let float = Some(f64::from_bits(bits)).filter(|float| !float.is_nan()).unwrap_or_default();
        prop_assert_eq!(parse::float64(&printed(&|out| print::float64(float, out))), Some(float));
    }

    #[test]
    fn a_short_decimal_is_printed_and_read_as_a_long_one_is(digits: i64, dropped in 0..64_u32, scale in 0..12_i8) {
        let unscaled = i128::from(digits >> dropped);
        let (mut text, mut expected) = (Vec::new(), Vec::new());
        print::decimal(unscaled, scale, &mut text);
        print::scaled_digits(unscaled.to_string().as_bytes(), scale, &mut expected);
        prop_assert_eq!(&text, &expected);
        for wanted in [-1, 0, 2, scale, 19, 30] {
            // White space rules out the short way.
            prop_assert_eq!(parse::decimal(&text, 38, wanted), parse::decimal(&[&text[..], b" "].concat(), 38, wanted));
        }
    }

    #[test]
    fn the_short_ways_take_only_what_the_long_ones_do(number in "[-+.0-9]{0,5}", date in "[0-2][0-9]{3}-[01][0-9]-[0-3][0-9]") {
        prop_assert_eq!(parse::decimal(number.as_bytes(), 9, 3), parse::decimal(format!("{number} ").as_bytes(), 9, 3));
        prop_assert_eq!(parse::iso_date(date.as_bytes()), parse::date(date.as_bytes()));
    }

    #[test]
    fn no_text_makes_a_parser_panic(text in r#"[-+0-9]{0,24}[-+0-9:./eTZ ,{}"\\BCé]{0,24}"#) {
        let types = [Int8, UInt64, Float32, Decimal128(38, 9), Decimal256(76, 0), Date32, TIME, instant_type("Europe/Paris"), DataType::new_list(Int32, true)];
        for (data_type, rules) in types.iter().flat_map(|data_type| [(data_type, Rules::default()), (data_type, pattern("yDHmsSZ"))]) {
            let mut parser = Parser::new(data_type, &rules).unwrap();
            let failed = parser.push(text.as_bytes()).is_err();
            let array = parser.finish();
            prop_assert!(array.len() == 1 && (!failed || array.is_null(0)));
        }
    }
}
