//! What each path answers. Without the token there are only the script, the style and a page with nothing in it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::StreamExt;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use serde_json::json;
use slipway_operator::{describe, status_code};

use crate::actions::{self, Form};
use crate::pages::Address;
use crate::{Console, MOST_OPEN_PAGES, Refusal, live};

type Response = http::Response<UnsyncBoxBody<Bytes, Infallible>>;

const LARGEST_FORM: usize = 4096;
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
const JSON: &str = "application/json";
const SHELL: &str = include_str!("../assets/index.html");
const ASSETS: [(&str, &str, &str); 4] = [
    ("/console.css", "text/css", include_str!("../assets/console.css")),
    ("/console.js", "text/javascript", include_str!("../assets/console.js")),
    ("/morph.js", "text/javascript", include_str!("../assets/morph.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];
const HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("content-security-policy", "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

pub async fn answer(console: Arc<Console>, request: Request<Incoming>) -> Result<Response, Infallible> {
    let late = || Refusal(StatusCode::GATEWAY_TIMEOUT, format!("there is no answer within {ANSWER_LIMIT:?}")).into();
    let outcome = tokio::time::timeout(ANSWER_LIMIT, route(console, request)).await.unwrap_or_else(|_| Err(late()));
    let mut response = outcome.unwrap_or_else(|error| {
        // A 401 of the management API is not the console's own.
        let passed_on = status_code(&error).filter(|code| *code != 401).and_then(|code| code.try_into().ok());
        let mut response = whole(JSON, json!({"message": describe(&error)}).to_string());
        *response.status_mut() =
            error.downcast_ref().map(|Refusal(own, _)| *own).or(passed_on).unwrap_or(StatusCode::BAD_GATEWAY);
        response
    });
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
}

async fn route(console: Arc<Console>, request: Request<Incoming>) -> Result<Response> {
    let has_token = console.door.admit(request.headers(), Instant::now())?;
    let (uri, is_get) = (request.uri().clone(), request.method() == Method::GET);
    let (path, query) = (uri.path(), uri.query().unwrap_or_default());
    if let Some((_, kind, content)) = ASSETS.into_iter().find(|(name, ..)| is_get && *name == path) {
        return Ok(whole(kind, content));
    }
    if is_get && Address::parse(path, query).is_some() {
        return Ok(whole("text/html; charset=utf-8", SHELL));
    }
    if !has_token {
        bail!(Refusal(StatusCode::UNAUTHORIZED, "open the address that `slipway console` has printed".into()));
    }
    if let Some(address) = path.strip_prefix("/live").and_then(|page| Address::parse(page, query)).filter(|_| is_get) {
        let is_full =
            |_| Refusal(StatusCode::TOO_MANY_REQUESTS, format!("only {MOST_OPEN_PAGES} pages can be in view"));
        let seat = console.open_pages.clone().try_acquire_owned().map_err(is_full)?;
        let lines = live::follow(console, address, seat).map(|line| Ok(Frame::data(line)));
        return Ok(typed("application/x-ndjson", StreamBody::new(lines).boxed_unsync()));
    }
    if let Some(action) = path.strip_prefix("/do/").filter(|_| request.method() == Method::POST) {
        return Ok(whole(JSON, actions::take(&console, action, &form(request).await?).await?.to_string()));
    }
    bail!(Refusal(StatusCode::NOT_FOUND, "there is no such page".into()))
}

async fn form(request: Request<Incoming>) -> Result<Form> {
    let too_large = || Refusal(StatusCode::PAYLOAD_TOO_LARGE, format!("a form may have {LARGEST_FORM} bytes"));
    let announced = request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if announced.is_some_and(|length| length > LARGEST_FORM as u64) {
        bail!(too_large());
    }
    let body = Limited::new(request.into_body(), LARGEST_FORM).collect().await.map_err(|_| too_large())?;
    Ok(Form::parse(&body.to_bytes()))
}

fn whole(kind: &'static str, content: impl Into<Bytes>) -> Response {
    typed(kind, Full::new(content.into()).boxed_unsync())
}

fn typed(kind: &'static str, body: UnsyncBoxBody<Bytes, Infallible>) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
