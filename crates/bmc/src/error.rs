//! Failures, by what a person has to do about them. No message holds a password.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The settings are malformed, or do not trust the BMC's certificate.
    #[error("{0}")]
    BadSettings(String),
    /// The BMC is silent, or stays busy.
    #[error("{0}")]
    Unreachable(String),
    /// Trying again soon may lock the account.
    #[error("{0}")]
    Unauthorized(String),
    /// The BMC belongs to another machine.
    #[error("{0}")]
    WrongMachine(String),
    /// The BMC answers, but does not do what it is asked.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// For a condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::BadSettings(_) => "BadSettings",
            Self::Unreachable(_) => "Unreachable",
            Self::Unauthorized(_) => "Unauthorized",
            Self::WrongMachine(_) => "WrongMachine",
            Self::Refused(_) => "Refused",
        }
    }
}
