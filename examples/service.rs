//! A request/reply service on one thread: the server waits for requests, a timer and its signal to
//! stop all at once, and each client waits for its reply with a time-out.
//!
//! ```sh
//! cargo run --release --features tokio --example service
//! ```

use std::error::Error;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{interval, timeout};
use wharfage::tagged::Filter;
use wharfage::tokio::Endpoint;
use wharfage::urma::Context;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const CLIENTS: usize = 4;
const REQUESTS: u64 = 1000;
const PATIENCE: Duration = Duration::from_secs(30);

/// Answers each request with its text in capitals, under its tag. Returns how many there were.
async fn serve(mut endpoint: Endpoint, mut stop: oneshot::Receiver<()>) -> Result<u64> {
    let (mut served, mut progress) = (0, interval(Duration::from_secs(1)));
    loop {
        // A receive that loses the race has taken no message.
        tokio::select! {
            request = endpoint.recv_owned(Filter::any_tag()) => {
                let (envelope, mut text) = request?;
                text.make_ascii_uppercase();
                let tag = envelope.tag.ok_or("a request without a tag")?;
                endpoint.send(envelope.peer.tag(tag), &text).await?;
                served += 1;
            }
            _ = progress.tick() => println!("{served} requests so far"),
            _ = &mut stop => break,
        }
    }
    endpoint.close().await?;
    Ok(served)
}

/// It could as well be in another process, or with `host:port/name` on another host.
async fn ask(context: Context, address: String) -> Result {
    let (mut endpoint, server) = timeout(PATIENCE, Endpoint::attach(&context, &address)).await??;
    for number in 0..REQUESTS {
        endpoint.send(server.tag(number), format!("request {number}").as_bytes()).await?;
        let (_, reply) = timeout(PATIENCE, endpoint.recv_owned(number)).await??;
        if *reply != *format!("REQUEST {number}").as_bytes() {
            return Err(format!("request {number} got the wrong reply").into());
        }
    }
    Ok(endpoint.close().await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let (context, address) = (Context::open()?, format!("service-{}", std::process::id()));
    let (stop, stopped) = oneshot::channel();
    let server = tokio::spawn(serve(Endpoint::listen(&context, &address).await?, stopped));

    let began = Instant::now();
    let clients: JoinSet<_> = (0..CLIENTS).map(|_| ask(context.clone(), address.clone())).collect();
    clients.join_all().await.into_iter().collect::<Result>()?;
    drop(stop);
    println!("served {} requests in {:.1?}", server.await??, began.elapsed());
    Ok(())
}
