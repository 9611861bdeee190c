//! gRPC calls with one request.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::uri::PathAndQuery;
use prost::Message;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::Channel;
use tonic::{Code, Request, Status, Streaming};

const MAX_RESPONSE_BYTES: usize = 16 << 20;
/// A pod's grace period can be longer than gRPC can express.
const MAX_TIMEOUT: Duration = Duration::from_hours(24 * 365 * 100);

/// Shown as Go shows it, since these end up in pods' statuses and Events.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("rpc error: code = {} desc = {message}", self.code_name())]
pub struct Error {
    code: Code,
    message: String,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn code(&self) -> Code {
        self.code
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn is_not_found(&self) -> bool {
        self.code == Code::NotFound
    }

    pub fn is_timeout(&self) -> bool {
        self.code == Code::DeadlineExceeded
    }

    /// The server could not be reached, or the connection broke. In the second case the call may have taken effect.
    pub fn is_unavailable(&self) -> bool {
        self.code == Code::Unavailable
    }

    fn code_name(&self) -> String {
        match self.code {
            Code::Cancelled => "Canceled".to_owned(),
            code => format!("{code:?}"),
        }
    }

    fn timeout() -> Self {
        Self::new(Code::DeadlineExceeded, "context deadline exceeded")
    }

    fn transport(mut cause: &(dyn std::error::Error + 'static)) -> Self {
        while let Some(source) = cause.source() {
            cause = source;
        }
        if cause.is::<tonic::TimeoutExpired>() {
            return Self::timeout();
        }
        Self::new(Code::Unavailable, format!("connection error: {cause}"))
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        // Only a status that was made on this side has a source.
        match std::error::Error::source(&status) {
            Some(cause) => Self::transport(cause),
            None => Self::new(status.code(), status.message()),
        }
    }
}

/// Calls `path`, such as `/grpc.health.v1.Health/Check`. Dropping the future cancels the call.
pub fn unary<Q: Message, R: Message + Default>(
    channel: &Channel,
    path: &'static str,
    request: &Q,
    timeout: Option<Duration>,
) -> impl Future<Output = Result<R, Error>> + Send + use<Q, R> {
    exchange(channel.clone(), path, request.encode_to_vec(), timeout).map(|response| decode(response?))
}

/// Calls a method that answers many times, and gives each answer to `receive` until the server ends the call.
pub async fn server_streaming<Q: Message, R: Message + Default>(
    channel: &Channel,
    path: &'static str,
    request: &Q,
    mut receive: impl FnMut(R),
) -> Result<(), Error> {
    let mut answers = begin(channel.clone(), path, Request::new(request.encode_to_vec())).await?;
    while let Some(answer) = answers.message().await? {
        receive(decode(answer)?);
    }
    Ok(())
}

fn decode<R: Message + Default>(answer: Bytes) -> Result<R, Error> {
    R::decode(answer).map_err(|error| Error::new(Code::Internal, format!("unreadable response: {error}")))
}

async fn begin(channel: Channel, path: &'static str, request: Request<Vec<u8>>) -> Result<Streaming<Bytes>, Error> {
    let mut grpc = tonic::client::Grpc::new(channel).max_decoding_message_size(MAX_RESPONSE_BYTES);
    grpc.ready().await.map_err(|error| Error::transport(&error))?;
    Ok(grpc.server_streaming(request, PathAndQuery::from_static(path), Encoded).await?.into_inner())
}

/// Works on encoded messages, so that the program holds one copy of tonic's client and not one for each call.
fn exchange(
    channel: Channel,
    path: &'static str,
    request: Vec<u8>,
    timeout: Option<Duration>,
) -> BoxFuture<'static, Result<Bytes, Error>> {
    let timeout = timeout.map(|timeout| timeout.min(MAX_TIMEOUT));
    let call = async move {
        let mut request = Request::new(request);
        if let Some(timeout) = timeout {
            request.set_timeout(timeout);
        }
        let mut answers = begin(channel, path, request).await?;
        let answer = answers.message().await?.ok_or_else(|| Error::new(Code::Internal, "no response"))?;
        // They hold the status.
        answers.trailers().await?;
        Ok(answer)
    };
    // tonic's own timer covers neither connecting nor the response's body.
    Box::pin(async move {
        tokio::time::timeout(timeout.unwrap_or(MAX_TIMEOUT), call).await.unwrap_or_else(|_| Err(Error::timeout()))
    })
}

struct Encoded;

impl Codec for Encoded {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
