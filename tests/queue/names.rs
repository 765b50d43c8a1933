//! Listening and attaching.

use std::assert_matches;
use std::time::Instant;

use wharfage::queue::{Error, QueueOptions};
use wharfage::urma::Context;
use wharfage::{QueChan, Wait};

use crate::support::*;
use crate::traffic::*;

#[test]
fn a_name_is_taken_for_as_long_as_its_owner_lives() {
    // A process that another test is starting holds every socket for a moment.
    alone(|| {
        let (context, name) = (Context::open().unwrap(), unique_name());
        let owner = QueChan::listen(&context, &name).unwrap();
        assert_matches!(QueChan::listen(&context, &name), Err(Error::NameTaken(it)) if it == name);
        let _producer = attach(&device(), &name);
        drop(owner);
        assert_matches!(QueChan::attach(&context, &name, Wait::No), Err(Error::NotFound(_)));
        assert_eq!(QueChan::listen(&context, &name).unwrap().address(), name);
    });
}

#[test]
fn an_unknown_name_is_reported_once_the_wait_is_over() {
    let (context, name, start) = (Context::open().unwrap(), unique_name(), Instant::now());
    for wait in [Wait::No, Wait::For(MOMENT)] {
        let result = promptly(|| QueChan::attach(&context, &name, wait));
        assert_matches!(result, Err(Error::NotFound(it)) if it == name);
    }
    assert!(start.elapsed() >= MOMENT);
}

#[test]
fn a_producer_can_wait_for_its_owner_to_appear() {
    let (context, name, mut owner) = (Context::open().unwrap(), unique_name(), None);
    let listen = || owner = Some(QueChan::listen(&context, &name).unwrap());
    let mut producer = woken_by(listen, || attach(&device(), &name));
    put(&mut producer, &pattern(1, 9));
    expect(owner.as_mut().unwrap(), 1, 9);
}

#[test]
fn bad_names_and_capacities_are_refused_at_once() {
    let context = Context::open().unwrap();
    for name in ["", "a/b", &"x".repeat(65)] {
        assert_matches!(QueChan::listen(&context, name), Err(Error::BadName(_)));
        assert_matches!(
            promptly(|| QueChan::attach(&context, name, PATIENCE)),
            Err(Error::BadName(_))
        );
    }
    for capacity in [0, 4095, (1 << 30) + 1, usize::MAX] {
        let options = QueueOptions::default().capacity(capacity);
        assert_matches!(
            QueChan::listen_with(&context, &unique_name(), &options),
            Err(Error::Invalid(_))
        );
    }
}

#[test]
fn the_longest_names_and_odd_characters_are_told_apart() {
    let (context, stem) = (Context::open().unwrap(), format!("{:-<59} \0é", unique_name()));
    let mut owners =
        ["1", "2"].map(|last| QueChan::listen(&context, &(stem.clone() + last)).unwrap());
    assert_eq!(owners[0].address().len(), 64);
    for (seed, owner) in (0..).zip(&mut owners) {
        let mut producer = QueChan::attach(&context, owner.address(), PATIENCE).unwrap();
        put(&mut producer, &pattern(seed, 9));
        expect(owner, seed, 9);
    }
}
