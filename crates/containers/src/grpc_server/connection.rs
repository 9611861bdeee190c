//! One client's HTTP/2 connection (RFC 9113). Its calls are answered in turn, and any breach of the protocol ends it.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tonic::Code;

use super::{Service, hpack};
use crate::cri::Error;

pub const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// Of a frame, of a request's headers and of its message.
const MAX_BYTES: usize = 16 << 10;
const MAX_OPEN_CALLS: usize = 1024;
const MAX_ERROR_CHARACTERS: usize = 1000;
const FIRST_WINDOW: i64 = 65_535;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

// The kinds of frames.
pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;
// Their flags.
const ACK: u8 = 1;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;
pub const PADDED: u8 = 8;
const PRIORITY: u8 = 0x20;
// The one setting that matters here.
const INITIAL_WINDOW_SIZE: u16 = 4;

struct Connection {
    calls: Vec<Call>,
    headers: hpack::Decoder,
    /// Headers that go on in the next frame.
    block: Vec<u8>,
    /// How many more bytes of answers the client will take.
    window: i64,
    /// What it takes at first for each call.
    call_window: i64,
    output: Vec<u8>,
}

#[derive(Default)]
struct Call {
    id: u32,
    method: Option<String>,
    request: Vec<u8>,
    is_complete: bool,
    /// What is still to be sent of the message, and the trailers.
    answer: Option<(Bytes, Vec<u8>)>,
    /// What its window has beyond the first.
    credit: i64,
}

pub async fn serve(mut stream: UnixStream, service: Arc<dyn Service>) -> Option<()> {
    let mut connection = Connection {
        calls: Vec::new(),
        headers: hpack::Decoder::default(),
        block: Vec::new(),
        window: FIRST_WINDOW,
        call_window: FIRST_WINDOW,
        output: Vec::new(),
    };
    put_frame(&mut connection.output, SETTINGS, 0, 0, &[]);
    let mut preface = [0; PREFACE.len()];
    stream.read_exact(&mut preface).await.ok().filter(|_| preface == *PREFACE)?;
    loop {
        stream.write_all(&std::mem::take(&mut connection.output)).await.ok()?;
        let mut head = [0; 9];
        stream.read_exact(&mut head).await.ok()?;
        let mut head = &head[..];
        let mut payload = vec![0; Some(head.get_uint(3) as usize).filter(|length| *length <= MAX_BYTES)?];
        stream.read_exact(&mut payload).await.ok()?;
        connection.receive(head.get_u8(), head.get_u8(), head.get_u32() & (u32::MAX >> 1), &payload)?;
        for call in &mut connection.calls {
            if let (Some(method), true, None) = (&call.method, call.is_complete, &call.answer) {
                let answer = match call.request.split_first_chunk::<5>() {
                    Some(([0, ..], message)) => service.clone().call(method, message).await,
                    _ => Err(Error::new(Code::Unimplemented, "a request must be one uncompressed message")),
                };
                let headers = hpack::encode(&[(":status", "200"), ("content-type", "application/grpc")]);
                put_frame(&mut connection.output, HEADERS, END_HEADERS, call.id, &headers);
                call.answer = Some(message_and_trailers(answer));
            }
        }
        connection.send_answers();
    }
}

impl Connection {
    fn receive(&mut self, kind: u8, flags: u8, id: u32, mut payload: &[u8]) -> Option<()> {
        if kind == HEADERS && self.calls.iter().all(|call| call.id != id) {
            (self.calls.len() < MAX_OPEN_CALLS).then(|| self.calls.push(Call { id, ..Call::default() }))?;
        }
        if kind == DATA && !payload.is_empty() {
            put_frame(&mut self.output, WINDOW_UPDATE, 0, 0, &(payload.len() as u32).to_be_bytes());
        }
        // Frames may still come for a call that has ended.
        let mut ended = Call::default();
        let call = self.calls.iter_mut().find(|call| call.id == id).unwrap_or(&mut ended);
        if matches!(kind, DATA | HEADERS) {
            call.is_complete |= flags & END_STREAM != 0;
            if flags & PADDED != 0 {
                let padding = payload.try_get_u8().ok()?;
                payload = &payload[..payload.len().checked_sub(padding.into())?];
            }
        }
        match kind {
            DATA => call.request.extend(payload),
            HEADERS if flags & PRIORITY != 0 => self.block.extend(payload.get(5..)?),
            HEADERS | CONTINUATION => self.block.extend(payload),
            SETTINGS if flags & ACK == 0 => {
                while let (Ok(name), Ok(value)) = (payload.try_get_u16(), payload.try_get_u32()) {
                    self.call_window = if name == INITIAL_WINDOW_SIZE { value.into() } else { self.call_window };
                }
                put_frame(&mut self.output, SETTINGS, ACK, 0, &[]);
            }
            PING if flags & ACK == 0 => put_frame(&mut self.output, PING, ACK, 0, payload),
            WINDOW_UPDATE => {
                let window = if id == 0 { &mut self.window } else { &mut call.credit };
                *window = Some(*window + i64::from(payload.try_get_u32().ok()?)).filter(|sum| *sum < 1 << 32)?;
            }
            _ => {}
        }
        if call.request.len() > MAX_BYTES || self.block.len() > MAX_BYTES {
            return None;
        }
        if matches!(kind, HEADERS | CONTINUATION) && flags & END_HEADERS != 0 {
            call.method.get_or_insert(self.headers.path(&std::mem::take(&mut self.block))?);
        }
        self.calls.retain(|call| kind != RST_STREAM || call.id != id);
        Some(())
    }

    /// As far as the client's windows allow.
    fn send_answers(&mut self) {
        self.calls.retain_mut(|call| {
            let Some((message, trailers)) = &mut call.answer else { return true };
            while !message.is_empty() {
                let room = self.window.min(self.call_window + call.credit).min(message.len().min(MAX_BYTES) as i64);
                if room <= 0 {
                    return true;
                }
                put_frame(&mut self.output, DATA, 0, call.id, &message.split_to(room as usize));
                self.window -= room;
                call.credit -= room;
            }
            put_frame(&mut self.output, HEADERS, END_HEADERS | END_STREAM, call.id, trailers);
            false
        });
    }
}

fn message_and_trailers(answer: Result<Vec<u8>, Error>) -> (Bytes, Vec<u8>) {
    match answer {
        Ok(message) => {
            let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
            (framed.into(), hpack::encode(&[("grpc-status", "0")]))
        }
        Err(error) => {
            let text: String = error.message().chars().take(MAX_ERROR_CHARACTERS).collect();
            let (code, text) = (i32::from(error.code()).to_string(), utf8_percent_encode(&text, ESCAPED).to_string());
            (Bytes::new(), hpack::encode(&[("grpc-status", &code), ("grpc-message", &text)]))
        }
    }
}

pub fn put_frame(output: &mut Vec<u8>, kind: u8, flags: u8, id: u32, payload: &[u8]) {
    output.put_uint(payload.len() as u64, 3);
    output.extend([kind, flags]);
    output.put_u32(id);
    output.extend(payload);
}
