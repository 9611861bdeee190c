//! A pod's host name and domain.

use crate::pod::WholePod;

const LONGEST_LABEL: usize = 63;
const LONGEST_IN_KERNEL: usize = 64;

pub struct Hostname {
    pub short: String,
    /// With the domain, which only a pod with a subdomain has.
    pub qualified: Option<String>,
}

impl Hostname {
    pub fn of(pod: &WholePod, cluster_domain: &str) -> Self {
        let (spec, metadata) = (&pod.spec, pod.metadata());
        let name = spec.hostname_override.as_ref().or(spec.hostname.as_ref()).unwrap_or(&metadata.name);
        let short = match name.get(..LONGEST_LABEL) {
            Some(start) if name.len() > LONGEST_LABEL => start.trim_end_matches(['-', '.']),
            _ => name,
        };
        let qualified = match (&spec.subdomain, &spec.hostname_override) {
            (Some(subdomain), None) => Some(format!("{short}.{subdomain}.{}.svc.{cluster_domain}", metadata.namespace)),
            _ => None,
        };
        Self { short: short.to_owned(), qualified }
    }

    /// What `uname` gives in the pod. `as_fqdn` is the pod's `setHostnameAsFQDN`.
    pub fn in_kernel(self, as_fqdn: bool) -> Result<String, String> {
        match self.qualified {
            Some(name) if as_fqdn && name.len() > LONGEST_IN_KERNEL => Err(format!(
                "failed to construct FQDN from pod hostname and cluster domain, FQDN {name} is too long \
                 ({LONGEST_IN_KERNEL} characters is the max, {} characters requested)",
                name.len()
            )),
            Some(name) if as_fqdn => Ok(name),
            _ => Ok(self.short),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_kernel(name: &str, spec: &str, as_fqdn: bool) -> Result<String, String> {
        let pod = format!("{{metadata: {{name: {name}, namespace: ns}}, spec: {{containers: [], {spec}}}}}");
        Hostname::of(&WholePod::from_yaml(&pod), "k8s").in_kernel(as_fqdn)
    }

    #[test]
    fn the_spec_chooses_the_name() {
        for (spec, as_fqdn, name) in [
            ("", true, "pod"),
            ("hostname: a, subdomain: b", false, "a"),
            ("hostname: a, subdomain: b", true, "a.b.ns.svc.k8s"),
            ("hostname: a, subdomain: b, hostnameOverride: c.d", true, "c.d"),
        ] {
            assert_eq!(in_kernel("pod", spec, as_fqdn).unwrap(), name, "{spec}");
        }
    }

    #[test]
    fn a_long_name_is_cut_and_a_long_fqdn_is_an_error() {
        assert_eq!(in_kernel(&format!("{}--b", "a".repeat(61)), "", false).unwrap(), "a".repeat(61));
        assert_eq!(in_kernel(&"a".repeat(51), "subdomain: b", true).unwrap().len(), 64);
        let error = in_kernel(&"a".repeat(52), "subdomain: b", true).unwrap_err();
        assert!(error.ends_with("is too long (64 characters is the max, 65 characters requested)"), "{error}");
    }
}
