//! A shop's page, with a script CDN, web fonts, sharded images and an API.

use std::io::Read;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::site::Site;
use crate::harness::*;

const FONT: &str = "/usr/share/fonts/truetype/dejavu/DejaVuSerif-Bold.ttf";

const PAGE: &str = r#"<!DOCTYPE html><meta charset=utf-8><title>Shop</title>
<link rel=preconnect href="https://fonts.test:PORT" crossorigin><link rel=icon href="//img1.test:PORT/0.svg">
<link rel=stylesheet href="/shop.css"><link rel=stylesheet href="//cdn.test:PORT/v1/theme.css?a=1&amp;b=2">
<script type=importmap>{ "imports": { "cart": "https://cdn.test:PORT/cart.js" } }</script>
<h1>The shop</h1><p id=script>No script</p><p id=module>No module</p><p id=stock>Stock unknown</p>
<div class=banner></div><img src="/moved" width=60><img srcset="//img2.test:PORT/w_60,h_60/41.svg 1x, //img2.test:PORT/42.svg 2x">
<div>PRODUCTS</div>
<script src="//cdn.test:PORT/app.js" integrity="sha256-INTEGRITY" crossorigin></script>
<script type=module>import "cart";</script>"#;

const PRODUCT: &str = r#"<a class="product card" href="/product/NUMBER" data-sku="NUMBER"><img src="//imgSHARD.test:PORT/NUMBER.svg" alt="">
<span class=details hidden>DETAILS</span></a>"#;

/// The request is synchronous, so that the picture of the page never comes before its answer.
const SCRIPT: &str = r#"script.textContent = "The script ran";
const request = new XMLHttpRequest();
request.open("GET", "https://api.test:PORT/stock?sku=1", false);
request.send();
stock.textContent = request.responseText;"#;

pub fn serve() -> Site {
    let font = std::fs::read(FONT).expect("this suite needs fonts-dejavu-core: see .ci/install");
    let details =
        "<b class=price>12.50</b> <i title='in stock'>A sturdy thing, for every day.</i> "
            .repeat(50);
    let product = |number: u32| {
        PRODUCT
            .replace("NUMBER", &number.to_string())
            .replace("SHARD", &(1 + number % 2).to_string())
    };
    let page = PAGE.replace(
        "PRODUCTS",
        &(1..=40).map(product).collect::<String>().replace("DETAILS", &details),
    );
    let rules: String = (0..2000)
        .map(|number| format!(".rule-{number} > a:hover {{ margin: 0 {number}px; color: #123 }}\n"))
        .collect();
    Site::new(move |request, port| {
        let fill = |text: &str| text.replace("PORT", &port.to_string());
        let text = |kind, text: &str| gzip(&fill(text)).with("Content-Type", kind);
        let reply = match request.path() {
            "/" => {
                let integrity = BASE64_STANDARD.encode(digest(&SHA256, fill(SCRIPT).as_bytes()));
                text("text/html", &page.replace("INTEGRITY", &integrity))
                    .with("Set-Cookie", "visitor=1")
            }
            "/shop.css" => text(
                "text/css",
                ".banner { height: 40px; background: url(//img1.test:PORT/43.svg) }",
            ),
            "/v1/theme.css" => text(
                "text/css",
                &format!(
                    "@import '//fonts.test:PORT/css?family=Shop';\n{rules}h1 {{ color: teal }}"
                ),
            ),
            "/css" => text(
                "text/css",
                "@font-face { font-family: Shop; src: url(../files/shop.ttf) } h1 { font-family: Shop, monospace }",
            ),
            "/files/shop.ttf" => Reply::new(200, font.clone()).with("Content-Type", "font/ttf"),
            "/app.js" => text("text/javascript", SCRIPT),
            "/cart.js" => text(
                "text/javascript",
                "document.getElementById('module').textContent = 'The module ran'",
            ),
            "/stock" => Reply::new(200, "7 in stock").with("Content-Type", "text/plain"),
            "/moved" => Reply::new(302, "").with("Location", fill("https://img2.test:PORT/44.svg")),
            path => text("image/svg+xml", &image(path)),
        };
        // Like many servers, this one allows the page that asks, and sends no such header to any other client.
        request
            .header("origin")
            .into_iter()
            .fold(reply, |reply, page| reply.with("Access-Control-Allow-Origin", page))
    })
}

/// The flags with which Chromium reaches `site`, and nothing but loopback, with no proxy.
pub fn direct_chromium_flags(site: &Site) -> String {
    let key = BASE64_STANDARD.encode(digest(&SHA256, &site.identity.public_key));
    format!("'--host-resolver-rules=MAP * 127.0.0.1' --ignore-certificate-errors-spki-list={key}")
}

fn image(path: &str) -> String {
    let hue = path.bytes().fold(0, |hue, byte| (hue * 31 + u32::from(byte) * 47) % 360);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="60" height="60"><rect width="56" height="56" fill="hsl({hue},60%,60%)"/></svg>"#
    )
}

fn gzip(text: &str) -> Reply {
    let mut bytes = Vec::new();
    flate2::read::GzEncoder::new(text.as_bytes(), flate2::Compression::fast())
        .read_to_end(&mut bytes)
        .unwrap();
    Reply::new(200, bytes).with("Content-Encoding", "gzip")
}
