//! Image references, `[DOMAIN/]PATH[:TAG][@DIGEST]`, accepted and refused as by the kubelet.

const DOCKER_HUB: &str = "docker.io";
const MAX_PATH_LENGTH: usize = 255;
const MAX_TAG_LENGTH: usize = 128;

#[derive(Debug, PartialEq, Eq)]
pub struct Reference {
    /// With its domain, and without tag or digest. Credentials are chosen by this.
    pub repository: String,
    /// As written, but with `:latest` if it had neither tag nor digest. The runtime supplies a missing domain.
    pub image: String,
}

impl Reference {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() == 64 && text.bytes().all(is_lowercase_hex) {
            return Err(format!("invalid repository name ({text}), cannot specify 64-byte hexadecimal strings"));
        }
        let (domain, rest) = split_domain(text);
        let (before_colon, _) = split(&rest, ':');
        if has_uppercase(before_colon) {
            return Err(format!("invalid reference format: repository name ({before_colon}) must be lowercase"));
        }
        let (name, digest) = split(&rest, '@');
        let (path, tag) = split(name, ':');
        // A first part that is no host name, such as `a_b.c`, can still be read as part of the path.
        let is_valid = |domain: &str| {
            (is_domain(domain) || is_path_component(domain))
                && path.split('/').all(is_path_component)
                && tag.is_none_or(is_tag)
                && digest.is_none_or(looks_like_digest)
        };
        if !is_valid(domain) {
            let only_case = is_valid(&domain.to_lowercase());
            return Err(if only_case { "repository name must be lowercase" } else { "invalid reference format" }.into());
        }
        let path_length = if is_domain(domain) { path.len() } else { domain.len() + 1 + path.len() };
        if path_length > MAX_PATH_LENGTH {
            return Err(format!("repository name must not be more than {MAX_PATH_LENGTH} characters"));
        }
        digest.map_or(Ok(()), check_digest)?;
        let default_tag = if tag.is_none() && digest.is_none() { ":latest" } else { "" };
        Ok(Self { repository: format!("{domain}/{path}"), image: format!("{text}{default_tag}") })
    }
}

fn split_domain(text: &str) -> (&str, String) {
    let (domain, rest) = match text.split_once('/') {
        Some(("index.docker.io", rest)) => (DOCKER_HUB, rest),
        Some((first, rest)) if first == "localhost" || first.contains(['.', ':']) || has_uppercase(first) => {
            (first, rest)
        }
        _ => (DOCKER_HUB, text),
    };
    let library = if domain == DOCKER_HUB && !rest.contains('/') { "library/" } else { "" };
    (domain, format!("{library}{rest}"))
}

fn split(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

fn has_uppercase(text: &str) -> bool {
    text.contains(char::is_uppercase)
}

fn is_lowercase_hex(byte: u8) -> bool {
    matches!(byte, b'0'..=b'9' | b'a'..=b'f')
}

fn consists_of(text: &str, allowed: fn(u8) -> bool) -> bool {
    !text.is_empty() && text.bytes().all(allowed)
}

fn is_domain(text: &str) -> bool {
    let host = match text.rsplit_once(':') {
        Some((host, port)) if consists_of(port, |byte| byte.is_ascii_digit()) => host,
        _ => text,
    };
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => consists_of(address, |byte| byte.is_ascii_hexdigit() || byte == b':'),
        None => host.split('.').all(|label| {
            consists_of(label, |byte| byte.is_ascii_alphanumeric() || byte == b'-') && label.trim_matches('-') == label
        }),
    }
}

/// Lowercase letters and digits, parted by a dot, one or two underscores, or any number of dashes.
fn is_path_component(text: &str) -> bool {
    let is_plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.split(is_plain).all(|gap| matches!(gap, "." | "_" | "__") || gap.bytes().all(|byte| byte == b'-'))
}

fn is_tag(text: &str) -> bool {
    consists_of(text, |byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
        && !text.starts_with(['.', '-'])
        && text.len() <= MAX_TAG_LENGTH
}

fn looks_like_digest(text: &str) -> bool {
    let (algorithm, Some(hex)) = split(text, ':') else { return false };
    let is_word = |word: &str| {
        consists_of(word, |byte| byte.is_ascii_alphanumeric()) && word.starts_with(|first: char| first.is_alphabetic())
    };
    algorithm.split(['-', '_', '+', '.']).all(is_word)
        && hex.len() >= 32
        && consists_of(hex, |byte| byte.is_ascii_hexdigit())
}

fn check_digest(text: &str) -> Result<(), &'static str> {
    let (algorithm, hex) = text.split_once(':').unwrap_or_default();
    let length = match algorithm {
        "sha256" => 64,
        "sha384" => 96,
        "sha512" => 128,
        _ if has_uppercase(algorithm) => return Err("invalid checksum digest format"),
        _ => return Err("unsupported digest algorithm"),
    };
    if hex.len() != length {
        return Err("invalid checksum digest length");
    }
    if hex.bytes().all(is_lowercase_hex) { Ok(()) } else { Err("invalid checksum digest format") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_gets_a_domain_for_credentials_and_a_tag_for_the_runtime() {
        let pinned = format!("a.example/b@sha256:{}", "0f".repeat(32));
        for (text, repository, default_tag) in [
            ("busybox", "docker.io/library/busybox", ":latest"),
            ("busybox:latest", "docker.io/library/busybox", ""),
            ("team/app:V1_2.3-a", "docker.io/team/app", ""),
            ("index.docker.io/app", "docker.io/library/app", ":latest"),
            ("localhost/app", "localhost/app", ":latest"),
            ("localhost:5000", "docker.io/library/localhost", ""),
            ("Host/app", "Host/app", ":latest"),
            ("a.example:5000/b__c/d--e.f", "a.example:5000/b__c/d--e.f", ":latest"),
            ("[fd00::1]:5000/app:1", "[fd00::1]:5000/app", ""),
            (&pinned, "a.example/b", ""),
        ] {
            let expected = Reference { repository: repository.to_owned(), image: format!("{text}{default_tag}") };
            assert_eq!(Reference::parse(text), Ok(expected));
        }
    }

    #[test]
    fn a_bad_reference_is_refused_in_the_kubelets_words() {
        let error = |text: &str| Reference::parse(text).unwrap_err();
        for text in ["", " a", "a b", "a:", "a:-1", "a:1:2", "a//b", "a___b", "a.-b", "http://a/b", "é", "a@sha256:0"]
        {
            assert_eq!(error(text), "invalid reference format", "{text}");
        }
        assert_eq!(error(&format!("a:{}", "1".repeat(129))), "invalid reference format");
        assert_eq!(error("App:1"), "invalid reference format: repository name (library/App) must be lowercase");
        assert_eq!(error("A_b/c"), "repository name must be lowercase");
        assert_eq!(error(&"g".repeat(248)), "repository name must not be more than 255 characters");
        assert!(error(&format!("a_b.c/{}", "g".repeat(250))).ends_with("more than 255 characters"));
        assert!(error(&"a".repeat(64)).ends_with("cannot specify 64-byte hexadecimal strings"));
        assert_eq!(error(&format!("a@sha256:{}", "0".repeat(32))), "invalid checksum digest length");
        assert_eq!(error(&format!("a@sha256:{}", "F".repeat(64))), "invalid checksum digest format");
        assert_eq!(error(&format!("a@md5:{}", "0".repeat(32))), "unsupported digest algorithm");
    }
}
