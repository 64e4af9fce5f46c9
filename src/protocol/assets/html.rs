//! The references in HTML. Links, forms and frames are not assets.

use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use lol_html::html_content::TextChunk;
use lol_html::send::{Element, HtmlRewriter, Settings};
use lol_html::{AsciiCompatibleEncoding, MemorySettings, element, text};
use parking_lot::Mutex;
use serde_json::Value;
use url::Url;

use super::css::CssScanner;
use super::reference::{AssetKind, BaseUrl, MAX_PENDING, Reference, ReferenceList, Unreadable};

/// For one tag and the open elements. The parser takes an element whose end tag is left out for open until its
/// parent ends.
pub(super) const MAX_PARSER_MEMORY: usize = 4 << 20;

pub(super) struct HtmlScanner {
    /// Its output is discarded.
    parser: HtmlRewriter<'static, fn(&[u8])>,
    page: Arc<Mutex<PageState>>,
}

struct PageState {
    references: ReferenceList,
    has_base_element: bool,
    has_encoding: bool,
    style: CssScanner,
    import_map: String,
}

impl HtmlScanner {
    /// `encoding` is the one that the response's header names.
    pub(super) fn new(url: Url, encoding: Option<&'static Encoding>) -> Result<Self, Unreadable> {
        let base = BaseUrl { url, encoding: encoding.unwrap_or(UTF_8) };
        let settings = Settings::new_send()
            .with_encoding(AsciiCompatibleEncoding::new(base.encoding).ok_or(Unreadable)?)
            .with_adjust_charset_on_meta_tag(encoding.is_none())
            .with_memory_settings(
                MemorySettings::new().with_max_allowed_memory_usage(MAX_PARSER_MEMORY),
            )
            .with_strict(false);
        let (style, import_map) = Default::default();
        let page = PageState {
            references: ReferenceList::new(base),
            has_base_element: false,
            has_encoding: encoding.is_some(),
            style,
            import_map,
        };
        let page = Arc::new(Mutex::new(page));
        let [for_elements, for_styles, for_import_maps] = [(); 3].map(|()| Arc::clone(&page));
        let settings = settings
            .append_element_content_handler(element!(
                "audio, base, image, img, input, link, meta, script, source, track, video, [background], [style]",
                move |element: &mut Element<'_, '_>| {
                    for_elements.lock().read_element(element);
                    Ok(())
                }
            ))
            .append_element_content_handler(text!("style", move |text: &mut TextChunk<'_>| {
                for_styles.lock().read_style(text).or(Err("a style is too long".into()))
            }))
            .append_element_content_handler(text!("script[type='importmap' i]", move |text: &mut TextChunk<'_>| {
                for_import_maps.lock().read_import_map(text).or(Err("an import map is too long".into()))
            }));
        Ok(Self { parser: HtmlRewriter::new(settings, |_| {}), page })
    }

    /// After an error, this must not be called again.
    pub(super) fn scan(&mut self, bytes: &[u8]) -> Result<(), Unreadable> {
        self.parser.write(bytes).or(Err(Unreadable))?;
        if self.page.lock().references.is_full() { Err(Unreadable) } else { Ok(()) }
    }

    pub(super) fn take_found(&mut self) -> Vec<Reference> {
        std::mem::take(&mut self.page.lock().references.found)
    }
}

impl PageState {
    fn read_element(&mut self, element: &Element<'_, '_>) {
        use AssetKind::{Image, Other};
        let attribute = |name| {
            element.get_attribute(name).map(|raw| htmlize::unescape_attribute(raw).into_owned())
        };
        let text = |name| attribute(name).unwrap_or_default();
        let (single, set): (&[_], _) = match &*element.tag_name() {
            "img" => (&[("src", Image)], Some("srcset")),
            "source" => (&[("src", Other)], Some("srcset")),
            "image" => (&[("src", Image), ("href", Image), ("xlink:href", Image)], None),
            "input" if text("type").eq_ignore_ascii_case("image") => (&[("src", Image)], None),
            "video" => (&[("src", Other), ("poster", Image)], None),
            "audio" | "script" | "track" => (&[("src", Other)], None),
            "body" | "table" | "td" | "th" | "tr" => (&[("background", Image)], None),
            "link" => match AssetKind::of_link(&text("rel"), &text("as")) {
                Some(kind) => (&[("href", kind)], Some("imagesrcset").filter(|_| kind == Image)),
                None => (&[], None),
            },
            "base" => return self.set_base(attribute("href")),
            "meta" => {
                return self.set_encoding(
                    Encoding::for_label(text("charset").as_bytes())
                        .or_else(|| charset_in(&text("content"))),
                );
            }
            _ => (&[], None),
        };
        single.iter().for_each(|(name, kind)| self.add(&text(name), *kind));
        candidates(&set.map(text).unwrap_or_default()).for_each(|url| self.add(url, Image));
        if let Some(style) = attribute("style").filter(|style| style.contains('(')) {
            let found = CssScanner::default().scan(&style, true).into_iter().flatten();
            found.filter(|(_, kind)| *kind == Image).for_each(|(url, kind)| self.add(&url, kind));
        }
    }

    fn read_style(&mut self, text: &TextChunk<'_>) -> Result<(), Unreadable> {
        let found = self.style.scan(text.as_str(), text.last_in_text_node())?;
        found.iter().for_each(|(url, kind)| self.add(url, *kind));
        Ok(())
    }

    fn read_import_map(&mut self, text: &TextChunk<'_>) -> Result<(), Unreadable> {
        self.import_map.push_str(text.as_str());
        if text.last_in_text_node() {
            let map: Value =
                serde_json::from_str(&std::mem::take(&mut self.import_map)).unwrap_or_default();
            let scopes = map["scopes"].as_object().into_iter().flat_map(|scopes| scopes.values());
            let modules = scopes
                .chain([&map["imports"]])
                .filter_map(Value::as_object)
                .flat_map(|own| own.values());
            // A value that ends with a slash is a prefix, and not one module.
            modules
                .filter_map(Value::as_str)
                .filter(|url| !url.ends_with('/'))
                .for_each(|url| self.add(url, AssetKind::Other));
        }
        if self.import_map.len() > MAX_PENDING { Err(Unreadable) } else { Ok(()) }
    }

    /// Only the first `base` element with an `href` counts.
    fn set_base(&mut self, href: Option<String>) {
        if let Some(href) = href
            && !std::mem::replace(&mut self.has_base_element, true)
            && let Some(Reference { url, .. }) =
                self.references.base.resolve(&href, AssetKind::Other)
        {
            self.references.base.url = url;
        }
    }

    fn set_encoding(&mut self, encoding: Option<&'static Encoding>) {
        if let Some(encoding) = encoding
            && !std::mem::replace(&mut self.has_encoding, true)
        {
            self.references.base.encoding = encoding;
        }
    }

    fn add(&mut self, text: &str, kind: AssetKind) {
        self.references.add(text, kind);
    }
}

/// The encoding that a media type names.
pub(super) fn charset_in(content_type: &str) -> Option<&'static Encoding> {
    Encoding::for_label(
        content_type.parse::<mime::Mime>().ok()?.get_param(mime::CHARSET)?.as_str().as_bytes(),
    )
}

/// The URLs of a `srcset`. A URL ends only at white space, so it may hold commas.
fn candidates(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|c: char| c == ',' || c.is_ascii_whitespace());
        let (url, after) = rest.split_once(|c: char| c.is_ascii_whitespace()).unwrap_or((rest, ""));
        rest = if url.ends_with(',') {
            after
        } else {
            after.split_once(',').map_or("", |(_, next)| next)
        };
        Some(url.trim_end_matches(',')).filter(|url| !url.is_empty())
    })
}
