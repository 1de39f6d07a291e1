//! A Redfish service that behaves well, unless a quirk answers first.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use slipway_bmc::Settings;
use slipway_rack::{PASSWORD, USERNAME};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

pub const SYSTEMS: &str = "/redfish/v1/Systems";
pub const SYSTEM: &str = "/redfish/v1/Systems/1";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    headers: BTreeMap<String, String>,
    pub body: Value,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

pub enum Answer {
    /// A status, and any further lines of the header.
    Bare(u16, String),
    Json(u16, Value),
    HangUp,
    Never,
}

pub fn status(code: u16) -> Answer {
    Answer::Bare(code, String::new())
}

pub type Quirk = fn(&mut State, &Request) -> Option<Answer>;

pub struct State {
    pub resources: BTreeMap<String, Value>,
    /// The present one included.
    pub requests: Vec<Request>,
    /// The system's `Boot` at each power-on.
    pub boots: Vec<Value>,
}

impl State {
    pub fn system(&mut self) -> &mut Value {
        self.resources.get_mut(SYSTEM).unwrap()
    }

    pub fn count(&self, method: &str) -> usize {
        self.requests.iter().filter(|request| request.method == method).count()
    }

    pub fn add_system(&mut self, id: &str, uuid: &str) {
        let path = format!("{SYSTEMS}/{id}");
        let boot = json!({
            "BootSourceOverrideTarget": "None", "BootSourceOverrideEnabled": "Disabled", "BootSourceOverrideMode": null,
        });
        let actions = json!({"#ComputerSystem.Reset": {"target": format!("{path}/Reset")}});
        self.resources.get_mut(SYSTEMS).unwrap()["Members"].as_array_mut().unwrap().push(json!({"@odata.id": path}));
        self.resources.insert(path, json!({"UUID": uuid, "PowerState": "Off", "Boot": boot, "Actions": actions}));
    }

    pub fn behave(&mut self, request: &Request) -> Answer {
        let login = format!("Basic {}", BASE64_STANDARD.encode(format!("{USERNAME}:{PASSWORD}")));
        if request.header("authorization") != Some(&login) {
            return status(401);
        }
        let path = request.path.trim_end_matches('/').trim_end_matches("/Reset");
        let Some(resource) = self.resources.get_mut(path) else { return status(404) };
        if request.method == "GET" {
            return Answer::Json(200, resource.clone());
        }
        for (field, value) in request.body["Boot"].as_object().into_iter().flatten() {
            resource["Boot"][field] = value.clone();
        }
        if let Some(kind) = request.body["ResetType"].as_str() {
            let is_on = kind.ends_with("On") || (kind == "PushPowerButton" && resource["PowerState"] == "Off");
            resource["PowerState"] = if is_on { "On" } else { "Off" }.into();
            self.boots.extend(is_on.then(|| resource["Boot"].clone()));
        }
        status(204)
    }
}

pub struct Service {
    pub settings: Settings,
    state: Arc<Mutex<State>>,
}

impl Service {
    pub async fn start(quirk: Quirk) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let settings = crate::settings(format!("redfish+http://{}", listener.local_addr().unwrap()));
        let resources = [(SYSTEMS.to_owned(), json!({"Members": []}))].into();
        let state = Arc::new(Mutex::new(State { resources, requests: Vec::new(), boots: Vec::new() }));
        let service = Self { settings, state: state.clone() };
        service.state().add_system("1", crate::UUID);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(BufReader::new(stream), state.clone(), quirk));
            }
        });
        service
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

async fn serve(mut stream: BufReader<TcpStream>, state: Arc<Mutex<State>>, quirk: Quirk) -> Option<()> {
    loop {
        let request = read(&mut stream).await?;
        let answer = {
            let mut state = state.lock().unwrap();
            state.requests.push(request.clone());
            quirk(&mut state, &request).unwrap_or_else(|| state.behave(&request))
        };
        let (code, lines, body) = match answer {
            Answer::Bare(code, lines) => (code, lines, String::new()),
            Answer::Json(code, mut body) => {
                // A stand-in for the header, so that a quirk can set it.
                let etag = body.as_object_mut().and_then(|fields| fields.remove("ETag"));
                let line = etag.map(|etag| format!("ETag: {}\r\n", etag.as_str().unwrap()));
                (code, line.unwrap_or_default(), body.to_string())
            }
            Answer::HangUp => return None,
            Answer::Never => std::future::pending().await,
        };
        let reply = format!("HTTP/1.1 {code} X\r\nContent-Length: {}\r\n{lines}\r\n{body}", body.len());
        stream.write_all(reply.as_bytes()).await.ok()?;
    }
}

async fn read(stream: &mut BufReader<TcpStream>) -> Option<Request> {
    let mut lines = stream.lines();
    let (first, mut headers) = (lines.next_line().await.ok()??, BTreeMap::new());
    while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
        headers.insert(name.to_lowercase(), value.to_owned());
    }
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).await.ok()?;
    let mut words = first.split(' ').map(str::to_owned);
    let body = serde_json::from_slice(&body).unwrap_or_default();
    Some(Request { method: words.next()?, path: words.next()?, headers, body })
}
