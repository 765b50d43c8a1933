//! A `Jetty` in each of two processes, which bounce a message: `cargo run --example pingpong`.
//!
//! The program starts its own peer, and they swap descriptors as lines of text.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use wharfage::urma::{BufferPool, Context, Jetty, Request};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROUNDS: u32 = 10_000;
const PATIENCE: Duration = Duration::from_secs(20);

/// Plays all rounds, and returns how long they took.
fn play(serves: bool, mut from_peer: impl BufRead, mut to_peer: impl Write) -> Result<Duration> {
    let context = Context::open()?;
    let mut jetty = Jetty::new(&context)?;
    let pool = BufferPool::new(&context, 1, 64)?;
    jetty.post_recv(0, pool.take().ok_or("the pool is empty")?)?;

    writeln!(to_peer, "{}", jetty.descriptor())?;
    let mut line = String::new();
    from_peer.read_line(&mut line)?;
    let target = context.import_jetty(&line.parse()?)?;

    let start = Instant::now();
    for round in 0..ROUNDS {
        let ball = round.to_le_bytes();
        if serves {
            jetty.post(Request::send(&target, &ball))?;
        }
        // The completion hands the buffer back, and posting gives it away again.
        let received = jetty.wait_recv(PATIENCE)?.into_result()?;
        assert_eq!(received.buffers[0][..], ball);
        jetty.post_recv(0, received.buffers)?;
        if !serves {
            jetty.post(Request::send(&target, &ball))?;
        }
        jetty.wait_send(PATIENCE)?.check()?;
    }
    let time = start.elapsed();

    // Neither leaves before the other has seen its last send complete.
    writeln!(to_peer)?;
    from_peer.read_line(&mut line)?;
    Ok(time)
}

fn run() -> Result {
    if std::env::args().any(|argument| argument == "--peer") {
        return play(false, std::io::stdin().lock(), std::io::stdout()).map(drop);
    }
    let mut command = Command::new(std::env::current_exe()?);
    let mut peer = command.arg("--peer").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (from_peer, to_peer) = peer.stdout.take().zip(peer.stdin.take()).ok_or("no pipes")?;
    let time = play(true, BufReader::new(from_peer), to_peer);
    peer.wait()?;
    println!("{ROUNDS} round trips, {:?} each", time? / ROUNDS);
    Ok(())
}

fn main() {
    if let Err(error) = run() {
        eprintln!("pingpong: {error}");
        std::process::exit(1);
    }
}
