//! Feeds arbitrary bytes to everything in `link` that reads what a peer or a user sent.

use super::Address;
use super::connection::Theirs;
use super::control::Control;
use super::fetch::Fetches;
use super::offer::{self, Offer};
use super::wire::{MAX_MESSAGE, Splitter};

pub(crate) fn fuzz(bytes: &[u8]) {
    Control::parse(bytes).iter().for_each(check_control);
    let (mut splitter, mut theirs, mut rest) = (Splitter::default(), Theirs::default(), bytes);
    while !rest.is_empty() {
        assert!((1..=MAX_MESSAGE).contains(&splitter.needs()));
        let read;
        (read, rest) =
            rest.split_at(splitter.needs().min(1 + usize::from(rest[0])).min(rest.len()));
        if let Some(Ok(message)) = splitter.push(read) {
            check_control(&message);
            let _ = theirs.take(message);
        }
    }
    if let Ok((offer, note_len)) = Offer::parse(bytes) {
        check_offer(offer, &bytes[..note_len]);
    }
    if let Ok(address) = String::from_utf8_lossy(bytes).parse::<Address>() {
        assert_eq!(address.to_string().parse().ok(), Some(address));
    }
}

fn check_control(message: &Control) {
    let mut bytes = [0; MAX_MESSAGE];
    let len = message.encode(&mut bytes);
    assert_eq!(Control::parse(&bytes[..len]).as_ref().ok(), Some(message));
    if let Control::Lane(port, geometry) = message {
        assert!(geometry.capacity() < geometry.segment_size());
        assert_eq!(geometry.segment_size(), port.segment.size());
    }
}

fn check_offer(offer: Offer, note: &[u8]) {
    let extents = || (0..offer.extents.count()).filter_map(|index| offer.extents.get(index));
    assert!(extents().all(|it| it.len > 0 && it.offset + it.len <= it.segment.size()));
    assert_eq!(extents().map(|it| it.len).sum::<usize>(), offer.len());
    let mut body = vec![0; offer::body_len(note.len(), offer.extents.count())];
    offer.encode(note, &mut body);
    let (again, note_len) = Offer::parse(&body).unwrap();
    assert_eq!((&again, &body[..note_len]), (&offer, note));
    let _ = Fetches::default().want(offer);
}

#[cfg(test)]
mod tests {
    use super::super::Geometry;
    use super::super::control::{FromInlet, FromOutlet, Port, Protocol};
    use super::super::offer::{Extent, Extents};
    use super::*;
    use crate::urma::{Access, Device, Jetty, Segment};

    /// Well-formed input of every shape.
    fn samples() -> Vec<Vec<u8>> {
        let (context, geometry) =
            (Device::software().open_on(None).unwrap(), Geometry::framed(4096).unwrap());
        let segment =
            Segment::new(&context, geometry.segment_size(), Access::Read).unwrap().descriptor();
        let port = Port { jetty: Jetty::new(&context).unwrap().descriptor(), segment };
        let messages = [
            Control::Hello(Protocol::Tagged, "name".into()),
            Control::Lane(port.clone(), geometry),
            Control::Source(port),
            Control::Refuse("é".repeat(100)),
            Control::Open(vec![1; 200]),
            FromOutlet::Fetch { serial: 1, position: 2 }.into(),
            FromInlet::Receipts(7, vec![1, 2, 3]).into(),
        ];
        let encode = |message: &Control| {
            let mut bytes = [0; MAX_MESSAGE];
            let len = message.encode(&mut bytes);
            assert_eq!(Control::parse(&bytes[..len]).unwrap(), *message);
            bytes[..len].to_vec()
        };
        let mut samples: Vec<_> = messages.iter().map(encode).collect();
        samples.push(samples.iter().flat_map(|it| [&[it.len() as u8], &it[..]].concat()).collect());
        let mut extents = Extents::default();
        [0, 100, 110, 50]
            .into_iter()
            .for_each(|offset| extents.push(Extent { segment, offset, len: 10 }));
        assert_eq!(extents.count(), 3, "adjacent extents are merged");
        let mut body = vec![0; offer::body_len(4, 3)];
        Offer { serial: 0, slot: 5, helps: true, len: 40, extents }.encode(b"note", &mut body);
        assert_eq!(Offer::parse(&body).map(|it| (it.0.len(), it.1)).unwrap(), (40, 4));
        samples.extend([body, b"[::1]:80/name".into()]);
        samples
    }

    #[test]
    fn damaged_input_is_refused_or_read_consistently() {
        let (samples, mut dice) = (samples(), fastrand::Rng::with_seed(0));
        for _ in 0..50_000 {
            let mut bytes = dice.choice(&samples).unwrap().clone();
            for _ in 0..dice.u32(0..4) {
                let at = dice.usize(..bytes.len());
                match dice.u32(0..4) {
                    0 => bytes.truncate(at + 1),
                    1 => bytes.insert(at, dice.u8(..)),
                    2 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
                    _ => bytes[at] = dice.u8(..) >> dice.u32(0..8),
                }
            }
            fuzz(&bytes);
        }
    }
}
