//! Finds the machine among the systems of a Redfish service.

use reqwest::Url;

use super::http::Http;
use super::reply::Reply;
use crate::identity::{Identity, Meant};
use crate::{Error, Result};

const MOST_SYSTEMS: usize = 64;

pub fn identity(system: &Reply) -> Identity {
    system.body["UUID"].as_str().map(Identity::from_redfish).unwrap_or_default()
}

/// The only system, or else the only one that has the UUID.
pub async fn find(http: &Http, meant: Meant) -> Result<Reply> {
    let members = members(http).await?;
    match &members[..] {
        [] => return Err(Error::Refused("the BMC lists no systems".into())),
        [only] => return http.get(only).await,
        _ => {}
    }
    let (mut matches, mut unread) = (Vec::new(), None);
    for member in &members {
        match http.get(member).await {
            Ok(system) => matches.extend(meant.is(&identity(&system)).then_some(system)),
            // An empty slot of an enclosure does not hide the others.
            Err(error @ Error::Refused(_)) => unread = Some(error),
            Err(error) => return Err(error),
        }
    }
    match (<[Reply; 1]>::try_from(matches), unread) {
        (Ok([system]), _) => Ok(system),
        (Err(matches), Some(error)) if matches.is_empty() => Err(error),
        (Err(matches), _) => Err(Error::WrongMachine(format!(
            "{} of the BMC's {} systems claim to be {meant}; name one in the address",
            matches.len(),
            members.len()
        ))),
    }
}

async fn members(http: &Http) -> Result<Vec<Url>> {
    let (mut members, mut next) = (Vec::new(), http.resolve("/redfish/v1/Systems")?);
    for _ in 0..MOST_SYSTEMS {
        let page = http.get(&next).await?.body;
        let listed = page["Members"].as_array().into_iter().flatten();
        for link in listed.filter_map(|member| member["@odata.id"].as_str()) {
            members.push(http.resolve(link)?);
        }
        match page["Members@odata.nextLink"].as_str() {
            _ if members.len() > MOST_SYSTEMS => break,
            Some(link) => next = http.resolve(link)?,
            None => return Ok(members),
        }
    }
    Err(Error::Refused(format!("the BMC lists more than {MOST_SYSTEMS} systems; name one in the address")))
}
