//! Proving a shared key, with HMAC-SHA256 over both ends' nonces.
//!
//! The listener greets with its service and a nonce. The caller answers with a nonce and its proof.
//! Only then does the listener give its own, so that a stranger gets nothing to guess the key from.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use super::NetworkError;

const MAGIC: &[u8; 8] = b"wharfage";
const NONCE_LEN: usize = 32;
const PROOF_LEN: usize = 32;
const SERVICE_LEN: usize = 16;
const GREETING_LEN: usize = MAGIC.len() + SERVICE_LEN + NONCE_LEN;

#[derive(Clone)]
pub(crate) struct Key(Arc<Hmac<Sha256>>);

impl Key {
    pub(super) const MIN_LEN: usize = 16;

    pub(super) fn new(secret: &[u8]) -> Result<Self, NetworkError> {
        let keyed = Hmac::new_from_slice(secret).ok().filter(|_| secret.len() >= Self::MIN_LEN);
        Ok(Self(Arc::new(keyed.ok_or(NetworkError::ShortKey(secret.len()))?)))
    }
}

/// What is offered on a port, version included. A proof for one is no proof for another.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Service([u8; SERVICE_LEN]);

impl Service {
    pub fn named(name: &str) -> Self {
        let digest = Sha256::digest(name);
        Self(std::array::from_fn(|index| digest[index]))
    }
}

#[derive(Clone, Copy)]
enum Awaiting {
    Greeting,
    Answer,
    Verdict,
}

/// What to do after a message.
pub(super) struct Step {
    pub reply: Vec<u8>,
    /// `None` while more must come.
    pub end: Option<io::Result<()>>,
}

/// One end's state. It does no input or output.
pub(super) struct Handshake {
    key: Key,
    awaiting: Awaiting,
    /// The greeting, then the caller's nonce.
    transcript: Vec<u8>,
}

impl Handshake {
    /// The listener's end, and its greeting.
    pub fn greet(key: Key, service: Service) -> io::Result<(Self, Vec<u8>)> {
        let greeting = [&MAGIC[..], &service.0, &nonce()?].concat();
        Ok((Self { key, awaiting: Awaiting::Answer, transcript: greeting.clone() }, greeting))
    }

    pub fn call(key: Key, service: Service) -> Self {
        Self { key, awaiting: Awaiting::Greeting, transcript: [&MAGIC[..], &service.0].concat() }
    }

    /// The length of the next message.
    pub fn needs(&self) -> usize {
        match self.awaiting {
            Awaiting::Greeting => GREETING_LEN,
            Awaiting::Answer => NONCE_LEN + PROOF_LEN,
            Awaiting::Verdict => PROOF_LEN,
        }
    }

    pub fn take(&mut self, message: &[u8]) -> io::Result<Step> {
        let wrong_key = || io::Error::new(ErrorKind::PermissionDenied, "the peer has another key");
        match self.awaiting {
            Awaiting::Greeting if !message.starts_with(MAGIC) => {
                Err(io::Error::new(ErrorKind::InvalidData, "the peer is not a wharfage program"))
            }
            Awaiting::Greeting if !message.starts_with(&self.transcript) => Err(io::Error::new(
                ErrorKind::ConnectionRefused,
                "the port belongs to another context, service or version of wharfage",
            )),
            Awaiting::Greeting => {
                let nonce = nonce()?;
                (self.transcript, self.awaiting) = ([message, &nonce].concat(), Awaiting::Verdict);
                let proof = self.proof(b"caller").finalize().into_bytes();
                Ok(Step { reply: [&nonce[..], &proof].concat(), end: None })
            }
            Awaiting::Answer => {
                let (nonce, proof) = message.split_at(NONCE_LEN);
                self.transcript.extend(nonce);
                Ok(match self.proof(b"caller").verify_slice(proof) {
                    Ok(()) => {
                        let reply = self.proof(b"listener").finalize().into_bytes().to_vec();
                        Step { reply, end: Some(Ok(())) }
                    }
                    // An answer, so that the caller can tell a wrong key from a broken network.
                    Err(_) => Step { reply: vec![0; PROOF_LEN], end: Some(Err(wrong_key())) },
                })
            }
            Awaiting::Verdict => {
                let end = self.proof(b"listener").verify_slice(message).map_err(|_| wrong_key());
                Ok(Step { reply: Vec::new(), end: Some(end) })
            }
        }
    }

    fn proof(&self, role: &[u8]) -> Hmac<Sha256> {
        Hmac::clone(&self.key.0).chain_update(&self.transcript).chain_update(role)
    }
}

fn nonce() -> io::Result<[u8; NONCE_LEN]> {
    let mut nonce = [0; NONCE_LEN];
    rustix::rand::getrandom(&mut nonce, rustix::rand::GetRandomFlags::empty())?;
    Ok(nonce)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(byte: u8) -> Key {
        Key::new(&[byte; 16]).unwrap()
    }

    /// Whether the listener and the caller accepted, with message `number` passed through `alter`.
    fn run(caller: Key, number: usize, alter: impl Fn(&mut Vec<u8>)) -> (bool, bool) {
        let service = Service::named("test");
        let (mut listener, greeting) = Handshake::greet(key(1), service).unwrap();
        let mut caller = Handshake::call(caller, service);
        let pass = |index, mut message: Vec<u8>| {
            (index == number).then(|| alter(&mut message));
            message
        };
        let Ok(answer) = caller.take(&pass(0, greeting)) else { return (false, false) };
        let verdict = listener.take(&pass(1, answer.reply)).unwrap();
        let end = caller.take(&pass(2, verdict.reply)).unwrap().end;
        (verdict.end.unwrap().is_ok(), end.unwrap().is_ok())
    }

    #[test]
    fn only_the_same_key_is_accepted() {
        assert_eq!(run(key(1), 0, |_| ()), (true, true));
        assert_eq!(run(key(2), 0, |_| ()), (false, false));
    }

    #[test]
    fn no_changed_byte_goes_unnoticed() {
        for (number, len) in
            [GREETING_LEN, NONCE_LEN + PROOF_LEN, PROOF_LEN].into_iter().enumerate()
        {
            for at in 0..len {
                assert_eq!(run(key(1), number, |message| message[at] ^= 1), (number == 2, false));
            }
        }
    }

    #[test]
    fn a_proof_cannot_be_replayed_or_reflected() {
        let service = Service::named("test");
        let (_, greeting) = Handshake::greet(key(1), service).unwrap();
        let mut caller = Handshake::call(key(1), service);
        let recorded = caller.take(&greeting).unwrap().reply;
        assert_eq!(run(key(2), 1, |answer| answer.clone_from(&recorded)), (false, false));
        assert!(caller.take(&recorded[NONCE_LEN..]).unwrap().end.unwrap().is_err());
    }
}
