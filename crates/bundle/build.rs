//! Builds what the broker serves to browsers, with nothing but Rust: `web/pages` and `web/package`,
//! their types stripped, and `crates/wasm`, compiled and bound.
//!
//! The result is `$OUT_DIR/assets.rs`, an expression of type `&[(&str, &str, &[u8])]` that holds
//! each asset's path, content type and bytes. The scripts and the module also lie in the folder
//! `$PITCHIN_BUNDLE`, from which `cargo xtask package` makes the npm package.

mod shrink;

use std::{
    env,
    fmt::Write as _,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use oxc_allocator::Allocator;
use oxc_codegen::Codegen;
use oxc_parser::Parser;
use oxc_semantic::SemanticBuilder;
use oxc_span::SourceType;
use oxc_transformer::{TransformOptions, Transformer};
use wasm_bindgen_cli_support::Bindgen;

const TARGET: &str = "wasm32-unknown-unknown";
/// The kernel compiler recurses over its input, and the linker's default is 1 MiB.
const STACK_BYTES: u32 = 16 << 20;

fn main() -> Result<()> {
    let package = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let root = package.ancestors().nth(2).context("the crate is outside its workspace")?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let release = env::var("PROFILE")? == "release";

    // The outer cargo holds the lock on its own folder, so ours needs another. `OUT_DIR` differs
    // between check, clippy and test; `TARGET/PROFILE/build/..` leads to a place they all share.
    let build = out.ancestors().find(|folder| folder.ends_with("build"));
    let shared = build.and_then(|build| build.ancestors().nth(2)).unwrap_or(&out);
    // With `--target`, that is a folder for the platform, and the module is the same for all.
    let folder = match shared.ends_with(env::var("TARGET")?) {
        true => shared.with_file_name("web"),
        false => shared.join("web"),
    };
    let profile = if release { "wasm-release" } else { "wasm-dev" };
    let module = compile(root, &folder, profile, release)?;
    let bundle = folder.join(profile).join("bundle");
    println!("cargo::rustc-env=PITCHIN_BUNDLE={}", bundle.display());
    let bindings = bundle.join("package/wasm");
    bind(&module, &bindings, release)?;

    let mut assets = Vec::new();
    for name in ["pitchin.js", "pitchin_bg.wasm"] {
        assets.push((format!("package/wasm/{name}"), bindings.join(name)));
    }
    let web = root.join("web");
    watch(&web);
    assets.extend(translate(&web.join("pages"), "", &bundle)?);
    assets.extend(translate(&web.join("package"), "package/", &bundle)?);
    translate(&web.join("node"), "node/", &bundle)?;

    let mut table = String::new();
    for (path, file) in assets {
        writeln!(table, "({path:?}, {:?}, include_bytes!({file:?})),", content_type(&path)?)?;
    }
    Ok(fs::write(out.join("assets.rs"), format!("&[\n{table}]\n"))?)
}

/// Writes the scripts under `folder` into `bundle` as JavaScript. Returns each file's path, which
/// starts with `prefix`, and where its bytes are.
fn translate(folder: &Path, prefix: &str, bundle: &Path) -> Result<Vec<(String, PathBuf)>> {
    fs::create_dir_all(bundle.join(prefix))?;
    let mut assets = Vec::new();
    for source in files_in(folder)? {
        let name = source.strip_prefix(folder)?.to_string_lossy().into_owned();
        if name.starts_with('.') || name == "tsconfig.json" {
            continue;
        } else if source.is_dir() {
            assets.extend(translate(&source, &format!("{prefix}{name}/"), bundle)?);
        } else if let Some(stem) = name.strip_suffix(".ts") {
            let path = format!("{prefix}{stem}.js");
            let file = bundle.join(&path);
            update(&file, &strip_types(&source)?)?;
            assets.push((path, file));
        } else {
            assets.push((format!("{prefix}{name}"), source));
        }
    }
    Ok(assets)
}

/// Compiles `crates/wasm` in the target folder `folder`, and returns the module's path.
fn compile(root: &Path, folder: &Path, profile: &str, release: bool) -> Result<PathBuf> {
    let mut rustc = Command::new(env::var("RUSTC")?);
    let libraries = rustc.args(["--print", "target-libdir", "--target", TARGET]).output()?.stdout;
    ensure!(
        Path::new(String::from_utf8(libraries)?.trim()).exists(),
        "the browser's worker needs Rust's WebAssembly target; run `rustup target add {TARGET}`"
    );

    let mut cargo = Command::new(env::var("CARGO")?);
    // What describes the outer build would mislead this one, or make it start afresh each time.
    let outer = ["CARGO_CFG_", "CARGO_FEATURE_", "CLIPPY_", "RUSTC_WORKSPACE_WRAPPER"];
    for (name, _) in env::vars_os() {
        if outer.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let (mut flags, mut last) = (vec![format!("-Clink-arg=-zstack-size={STACK_BYTES}")], None);
    if release {
        flags.extend(shrink::compiler_flags()?);
        last = Some(["--", shrink::LINKER_FLAG]);
    }
    cargo
        .current_dir(root)
        .args(["rustc", "--package", "pitchin-wasm", "--target", TARGET, "--profile", profile])
        .args(last.into_iter().flatten())
        .env("CARGO_TARGET_DIR", folder)
        .env("CARGO_BUILD_BUILD_DIR", folder)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    ensure!(cargo.status()?.success(), "`crates/wasm` did not build for {TARGET}");

    // Cargo lists the module's sources in Makefile syntax, but leaves out the manifests.
    let module = folder.join(TARGET).join(profile).join("pitchin_wasm.wasm");
    let rule = fs::read_to_string(module.with_extension("d"))?.replace("\\ ", "\0");
    for source in rule.split_whitespace().skip(1) {
        watch(Path::new(&source.replace('\0', " ")));
    }
    let crates = files_in(&root.join("crates"))?.into_iter().map(|path| path.join("Cargo.toml"));
    let manifests = crates.chain(["Cargo.toml", "Cargo.lock"].map(|name| root.join(name)));
    manifests.filter(|path| path.exists()).for_each(|path| watch(&path));
    Ok(module)
}

/// Writes the module's JavaScript bindings and their types, unless they are up to date.
fn bind(module: &Path, bindings: &Path, release: bool) -> Result<()> {
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let stamp = bindings.join("stamp");
    if modified(&stamp) > modified(module).max(modified(&env::current_exe()?)) {
        return Ok(());
    }
    let linked = fs::read(module)?;
    Bindgen::new()
        .input_bytes("pitchin", if release { shrink::prune(&linked)? } else { linked })
        .out_name("pitchin")
        .web(true)?
        .typescript(true)
        .omit_default_module_path(true)
        .remove_name_section(release)
        .remove_producers_section(release)
        .generate(bindings)?;
    if release {
        let bound = bindings.join("pitchin_bg.wasm");
        fs::write(&bound, shrink::order(&fs::read(&bound)?)?)?;
    }
    Ok(fs::write(stamp, "bound")?)
}

/// Turns TypeScript into JavaScript. Checking the types is left to `cargo xtask lint`.
fn strip_types(path: &Path) -> Result<String> {
    let source = fs::read_to_string(path)?;
    let arena = Allocator::default();
    let parsed = Parser::new(&arena, &source, SourceType::ts().with_module(true)).parse();
    let (mut program, mut problems) = (parsed.program, parsed.diagnostics);
    let scoping = SemanticBuilder::new().build(&program).semantic.into_scoping();
    let transformer = Transformer::new(&arena, path, &TransformOptions::default());
    problems.extend(transformer.build_with_scoping(scoping, &mut program).diagnostics);
    if let Some(problem) = problems.into_iter().next() {
        bail!("{}: {}", path.display(), problem.render_with_source_code(source.clone()));
    }
    Ok(Codegen::new().build(&program).code)
}

/// Writes a file only if it differs, or each of the builds that share it would outdate the others.
fn update(path: &Path, text: &str) -> Result<()> {
    if !fs::read_to_string(path).is_ok_and(|old| old == text) {
        fs::write(path, text)?;
    }
    Ok(())
}

fn content_type(path: &str) -> Result<&'static str> {
    Ok(match path.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("wasm") => "application/wasm",
        _ => bail!("the asset `{path}` is not a .css, .html, .js, .svg, .ts or .wasm file"),
    })
}

/// The entries of a folder, in an order that keeps builds reproducible.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}
