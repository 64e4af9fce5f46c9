//! The page that a browser shows for a refused navigation. A model reads it as well as a person.

use htmlize::escape_all_quotes;

/// The page loads nothing and runs nothing.
pub(super) const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

const STYLE: &str = ":root { color-scheme: light dark } \
    body { font: 1rem/1.5 system-ui, sans-serif; max-width: 44rem; margin: 3rem auto; padding: 0 1rem } \
    dt { font-weight: bold } dd { margin: 0 0 .75rem; overflow-wrap: anywhere }";

/// Every part is escaped, so it stays text.
pub(super) fn render(title: &str, message: &str, facts: &[(&str, &str)]) -> String {
    let (title, message) = (escape_all_quotes(title), escape_all_quotes(message));
    let facts: String = facts
        .iter()
        .map(|(name, value)| format!("<dt>{name}</dt><dd>{}</dd>\n", escape_all_quotes(*value)))
        .collect();
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<title>{title}</title>\n<link rel=\"icon\" href=\"data:,\">\n\
         <style>{STYLE}</style>\n<h1>{title}</h1>\n<p>{message}</p>\n<dl>\n{facts}</dl>\n</html>\n"
    )
}
