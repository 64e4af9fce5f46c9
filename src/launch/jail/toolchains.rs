//! Finds the toolchains outside the system folders that a jail must still be able to run.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::sys::program::{is_executable, search_path};

/// Relative to the home folder. No tool keeps its credentials in any of these.
const HOME_TOOLCHAINS: &str = "
    .asdf .bun/bin .cache/ms-playwright .cache/puppeteer .cargo/bin .deno/bin .local/bin .local/lib
    .local/pipx .local/share/fnm .local/share/mise .local/share/pipx .local/share/pnpm
    .local/share/uv/python .local/share/uv/tools .nix-profile .npm-global .nvm .pyenv .rbenv .rustup
    .sdkman .tool-versions .volta anaconda3 go/bin micromamba miniconda3 miniforge3";

/// Each variable names a toolchain's folder, or certificates to trust.
const TOOLCHAIN_VARIABLES: &str = "
    CONDA_PREFIX GOROOT JAVA_HOME NVM_DIR PLAYWRIGHT_BROWSERS_PATH PYENV_ROOT RUSTUP_HOME VIRTUAL_ENV
    AWS_CA_BUNDLE CARGO_HTTP_CAINFO CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS PIP_CERT
    REQUESTS_CA_BUNDLE SSL_CERT_DIR SSL_CERT_FILE npm_config_cafile";

/// The siblings of a `bin` folder to share. `etc` is left out, because it can contain keys.
const BIN_SIBLINGS: [&str; 8] =
    ["conf", "include", "lib", "lib64", "libexec", "opt", "pyvenv.cfg", "share"];

/// The paths to share so that `program` and the user's toolchains run. Some may not exist.
/// `may_follow_links` selects the `bin` folders whose links are followed.
pub(super) fn for_program(
    program: &Path,
    home: Option<&Path>,
    may_follow_links: impl Fn(&Path) -> bool,
) -> Vec<PathBuf> {
    let in_home = home
        .into_iter()
        .flat_map(|home| HOME_TOOLCHAINS.split_whitespace().map(|name| home.join(name)));
    let from_variables =
        TOOLCHAIN_VARIABLES.split_whitespace().filter_map(std::env::var_os).map(PathBuf::from);
    let home_bins = home.into_iter().flat_map(|home| [home.join(".local/bin"), home.join("bin")]);
    let linked = home_bins.flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let programs = linked
        .filter(|path| path.is_symlink())
        .chain(interpreter(program))
        .filter(|path| is_executable(path));
    let programs: Vec<_> = programs.chain([program.to_owned()]).collect();

    let program_paths = programs
        .iter()
        .flat_map(|program| [Some(program.clone()), program.canonicalize().ok()])
        .flatten();
    let program_bins = program_paths.filter_map(|program| {
        Some(program.parent().filter(|folder| folder.ends_with("bin"))?.to_owned())
    });
    let bins: Vec<_> = search_path().into_iter().chain(program_bins).collect();
    let prefixes =
        bins.iter().filter(|folder| folder.ends_with("bin")).filter_map(|bin| bin.parent());
    let prefixes = BTreeSet::from_iter(prefixes);
    // The home folder and `.local` belong to no single toolchain, and hold all kinds of data.
    let is_general = |prefix: &Path| Some(prefix) == home || prefix.ends_with(".local");
    let siblings = prefixes.iter().flat_map(|prefix| {
        let names =
            BIN_SIBLINGS.iter().filter(|name| !is_general(prefix) || name.starts_with("lib"));
        names.map(|name| prefix.join(name))
    });
    let with_links = prefixes
        .iter()
        .filter(|prefix| !is_general(prefix) && may_follow_links(&prefix.join("bin")));
    let link_targets = with_links.flat_map(|prefix| linked_folders(prefix));
    in_home
        .chain(from_variables)
        .chain(siblings)
        .chain(link_targets)
        .chain(bins.clone())
        .chain(programs.clone())
        .collect()
}

/// The folders of `prefix` into which the commands in its `bin` link, as Homebrew's link into `Cellar`.
fn linked_folders(prefix: &Path) -> BTreeSet<PathBuf> {
    let commands = fs::read_dir(prefix.join("bin")).into_iter().flatten().flatten();
    let links = commands.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let folder_of = |target: PathBuf| {
        let inside = target.strip_prefix("..").or(target.strip_prefix(prefix)).ok()?;
        let top = inside
            .iter()
            .next()
            .filter(|top| !["..", "etc", "var"].iter().any(|own| top == own))?;
        Some(prefix.join(top))
    };
    links.flat_map(|link| link.path().read_link()).filter_map(folder_of).collect()
}

/// The interpreter that a script's `#!` line names.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.trim_ascii_start();
    Some(OsStr::from_bytes(line.split(u8::is_ascii_whitespace).next()?).into())
}
