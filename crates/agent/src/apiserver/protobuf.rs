//! The envelope in which the API server takes and gives protobuf.

use prost::Message;

pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
const MAGIC: &[u8] = b"k8s\0";

#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = "1")]
    type_meta: TypeMeta,
    #[prost(bytes = "vec", tag = "2")]
    raw: Vec<u8>,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(string, tag = "1")]
    api_version: String,
    #[prost(string, tag = "2")]
    kind: String,
}

#[derive(Message)]
pub struct Status {
    #[prost(string, tag = "3")]
    pub message: String,
}

pub fn encode(api_version: &str, kind: &str, object: &impl Message) -> Vec<u8> {
    let type_meta = TypeMeta { api_version: api_version.to_owned(), kind: kind.to_owned() };
    [MAGIC, &Envelope { type_meta, raw: object.encode_to_vec() }.encode_to_vec()].concat()
}

pub fn decode<T: Message + Default>(body: &[u8]) -> Option<T> {
    T::decode(&*Envelope::decode(body.strip_prefix(MAGIC)?).ok()?.raw).ok()
}
