//! What every part of the lab needs: errors, text, numbers with units, and tables.

pub mod error;
pub mod place;
pub mod table;
pub mod terminal;
pub mod text;
pub mod units;
