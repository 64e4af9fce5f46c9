//! Browsers need more than proxy variables: they drop the credentials in a proxy URL, and some of
//! their traffic bypasses a proxy.

use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Browser {
    Chromium,
    Firefox,
}

impl Browser {
    pub(super) fn detect(program: &Path) -> Option<Self> {
        // On macOS, a program has a name like `Google Chrome for Testing`.
        let name = program.file_name()?.to_str()?.to_lowercase().replace(' ', "-");
        let chromium_names =
            ["chromium", "chrome", "google-chrome", "microsoft-edge", "brave", "headless_shell"];
        let is_named = |browser: &&str| {
            name.strip_prefix(browser)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '.']))
        };
        if chromium_names.iter().any(is_named) {
            Some(Self::Chromium)
        } else {
            is_named(&"firefox").then_some(Self::Firefox)
        }
    }
}

/// The flags that send all of Chromium's traffic to `server`. The first flag names the server.
pub(crate) fn chromium_flags(server: &str) -> [String; 4] {
    [
        format!("--proxy-server={server}"),
        "--proxy-bypass-list=<-loopback>".to_owned(),
        // The variant of this flag that begins with `--force-` has no effect.
        "--webrtc-ip-handling-policy=disable_non_proxied_udp".to_owned(),
        "--disable-quic".to_owned(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_browser_is_known_by_its_name_on_linux_and_on_macos() {
        let chromium =
            ["chromium-browser", "Google Chrome for Testing", "Microsoft Edge", "Brave Browser"];
        assert!(
            chromium.iter().all(|name| Browser::detect(name.as_ref()) == Some(Browser::Chromium))
        );
        assert!(
            Browser::detect("Firefox.app/Contents/MacOS/firefox".as_ref())
                == Some(Browser::Firefox)
        );
        assert!(Browser::detect("chromedriver".as_ref()).is_none());
    }
}
