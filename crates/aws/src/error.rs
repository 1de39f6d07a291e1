//! What went wrong with a call, and whether it may have had its effect all the same.

const THROTTLED: [&str; 7] = [
    "RequestLimitExceeded",
    "Throttling",
    "ThrottlingException",
    "ThrottledException",
    "EC2ThrottledException",
    "RequestThrottled",
    "TooManyRequestsException",
];
const BAD_CREDENTIALS: [&str; 11] = [
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "InvalidSecurity",
    "InvalidSignatureException",
    "MissingAuthenticationToken",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];
const FORBIDDEN: [&str; 5] =
    ["AccessDenied", "AccessDeniedException", "Blocked", "OptInRequired", "UnauthorizedOperation"];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{action}: {cause}")]
pub struct Error {
    pub(crate) action: &'static str,
    pub(crate) cause: Cause,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Cause {
    #[error("{code}: {message}")]
    Answered { status: u16, code: String, message: String },
    #[error("no usable credentials: {0}")]
    NoCredentials(String),
    #[error("{0}")]
    NotSent(String),
    #[error("no reply: {0}")]
    NoReply(String),
    #[error("bad reply: {0}")]
    BadReply(String),
}

impl Error {
    /// AWS's name for the error, such as `InvalidInstanceID.NotFound`.
    pub fn code(&self) -> Option<&str> {
        match &self.cause {
            Cause::Answered { code, .. } => Some(code),
            _ => None,
        }
    }

    /// This call certainly did nothing: AWS said so, or it could not even be signed and addressed.
    pub fn is_refusal(&self) -> bool {
        match self.cause {
            // EC2 throttles with status 503.
            Cause::Answered { status, .. } => status < 500 || self.is_throttle(),
            Cause::NoCredentials(_) | Cause::NotSent(_) => true,
            Cause::NoReply(_) | Cause::BadReply(_) => false,
        }
    }

    /// The credentials are missing or wrong, or lack a permission.
    pub fn is_denied(&self) -> bool {
        self.blames_credentials()
            || self.is_any(&FORBIDDEN)
            || matches!(self.cause, Cause::NoCredentials(_) | Cause::Answered { status: 401, .. })
    }

    /// Something that the call names does not exist, in any service's words.
    pub fn is_not_found(&self) -> bool {
        self.code().is_some_and(|code| code.contains("NotFound")) || self.is_any(&["NoSuchEntity", "QueueDoesNotExist"])
    }

    pub(crate) fn is_throttle(&self) -> bool {
        self.is_any(&THROTTLED)
    }

    pub(crate) fn blames_credentials(&self) -> bool {
        self.is_any(&BAD_CREDENTIALS)
    }

    fn is_any(&self, codes: &[&str]) -> bool {
        self.code().is_some_and(|code| codes.contains(&code))
    }
}

impl Cause {
    pub fn of(self, action: &'static str) -> Error {
        Error { action, cause: self }
    }
}

/// For looking one thing up by name.
pub(crate) fn optional<T>(found: Result<T, Error>) -> Result<Option<T>, Error> {
    found.map(Some).or_else(|error| if error.is_not_found() { Ok(None) } else { Err(error) })
}

/// An error and its sources, on one line.
pub(crate) fn chain(error: impl std::error::Error + Send + Sync + 'static) -> String {
    format!("{:#}", anyhow::Error::new(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_answer_is_a_refusal() {
        let answer = |status, code: &str| Cause::Answered { status, code: code.to_owned(), message: "why".to_owned() };
        for (cause, refusal, denied) in [
            (answer(400, "InvalidParameterValue"), true, false),
            (answer(503, "RequestLimitExceeded"), true, false),
            (answer(401, "AuthFailure"), true, true),
            (answer(400, "AccessDeniedException"), true, true),
            (answer(500, "InternalError"), false, false),
            (Cause::NoReply(String::new()), false, false),
            (Cause::BadReply(String::new()), false, false),
            (Cause::NoCredentials(String::new()), true, true),
        ] {
            let error = cause.of("Act");
            assert_eq!((error.is_refusal(), error.is_denied()), (refusal, denied), "{error}");
        }
        assert_eq!(answer(400, "Code").of("Act").to_string(), "Act: Code: why");
    }
}
