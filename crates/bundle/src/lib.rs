//! What the broker serves to browsers. The build script makes it, for the npm package too.

/// Each asset's path, content type and bytes.
pub static ASSETS: &[(&str, &str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

/// Where the build left the scripts and the module, with `node/`, which is not served.
pub const FOLDER: &str = env!("PITCHIN_BUNDLE");
