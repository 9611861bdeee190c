//! gRPC probes, by the standard health service.

use std::io;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use nodeling_model::duration;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::Code;
use tonic::transport::{Channel, Endpoint};

use super::RELEASE;
use super::dial::Address;
use super::outcome::Outcome;
use crate::cri;

const REDIAL_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, prost::Message)]
struct HealthCheckRequest {
    #[prost(string, tag = 1)]
    service: String,
}

#[derive(Clone, PartialEq, prost::Message)]
struct HealthCheckResponse {
    #[prost(int32, tag = 1)]
    status: i32,
}

pub async fn probe(address: &Address, service: &str, limit: Duration) -> Outcome {
    let deadline = Instant::now() + limit;
    let limit = duration::format(limit);
    let not_connected = || {
        Outcome::Failure(format!(
            "timeout: failed to connect service \"{address}\" within {limit}: context deadline exceeded"
        ))
    };
    let stream = loop {
        match timeout_at(deadline, address.dial()).await {
            Ok(Ok(stream)) => break stream,
            Ok(Err(error)) if error.is_ours => return Outcome::unknown(error.message),
            _ if Instant::now() + REDIAL_PAUSE >= deadline => return not_connected(),
            _ => sleep_until(Instant::now() + REDIAL_PAUSE).await,
        }
    };
    let channel = match channel(address, stream) {
        Ok(channel) => channel,
        Err(error) => return Outcome::unknown(error.to_string()),
    };
    let request = HealthCheckRequest { service: service.to_owned() };
    let left = deadline.saturating_duration_since(Instant::now());
    Outcome::Failure(match cri::unary(&channel, "/grpc.health.v1.Health/Check", &request, Some(left)).await {
        Ok(HealthCheckResponse { status: 1 }) => return Outcome::Success,
        Ok(HealthCheckResponse { status }) => {
            let name = match status {
                0 => "UNKNOWN",
                2 => "NOT_SERVING",
                3 => "SERVICE_UNKNOWN",
                other => &other.to_string(),
            };
            format!("service unhealthy (responded with \"{name}\")")
        }
        Err(error) if error.is_timeout() => format!("timeout: health rpc did not complete within {limit}"),
        Err(error) if error.is_unavailable() && error.message().starts_with("connection error") => {
            return not_connected();
        }
        Err(error) if error.code() == Code::Unimplemented => format!(
            "error: this server does not implement the grpc health protocol (grpc.health.v1.Health): {}",
            error.message()
        ),
        Err(error) => format!("error: health rpc probe failed: {error}"),
    })
}

fn channel(address: &Address, stream: TcpStream) -> Result<Channel, tower::BoxError> {
    stream.set_nodelay(true)?;
    stream.set_zero_linger()?;
    let mut stream = Some(TokioIo::new(stream));
    let once = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    let endpoint = Endpoint::from_shared(format!("http://{address}"))?.user_agent(format!("kube-probe/{RELEASE}"))?;
    Ok(endpoint.connect_with_connector_lazy(once))
}
