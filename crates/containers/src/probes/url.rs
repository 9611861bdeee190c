//! The URL of a probe or a hook, and of a redirect from it, as Go reads them.

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::dial::Address;

const IN_QUERY: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');
const IN_PATH: &AsciiSet = &IN_QUERY.add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');
const IN_LITERAL_PATH: &AsciiSet = &IN_PATH.add(b'%').add(b'?').add(b'#');

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Url {
    pub tls: bool,
    pub address: Address,
    /// Escaped, and starting with a slash.
    path: String,
    /// With its question mark, or empty.
    query: String,
}

/// The parts of a URL that may be relative.
struct Reference<'a> {
    scheme: Option<&'a str>,
    authority: Option<&'a str>,
    path: String,
    query: String,
}

impl<'a> Reference<'a> {
    /// `None` if it has a control character, or a `%` in its path that starts no escape.
    fn parse(text: &'a str) -> Option<Self> {
        let rest = text.split('#').next().unwrap_or_default();
        let (rest, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let (scheme, rest) = match rest.split_once("://") {
            Some((scheme, _)) if !scheme.contains('/') => (Some(scheme), &rest[scheme.len() + 1..]),
            _ => (None, rest),
        };
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) if !rest.starts_with('/') => {
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                (Some(authority), path)
            }
            _ => (None, rest),
        };
        let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        if text.bytes().any(|byte| byte.is_ascii_control()) || !path.split('%').skip(1).all(is_escape) {
            return None;
        }
        let (path, query) = (utf8_percent_encode(path, IN_PATH), utf8_percent_encode(query, IN_QUERY));
        Some(Self { scheme, authority, path: path.to_string(), query: query.to_string() })
    }
}

impl Url {
    /// A scheme or a host in `path` is ignored, and a path that is no URL is sent as literal text.
    pub fn new(tls: bool, address: Address, path: &str) -> Self {
        let (path, query) = match Reference::parse(path) {
            Some(reference) => (reference.path, reference.query),
            None => (utf8_percent_encode(path, IN_LITERAL_PATH).to_string(), String::new()),
        };
        let path = if path.starts_with('/') { path } else { format!("/{path}") };
        Self { tls, address, path, query }
    }

    /// Where a `Location` leads, and whether it was relative. `None` if it is no HTTP URL.
    pub fn join(&self, location: &str) -> Option<(Self, bool)> {
        let Reference { scheme, authority, path, query } = Reference::parse(location)?;
        let mut next = self.clone();
        if let Some(scheme) = scheme {
            next.tls = scheme.eq_ignore_ascii_case("https");
            if !next.tls && !scheme.eq_ignore_ascii_case("http") {
                return None;
            }
        }
        if let Some(authority) = authority {
            let authority: http::uri::Authority = authority.parse().ok()?;
            let port = authority.port_u16().unwrap_or(if next.tls { 443 } else { 80 });
            next.address = Address { host: authority.host().trim_matches(['[', ']']).to_owned(), port };
        }
        if authority.is_some() || path.starts_with('/') {
            next.path = without_dots(&path);
        } else if !path.is_empty() {
            next.path = without_dots(&format!("{}/{path}", self.path.rsplit_once('/')?.0));
        } else if query.is_empty() {
            return Some((next, true));
        }
        next.query = query;
        Some((next, scheme.is_none()))
    }

    pub fn path_and_query(&self) -> String {
        format!("{}{}", self.path, self.query)
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}://{}{}{}", self.scheme(), self.address, self.path, self.query)
    }
}

fn without_dots(path: &str) -> String {
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            name => kept.push(name),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        kept.push("");
    }
    format!("/{}", kept.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(path: &str) -> Url {
        Url::new(false, Address { host: "::1".to_owned(), port: 81 }, path)
    }

    #[test]
    fn a_path_is_read_as_the_kubelet_reads_it() {
        for (path, sent) in [
            ("", "/"),
            ("healthz", "/healthz"),
            ("?a=b", "/?a=b"),
            ("/a b/é?c=d&e#f", "/a%20b/%C3%A9?c=d&e"),
            ("/a%2Fb/../c", "/a%2Fb/../c"),
            ("/100%?a", "/100%25%3Fa"),
            ("/a\r\nb", "/a%0D%0Ab"),
            ("http://other:1/a", "/a"),
            ("//a/b", "/b"),
            ("/to?url=http://a/b", "/to?url=http://a/b"),
        ] {
            assert_eq!(url(path).to_string(), format!("http://[::1]:81{sent}"), "{path}");
            assert!(sent.parse::<http::Uri>().is_ok(), "{sent}");
        }
    }

    #[test]
    fn a_redirect_is_resolved_against_the_request() {
        for (location, next) in [
            ("/c", Some("http://[::1]:81/c")),
            ("c?d", Some("http://[::1]:81/a/c?d")),
            ("../../c/.", Some("http://[::1]:81/c/")),
            ("?r", Some("http://[::1]:81/a/b?r")),
            ("#f", Some("http://[::1]:81/a/b?q")),
            ("//other", Some("http://other:80/")),
            ("HTTPS://[::1]/c", Some("https://[::1]:443/c")),
            ("ftp://other/", None),
            ("/%", None),
        ] {
            assert_eq!(url("/a/b?q").join(location).map(|(url, _)| url.to_string()).as_deref(), next, "{location}");
        }
    }
}
