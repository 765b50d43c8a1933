//! Both queues against plain lists, with more masks than there are views.

use fastrand::Rng;

use super::*;

#[derive(Clone, Copy)]
struct Wanted(Option<u64>, u64, Option<u32>);
#[derive(Clone, Copy)]
struct Sent(Option<u64>, u32);

fn tag(dice: &mut Rng) -> Option<u64> {
    (dice.u8(..8) > 0).then(|| dice.u64(..32).rotate_right(2))
}

fn wanted(dice: &mut Rng) -> Wanted {
    let ignore = if dice.bool() { 0 } else { dice.u64(..32).rotate_right(2) };
    Wanted(tag(dice), ignore, dice.bool().then(|| dice.u32(..3)))
}

fn agree(Wanted(tag, ignore, from): Wanted, Sent(sent, source): Sent) -> bool {
    let tags_agree = match (tag, sent) {
        (Some(tag), Some(sent)) => tag | ignore == sent | ignore,
        (tag, sent) => tag == sent,
    };
    tags_agree && from.is_none_or(|from| from == source)
}

#[test]
fn an_arrival_takes_the_oldest_receive() {
    let mut dice = Rng::with_seed(1);
    let (mut posted, mut plain) = (Posted::default(), Vec::<(u32, Wanted)>::new());
    let mut taken = Vec::new();
    for id in 0..50_000 {
        match dice.u8(..10) {
            0..4 if plain.len() < 1 + id as usize % 1000 / 5 => {
                let it = wanted(&mut dice);
                posted.push(id, Pattern::new(it.0, it.1, it.2), id.into());
                plain.push((id, it));
            }
            4 if !plain.is_empty() => posted.remove(plain.remove(dice.usize(..plain.len())).0),
            5 if !taken.is_empty() => {
                let entry: (u32, Wanted) = taken.swap_remove(dice.usize(..taken.len()));
                let (id, it) = entry;
                posted.put_back(id, Pattern::new(it.0, it.1, it.2), id.into());
                plain.insert(plain.partition_point(|it| it.0 < entry.0), entry);
            }
            _ => {
                let sent = Sent(tag(&mut dice), dice.u32(..3));
                let oldest = plain.iter().position(|it| agree(it.1, sent));
                let oldest = oldest.map(|at| plain.remove(at));
                assert_eq!(posted.take(Label::new(sent.0, sent.1)), oldest.map(|it| it.0));
                taken.extend(oldest);
            }
        }
        assert_eq!(posted.is_empty(), plain.is_empty());
    }
}

#[test]
fn a_receive_finds_the_oldest_message() {
    let mut dice = Rng::with_seed(2);
    let (mut unexpected, mut plain) = (Unexpected::default(), Vec::<(u32, Sent)>::new());
    let mut free: Vec<u32> = (0..200).collect();
    for step in 0..50_000 {
        if dice.bool() && plain.len() < step % 1000 / 5 {
            let id = free.swap_remove(dice.usize(..free.len()));
            let sent = Sent(tag(&mut dice), dice.u32(..3));
            unexpected.push(id, Label::new(sent.0, sent.1));
            plain.push((id, sent));
            continue;
        }
        let it = wanted(&mut dice);
        let oldest = plain.iter().position(|sent| agree(it, sent.1));
        let found = unexpected.find(&Pattern::new(it.0, it.1, it.2));
        assert_eq!(found, oldest.map(|at| plain[at].0));
        if let Some(at) = oldest.filter(|_| dice.u8(..4) > 0) {
            unexpected.remove(plain[at].0);
            free.push(plain.remove(at).0);
        }
    }
}
