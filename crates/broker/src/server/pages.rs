//! What a broker answers to a request that does not become a WebSocket.

use std::{
    fmt::Write as _,
    io::Write as _,
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Instant,
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use http_body_util::Full;
use hyper::{
    HeaderMap, Method, StatusCode, header,
    http::{request::Parts, uri::Authority},
};
use pitchin_core::{
    access::Grant,
    link::Token,
    wire::{Cause, Refusal},
};
use serde_json::json;

use super::{Asset, Shared, gate::Pass};
use crate::state::Gauges;

pub(super) type Response = hyper::Response<Full<Bytes>>;

const POLICY: &str = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; \
                      img-src 'self' data: blob:; frame-ancestors 'none'";
const TEXT: &str = "text/plain; charset=utf-8";

/// An asset, and what has been worked out about it so far.
pub(super) struct Served {
    asset: Asset,
    tag: OnceLock<String>,
    gzipped: OnceLock<Bytes>,
}

impl From<&Asset> for Served {
    fn from(&asset: &Asset) -> Self {
        Self { asset, tag: OnceLock::new(), gzipped: OnceLock::new() }
    }
}

pub(super) async fn respond(request: Parts, from: IpAddr, shared: Arc<Shared>) -> Response {
    // A proxy may or may not strip the path under which it mounts the broker.
    let file = request.uri.path().rsplit('/').next().unwrap_or_default();
    let answer = match (&request.method, file) {
        (&Method::GET, "about") => pass(&request.headers, &shared).map(|pass| {
            let (grant, version) = (pass.caller.grant.name(), env!("CARGO_PKG_VERSION"));
            let about = json!({ "name": shared.name, "about": shared.about, "grant": grant, "version": version });
            with(StatusCode::OK, "application/json", about.to_string().into())
        }),
        // Another site's page can post, but not with this header, so it cannot use up the guesses.
        (&Method::POST, "join") if let Some(code) = text(&request.headers, "pitchin-code") => {
            let link = shared.gate.redeem(code, from, Instant::now()).map(|link| link.to_string());
            link.map(|link| plain(StatusCode::OK, link.rsplit('#').next().unwrap_or_default()))
        }
        (&Method::GET | &Method::HEAD, "healthz") => Ok(match shared.hub.gauges().await {
            Some(_) => plain(StatusCode::OK, "ok\n"),
            None => plain(StatusCode::SERVICE_UNAVAILABLE, "the broker has stopped\n"),
        }),
        (&Method::GET, "metrics") => match pass(&request.headers, &shared) {
            Ok(pass) if *pass.caller.grant == Grant::Admin => Ok(metrics(&shared).await),
            _ if shared.is_private && from.is_loopback() && names_loopback(&request.headers) => Ok(metrics(&shared).await),
            _ => Err(Cause::Token.because("the metrics need an admin's token, as a bearer token")),
        },
        (&Method::OPTIONS, "about") => Ok(plain(StatusCode::NO_CONTENT, "")),
        (&Method::GET | &Method::HEAD, _) => Ok(asset(request.clone(), from, shared).await),
        _ => Ok(plain(StatusCode::METHOD_NOT_ALLOWED, "that method is not served here")),
    };
    let mut response = answer.unwrap_or_else(|Refusal { cause, message }| match cause {
        Cause::Rate => plain(StatusCode::TOO_MANY_REQUESTS, &message),
        _ => plain(StatusCode::FORBIDDEN, &message),
    });
    // Any site may load the package and ask about its link. None may try codes or read the metrics.
    if !matches!(file, "join" | "metrics") {
        let headers = response.headers_mut();
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, header::HeaderValue::from_static("*"));
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, header::AUTHORIZATION.into());
    }
    response
}

pub(super) fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Whether the request was meant for this machine. Another site can point its own name here.
fn names_loopback(headers: &HeaderMap) -> bool {
    let host = text(headers, header::HOST).and_then(|host| host.parse::<Authority>().ok());
    host.is_some_and(|host| match host.host().trim_matches(['[', ']']) {
        "localhost" => true,
        other => other.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
    })
}

/// What the request's bearer token grants. That is the part of a link after its `#`.
fn pass(headers: &HeaderMap, shared: &Shared) -> Result<Pass, Refusal> {
    let fragment =
        text(headers, header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
    let token = fragment.unwrap_or_default().split('.').next().unwrap_or_default().parse::<Token>();
    shared.gate.check(&token.map_err(|error| Cause::Token.because(error))?)
}

async fn metrics(shared: &Shared) -> Response {
    let Some(Gauges { totals, devices, jobs }) = shared.hub.gauges().await else {
        return plain(StatusCode::SERVICE_UNAVAILABLE, "the broker has stopped\n");
    };
    let one = |count| vec![(String::new(), count)];
    let by = |label: &str, counts: &[(&str, u64)]| {
        Vec::from_iter(
            counts.iter().map(|(value, count)| (format!("{{{label}=\"{value}\"}}"), *count)),
        )
    };
    let endings = [
        ("done", totals.jobs_done),
        ("failed", totals.jobs_failed),
        ("cancelled", totals.jobs_cancelled),
    ];
    let families = [
        ("devices", "The connected devices.", by("state", &devices)),
        ("jobs", "The jobs that are unfinished, and those that are kept.", by("state", &jobs)),
        ("jobs_submitted_total", "The jobs that were submitted.", one(totals.jobs_submitted)),
        ("jobs_ended_total", "The jobs that have ended.", by("ending", &endings)),
        ("items_total", "The items whose result was accepted.", one(totals.items)),
        ("tasks_total", "The tasks whose result was accepted.", one(totals.tasks)),
        (
            "leases_abandoned_total",
            "The leases that a device gave up.",
            one(totals.leases_abandoned),
        ),
        ("uploaded_bytes_total", "The input that submitters sent.", one(totals.bytes_uploaded)),
        ("delivered_bytes_total", "The output that was accepted.", one(totals.bytes_delivered)),
    ];
    let mut text = String::new();
    for (name, help, samples) in families {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(text, "# HELP pitchin_{name} {help}\n# TYPE pitchin_{name} {kind}");
        samples
            .iter()
            .for_each(|(labels, count)| _ = writeln!(text, "pitchin_{name}{labels} {count}"));
    }
    with(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text.into())
}

async fn asset(request: Parts, from: IpAddr, shared: Arc<Shared>) -> Response {
    // Hashing and compressing the largest would hold up every other connection.
    let respond = move || {
        let path = request.uri.path();
        let wanted = shared.assets.iter().filter(|Served { asset: (name, ..), .. }| {
            path.strip_suffix(name)
                .map_or(*name == "index.html" && path.ends_with('/'), |it| it.ends_with('/'))
        });
        let Some(Served { asset: (_, content_type, bytes), tag, gzipped }) =
            wanted.max_by_key(|it| it.asset.0.len())
        else {
            return plain(StatusCode::NOT_FOUND, "there is no such page");
        };
        let tag = tag.get_or_init(|| format!("W/\"{}\"", &blake3::hash(bytes).to_hex()[..16]));
        let takes_gzip =
            text(&request.headers, header::ACCEPT_ENCODING).is_some_and(|it| it.contains("gzip"));
        let mut response = with(StatusCode::OK, content_type, Bytes::from_static(bytes));
        if text(&request.headers, header::IF_NONE_MATCH) == Some(tag) {
            response = with(StatusCode::NOT_MODIFIED, content_type, Bytes::new());
        } else if takes_gzip && !(from.is_loopback() && shared.is_private) {
            *response.body_mut() = gzipped.get_or_init(|| gzip(bytes)).clone().into();
            response
                .headers_mut()
                .insert(header::CONTENT_ENCODING, header::HeaderValue::from_static("gzip"));
        }
        response.headers_mut().insert(header::VARY, header::ACCEPT_ENCODING.into());
        response.headers_mut().insert(header::ETAG, tag.parse().expect("it is hexadecimal"));
        response
    };
    let response = tokio::task::spawn_blocking(respond).await;
    response.unwrap_or_else(|_| plain(StatusCode::SERVICE_UNAVAILABLE, "the broker is stopping"))
}

fn gzip(bytes: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder
        .write_all(bytes)
        .and_then(|()| encoder.finish())
        .expect("a vector takes any bytes")
        .into()
}

pub(super) fn plain(status: StatusCode, text: &str) -> Response {
    with(status, TEXT, Bytes::copy_from_slice(text.as_bytes()))
}

fn with(status: StatusCode, content_type: &str, body: Bytes) -> Response {
    hyper::Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, content_type)
        .header(header::CACHE_CONTROL, "no-cache")
        .header(header::CONTENT_SECURITY_POLICY, POLICY)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .body(body.into())
        .expect("the headers are fixed, and valid")
}
