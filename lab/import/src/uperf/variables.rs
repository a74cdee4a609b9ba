//! A profile's variables. One that only ever stands where a scenario can have a parameter becomes one.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;

use super::super::Environment;

/// For each variable used so far, its value as a parameter; `None` if it cannot be one.
type Params = Rc<RefCell<BTreeMap<String, Option<String>>>>;

/// The value of an attribute or an option, which is the environment's if it was written as `$name`.
#[derive(Clone)]
pub struct Setting {
    /// Only for a use that [`Self::param`] or [`Self::fixed`] then records.
    pub text: String,
    variable: Option<(String, Params)>,
}

pub struct Variables<'e> {
    environment: Environment<'e>,
    params: Params,
}

impl<'e> Variables<'e> {
    pub fn new(environment: Environment<'e>) -> Self {
        Self { environment, params: Params::default() }
    }

    /// uperf puts the whole profile in lower case first, the names of variables too.
    pub fn get(&self, name: &str) -> Option<String> {
        [&name.to_lowercase(), name]
            .into_iter()
            .find_map(|name| (self.environment)(name).filter(|it| !it.is_empty()))
    }

    pub fn expand(&self, text: &str) -> Setting {
        match variable_in(text).and_then(|name| Some((name.to_lowercase(), self.get(name)?))) {
            Some((name, text)) => Setting { text, variable: Some((name, Rc::clone(&self.params))) },
            None => Setting { text: text.to_owned(), variable: None },
        }
    }

    /// The keys of `[params]`, with their values.
    pub fn params(&self) -> Vec<(String, String)> {
        self.params.borrow().iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))).collect()
    }
}

/// The name in `$name` or `${name}`.
pub fn variable_in(text: &str) -> Option<&str> {
    text.strip_prefix('$').map(|name| name.trim_matches(['{', '}']))
}

impl Setting {
    /// Its text, for a use that a parameter could not change.
    pub fn fixed(self) -> String {
        if let Some((name, params)) = self.variable {
            params.borrow_mut().insert(name, None);
        }
        self.text
    }

    /// The `{name}` to write where a scenario would have `value`, unless some use so far rules that out.
    pub fn param(&self, value: impl Display) -> Option<String> {
        let (name, params) = self.variable.as_ref()?;
        let is_valid =
            name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && !["", "i", "v"].contains(&&**name);
        let (value, mut params) = (Some(value.to_string()), params.borrow_mut());
        let known = params.entry(name.clone()).or_insert(value.clone());
        if !is_valid || *known != value {
            *known = None;
        }
        known.as_ref().map(|_| format!("{{{name}}}"))
    }

    /// That, or else the `value`.
    pub fn param_or(&self, value: impl Display) -> String {
        self.param(&value).unwrap_or_else(|| value.to_string())
    }
}
