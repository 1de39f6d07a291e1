//! etcd refuses the calls that are under way while its users change. From 3.5 on, an API server then calls again. With
//! an older etcd it passes the refusal on, and nothing has been written.

use http::{Request, Response, StatusCode};
use kube::Client;
use kube::client::Body;

pub const OUTDATED_CALL: &str = "auth: revision in header is old";
const MOST_ATTEMPTS: usize = 5;

/// The same client, which sends a request again after such a refusal.
pub fn repeating(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    Client::new(tower::service_fn(move |request| send(client.clone(), request)), namespace)
}

async fn send(client: Client, request: Request<Body>) -> kube::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await?;
    let attempt = || client.send(Request::from_parts(head.clone(), body.clone().into()));
    for _ in 1..MOST_ATTEMPTS {
        let reply = attempt().await?;
        if reply.status() != StatusCode::INTERNAL_SERVER_ERROR {
            return Ok(reply);
        }
        let (head, complaint) = reply.into_parts();
        let complaint = complaint.collect_bytes().await?;
        if !String::from_utf8_lossy(&complaint).contains(OUTDATED_CALL) {
            return Ok(Response::from_parts(head, complaint.into()));
        }
    }
    attempt().await
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;

    use super::*;

    /// The bodies that a server gets which fails `failures` times, and whether the request succeeds.
    async fn sent(failures: usize, complaint: &'static str) -> (Vec<Vec<u8>>, bool) {
        let got = Arc::new(Mutex::new(Vec::new()));
        let server = tower::service_fn({
            let got = got.clone();
            move |request: Request<Body>| {
                let got = got.clone();
                async move {
                    let body = request.into_body().collect_bytes().await.unwrap();
                    got.lock().push(body.to_vec());
                    let status = if got.lock().len() > failures { 200 } else { 500 };
                    Response::builder().status(status).body(Body::from(complaint.as_bytes().to_vec()))
                }
            }
        });
        let request = Request::post("/").body(b"object".to_vec()).unwrap();
        let succeeded = repeating(Client::new(server, "default")).request_text(request).await.is_ok();
        (got.lock().clone(), succeeded)
    }

    #[tokio::test]
    async fn only_that_refusal_is_repeated_and_not_without_end() {
        let object = b"object".to_vec();
        assert_eq!(sent(2, OUTDATED_CALL).await, (vec![object.clone(); 3], true));
        assert_eq!(sent(9, OUTDATED_CALL).await, (vec![object.clone(); MOST_ATTEMPTS], false));
        assert_eq!(sent(1, "the request timed out").await, (vec![object], false));
    }
}
