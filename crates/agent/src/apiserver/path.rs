//! API paths, in which a name is always exactly one segment.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub const NODES: &str = "/api/v1/nodes";
pub const PODS: &str = "/api/v1/pods";
pub const NAMESPACES: &str = "/api/v1/namespaces";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Text as one path segment or one query value.
pub fn escape(text: &str) -> String {
    let only_dots = text.bytes().all(|byte| byte == b'.');
    utf8_percent_encode(text, if only_dots { NON_ALPHANUMERIC } else { ESCAPED }).to_string()
}

pub fn node(name: &str) -> String {
    format!("{NODES}/{}", escape(name))
}

pub fn lease(name: &str) -> String {
    format!("{LEASES}/{}", escape(name))
}

pub fn pods(namespace: &str) -> String {
    format!("{NAMESPACES}/{}/pods", escape(namespace))
}

pub fn pod(namespace: &str, name: &str) -> String {
    format!("{}/{}", pods(namespace), escape(name))
}

pub fn events(namespace: &str) -> String {
    format!("{NAMESPACES}/{}/events", escape(namespace))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_leave_its_segment() {
        assert_eq!(super::pod("..", "a.b/../c?d é"), "/api/v1/namespaces/%2E%2E/pods/a.b%2F..%2Fc%3Fd%20%C3%A9");
    }
}
