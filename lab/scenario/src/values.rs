//! Times, sizes, numbers and names, in every spelling that has one meaning.

use std::fmt::Display;
use std::ops::RangeInclusive;

use lagvisor_abi::Span;
use lagvisor_base::error::{Error, Result};
use lagvisor_sched::{Nanos, Weight};

use super::limits;
use super::tree::same_word;

/// What to say of a strange character in a unit. A lone `µ` is too little to recognise Latin-1 by.
pub const MISREAD: &str =
    "if the file has `µs` here, its encoding was misread: save it as UTF-8, or write `us`";

/// A time such as `3ms`, `1.5 s` or `1500µs`. Only zero needs no unit.
pub fn time(text: &str) -> Result<Nanos> {
    let refuse = |why: &str| Error::input(format!("`{text}` {why}"));
    let example = "write a number and ns, us, ms, s, min or h, as in `1.5ms`";
    let (number, unit) = split(text).ok_or_else(|| refuse("is not a time").help(example))?;
    let scale: u64 = match unit.as_str() {
        "ns" | "nsec" | "nsecs" | "nanosecond" | "nanoseconds" => 1,
        "us" | "µs" | "μs" | "usec" | "usecs" | "microsecond" | "microseconds" => 1_000,
        "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => 1_000_000,
        "s" | "sec" | "secs" | "second" | "seconds" => 1_000_000_000,
        "min" | "mins" | "minute" | "minutes" => 60_000_000_000,
        "h" | "hour" | "hours" => 3_600_000_000_000,
        "d" | "day" | "days" => 86_400_000_000_000,
        "" if scaled(number, 1) == Some(0) => 1,
        "" => {
            return Err(
                refuse("has no unit").help(format!("write `{number}us`, `{number}ms` or `{number}s`"))
            );
        }
        "m" => return Err(refuse("is ambiguous").help(format!("write `{number}ms` or `{number}min`"))),
        _ if !unit.is_ascii() => return Err(refuse("is not a time").help(MISREAD)),
        _ => return Err(refuse("is not a time").help(example)),
    };
    match scaled(number, scale) {
        Some(nanos) if nanos <= limits::TIME.0.into() => Ok(Nanos(nanos as u64)),
        Some(_) => Err(refuse("is over the limit of 366 days")),
        None => Err(refuse("is not a whole number of nanoseconds")),
    }
}

/// A time within `range`.
pub fn time_in(range: RangeInclusive<Nanos>) -> impl Fn(&str) -> Result<Nanos> {
    move |text| match time(text)? {
        time if time < *range.start() => {
            Err(Error::input(format!("`{text}` is too short: the least is {}", range.start())))
        }
        time if time > *range.end() => {
            Err(Error::input(format!("`{text}` is too long: the most is {}", range.end())))
        }
        time => Ok(time),
    }
}

/// A time, or a range of them: `50us..400us`.
pub fn span(text: &str) -> Result<Span> {
    let (min, max) = text.split_once("..").unwrap_or((text, text));
    match (time(min.trim())?, time(max.trim())?) {
        (min, max) if min <= max => Ok(Span { min, max }),
        (min, max) => {
            Err(Error::input(format!("`{text}` runs backwards")).help(format!("write `{max}..{min}`")))
        }
    }
}

/// A number of bytes such as `1500`, `30k` or `1.5 MiB`. Every prefix is a power of 1,024.
pub fn size(text: &str) -> Result<u64> {
    let refuse = |why: &str| Error::input(format!("`{text}` {why}"));
    let not_a_size = || refuse("is not a size").help("write bytes, or a number and k, m or g, as in `30k`");
    let (number, unit) = split(text).ok_or_else(not_a_size)?;
    let shift = match unit.as_str() {
        "" | "b" | "byte" | "bytes" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return Err(not_a_size()),
    };
    let bytes = scaled(number, 1 << shift).ok_or_else(|| refuse("is not a whole number of bytes"))?;
    bytes.try_into().map_err(|_| refuse("is too large"))
}

/// The decimal number that `text` starts with, and the rest in lower case.
fn split(text: &str) -> Option<(&str, String)> {
    let (number, unit) =
        text.split_at(text.find(|c| !matches!(c, '0'..='9' | '.' | '_')).unwrap_or(text.len()));
    let is_number = number.contains(|c: char| c.is_ascii_digit()) && number.matches('.').count() <= 1;
    is_number.then(|| (number, unit.trim().to_lowercase()))
}

/// `number` times `scale`, exactly, if that is whole. It saturates.
fn scaled(number: &str, scale: u64) -> Option<u128> {
    let number = number.replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    let fraction = fraction.trim_end_matches('0');
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    let digits = format!("0{whole}{fraction}").parse::<u128>().ok();
    match digits.and_then(|digits| digits.checked_mul(scale.into())) {
        Some(product) => product.is_multiple_of(divisor).then(|| product / divisor),
        None => Some(u128::MAX),
    }
}

/// A whole number, which may be written with a point or an exponent, as spreadsheets and JSON writers do.
fn whole(text: &str) -> Option<i128> {
    let text = text.replace('_', "").replace('−', "-");
    if let Ok(number) = text.parse() {
        return Some(number);
    }
    // Up to 2^53, a float holds every whole number exactly.
    let number = text.parse::<f64>().ok().filter(|it| it.fract() == 0.0 && it.abs() <= 2f64.powi(53))?;
    Some(number as i128)
}

/// A whole number within `range`.
pub fn integer<T: TryFrom<i128> + PartialOrd + Display>(
    range: RangeInclusive<T>,
) -> impl Fn(&str) -> Result<T> {
    move |text| {
        whole(text)
            .and_then(|number| number.try_into().ok())
            .filter(|number| range.contains(number))
            .ok_or_else(|| {
                Error::input(format!(
                    "`{text}` is not a whole number from {} to {}",
                    range.start(),
                    range.end()
                ))
            })
    }
}

/// A percentage up to `most`, such as `1%` or `0.5 %`. Only zero needs no sign.
pub fn percent(most: f64) -> impl Fn(&str) -> Result<f64> {
    move |text| match split(text).map(|(number, unit)| (number.parse::<f64>(), unit)) {
        Some((Ok(number), unit)) if number <= most && (unit == "%" || number == 0.0) => Ok(number),
        _ => Err(Error::input(format!("`{text}` is not a percentage from 0% to {most}%"))),
    }
}

/// How many instances a table has. Limits are checked on the sum of all tables.
pub fn count(text: &str) -> Result<usize> {
    let count = whole(text).and_then(|count| count.try_into().ok());
    count.ok_or_else(|| Error::input(format!("`{text}` is not a count: 0, 1, 2, ...")))
}

/// A weight, or a VM's shares.
pub fn weight(text: &str) -> Result<Weight> {
    integer(1..=Weight::LIMIT)(text).map(Weight::new)
}

/// The weight of a nice level.
pub fn nice(text: &str) -> Result<Weight> {
    integer(-20..=19)(text).map(|nice| Weight::from_nice(nice).expect("every level has a weight"))
}

/// On or off.
pub fn switch(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "true" | "on" | "yes" | "1" => Ok(true),
        "false" | "off" | "no" | "0" => Ok(false),
        _ => Err(Error::input(format!("`{text}` is neither `true` nor `false`"))),
    }
}

/// The meaning of one of the words in `choices`, which are each a `what`.
pub fn choice<T: Copy>(what: &str, choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T> {
    move |text| match choices.iter().find(|(word, _)| same_word(word, text)) {
        Some(&(_, meaning)) => Ok(meaning),
        None => Err(Error::input(format!("there is no {what} `{text}`"))
            .suggest(text, choices.iter().map(|(word, _)| word))),
    }
}

/// The name of a thread or a VM. It can stand in a key, a step, a task's name and a line of a trace.
pub fn name(text: &str) -> Result<String> {
    limits::check(text.chars().count(), limits::NAME, "characters in a name")?;
    let is_barred = |c: char| c.is_whitespace() || c.is_control() || "/*={}".contains(c);
    match text.chars().find(|&c| is_barred(c)) {
        Some(c) => Err(Error::input(format!("a name cannot contain {c:?}"))
            .help(format!("write `{}`", text.replace(is_barred, "-")))),
        None if text.is_empty() => Err(Error::input("a name cannot be empty")),
        None => Ok(text.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_time_is_exact() {
        for text in ["1.5ms", "1500 us", "1500µs", "1500μs", "1_500_000ns", ".0015 S", "1.50 MSEC"] {
            assert_eq!(time(text).ok(), Some(Nanos::micros(1500)), "{text}");
        }
        assert_eq!(time("0").ok(), Some(Nanos::ZERO));
        assert_eq!(time("209d").ok(), Some(Nanos::secs(209 * 86_400)));
    }

    #[test]
    fn a_doubtful_time_names_its_cause() {
        let huge = format!("{}s", "9".repeat(60));
        let cases = [
            ("15", "no unit"),
            ("5m", "ambiguous"),
            ("1,5ms", "not a time"),
            ("-1ms", "not a time"),
            ("1.2.3s", "not a time"),
            ("0.5ns", "whole number"),
            (&huge, "limit"),
        ];
        for (text, cause) in cases {
            assert!(time(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }

    #[test]
    fn sizes_count_in_powers_of_1024() {
        for text in ["30k", "30K", "30KiB", "30 kB", "30720", "0.029296875m"] {
            assert_eq!(size(text).ok(), Some(30_720), "{text}");
        }
        assert!(size("0.3k").is_err() && size("30kbit").is_err() && size("99999999999t").is_err());
    }
}
