//! Numbers as people read them: three or four significant digits, and a unit that suits.

use lagvisor_sched::Nanos;

/// `value` to `digits` significant digits, with no exponent, and never rounded beyond a whole number.
pub fn significant(value: f64, digits: i32) -> String {
    let places = |value: f64| (f64::from(digits - 1) - value.abs().log10().floor()).clamp(0.0, 9.0) as i32;
    if value == 0.0 || !value.is_finite() {
        return format!("{}", value.abs());
    }
    let scale = 10f64.powi(places(value));
    match places((value * scale).round() / scale) {
        0 if value >= 0.0 => count(value.round() as u64),
        places => format!("{value:.*}", places as usize),
    }
}

/// `1,234,567`.
pub fn count(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", count(thousands), number % 1000),
    }
}

/// `3 tasks`, or `1 task`.
pub fn plural(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(number as u64), if number == 1 { "" } else { "s" })
}

/// The unit that suits `nanos`, and its size.
fn unit(nanos: u64) -> (f64, &'static str) {
    match nanos {
        0..1000 => (1.0, "ns"),
        1000..999_500 => (1e3, "us"),
        999_500..999_500_000 => (1e6, "ms"),
        _ => (1e9, "s"),
    }
}

/// `1.50 ms`.
pub fn time(time: Nanos) -> String {
    match (time.0, unit(time.0)) {
        (0, _) => "0".into(),
        (nanos @ ..1000, _) => format!("{nanos} ns"),
        (nanos, (size, unit)) => {
            format!("{} {unit}", significant(nanos as f64 / size, if size < 1e9 { 3 } else { 4 }))
        }
    }
}

/// `-2.0..+1.5 ms`.
pub fn signed_range(min: i64, max: i64) -> String {
    let widest = min.unsigned_abs().max(max.unsigned_abs());
    let (size, unit) = unit(widest);
    let places = usize::from(size > 1.0 && (widest as f64) < 99.5 * size);
    match widest {
        0 => "0".into(),
        _ => format!("{:+.places$}..{:+.places$} {unit}", min as f64 / size, max as f64 / size),
    }
}

/// `33.3%`.
pub fn percent(percent: f64) -> String {
    match percent {
        0.0 => "0%".into(),
        ..0.995 => format!("{}%", significant(percent, 2)),
        _ => format!("{percent:.1}%"),
    }
}

/// `value` in a figure's unit.
pub fn quantity(value: f64, unit: &str) -> String {
    match unit {
        "us" => time(Nanos((value * 1e3).round() as u64)),
        "s" => time(Nanos((value * 1e9).round() as u64)),
        "%" => percent(value),
        "x" => format!("{}x", significant(value, 5)),
        "/s" | "/frame" => format!("{}{unit}", significant(value, 3)),
        _ => format!("{} {unit}", significant(value, 3)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_rounds_to_nothing_keeps_its_places() {
        assert_eq!(significant(1e-12, 3), "0.000000000");
    }

    #[test]
    fn rounding_never_adds_a_digit_or_outgrows_its_unit() {
        let times = [0, 999, 1000, 9996, 999_499, 999_500, 1_500_000, 22_504_000_000, 12_345 * 1_000_000_000];
        let texts =
            ["0", "999 ns", "1.00 us", "10.0 us", "999 us", "1.00 ms", "1.50 ms", "22.50 s", "12,345 s"];
        assert_eq!(times.map(Nanos).map(time), texts);
        assert_eq!([0.0169, 33.333, 800.0].map(percent), ["0.017%", "33.3%", "800.0%"]);
        assert_eq!(signed_range(-20_000_000, 1_500_000), "-20.0..+1.5 ms");
    }
}
