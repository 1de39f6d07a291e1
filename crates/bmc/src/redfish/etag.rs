//! Makes a change with whichever `If-Match` the BMC takes: some demand an ETag, and some refuse their own.

use reqwest::Method;

use super::http::{Http, Request};
use super::reply::Reply;
use crate::Result;

/// `resource` is what is being changed, as it was last read. A refusal is a reply, not an error.
pub async fn change(http: &Http, request: Request<'_>, resource: &Reply) -> Result<Reply> {
    let send = async |etag: Option<&str>| http.send(Request { etag, ..request.clone() }).await;
    // An action has an address of its own, which the ETag is not for.
    let usual = resource.etag.as_deref().filter(|_| request.method == Method::PATCH);
    let first = send(usual).await?;
    if first.status.is_success() {
        return Ok(first);
    }
    if !first.is_about_etag() {
        if usual.is_none() {
            return Ok(first);
        }
        // Not every BMC says that the header is what it minds.
        let bare = send(None).await?;
        return Ok(if bare.status.is_success() { bare } else { first });
    }

    let fresh = http.get(&resource.url).await?.etag;
    let strong = fresh.as_deref().map(|etag| etag.trim_start_matches("W/"));
    let mut tried = vec![usual];
    for etag in [fresh.as_deref(), strong, None, Some("*")] {
        if !tried.contains(&etag) {
            tried.push(etag);
            let reply = send(etag).await?;
            if !reply.is_about_etag() {
                return Ok(reply);
            }
        }
    }
    Ok(first)
}
