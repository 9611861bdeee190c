//! A pod's `/etc/resolv.conf`.

use std::net::IpAddr;

use nodeling_agent::settings::ContainerSettings;
use nodeling_model::event::{Event, InvolvedObject};

use crate::cri::DNSConfig;
use crate::pod::WholePod;

const MAX_SERVERS: usize = 3;
const MAX_SEARCHES: usize = 32;
const LONGEST_DOMAIN: usize = 253;
const LONGEST_SEARCH_LINE: usize = 2048;
const NO_CLUSTER_DNS: &str = "kubelet does not have ClusterDNS IP configured and cannot create Pod using \"ClusterFirst\" \
                              policy. Falling back to \"Default\" policy.";

/// Reads the host's file. Name servers and options add up, and the last search line counts.
pub fn parse(text: &str) -> Result<DNSConfig, String> {
    let mut config = DNSConfig::default();
    for line in text.trim_start_matches('\u{feff}').lines() {
        let mut words = line.split_whitespace();
        match words.next() {
            Some("nameserver") => {
                let missing = "Encountered error while parsing resolv conf file. Error: nameserver list is empty ";
                config.servers.push(words.next().ok_or(missing)?.to_owned());
            }
            Some("search") => {
                let domains = words.filter(|domain| *domain != ".");
                config.searches = domains.map(|domain| domain.strip_suffix('.').unwrap_or(domain).to_owned()).collect();
            }
            Some("options") => words.for_each(|option| set_option(&mut config.options, option.to_owned())),
            _ => {}
        }
    }
    Ok(config)
}

fn set_option(options: &mut Vec<String>, option: String) {
    options.retain(|present| present.split(':').next() != option.split(':').next());
    options.push(option);
}

fn without_duplicates(items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

/// `of_host` is `None` where `resolvConf` is empty. The Events say what the pod did not get.
pub fn config(
    pod: &WholePod,
    settings: &ContainerSettings,
    of_host: Option<DNSConfig>,
    host_ips: &[IpAddr],
) -> (DNSConfig, Vec<Event>) {
    let mut events = Vec::new();
    let mut config = match pod.spec.dns_policy.as_deref().unwrap_or("ClusterFirst") {
        "None" => DNSConfig::default(),
        "Default" => of_host.unwrap_or_else(|| loopback(host_ips)),
        "ClusterFirst" if pod.spec.host_network == Some(true) => of_host.unwrap_or_else(|| loopback(host_ips)),
        _ if settings.cluster_dns.is_empty() => {
            let for_pod = format!("pod: \"{}\". {NO_CLUSTER_DNS}", pod.describe());
            events.push(Event::warning(InvolvedObject::Node, "MissingClusterDNS", NO_CLUSTER_DNS));
            events.push(Event::warning(pod.involved_object(), "MissingClusterDNS", for_pod));
            of_host.unwrap_or_else(|| loopback(host_ips))
        }
        _ => cluster_first(&pod.metadata().namespace, settings, of_host.unwrap_or_default().searches),
    };
    if let Some(own) = &pod.spec.dns_config {
        let both = |base: Vec<String>, more: &Option<Vec<String>>| {
            without_duplicates(base.into_iter().chain(more.iter().flatten().cloned()))
        };
        config.servers = both(config.servers, &own.nameservers);
        config.searches = both(config.searches, &own.searches);
        for option in own.options.iter().flatten() {
            let name = option.name.as_deref().unwrap_or_default();
            match option.value.as_deref() {
                None | Some("") => set_option(&mut config.options, name.to_owned()),
                Some(value) => set_option(&mut config.options, format!("{name}:{value}")),
            }
        }
    }
    let omissions = fit_limits(&mut config).into_iter();
    events.extend(omissions.map(|message| Event::warning(pod.involved_object(), "DNSConfigForming", message)));
    (config, events)
}

/// Without any server, the runtime would fall back on the host's file.
fn loopback(host_ips: &[IpAddr]) -> DNSConfig {
    let mut servers: Vec<String> =
        host_ips.iter().map(|ip| if ip.is_ipv6() { "::1" } else { "127.0.0.1" }.to_owned()).collect();
    if servers.is_empty() {
        servers.push("127.0.0.1".to_owned());
    }
    DNSConfig { servers, searches: vec![".".to_owned()], options: Vec::new() }
}

fn cluster_first(namespace: &str, settings: &ContainerSettings, mut searches: Vec<String>) -> DNSConfig {
    let domain = &settings.cluster_domain;
    if !domain.is_empty() {
        let of_cluster = [format!("{namespace}.svc.{domain}"), format!("svc.{domain}"), domain.clone()];
        searches = without_duplicates(of_cluster.into_iter().chain(searches));
    }
    let servers = settings.cluster_dns.iter().map(IpAddr::to_string).collect();
    DNSConfig { servers, searches, options: vec!["ndots:5".to_owned()] }
}

/// Leaves out what the C library would not read, and says so.
fn fit_limits(config: &mut DNSConfig) -> Vec<String> {
    let DNSConfig { servers, searches, .. } = config;
    let mut messages = Vec::new();
    if servers.len() > MAX_SERVERS {
        servers.truncate(MAX_SERVERS);
        messages.push(format!(
            "Nameserver limits were exceeded, some nameservers have been omitted, the applied nameserver line is: {}",
            servers.join(" ")
        ));
    }
    let asked = searches.len();
    searches.truncate(MAX_SEARCHES);
    searches.retain(|domain| domain.len() <= LONGEST_DOMAIN);
    while searches.join(" ").len() > LONGEST_SEARCH_LINE {
        searches.pop();
    }
    if searches.len() < asked {
        messages.push(format!(
            "Search Line limits were exceeded, some search paths have been omitted, the applied search line is: {}",
            searches.join(" ")
        ));
    }
    messages
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "nameserver 192.0.2.1\nsearch corp k8s\noptions rotate\n";

    fn shown(config: &DNSConfig) -> String {
        [&config.servers, &config.searches, &config.options].map(|list| list.join(" ")).join(" | ")
    }

    fn outcome(spec: &str, cluster_dns: bool, of_host: Option<&str>) -> (String, Vec<String>) {
        let pod = WholePod::from_yaml(&format!("{{metadata: {{namespace: ns}}, spec: {{containers: [], {spec}}}}}"));
        let cluster_dns = if cluster_dns { vec![[10, 96, 0, 10].into()] } else { Vec::new() };
        let settings = ContainerSettings { cluster_dns, cluster_domain: "k8s".to_owned(), ..Default::default() };
        let (config, events) = config(&pod, &settings, of_host.map(|text| parse(text).unwrap()), &[]);
        (shown(&config), events.into_iter().map(|event| event.reason).collect())
    }

    #[test]
    fn the_hosts_file_is_read_as_people_save_it() {
        let text = "\u{feff}nameserver a # first\r\n# nameserver b\r\n\r\n  nameserver\tc\nsearch old\nsearch d. . e\n\
                    options ndots:1 rotate\noptions ndots:2\ndomain f";
        assert_eq!(shown(&parse(text).unwrap()), "a c | d e | rotate ndots:2");
        assert!(parse("nameserver\n").unwrap_err().contains("nameserver list is empty"));
    }

    #[test]
    fn each_policy_has_its_base_and_dns_config_adds_to_it() {
        let (of_cluster, of_host) =
            ("10.96.0.10 | ns.svc.k8s svc.k8s k8s corp | ndots:5", "192.0.2.1 | corp k8s | rotate");
        let own = "dnsConfig: {nameservers: [10.96.0.10, 192.0.2.9], searches: [corp, x], \
                   options: [{name: ndots, value: '2'}, {name: edns0}]}";
        for (spec, expected) in [
            ("dnsPolicy: ClusterFirst", of_cluster),
            ("dnsPolicy: ClusterFirst, hostNetwork: true", of_host),
            ("dnsPolicy: ClusterFirstWithHostNet, hostNetwork: true", of_cluster),
            ("dnsPolicy: Default", of_host),
            (&format!("dnsPolicy: None, {own}"), "10.96.0.10 192.0.2.9 | corp x | ndots:2 edns0"),
            (own, "10.96.0.10 192.0.2.9 | ns.svc.k8s svc.k8s k8s corp x | ndots:2 edns0"),
        ] {
            assert_eq!(outcome(spec, true, Some(HOST)), (expected.to_owned(), Vec::new()), "{spec}");
        }
    }

    #[test]
    fn without_cluster_dns_a_pod_gets_the_hosts_or_else_loopback() {
        let warnings = vec!["MissingClusterDNS".to_owned(); 2];
        assert_eq!(outcome("", false, Some(HOST)), ("192.0.2.1 | corp k8s | rotate".to_owned(), warnings.clone()));
        assert_eq!(outcome("", false, None), ("127.0.0.1 | . | ".to_owned(), warnings));
    }

    #[test]
    fn what_passes_a_limit_is_left_out_and_reported() {
        let fitted = |servers: usize, searches: &[usize]| {
            let searches = searches.iter().map(|length| "a".repeat(*length)).collect();
            let mut config = DNSConfig { servers: vec![String::new(); servers], searches, options: Vec::new() };
            let messages = fit_limits(&mut config);
            (config.servers.len(), config.searches.len(), messages.len())
        };
        assert_eq!(fitted(3, &[1; 32]), (3, 32, 0));
        assert_eq!(fitted(4, &[1; 33]), (3, 32, 2));
        assert_eq!(fitted(1, &[254, 253]), (1, 1, 1));
        assert_eq!(fitted(1, &[253, 253, 253, 253, 253, 253, 253, 253, 16]), (1, 9, 0));
        assert_eq!(fitted(1, &[253, 253, 253, 253, 253, 253, 253, 253, 17]), (1, 8, 1));
    }
}
