//! The pages as headless Chromium builds them.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::json;

use crate::all;
use crate::text::{MARKUP, NAME, pages_of};

/// Shows each of `PAGES` in a frame as narrow as a phone, and writes what it finds there into its own body.
const PROBE: &str = r#"<!doctype html><meta charset="utf-8"><body><script>
const scripted = new Set();
function ran(name) { scripted.add(name); }
const frames = PAGES.map((page, index) => {
  const frame = Object.assign(document.createElement("iframe"), {name: `page${index}`, width: 360, srcdoc: page});
  return document.body.appendChild(frame);
});
onload = () => {
  const facts = frames.map(({name, contentDocument: page, contentWindow: view}) => {
    const all = selector => [...page.querySelectorAll(selector)];
    return {
      ran: scripted.has(name),
      sections: all("section").map(section => section.id),
      texts: SELECTORS.map(selector => all(selector).map(found => found.alt ?? found.textContent)),
      active: all("script, [onerror]").length,
      addresses: all("[src], [href]").map(found => found.src ?? found.href.baseVal ?? found.href),
      broken: all("img").filter(image => !image.naturalWidth).length,
      styled: view.getComputedStyle(page.body).maxWidth != "none",
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    };
  });
  document.body.textContent = btoa(String.fromCharCode(...new TextEncoder().encode(JSON.stringify(facts))));
};
</script>"#;

/// Where users' text goes: on which of the two pages, and what the first such element must say.
const PLACES: [(usize, &str, &str); 13] = [
    (0, "h1 bdi", NAME),
    (0, ".sources div:last-child dd", NAME),
    (0, "#right h3", MARKUP),
    (0, ".prediction bdi", MARKUP),
    (0, ".answers bdi", MARKUP),
    (0, ".words bdi", MARKUP),
    (0, ".canvas text", MARKUP),
    (0, ".photo title", MARKUP),
    (0, ".id", MARKUP),
    (1, ".prediction bdi", MARKUP),
    (1, ".reference bdi", MARKUP),
    (1, ".pair img", MARKUP),
    (1, "head title", NAME),
];

#[derive(Debug, Deserialize)]
struct Facts {
    ran: bool,
    sections: Vec<String>,
    texts: Vec<Vec<String>>,
    active: usize,
    addresses: Vec<String>,
    broken: usize,
    styled: bool,
    overflow: i32,
}

fn inspect(pages: &[String]) -> Vec<Facts> {
    let dir = tempfile::tempdir().unwrap();
    let probe = PROBE.replace("SELECTORS", &json!(PLACES.map(|(_, selector, _)| selector)).to_string());
    let probe = probe.replace("PAGES", &json!(pages).to_string().replace('<', r"\u003c"));
    std::fs::write(dir.path().join("probe.html"), probe).unwrap();

    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--dump-dom"]);
    // Chromium does not start as root with its sandbox on. A new folder belongs to whoever made it.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&dir.path().metadata().unwrap()) == 0 {
        chromium.arg("--no-sandbox");
    }
    chromium.arg(format!("--user-data-dir={}", dir.path().join("profile").display()));
    let output = chromium.arg(dir.path().join("probe.html")).output().expect("chromium is on PATH");
    let dom = String::from_utf8_lossy(&output.stdout);
    let body = all(&dom, "<body>([^<]+)</body>").pop().unwrap_or_else(|| panic!("{output:?}"));
    serde_json::from_slice(&BASE64_STANDARD.decode(body.trim()).unwrap()).unwrap()
}

#[test]
#[ignore = "needs chromium on PATH"]
fn chromium_shows_text_as_text_and_runs_nothing() {
    let pages = pages_of(MARKUP, NAME);
    // Escaping and the policy must each be enough alone. With neither, the probe must see a script run.
    let without_policy = |page: &str| page.replace("Content-Security-Policy", "none");
    let unescaped = pages[0].replace("</main>", MARKUP);
    let variants =
        [without_policy(&pages[0]), without_policy(&pages[1]), without_policy(&unescaped), unescaped];
    let facts = inspect(&[&pages[..], &variants].concat());
    assert_eq!(
        facts.iter().map(|page| page.ran).collect::<Vec<_>>(),
        [false, false, false, false, true, false]
    );

    assert_eq!(facts[0].sections, ["training", "bias", "lengths", "right", "wrong"]);
    assert_eq!(facts[1].sections, ["training", "bias", "rouge", "captions"]);
    for page in &facts[..4] {
        assert!(page.styled && (page.active, page.broken, page.overflow) == (0, 0, 0), "{page:?}");
        assert_eq!(page.addresses.len(), 4);
        assert!(page.addresses.iter().all(|address| address.starts_with("data:image/")));
    }
    for (index, (page, selector, text)) in PLACES.into_iter().enumerate() {
        let found = &facts[page].texts[index];
        assert!(found.first().is_some_and(|found| found.contains(text)), "{selector}: {found:?}");
    }
}
