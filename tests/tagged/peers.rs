//! The table of peers, addresses, and endpoints that do only one thing.

use std::assert_matches;

use wharfage::tagged::*;
use wharfage::urma::{Context, Device};
use wharfage::{Network, QueChan, Wait};

use crate::rig::*;
use crate::support::{MOMENT, PATIENCE, eventually, on_each_transport, pattern, woken_by};

#[test]
fn a_peer_may_start_after_its_first_use() {
    let (mut early, name) = (endpoint(), fresh_name());
    let peer = early.peer(&name).unwrap();
    assert_eq!(early.peer(&name).unwrap(), peer);
    assert_matches!(early.send(peer, b"no", Wait::No), Err(Error::Full));
    assert_matches!(early.send(peer, b"no", MOMENT), Err(Error::TimedOut));
    early.post_send(peer, pattern(1, LARGE), 0).unwrap();
    let late = || {
        let mut late = endpoint_at(&name);
        let caller = late.peek(Filter::untagged(), PATIENCE).unwrap().peer;
        assert_eq!(receive(&mut late, Filter::untagged()), pattern(1, LARGE));
        assert_eq!(late.peers().map(|it| it.0).collect::<Vec<_>>(), [caller]);
        late.send(caller.tag(2), b"answer", PATIENCE).unwrap();
    };
    assert_eq!(woken_by(late, || receive(&mut early, Filter::tag(2).from(peer))), b"answer");
    early.wait(PATIENCE).unwrap().into_result().unwrap();
}

#[test]
fn a_peer_that_never_comes_fails_what_names_it() {
    let mut endpoint =
        endpoint_with(&Device::preferred().unwrap(), &small().connect_timeout(MOMENT));
    let name = fresh_name();
    let peer = endpoint.peer(&name).unwrap();
    endpoint.post_send(peer, vec![1], Report::on_failure(0)).unwrap();
    endpoint.post_recv(Filter::tag(1).from(peer), vec![2], 0).unwrap();
    for buffer in [[1], [2]] {
        let completion = endpoint.wait(PATIENCE).unwrap();
        assert_matches!(completion.result, Err(Error::NotFound(missing)) if missing == name);
        assert_eq!(*completion.buffers[0], buffer);
    }
    assert_matches!(endpoint.send(peer, b"", PATIENCE), Err(Error::NotFound(_)));
    let mut late = endpoint_at(&name);
    endpoint.connect(peer, PATIENCE).unwrap();
    endpoint.send(peer.tag(1), b"at last", PATIENCE).unwrap();
    assert_eq!(receive(&mut late, 1), b"at last");
}

#[test]
fn one_way_endpoints_refuse_the_other_direction() {
    let device = Device::preferred().unwrap();
    let mut sender = endpoint_with(&device, &small().send_only());
    let mut receiver = endpoint_with(&device, &small().receive_only());
    let (to, from) = (introduce(&mut sender, &receiver), introduce(&mut receiver, &sender));
    let ticket = receiver.post_recv(Filter::tag(9).from(from), Parts::None, 0).unwrap();
    for size in SIZES {
        sender.send(to.tag(1), &pattern(1, size), PATIENCE).unwrap();
        assert_eq!(receive(&mut receiver, Filter::tag(1).from(from)), pattern(1, size));
    }
    receiver.connect(from, PATIENCE).unwrap();
    assert_matches!(
        receiver.send(from, b"", PATIENCE),
        Err(Error::Invalid("this endpoint only receives"))
    );
    assert_matches!(receiver.batch().send(from, b"", PATIENCE), Err(Error::Invalid(_)));
    assert_matches!(
        receiver.post_send(from, Parts::None, 0),
        Err(Refused { error: Error::Invalid(_), .. })
    );
    assert_matches!(sender.peek(1, PATIENCE), Err(Error::Invalid("this endpoint only sends")));
    assert_matches!(sender.recv(1, &mut [], PATIENCE), Err(Error::Invalid(_)));
    assert_matches!(
        sender.post_recv(1, Parts::None, 0),
        Err(Refused { error: Error::Invalid(_), .. })
    );

    let mut both = endpoint();
    let deaf = introduce(&mut both, &sender);
    both.post_send(deaf, Parts::None, 0).unwrap();
    assert_matches!(both.send(deaf, b"", PATIENCE), Err(Error::Invalid("that peer only sends")));
    assert_matches!(both.poll().unwrap().result, Err(Error::Invalid("that peer only sends")));

    sender.close_timeout(PATIENCE).unwrap();
    assert_matches!(receiver.wait_for(ticket, PATIENCE).unwrap().result, Err(Error::Closed));
}

#[test]
fn an_endpoint_sends_to_itself_beyond_its_lane() {
    let mut endpoint = endpoint();
    let address = endpoint.address().to_string();
    let itself = endpoint.peer(&address).unwrap();
    let size = |tag| if tag % 100 == 0 { LARGE } else { 1000 };
    (0..500).for_each(|tag| {
        endpoint.send(itself.tag(tag), &pattern(tag, size(tag)), PATIENCE).unwrap()
    });
    for tag in (0..500).rev() {
        assert_eq!(receive(&mut endpoint, Filter::tag(tag).from(itself)), pattern(tag, size(tag)));
    }
    endpoint.close_timeout(PATIENCE).unwrap();
}

#[test]
fn a_removed_peer_and_another_endpoints_handles_are_refused() {
    let Two { a, b, to_b, from_a } = &mut Two::new();
    assert_matches!(b.send(*to_b, b"", PATIENCE), Err(Error::Invalid(_)));
    let foreign = a.post_recv(1, Parts::None, 0).unwrap();
    let waiting = b.post_recv(Filter::tag(9).from(*from_a), Parts::None, 0).unwrap();
    assert!(!b.cancel(foreign));

    SIZES
        .into_iter()
        .for_each(|size| a.send(to_b.tag(size as u64), &pattern(1, size), PATIENCE).unwrap());
    b.peek(LARGE as u64, PATIENCE).unwrap();
    b.remove(*from_a).unwrap();
    assert_matches!(b.wait_for(waiting, Wait::No).unwrap().result, Err(Error::Closed));
    assert_matches!(b.peek(Filter::any_tag(), Wait::No), Err(Error::Empty));
    assert_matches!(a.flush(PATIENCE), Err(Error::Closed));

    let mut next = endpoint();
    let peer = introduce(&mut next, b);
    next.send(peer.tag(1), b"", PATIENCE).unwrap();
    next.flush(PATIENCE).unwrap();
    assert_matches!(b.peek(2, Wait::No), Err(Error::Empty));
    assert_matches!(b.recv(Filter::tag(1).from(*from_a), &mut [], PATIENCE), Err(Error::Closed));
    assert_eq!((b.address_of(*from_a), b.peers().count()), (None, 1));
}

#[test]
fn a_server_forgets_all_but_the_last_clients_that_have_left() {
    let (context, mut server, mut named) = (Context::open().unwrap(), endpoint(), endpoint());
    let (address, kept) = (server.address().to_string(), introduce(&mut server, &named));
    let to_server = introduce(&mut named, &server);
    named.send(to_server.tag(3), b"", PATIENCE).unwrap();
    server.recv(3, &mut [], PATIENCE).unwrap();
    drop(named);
    let visit = |tag| {
        let (mut client, peer) =
            Endpoint::attach_with(&context, &address, &small(), PATIENCE).unwrap();
        client.send(peer.tag(tag), b"hello", PATIENCE).unwrap();
    };
    [2, 1].into_iter().for_each(visit);
    let claim = server.claim(1, PATIENCE).unwrap();
    let first = claim.envelope().peer;
    for _ in 0..270 {
        visit(1);
        let peer = server.recv(1, &mut [0; 5], PATIENCE).unwrap().peer;
        assert_matches!(server.peek(Filter::tag(1).from(peer), PATIENCE), Err(Error::Closed));
        assert!(server.address_of(peer).is_some());
    }
    // Besides those, the one that was named and the one whose message waits.
    eventually("the last links have ended", || {
        serve(&mut server);
        server.peers().count() == 256 + 2
    });
    assert!(server.address_of(kept).is_some() && server.address_of(first).is_none());
    assert_matches!(server.send(first, b"", PATIENCE), Err(Error::Closed));
    assert_eq!(server.recv_claimed(claim, &mut [0; 5]).unwrap().len, 5);
    assert_eq!(receive(&mut server, 2), b"hello");
}

#[test]
fn a_client_needs_only_the_servers_address() {
    on_each_transport(|_| {
        let (context, mut server) = (Context::open().unwrap(), endpoint());
        let address = server.address().to_string();
        let (mut client, peer) = Endpoint::attach(&context, &address, PATIENCE).unwrap();
        for size in SIZES {
            client.send(peer.tag(1), &pattern(1, size), PATIENCE).unwrap();
            let (envelope, request) = server.recv_owned(1, PATIENCE).unwrap();
            server.post_send(envelope.peer.tag(2), request, 0).unwrap();
            server.connect(envelope.peer, PATIENCE).unwrap();
            assert_eq!(receive(&mut client, 2), pattern(1, size));
        }
        for wait in [Wait::No, MOMENT.into()] {
            assert_matches!(
                Endpoint::attach(&context, &fresh_name(), wait),
                Err(Error::NotFound(_))
            );
        }
    });
}

#[test]
fn an_endpoint_has_one_spelling() {
    let network = Network::new("127.0.0.1", "a key for this test, long enough").unwrap();
    let context = Device::preferred().unwrap().open_on(Some(network)).unwrap();
    let mut server = Endpoint::listen(&context, "localhost:0/server").unwrap();
    let mut client = Endpoint::listen(&context, "127.0.0.1:0/client").unwrap();
    let address = server.address().to_string();
    assert!(address.starts_with("127.0.0.1:"));
    let peer = client.peer(&address.replace("127.0.0.1", "localhost")).unwrap();
    assert_eq!(client.peer(&address).unwrap(), peer);
    client.send(peer.tag(1), b"", PATIENCE).unwrap();
    let caller = server.recv(1, &mut [], PATIENCE).unwrap().peer;
    assert_eq!(server.address_of(caller), Some(client.address()));

    let alias = client.peer(&address.replace("127.0.0.1", "[::ffff:127.0.0.1]")).unwrap();
    assert_matches!(client.connect(alias, PATIENCE), Err(Error::Refused(why)) if why.contains(&address));
    assert_matches!(client.peer("server"), Err(Error::Invalid(_)));
}

#[test]
fn bad_addresses_and_options_name_their_cause() {
    let (context, mut endpoint) = (Context::open().unwrap(), endpoint());
    assert_matches!(
        Endpoint::listen(&context, endpoint.address().as_ref()),
        Err(Error::NameTaken(_))
    );
    assert_matches!(Endpoint::listen(&context, "a/b"), Err(Error::BadName(_)));
    assert_matches!(
        Endpoint::listen_with(&context, &fresh_name(), &small().capacity(1)),
        Err(Error::Invalid(_))
    );
    assert_matches!(endpoint.peer(""), Err(Error::BadName(_)));
    let name = fresh_name();
    let (_queue, peer) = (QueChan::listen(&context, &name).unwrap(), endpoint.peer(&name).unwrap());
    assert_matches!(endpoint.send(peer, b"", PATIENCE), Err(Error::Refused(why)) if why.contains("queue"));
}
