//! One end of a two-way connection, of each kind. The blocking kinds are never pending.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr};

use tokio::io::{AsyncBufRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use wharfage::tagged::{self, Peer};
use wharfage::urma::Context;
use wharfage::{QueChan, Wait, ring, tokio as asynchronous};

use crate::Result;

const ENDED: &str = "the stream ended early";

pub struct Names<'a> {
    pub own: &'a str,
    pub other: &'a str,
    /// Passed once both ends listen.
    pub listening: &'a std::sync::Barrier,
}

/// Every kind copies what it receives into the caller's buffer, as a socket must.
pub trait End: Sized {
    async fn open(context: &Context, names: Names<'_>) -> Result<Self>;
    async fn send(&mut self, message: &[u8]) -> Result;
    async fn recv(&mut self, into: &mut [u8]) -> Result;
}

impl End for (QueChan, QueChan) {
    async fn open(context: &Context, names: Names<'_>) -> Result<Self> {
        let incoming = QueChan::listen(context, names.own)?;
        Ok((QueChan::attach(context, names.other, Wait::Forever)?, incoming))
    }

    async fn send(&mut self, message: &[u8]) -> Result {
        Ok(self.0.push(message)?)
    }

    async fn recv(&mut self, into: &mut [u8]) -> Result {
        into.copy_from_slice(&self.1.dequeue()?.ok_or(ENDED)?);
        Ok(())
    }
}

impl End for (asynchronous::QueChan, asynchronous::QueChan) {
    async fn open(context: &Context, names: Names<'_>) -> Result<Self> {
        let incoming = asynchronous::QueChan::listen(context, names.own).await?;
        Ok((asynchronous::QueChan::attach(context, names.other).await?, incoming))
    }

    async fn send(&mut self, message: &[u8]) -> Result {
        Ok(self.0.push(message).await?)
    }

    async fn recv(&mut self, into: &mut [u8]) -> Result {
        into.copy_from_slice(&self.1.dequeue().await?.ok_or(ENDED)?);
        Ok(())
    }
}

impl End for (ring::Writer, ring::Reader) {
    async fn open(context: &Context, names: Names<'_>) -> Result<Self> {
        let reader = ring::Reader::listen(context, names.own)?;
        Ok((ring::Writer::attach(context, names.other, Wait::Forever)?, reader))
    }

    async fn send(&mut self, message: &[u8]) -> Result {
        Ok(self.0.write_all(message)?)
    }

    async fn recv(&mut self, into: &mut [u8]) -> Result {
        Ok(self.1.read_exact(into)?)
    }
}

/// An async byte stream in each direction.
pub struct Streams<W, R>(W, R);

pub trait Connect: Sized {
    async fn connect(context: &Context, names: Names<'_>) -> Result<Self>;
}

impl Connect for Streams<asynchronous::Writer, asynchronous::Reader> {
    async fn connect(context: &Context, names: Names<'_>) -> Result<Self> {
        let reader = asynchronous::Reader::listen(context, names.own).await?;
        Ok(Self(asynchronous::Writer::attach(context, names.other).await?, reader))
    }
}

/// Its reads are buffered, so a stream of small messages costs only the writer a system call each.
impl Connect for Streams<UnixStream, BufReader<UnixStream>> {
    async fn connect(_: &Context, names: Names<'_>) -> Result<Self> {
        let listener = net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(names.own)?)?;
        names.listening.wait();
        let outgoing =
            net::UnixStream::connect_addr(&SocketAddr::from_abstract_name(names.other)?)?;
        let [outgoing, incoming] = [outgoing, listener.accept()?.0]
            .map(|it| it.set_nonblocking(true).and_then(|()| UnixStream::from_std(it)));
        Ok(Self(outgoing?, BufReader::with_capacity(32 << 10, incoming?)))
    }
}

impl<W: AsyncWrite + Unpin, R: AsyncBufRead + Unpin> End for Streams<W, R>
where
    Self: Connect,
{
    async fn open(context: &Context, names: Names<'_>) -> Result<Self> {
        Self::connect(context, names).await
    }

    async fn send(&mut self, message: &[u8]) -> Result {
        Ok(self.0.write_all(message).await?)
    }

    async fn recv(&mut self, into: &mut [u8]) -> Result {
        Ok(self.1.read_exact(into).await.map(drop)?)
    }
}

impl End for (tagged::Endpoint, Peer) {
    async fn open(context: &Context, names: Names<'_>) -> Result<Self> {
        let mut endpoint = tagged::Endpoint::listen(context, names.own)?;
        let peer = endpoint.peer(names.other)?;
        endpoint.connect(peer, Wait::Forever)?;
        Ok((endpoint, peer))
    }

    async fn send(&mut self, message: &[u8]) -> Result {
        Ok(self.0.send(self.1.tag(1), message, Wait::Forever)?)
    }

    async fn recv(&mut self, into: &mut [u8]) -> Result {
        Ok(self.0.recv_with(1, Wait::Forever, |_, bytes| into.copy_from_slice(bytes))?)
    }
}

impl End for (asynchronous::Endpoint, Peer) {
    async fn open(context: &Context, names: Names<'_>) -> Result<Self> {
        let mut endpoint = asynchronous::Endpoint::listen(context, names.own).await?;
        let peer = endpoint.peer(names.other).await?;
        endpoint.connect(peer).await?;
        Ok((endpoint, peer))
    }

    async fn send(&mut self, message: &[u8]) -> Result {
        Ok(self.0.send(self.1.tag(1), message).await?)
    }

    async fn recv(&mut self, into: &mut [u8]) -> Result {
        Ok(self.0.recv_with(1, |_, bytes| into.copy_from_slice(bytes)).await?)
    }
}
