//! One client's connection: HTTP/1.1 requests, and then perhaps an exec stream.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;

use super::{Fault, Refusal, Shared, latency};

pub(super) async fn accept(listener: std::net::TcpListener, shared: Arc<Shared>) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (client, _) = listener.accept().await?;
        client.set_nodelay(true)?;
        if let Some(lanes) = shared.thin_link.get() {
            tokio::spawn(serve(latency::narrow(client, lanes.clone()), shared.clone()));
        } else if shared.round_trip.is_zero() {
            tokio::spawn(serve(client, shared.clone()));
        } else {
            tokio::spawn(serve(latency::add(client, shared.round_trip), shared.clone()));
        }
    }
}

async fn serve(client: impl AsyncRead + AsyncWrite + Unpin, shared: Arc<Shared>) -> io::Result<()> {
    let (from_client, mut to_client) = tokio::io::split(shared.acceptor.accept(client).await?);
    let mut from_client = BufReader::with_capacity(1 << 16, from_client);
    let (mut from_server, mut to_server) = tokio::io::split(connect(&shared).await?);
    // Clients do not pipeline, so every earlier answer is whole by the time that a request ends this.
    let last = tokio::select! {
        last = pass_requests(&mut from_client, &mut to_server, &shared) => last?,
        ended = tokio::io::copy(&mut from_server, &mut to_client) => return ended.map(drop),
    };
    let head = match last {
        Last::Upgrade(head) => head,
        Last::Refused(Refusal { status, body }) => {
            let answer =
                format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            to_client.write_all(answer.as_bytes()).await?;
            return to_client.shutdown().await;
        }
    };
    if shared.hold_execs.load(Ordering::SeqCst) {
        return std::future::pending().await;
    }

    let mut from_server = BufReader::with_capacity(1 << 16, from_server);
    send(&mut to_server, head.as_bytes()).await?;
    let answer = read_head(&mut from_server).await?;
    send(&mut to_client, answer.as_bytes()).await?;
    if !answer.starts_with("HTTP/1.1 101") {
        // The client may use this connection again, and its next request would need its prefix taken off.
        tokio::io::copy(&mut from_server.take(content_length(&answer)), &mut to_client).await?;
        return to_client.shutdown().await;
    }

    let mut faults = shared.faults.subscribe();
    let downstream = async {
        loop {
            // Whole frames, so that one of our own can follow.
            let next = async {
                if is_websocket(&head) { read_frame(&mut from_server).await } else { read_some(&mut from_server).await }
            };
            tokio::select! {
                bytes = next => match bytes? {
                    _ if shared.mute_servers.load(Ordering::SeqCst) => {}
                    bytes => send_if_allowed(&mut to_client, &bytes, &shared).await?,
                },
                fault = faults.recv() => return fault.map_err(io::Error::other),
            }
        }
    };
    let upstream = async {
        loop {
            send_if_allowed(&mut to_server, &read_some(&mut from_client).await?, &shared).await?;
        }
    };
    let fault = tokio::select! {
        fault = downstream => fault,
        ended = upstream => ended,
    };
    drop(faults);
    match fault {
        Ok(Fault::Cut) => Ok(()),
        Ok(Fault::Stall) => std::future::pending().await,
        Ok(Fault::FalseSuccess) => {
            // A binary frame on the status channel, and a normal close.
            let status = b"\x03{\"metadata\":{},\"status\":\"Success\"}";
            send(&mut to_client, &[&[0x82, status.len() as u8], &status[..], b"\x88\x02\x03\xe8"].concat()).await?;
            to_client.shutdown().await?;
            // Closing with unread input would reset the connection, and the client might never see the lie.
            tokio::io::copy_buf(&mut from_client, &mut tokio::io::sink()).await.map(drop)
        }
        Err(_) => to_client.shutdown().await,
    }
}

/// The request that ends a connection's plain HTTP.
enum Last {
    Upgrade(String),
    Refused(Refusal),
}

async fn pass_requests(
    client: &mut (impl AsyncBufRead + Unpin),
    server: &mut (impl AsyncWrite + Unpin),
    shared: &Shared,
) -> io::Result<Last> {
    loop {
        let head = read_head(client).await?;
        let mut body = vec![0; content_length(&head) as usize];
        client.read_exact(&mut body).await?;
        let (method, rest) = head.split_once(' ').ok_or(ErrorKind::InvalidData)?;
        let path = rest.split(' ').next().unwrap_or_default();
        shared.requests.lock().unwrap().push(format!("{method} {path}"));

        let Some(rest) = rest.strip_prefix(&shared.prefix) else {
            return Ok(Last::Refused(Refusal::plain("404 Not Found")));
        };
        if let Some((_, answer)) = shared.refused.lock().unwrap().as_ref().filter(|(part, _)| path.contains(part)) {
            return Ok(Last::Refused(*answer));
        }
        if is_websocket(&head) && shared.refuse_websockets.load(Ordering::SeqCst) {
            return Ok(Last::Refused(Refusal::plain("400 Bad Request")));
        }
        if header(&head, "transfer-encoding").is_some() {
            return Ok(Last::Refused(Refusal::plain("411 Length Required")));
        }
        let host = format!(": {}\r\n", header(&head, "host").unwrap_or_default());
        let rest = rest.replacen(&host, &format!(": {}\r\n", shared.authority), 1);
        let head = format!("{method} {}{rest}", shared.upstream_prefix);
        if header(&head, "upgrade").is_some() {
            return Ok(Last::Upgrade(head));
        }
        send(server, &[head.as_bytes(), &body].concat()).await?;
    }
}

async fn connect(shared: &Shared) -> io::Result<TlsStream<TcpStream>> {
    let (host, port) = shared.authority.rsplit_once(':').unwrap_or((&shared.authority, "443"));
    let tcp = TcpStream::connect(format!("{host}:{port}")).await?;
    tcp.set_nodelay(true)?;
    shared.connector.connect(ServerName::try_from(host.to_owned()).map_err(io::Error::other)?, tcp).await
}

async fn send(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}

async fn send_if_allowed(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8], shared: &Shared) -> io::Result<()> {
    let spend = |left: u64| Some(left.saturating_sub(bytes.len() as u64));
    if shared.allowance.fetch_update(Ordering::SeqCst, Ordering::SeqCst, spend) == Ok(0) {
        return std::future::pending().await;
    }
    send(to, bytes).await
}

async fn read_head(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if from.read_line(&mut head).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

/// One WebSocket frame from a server, which does not mask.
async fn read_frame(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 2];
    from.read_exact(&mut frame).await?;
    let length = match frame[1] {
        126 => from.read_u16().await.inspect(|length| frame.extend(length.to_be_bytes()))?.into(),
        127 => from.read_u64().await.inspect(|length| frame.extend(length.to_be_bytes()))?,
        length => length.into(),
    };
    let start = frame.len();
    frame.resize(start + length as usize, 0);
    from.read_exact(&mut frame[start..]).await?;
    Ok(frame)
}

async fn read_some(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let bytes = from.fill_buf().await?.to_vec();
    from.consume(bytes.len());
    if bytes.is_empty() { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(bytes) }
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = head.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}

fn content_length(head: &str) -> u64 {
    header(head, "content-length").and_then(|length| length.parse().ok()).unwrap_or(0)
}

fn is_websocket(head: &str) -> bool {
    header(head, "upgrade").is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket"))
}
