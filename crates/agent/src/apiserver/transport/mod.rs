//! The connection under a client: HTTP/2 where the server has it, so that every heartbeat also tests the watches.

mod authorization;
mod connector;
mod no_proxy;
mod proxy;
mod tls;
mod verifier;

use std::sync::Arc;

use http::header::{AUTHORIZATION, HeaderValue, USER_AGENT};
use http::uri::Authority;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
pub use no_proxy::NoProxy;
use proxy::Proxy;
pub use proxy::config_from_kubeconfig;
pub use tls::{provider as crypto_provider, without_verification as tls_without_verification};
use tokio::io::{AsyncRead, AsyncWrite};
use tower::{BoxError, ServiceBuilder, ServiceExt};

use crate::error::{Error, Result, with_causes};

/// Makes a client with connections of its own each time that it is called.
pub(super) type Dialer = Arc<dyn Fn() -> Client + Send + Sync>;

pub(super) fn dialer(mut config: Config) -> Result<Dialer> {
    let tls = tls::for_server(&config).map_err(|error| unusable(&*error))?;
    let connector = match Proxy::for_cluster(&config)? {
        Some(proxy) => connector::through(proxy, &mut config, tls.crypto_provider().clone())?,
        None => connector::direct(),
    };
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name =
            name.try_into().map_err(|_| Error::input("tls-server-name is not a host name; correct the kubeconfig"))?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let connector = https.enable_all_versions().wrap_connector(connector);

    config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("nodeling/", env!("CARGO_PKG_VERSION")))));
    if let Some(authorization) = authorization::header(&config.auth_info).map_err(|error| unusable(&*error))? {
        config.headers.push((AUTHORIZATION, authorization));
    }
    let headers = config.extra_headers_layer().map_err(|error| unusable(&error))?;
    let (base, namespace) = (config.base_uri_layer(), config.default_namespace);
    Ok(Arc::new(move || {
        let pool = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build::<_, Body>(connector.clone());
        let service = ServiceBuilder::new().layer(&base).layer(&headers).map_err(BoxError::from).service(pool);
        Client::new(service, namespace.clone())
    }))
}

/// A stream of bytes to any TLS server, through the proxy that `HTTPS_PROXY` and `NO_PROXY` choose for it.
pub async fn connect_as_environment_says(server: Authority) -> Result<impl AsyncRead + AsyncWrite + Unpin + Send> {
    let mut config = Config::new(format!("https://{server}").parse().map_err(Error::input)?);
    let connector = match Proxy::for_cluster(&config)? {
        Some(proxy) => connector::through(proxy, &mut config, tls::provider())?,
        None => connector::direct(),
    };
    connector.oneshot(config.cluster_url).await.map(TokioIo::new).map_err(|error| Error::runtime(with_causes(&*error)))
}

fn unusable(error: &(dyn std::error::Error + 'static)) -> Error {
    let why = with_causes(error);
    Error::input(format!("the credentials are unusable: {why}; correct the kubeconfig"))
}
