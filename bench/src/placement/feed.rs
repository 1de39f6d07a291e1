//! Lists and watches from memory, to fill real caches with more than an API server here would take in good time.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

#[derive(Clone, Default)]
pub struct Feed {
    /// By resource.
    watches: Arc<Mutex<HashMap<String, UnboundedSender<Value>>>>,
}

impl Feed {
    /// A resource that is not among `lists` has no objects.
    pub fn client(&self, lists: HashMap<&'static str, Vec<Value>>) -> kube::Client {
        let (watches, lists) = (self.watches.clone(), Mutex::new(lists));
        let answer = move |request: hyper::Request<kube::client::Body>| {
            let (resource, (sender, mut receiver)) =
                (request.uri().path().rsplit('/').next().unwrap(), unbounded_channel());
            if request.uri().query().is_some_and(|query| query.contains("watch=true")) {
                watches.lock().unwrap().insert(resource.to_owned(), sender);
            } else {
                let items = lists.lock().unwrap().remove(resource).unwrap_or_default();
                sender.send(json!({"metadata": {"resourceVersion": "1"}, "items": items})).unwrap();
            }
            let lines = stream::poll_fn(move |context| receiver.poll_recv(context));
            let frames = lines.map(|line| Ok::<_, Infallible>(Frame::data(Bytes::from(format!("{line}\n")))));
            std::future::ready(Ok::<_, Infallible>(hyper::Response::new(StreamBody::new(frames))))
        };
        let answer = Arc::new(answer);
        kube::Client::new(tower::service_fn(move |request| answer(request)), "default")
    }

    pub fn change(&self, resource: &str, mut object: Value) {
        // Without one, a watcher lists anew.
        object["metadata"]["resourceVersion"] = json!("2");
        self.watches.lock().unwrap()[resource].send(json!({"type": "MODIFIED", "object": object})).unwrap();
    }
}
