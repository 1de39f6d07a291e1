//! Why a call failed, and what may be concluded from that.

use serde_json::Value;

use crate::entities::{items, text};

const LONGEST_MESSAGE: usize = 600;

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {operation}: {cause}")]
pub struct Error {
    pub operation: &'static str,
    pub cause: Cause,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Cause {
    #[error("no reply from Prism Central: {0}")]
    NoReply(String),
    #[error("Prism Central refuses the credentials")]
    Unauthorized,
    /// The reply is not in the API's own form, so it may be a proxy's.
    #[error("HTTP status {0}")]
    Status(u16),
    #[error("{complaint} (HTTP status {status})")]
    Refused { status: u16, complaint: Complaint },
    #[error("its task failed: {0}")]
    TaskFailed(Complaint),
    #[error("{0}")]
    BadReply(String),
}

#[derive(Clone, Debug, Default, thiserror::Error)]
#[error("{}", [code, group, message].map(String::as_str).join(" ").trim())]
pub struct Complaint {
    code: String,
    group: String,
    message: String,
}

impl Complaint {
    /// From a list of messages, or a schema's objections.
    pub(crate) fn read(error: &Value) -> Option<Self> {
        let Some(first) = items(error).next() else {
            let objection = |one: &Value| format!("{}: {}", text(&one["attributePath"]), text(&one["message"]));
            let all = Vec::from_iter(items(&error["validationErrorMessages"]).map(objection));
            return (!all.is_empty()).then(|| Self::saying(&all.join("; ")));
        };
        let (code, group) = (format!("{:.40}", text(&first["code"])), format!("{:.80}", text(&first["errorGroup"])));
        Some(Self { code, group, ..Self::saying(text(&first["message"])) })
    }

    pub(crate) fn saying(message: &str) -> Self {
        Self { message: format!("{message:.LONGEST_MESSAGE$}"), ..Self::default() }
    }
}

impl Error {
    pub fn status(&self) -> Option<u16> {
        match self.cause {
            Cause::Status(status) | Cause::Refused { status, .. } => Some(status),
            _ => None,
        }
    }

    /// Prism itself has said that it has no such VM. No other 404 means that.
    pub fn is_vm_not_found(&self) -> bool {
        match &self.cause {
            Cause::Refused { status: 404, complaint } | Cause::TaskFailed(complaint) => {
                complaint.code == "VMM-30100" || complaint.group == "VM_NOT_FOUND"
            }
            _ => false,
        }
    }

    /// The entity has changed since it was read.
    pub fn is_stale(&self) -> bool {
        self.status() == Some(412) || self.complaint().is_some_and(|one| one.group == "VM_ETAG_MISMATCH")
    }

    /// The request has had no effect and will have none, so another try needs another request id.
    pub fn is_final(&self) -> bool {
        matches!(self.cause, Cause::TaskFailed(_) | Cause::Refused { status: 400 | 404 | 409 | 412 | 422, .. })
    }

    /// A Prism Element cluster, or a subnet, has no room. No code for that is published, so the words decide.
    pub fn is_shortage(&self) -> bool {
        let said = self.complaint().filter(|_| self.is_final()).map(|one| one.to_string().to_lowercase());
        let said = said.unwrap_or_default().replace(['_', ' '], "");
        ["insufficient", "notenough", "nohost", "outofmemory", "exhausted"].iter().any(|words| said.contains(words))
            && !said.contains("permission")
    }

    fn complaint(&self) -> Option<&Complaint> {
        match &self.cause {
            Cause::Refused { complaint, .. } | Cause::TaskFailed(complaint) => Some(complaint),
            _ => None,
        }
    }
}

impl Cause {
    pub(crate) fn of(self, operation: &'static str) -> Error {
        Error { operation, cause: self }
    }

    pub(crate) fn from_reply(status: u16, body: &Value) -> Self {
        match Complaint::read(&body["data"]["error"]) {
            _ if status == 401 => Self::Unauthorized,
            Some(complaint) => Self::Refused { status, complaint },
            None => Self::Status(status),
        }
    }

    pub(crate) fn no_reply(error: reqwest::Error) -> Self {
        Self::NoReply(anyhow::Error::from(error.without_url()).root_cause().to_string())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(status: u16, code: &str, group: &str, message: &str) -> Error {
        let body = json!({"data": {"error": [{"code": code, "errorGroup": group, "message": message}]}});
        Cause::from_reply(status, &body).of("get a VM")
    }

    #[test]
    fn only_prism_s_own_word_says_that_a_vm_does_not_exist() {
        assert!(refusal(404, "VMM-30100", "VM_NOT_FOUND", "").is_vm_not_found());
        for other in [401, 403, 429, 500, 503].map(|status| refusal(status, "VMM-30100", "VM_NOT_FOUND", "")) {
            assert!(!other.is_vm_not_found(), "{other}");
        }
        assert!(!refusal(404, "PLAT-1", "RESOURCE_NOT_FOUND", "").is_vm_not_found());
        assert!(!Cause::from_reply(404, &Value::Null).of("get a VM").is_vm_not_found());
    }

    #[test]
    fn a_shortage_is_told_from_other_failures() {
        let failed = |message| Cause::TaskFailed(Complaint::saying(message)).of("power on a VM");
        assert!(failed("No host has enough available memory").is_shortage());
        assert!(refusal(400, "", "INSUFFICIENT_MEMORY", "").is_shortage());
        assert!(!failed("insufficient permissions").is_shortage());
        assert!(!refusal(503, "", "", "connection pool exhausted").is_shortage());
    }

    #[test]
    fn a_schema_s_objections_name_their_fields() {
        let objection = json!({"attributePath": "/name", "message": "too long"});
        let cause = Cause::from_reply(400, &json!({"data": {"error": {"validationErrorMessages": [objection]}}}));
        assert_eq!(cause.of("create a VM").to_string(), "cannot create a VM: /name: too long (HTTP status 400)");
    }
}
