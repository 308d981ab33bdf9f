//! Makes what people install, the npm package and the archive, and checks that it installs.

use std::{
    env::{self, consts},
    fs,
    path::{self, Path, PathBuf},
    process::{self, Command},
};

use anyhow::{Context, Result};

use crate::{
    node_tests, setup,
    shell::{Run, cargo, command, npm, npx, program},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Where crates/bundle leaves a release's scripts and module.
const BUNDLE: &str = "target/web/wasm-release/bundle";
const DIST: &str = "target/dist";
const PACK: &str = "pack --loglevel=warn --pack-destination";
const COMPLETIONS: [(&str, &str); 4] = [
    ("bash", "pitchin.bash"),
    ("fish", "pitchin.fish"),
    ("powershell", "pitchin.ps1"),
    ("zsh", "_pitchin"),
];

/// The environment variables that tell the install tests what to install.
type Goods = Vec<(&'static str, PathBuf)>;

/// Fills `dist/`. This is npm's `prepare` script, so the tools in `package.json` are installed.
/// `PITCHIN_BUNDLE` names a bundle that is already built.
pub(crate) fn package() -> Result<()> {
    let bundle = match env::var_os("PITCHIN_BUNDLE") {
        Some(bundle) => PathBuf::from(bundle),
        None => {
            setup::wasm_target()?;
            cargo("build --locked --release --package pitchin-bundle").run()?;
            BUNDLE.into()
        }
    };
    let scripts = bundle.join("package");
    renew(Path::new("dist"))?;
    let esbuild =
        || npx("esbuild --bundle --minify --format=esm --log-level=warning --outdir=dist");
    let entries = ["index.js", "element.js"].map(|name| scripts.join(name));
    esbuild().args(["--splitting", "--chunk-names=shared-[hash]"]).args(entries).run()?;
    // With no imports, it is a file that any bundler can copy as it is.
    esbuild().arg(scripts.join("thread.js")).run()?;
    copy(&scripts.join("wasm/pitchin_bg.wasm"), Path::new("dist/wasm/pitchin_bg.wasm"))?;
    npx("tsc --project web/tsconfig.package.json").run()
}

pub(crate) fn dist() -> Result<()> {
    setup::wasm_target()?;
    setup::node_packages(".")?;
    cargo("build --locked --release --package pitchin").run()?;
    // That has built the bundle, which alone would get other features and be built again.
    let mut packer = npm(PACK);
    packer.env("PITCHIN_BUNDLE", path::absolute(BUNDLE)?);
    for (_, file) in pack(&program("release", "pitchin"), packer, Path::new(DIST))? {
        eprintln!("Made {}", file.display());
    }
    Ok(())
}

/// What the install tests need, made from the binary that is tested anyway. The module is a
/// release's, whose size is tested, and it is built once for the tarball and the repository.
pub(crate) fn for_tests(binary: &Path) -> Result<Goods> {
    let folder = Path::new("target/install");
    let mut goods = pack(binary, npm(PACK), folder)?;
    goods.push(("PITCHIN_REPOSITORY", snapshot(folder)?));
    goods.push(("PITCHIN_BUNDLE", path::absolute(BUNDLE)?));
    Ok(goods)
}

/// Builds from nothing, outside the checkout, in each way that the manual offers. The archive and
/// the tarball that passed are left where `dist` leaves them.
pub(crate) fn check() -> Result<()> {
    setup::everything()?;
    npx("tsc").run()?;
    let folder = env::temp_dir().join(format!("pitchin-release-check-{}", process::id()));
    renew(&folder)?;
    let (repository, clone) = (snapshot(&folder)?, folder.join("clone"));
    command("git", "clone --quiet").args([&repository, &clone]).run()?;
    cargo("xtask dist").current_dir(&clone).env_remove("CARGO_TARGET_DIR").run()?;

    // A Windows path starts with its drive, and needs the slash that others have.
    let path = repository.to_string_lossy().replace('\\', "/");
    let url = format!("file:///{}", path.trim_start_matches('/'));
    let mut install = cargo("install --locked pitchin --git");
    install.arg(url).arg("--root").arg(&folder).current_dir(&folder);
    install.env_remove("CARGO_TARGET_DIR").run()?;

    let installed = folder.join("bin/pitchin").with_extension(consts::EXE_EXTENSION);
    let mut tests = node_tests(&["tests/install"])?;
    tests.envs(goods_in(&clone.join(DIST))?).env("PITCHIN_REPOSITORY", repository);
    tests.env("PITCHIN_BIN", installed).env_remove("PITCHIN_BUNDLE").run()?;
    renew(Path::new(DIST))?;
    copy(&clone.join(DIST), Path::new(DIST))?;
    Ok(fs::remove_dir_all(folder)?)
}

fn archive_name() -> String {
    format!("pitchin-{VERSION}-{}-{}", consts::ARCH, consts::OS)
}

fn goods_in(folder: &Path) -> Result<Goods> {
    let folder = path::absolute(folder)?;
    Ok(vec![
        ("PITCHIN_ARCHIVE", folder.join(format!("{}.tar.gz", archive_name()))),
        ("PITCHIN_TARBALL", folder.join(format!("pitchin-{VERSION}.tgz"))),
    ])
}

/// Leaves an archive of `binary`, and the tarball that `packer` makes, alone in `folder`.
fn pack(binary: &Path, mut packer: Command, folder: &Path) -> Result<Goods> {
    renew(folder)?;
    let name = archive_name();
    let stage = folder.join(&name);
    copy(binary, &stage.join("pitchin").with_extension(consts::EXE_EXTENSION))?;
    for part in ["README.md", "docs", "examples", "packaging"] {
        copy(Path::new(part), &stage.join(part))?;
    }
    fs::create_dir(stage.join("completions"))?;
    for (shell, file) in COMPLETIONS {
        let file = fs::File::create(stage.join("completions").join(file))?;
        Command::new(binary).args(["completions", shell]).stdout(file).run()?;
    }
    command("tar", &format!("-czf {name}.tar.gz {name}")).current_dir(folder).run()?;
    fs::remove_dir_all(stage)?;
    packer.arg(folder).run()?;
    goods_in(folder)
}

/// A repository in `folder` whose one commit is the working tree, less what git ignores.
fn snapshot(folder: &Path) -> Result<PathBuf> {
    let repository = path::absolute(folder.join("pitchin.git"))?;
    command("git", "init --quiet --bare --initial-branch=main").arg(&repository).run()?;
    let author = "-c user.name=xtask -c user.email=xtask@localhost -c commit.gpgSign=false";
    for words in ["add --all", &format!("{author} commit --quiet --no-verify --message=snapshot")] {
        command("git", words).env("GIT_DIR", &repository).env("GIT_WORK_TREE", ".").run()?;
    }
    Ok(repository)
}

/// Makes `folder` exist and be empty.
fn renew(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
}

/// Copies a file or a folder, without any `target` that an example has been built in.
fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            if name != "target" {
                copy(&from.join(&name), &to.join(&name))?;
            }
        }
    } else {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    }
    Ok(())
}
