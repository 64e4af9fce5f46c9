use super::*;

/// The URLs in `text`, in order and without `https://`. They must not depend on how the text is split.
#[track_caller]
fn urls(content_type: &str, text: impl AsRef<[u8]>) -> String {
    let (syntax, encoding) = Syntax::of(content_type).unwrap();
    let [whole, others @ ..] = [usize::MAX, 1, 7].map(|size| {
        let mut scanner =
            AssetScanner::new(syntax, encoding, "https://p/dir/page?q".parse().unwrap());
        let mut found: Vec<_> =
            text.as_ref().chunks(size).flat_map(|part| scanner.scan(part, false)).collect();
        found.extend(scanner.scan(b"", true));
        let mut seen = std::collections::HashSet::new();
        let urls = found.iter().map(|own| own.url.as_str().replacen("https://", "", 1));
        urls.filter(|url| seen.insert(url.clone())).collect::<Vec<_>>().join(" ")
    });
    assert_eq!(others, [whole.clone(), whole.clone()]);
    whole
}

#[test]
fn html_gives_what_a_browser_loads() {
    for (html, expected) in [
        ("<SCRIPT SRC=//c/a.js type=module></SCRIPT><img src=' ../b.png#x '>", "c/a.js p/b.png"),
        ("<img src='//c/?a=1&amp;b=&#x32;&copy=3'>", "c/?a=1&b=2&copy=3"),
        (
            "<img src=a><base target=x><base href=//c/d/><base href=//e/><img src=b>",
            "p/dir/a c/d/b",
        ),
        (
            "<img srcset='//c/w_1,h_2/a 1x,//c/b, //c/c 2x'><source srcset=//c/d src=//c/e>",
            "c/w_1,h_2/a c/b c/c c/e c/d",
        ),
        (
            "<link rel='Alternate StyleSheet' href=//c/a><link rel='shortcut icon' href=//c/b>",
            "c/a c/b",
        ),
        ("<link rel=preload as=font href=//c/a><link rel=modulepreload href=//c/b>", "c/a c/b"),
        ("<link rel=preload as=image imagesrcset='//c/a 1x'>", "c/a"),
        (
            "<video src=//c/a poster=//c/b><track src=//c/c></video><audio src=//c/d>",
            "c/a c/b c/c c/d",
        ),
        (
            "<input type=IMAGE src=//c/a><td background=//c/b><svg><image xlink:href=//c/c /></svg>",
            "c/a c/b c/c",
        ),
        (
            "<p style='background:url(&quot;//c/a&quot;)'><style>@import '//c/b'; p{x:url(c)}</style>",
            "c/a c/b p/dir/c",
        ),
        (
            r#"<script type=importmap>{"imports":{"a":"//c/a","b/":"//c/b/"},"scopes":{"/":{"c":"//c/c"}}}</script>"#,
            "c/c c/a",
        ),
        (
            r"<img src='\\C.example:443\a b'><img src=https://bücher.example/ü>",
            "c.example/a%20b xn--bcher-kva.example/%C3%BC",
        ),
    ] {
        assert_eq!(urls("text/html", html), expected, "{html}");
    }
}

#[test]
fn html_gives_nothing_else() {
    for html in [
        "<a href=//c/></a><form action=//c/><input src=//c/></form><iframe src=//c/ srcdoc='<img src=//c/>'></iframe>",
        "<object data=//c/></object><embed src=//c/><meta http-equiv=refresh content='0;url=//c/'><img data-src=//c/>",
        "<link rel=prefetch href=//c/><link rel=preconnect href=//c/><link rel=preload as=fetch href=//c/><link href=//c/>",
        "<!-- <img src=//c/> --><textarea><img src=//c/></textarea><script>'<img src=//c/>'</script>&lt;img src=//c/&gt;",
        "<img src=''><img src=#a><img src=data:,a><img src=ftp://c/><img src=//user:key@c/><img src='//c/cut",
        "<p style='@import \"//c/\"'><select><xmp><img src=//c/></xmp></select>",
    ] {
        assert_eq!(urls("text/html", html), "", "{html}");
    }
}

#[test]
fn a_query_is_encoded_as_its_page_is() {
    let expected = "c/%C3%A9?%E9";
    assert_eq!(urls("TEXT/HTML; Charset=\"latin1\"", b"<img src=//c/\xe9?\xe9>"), expected);
    assert_eq!(urls("text/html", b"<meta charset=latin1><img src=//c/\xe9?\xe9>"), expected);
    assert_eq!(urls("text/html; charset=utf-16", "<img src=//c/>"), "");
}

#[test]
fn css_gives_its_imports_and_urls() {
    for (css, expected) in [
        (
            "\u{feff}@import url(a.css) supports(x:url(no)); @IMPORT \"//c/b\" screen;",
            "p/dir/a.css c/b",
        ),
        (
            "@font-face{src:local('no'),url('//c/a')format('no')}@media x{p{b:URL( //c/b;1 )}q{b:url(c)}}",
            "c/a c/b;1 p/dir/c",
        ),
        (
            r"p{b:image-set('//c/a' 1x type('no'),url(//c/b) 2x);c:u\72l(//c/\28 c\))}",
            "c/a c/b c/(c)",
        ),
        (
            "/* url(no); */p::after{content:'url(no);}'}@namespace url(no);@supports (b:url(no)){p{b:url(a)}}",
            "p/dir/a",
        ),
        ("p{b:url(no way);c:url(\"it's\")", "p/dir/it's"),
    ] {
        assert_eq!(urls("text/css", css), expected, "{css}");
    }
}

#[test]
fn a_reference_is_found_as_soon_as_it_is_whole_and_no_sooner() {
    let mut scanner = AssetScanner::new(Syntax::Css, None, "https://p/".parse().unwrap());
    let counts = ["p{b:url(//c.example.co", "m/a", ")"]
        .map(|part| scanner.scan(part.as_bytes(), false).len());
    assert_eq!(counts, [0, 0, 1]);
}

#[test]
fn hostile_text_takes_bounded_work_and_stack() {
    assert_eq!(urls("text/css", "a(".repeat(20_000) + "url(no)"), "");
    let mut scanner = AssetScanner::new(Syntax::Css, None, "https://p/".parse().unwrap());
    scanner.scan(b"/*", false);
    let steps =
        crate::steps::measure(|| (0..100_000).for_each(|_| drop(scanner.scan(b";", false))));
    assert!(steps < 2_000_000, "{steps}");
    for (syntax, start, end) in
        [(Syntax::Css, "/*", "*/p{b:url(a)}"), (Syntax::Html, "<img alt='", "' src=a>")]
    {
        let mut scanner = AssetScanner::new(syntax, None, "https://p/".parse().unwrap());
        for part in [start, &"x".repeat(MAX_PARSER_MEMORY + 1), end] {
            assert_eq!(scanner.scan(part.as_bytes(), false), []);
        }
    }
}

#[test]
fn unusual_markup_loses_no_reference() {
    let table = format!("<table>{}</table>", "<tr><td>a<td>b<td>c".repeat(4000));
    for markup in ["<select><option><svg><style>a{}</style></svg></select>", &table] {
        assert_eq!(urls("text/html", format!("<img src=//c/a>{markup}<img src=//c/b>")), "c/a c/b");
    }
}

#[test]
fn short_references_to_a_long_base_take_bounded_memory() {
    let url = format!("https://p/{}/", "a".repeat(8000));
    let (html, css) = ("<img src=a>".repeat(20_000), "p{b:url(a)}".repeat(20_000));
    for (syntax, text) in [(Syntax::Html, html), (Syntax::Css, css)] {
        let mut scanner = AssetScanner::new(syntax, None, url.parse().unwrap());
        let found = scanner.scan(text.as_bytes(), true).len();
        assert!((1..600).contains(&found) && scanner.has_stopped(), "{found}");
    }
}
