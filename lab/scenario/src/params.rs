//! `[params]`: values that stand in several places, so that one `--set` or `--vary` changes them all.

use lagvisor_base::error::{Error, Result};

use super::ignored::Ignored;
use super::tree::{Entry, Node, Value, same_word};
use super::{limits, values};

/// Replaces each `{name}` in `root` with that parameter's value, and takes `[params]` out.
///
/// Returns the parameters that the command line sets and nothing uses.
pub(super) fn expand(root: &mut Node) -> Result<Vec<Ignored>> {
    let Some(table) = root.remove("params") else { return Ok(Vec::new()) };
    let params = table.entries()?;
    limits::check(params.len(), limits::PARAMS, "parameters").map_err(|error| error.at(&table.place))?;
    for (index, param) in params.iter().enumerate() {
        check(param, &params[..index]).map_err(|error| error.at(&param.place))?;
    }
    let mut expansion = Expansion { params, used: vec![false; params.len()], bytes: 0 };
    expansion.node(root)?;
    let unused = params.iter().zip(expansion.used).filter(|(it, used)| !used && !it.node.place.is_in_file());
    Ok(unused.map(|(param, _)| Ignored::unused_param(&param.key, param.node.place.clone())).collect())
}

fn check(param: &Entry, earlier: &[Entry]) -> Result<()> {
    let name = values::name(&param.key)?;
    if !param.place.is_in_file() {
        let declared = earlier.iter().filter(|it| it.place.is_in_file()).map(|it| &it.key);
        return Err(Error::input(format!("the scenario has no parameter `{name}`")).suggest(&name, declared));
    }
    if ["i", "v"].iter().any(|reserved| same_word(reserved, &name)) {
        let error = Error::input(format!("`{{{name}}}` already stands for the number of an instance"));
        return Err(error.help("give the parameter another name"));
    }
    if earlier.iter().any(|it| same_word(&it.key, &name)) {
        return Err(Error::input(format!("[params] has `{name}` twice")));
    }
    if !param.is_set() {
        return Err(param.node.error("a parameter has no default"));
    }
    Ok(())
}

struct Expansion<'a> {
    params: &'a [Entry],
    used: Vec<bool>,
    /// How much has been put in so far.
    bytes: usize,
}

impl<'a> Expansion<'a> {
    fn node(&mut self, node: &mut Node) -> Result<()> {
        match &mut node.value {
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.node(item))?,
            Value::Table(entries) => entries.iter_mut().try_for_each(|entry| self.node(&mut entry.node))?,
            Value::Text(text) => {
                let whole = text.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
                // A value that is only a parameter takes its type, which may be an array, and its place.
                match whole.map(|name| self.value_of(name)).transpose()?.flatten() {
                    Some(value) => *node = value.clone(),
                    None => *text = self.text(text)?,
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Braces around anything but a parameter's name stay as they are.
    fn text(&mut self, text: &str) -> Result<String> {
        let mut pieces = text.split('{');
        let mut expanded = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            if let Some((name, rest)) = piece.split_once('}')
                && let Some(value) = self.value_of(name)?
            {
                expanded.extend([&*value.text()?, rest]);
            } else {
                expanded.extend(["{", piece]);
            }
        }
        Ok(expanded)
    }

    fn value_of(&mut self, name: &str) -> Result<Option<&'a Node>> {
        let Some(index) = self.params.iter().position(|param| same_word(&param.key, name.trim())) else {
            return Ok(None);
        };
        let value = &self.params[index].node;
        self.used[index] = true;
        limits::add_to(&mut self.bytes, value.bytes(), limits::PARAM_BYTES, "bytes of parameters' values")
            .map_err(|error| error.at(&value.place))?;
        Ok(Some(value))
    }
}
