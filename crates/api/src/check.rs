//! Pieces of checks whose faults read `path: cause`.

pub fn at_most(most: usize, entries: usize) -> Result<(), String> {
    if entries > most { Err(format!("has {entries} entries, and may have {most}")) } else { Ok(()) }
}

pub fn require(holds: bool, field: &str, cause: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("{field}: {cause}")) }
}

/// Gives a bare cause its field.
pub fn at(field: &str, outcome: Result<(), String>) -> Result<(), String> {
    outcome.map_err(|cause| format!("{field}: {cause}"))
}

/// Lengthens the path that a fault starts with.
pub fn under(parent: &str, outcome: Result<(), String>) -> Result<(), String> {
    outcome.map_err(|fault| format!("{parent}.{fault}"))
}
