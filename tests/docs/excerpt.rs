//! Finds the lines that a page shows in a longer text. A line of `...` stands for any that are left out.

const GAP: &str = "...";

/// The same parts of `printed` as are `shown`, though their figures may have changed.
pub fn follow(shown: &[&str], printed: &str) -> Result<Vec<String>, String> {
    let printed: Vec<_> = printed.trim_end().lines().map(str::trim_end).collect();
    if !shown.contains(&GAP) {
        return Ok(printed.into_iter().map(String::from).collect());
    }
    let parts: Vec<_> = shown.split(|&line| line == GAP).collect();
    let (mut fresh, mut from) = (Vec::new(), 0);
    for (index, part) in parts.iter().enumerate() {
        let missing =
            || format!("nothing in its output is like the lines from `{}`", part.first().unwrap_or(&GAP));
        let last = printed.len().checked_sub(part.len()).filter(|&last| last >= from).ok_or_else(missing)?;
        let likeness = |&start: &usize| {
            let pairs = || part.iter().zip(&printed[start..]).filter(|(old, _)| !old.is_empty());
            (
                pairs().filter(|(old, new)| words(old) == words(new)).count(),
                pairs().filter(|(old, new)| old == new).count(),
            )
        };
        let start = match index {
            0 => 0,
            _ if index + 1 == parts.len() => last,
            _ => (from..=last)
                .rev()
                .max_by_key(likeness)
                .filter(|it| 2 * likeness(it).0 > part.iter().filter(|line| !line.is_empty()).count())
                .ok_or_else(missing)?,
        };
        from = start + part.len();
        fresh.extend(printed[start..from].iter().chain([&GAP]).map(|&line| line.to_owned()));
    }
    fresh.pop();
    Ok(fresh)
}

/// A line without its figures and their units.
fn words(line: &str) -> Vec<&str> {
    let is_figure = |word: &str| {
        let is_unit = ["ns", "us", "ms", "s"].contains(&word.trim_end_matches([',', '.', ':', ';', ')']));
        is_unit || word.trim_start_matches(['+', '-', '(']).starts_with(|c: char| c.is_ascii_digit())
    };
    line.split_whitespace().filter(|word| !is_figure(word)).collect()
}

/// `shown`, if it is in `source` word for word. Prose leans on code, so a quotation is never rewritten.
pub fn quote(shown: &[&str], source: &str) -> Result<Vec<String>, String> {
    let source: Vec<_> = source.lines().map(str::trim).collect();
    let lines: Vec<_> = shown.iter().map(|line| line.trim()).collect();
    let is_there =
        |part: &&[&str]| part.is_empty() || source.windows(part.len()).any(|window| window == *part);
    match lines.split(|&line| line == GAP).find(|part| !is_there(part)) {
        Some(part) => Err(format!("the lines quoted from `{}` on have changed", part[0])),
        None => Ok(shown.iter().map(|&line| line.to_owned()).collect()),
    }
}

#[test]
fn an_excerpt_follows_its_lines_as_they_move_and_their_figures_change() {
    let printed = "title\nnew line\nhog/0  999 us\nhog/1  2.00 ms\nmore\nend\n";
    let fresh = follow(&["old title", GAP, "hog/1  1.50 us", GAP, "old end"], printed).unwrap();
    assert_eq!(fresh, ["title", GAP, "hog/1  2.00 ms", GAP, "end"]);
    assert!(follow(&[GAP, "hog/2  1.50 us", GAP], printed).is_err());
    assert!(follow(&[GAP, "gone", "lost", "more", GAP], printed).is_err());
    assert!(quote(&["  title", GAP, "more"], printed).is_ok() && quote(&["title", "more"], printed).is_err());
}
