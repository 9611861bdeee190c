//! Finding a cluster: one that was named, or the one that kubectl would use. Whatever reads a file here may block.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::Uri;
use kube::Config;
use kube::config::{Cluster, Kubeconfig};
use nodeling_model::text::{quoted, suggest};
use serde_json::json;

use super::kubeconfig_format::{merge, parse};
use super::transport::config_from_kubeconfig;
use crate::document::warn;
use crate::error::{Error, Result, with_causes};

const LARGEST: u64 = 16 << 20;
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
pub(super) const IN_CLUSTER_ORIGIN: &str = "this pod's service account";

/// How a kubeconfig, and the files that it names, are opened.
pub(super) type Open<'a> = &'a mut dyn FnMut(&Path) -> io::Result<File>;

/// One file, with its relative paths resolved against its directory.
pub fn read(path: &Path) -> Result<Kubeconfig> {
    read_with(path, &mut |path| File::open(path))
}

pub(super) fn read_with(path: &Path, open: Open) -> Result<Kubeconfig> {
    let bytes = read_bytes(path, open).map_err(|error| {
        Error::input(format!("the kubeconfig {} cannot be read: {error}; check the path and its mode", path.display()))
    })?;
    parse(path, &bytes)
}

/// A file that the kubeconfig `origin` names.
pub(super) fn read_named(path: &str, origin: &str, open: Open) -> Result<Vec<u8>> {
    let bytes = read_bytes(Path::new(path), open).map_err(|error| {
        Error::input(format!(
            "{origin} names {path}, which cannot be read: {error}; check the path and its permissions"
        ))
    })?;
    // PEM parsers do not skip a byte order mark.
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    if bytes.trim_ascii().is_empty() {
        return Err(Error::input(format!("{origin} names {path}, which is empty; fill it, or correct the path")));
    }
    Ok(bytes.to_vec())
}

pub(crate) fn read_bytes(path: &Path, open: Open) -> io::Result<Vec<u8>> {
    let file = open(path)?;
    let (metadata, mut bytes) = (file.metadata()?, Vec::new());
    if metadata.len() > LARGEST || file.take(LARGEST + 1).read_to_end(&mut bytes)? as u64 > LARGEST {
        return Err(io::Error::other("it is larger than 16Mi"));
    }
    if bytes.is_empty() && metadata.file_type().is_fifo() {
        return Err(io::Error::other("it is a pipe, and nothing was written to it"));
    }
    Ok(bytes)
}

/// The files that kubectl would merge.
pub(super) fn default_files() -> Vec<PathBuf> {
    let listed: Vec<PathBuf> = match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    let mut files = Vec::new();
    for file in listed {
        if !files.contains(&file) && file.try_exists().unwrap_or(true) {
            files.push(file);
        }
    }
    files
}

pub(super) fn read_all(paths: &[PathBuf], open: Open) -> Result<Kubeconfig> {
    paths.iter().try_fold(Kubeconfig::default(), |merged, path| merge(merged, read_with(path, open)?))
}

/// The host that a pod reaches its API server at.
pub(super) fn service_host() -> Option<String> {
    std::env::var("KUBERNETES_SERVICE_HOST").ok().filter(|host| !host.is_empty())
}

/// A kubeconfig for the service account of the pod that we run in, if we run in one that has a token.
pub(super) fn in_cluster() -> Option<Result<Kubeconfig>> {
    let (host, token) = (service_host()?, format!("{SERVICE_ACCOUNT}/token"));
    if !Path::new(&token).exists() {
        return None;
    }
    let port = std::env::var("KUBERNETES_SERVICE_PORT").unwrap_or_default();
    if port.parse::<u16>().is_err() {
        let port = quoted(&port);
        return Some(Err(Error::input(format!("KUBERNETES_SERVICE_PORT is {port}; set a port, or pass --kubeconfig"))));
    }
    let server = if host.contains(':') { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") };
    let namespace = std::env::var("POD_NAMESPACE").ok().filter(|name| !name.is_empty());
    let namespace = namespace.or_else(|| std::fs::read_to_string(format!("{SERVICE_ACCOUNT}/namespace")).ok());
    let namespace = namespace.as_deref().map(str::trim).filter(|name| !name.is_empty());
    let cluster = json!({"server": server, "certificate-authority": format!("{SERVICE_ACCOUNT}/ca.crt")});
    let file = json!({
        "current-context": "pod",
        "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod", "namespace": namespace}}],
        "clusters": [{"name": "pod", "cluster": cluster}],
        "users": [{"name": "pod", "user": {"tokenFile": token}}],
    });
    Some(serde_json::from_value(file).map_err(Error::input))
}

/// The connection settings of the current context, and its cluster. Both hold the CA as data. `origin` names the file in
/// errors.
pub(super) fn select(mut kubeconfig: Kubeconfig, origin: &str, open: Open) -> Result<(Config, Cluster)> {
    let refuse = |why: String| Error::input(format!("the kubeconfig {origin} {why}"));
    if let Some(user) = undefined_user(&kubeconfig) {
        warn(format!(
            "the kubeconfig {origin} has no user {}, so no credentials are sent; check the context",
            quoted(user)
        ));
    }
    let cluster = current_cluster(&mut kubeconfig).map_err(refuse)?;
    cluster.server = Some(server_url(cluster.server.as_deref().unwrap_or_default()).map_err(refuse)?);
    if let Some(path) = cluster.certificate_authority.take()
        && cluster.certificate_authority_data.is_none()
    {
        cluster.certificate_authority_data = Some(BASE64.encode(read_named(&path, origin, open)?));
    }
    let cluster = cluster.clone();
    let config =
        config_from_kubeconfig(kubeconfig).map_err(|error| refuse(format!("is unusable: {}", with_causes(&error))))?;
    if config.root_cert.as_ref().is_some_and(Vec::is_empty) {
        return Err(refuse("has a certificate-authority that holds no PEM certificate; correct it".to_owned()));
    }
    Ok((config, cluster))
}

/// kubectl does not refuse a context whose user is missing.
fn undefined_user(file: &Kubeconfig) -> Option<&str> {
    let context = file.contexts.iter().find(|context| Some(&context.name) == file.current_context.as_ref())?;
    context.context.as_ref()?.user.as_deref().filter(|name| file.auth_infos.iter().all(|user| user.name != *name))
}

fn current_cluster(file: &mut Kubeconfig) -> Result<&mut Cluster, String> {
    let current =
        file.current_context.as_ref().ok_or("has no current-context; set one with kubectl config use-context")?;
    let context = file.contexts.iter().find(|context| context.name == *current).ok_or_else(|| {
        let known: Vec<&str> = file.contexts.iter().map(|context| context.name.as_str()).collect();
        format!("has no context {current}; {}", suggest(current, &known))
    })?;
    let name = context.context.as_ref().map_or("", |context| &context.cluster);
    let cluster = file.clusters.iter_mut().find(|cluster| cluster.name == name);
    cluster.and_then(|cluster| cluster.cluster.as_mut()).ok_or_else(|| {
        format!("has no cluster {} for the context {current}; add it with kubectl config set-cluster", quoted(name))
    })
}

/// To kubectl, a bare `host:port` means plain HTTP, even beside a CA or a client certificate.
fn server_url(server: &str) -> Result<String, String> {
    let has_scheme = server.contains("://");
    let url = if has_scheme { server.to_owned() } else { format!("http://{server}") };
    let is_valid = url.parse::<Uri>().is_ok_and(|url| {
        let host = url.host().unwrap_or_default();
        // A port that is not a number would be taken for the default one.
        let has_no_port = url.authority().is_some_and(|authority| authority.as_str().ends_with(host));
        matches!(url.scheme_str(), Some("http" | "https"))
            && !host.is_empty()
            && (has_no_port || url.port().is_some())
            && (has_scheme || url.path() == "/")
    });
    if !is_valid {
        // What precedes an @ may be a password.
        let shown = quoted(server.rsplit('@').next().unwrap_or_default());
        return Err(format!("has the server {shown}, which is not a URL; write https://HOST:PORT"));
    }
    Ok(url)
}
