//! A cache's storage in the browser's Cache API, which lists entries in the order they were put.
//!
//! Using a blob puts an empty marker beside it, `NAME?used`, which spares writing the blob again.

use std::collections::HashSet;

use bytes::Bytes;
use js_sys::{Array, Promise, Reflect, Uint8Array};
use wasm_bindgen::JsCast;
use wasm_bindgen_futures::JsFuture;
use web_sys::{CacheStorage, Request, Response};

/// Entries are named by a URL, which is never fetched.
const FOLDER: &str = "https://pitchin.invalid/";
const MARKER: &str = "?used";

/// Where a cache keeps its blobs.
#[derive(Clone)]
pub struct Shelf(web_sys::Cache);

async fn answer<T: JsCast>(promise: Promise) -> Option<T> {
    JsFuture::from(promise).await.ok()?.dyn_into().ok()
}

impl Shelf {
    /// There is none in Node, on an insecure page, or where the browser blocks site data.
    pub async fn open() -> Option<Self> {
        let caches = Reflect::get(&js_sys::global(), &"caches".into()).ok()?;
        answer(caches.dyn_into::<CacheStorage>().ok()?.open("pitchin")).await.map(Self)
    }

    pub(super) async fn newest_first(&self) -> Option<Vec<String>> {
        let (requests, mut seen) = (answer::<Array>(self.0.keys()).await?, HashSet::new());
        let names = requests.iter().rev().filter_map(|request| {
            let url = request.unchecked_into::<Request>().url();
            Some(url.strip_prefix(FOLDER)?.trim_end_matches(MARKER).to_owned())
        });
        Some(names.filter(|name| seen.insert(name.clone())).collect())
    }

    pub(super) async fn read(&self, name: String) -> Option<Bytes> {
        let response: Response = answer(self.0.match_with_str(&format!("{FOLDER}{name}"))).await?;
        let buffer = JsFuture::from(response.array_buffer().ok()?).await.ok()?;
        self.write(name + MARKER, Bytes::new()).await;
        Some(Uint8Array::new(&buffer).to_vec().into())
    }

    pub(super) async fn write(&self, name: String, bytes: Bytes) -> Option<()> {
        let response = Response::new_with_opt_buffer_source(Some(&Uint8Array::from(&bytes[..])));
        let put = self.0.put_with_str(&format!("{FOLDER}{name}"), &response.ok()?);
        JsFuture::from(put).await.ok().map(drop)
    }

    pub(super) async fn remove(&self, name: String) -> Option<()> {
        for end in ["", MARKER] {
            JsFuture::from(self.0.delete_with_str(&format!("{FOLDER}{name}{end}"))).await.ok()?;
        }
        Some(())
    }
}
