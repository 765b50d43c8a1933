//! The software device.

use wharfage::Network;
use wharfage::urma::*;

use crate::assert_says;
use crate::support::PATIENCE;

fn context() -> Context {
    Device::software().open_on(None).unwrap()
}

fn jetty(context: &Context, change: impl FnOnce(&mut QueueOptions)) -> Result<Jetty> {
    let mut config = QueueOptions::new(context);
    change(&mut config);
    Jetty::with_options(&Jfce::new(context)?, &config)
}

/// tests/urma has the refusals, on any device, of one byte more than it reports.
#[test]
fn transfers_have_the_lengths_in_the_manual() {
    let limits = *context().limits();
    assert_eq!((limits.max_send, limits.max_atomic), (64 << 10, 8));
    assert_eq!([limits.max_write, limits.max_read], [256 << 20; 2]);
}

#[test]
fn a_queue_takes_each_size_in_the_manual_and_no_more() {
    type Field = fn(&mut QueueOptions) -> &mut usize;
    let context = context();
    let fields: [(Field, usize); 5] = [
        (|it| &mut it.send_depth, 8192),
        (|it| &mut it.receive_depth, 32_768),
        (|it| &mut it.send_pieces, 13),
        (|it| &mut it.receive_pieces, 4),
        (|it| &mut it.inline, 208),
    ];
    for (field, limit) in fields {
        jetty(&context, |it| *field(it) = limit).unwrap();
        let refusal = format!("is {}, but the limit is {limit}", limit + 1);
        assert_says(jetty(&context, |it| *field(it) = limit + 1), &refusal);
    }
}

#[test]
fn a_write_with_an_immediate_has_12_pieces_or_192_inline_bytes() {
    let context = context();
    let mut near = jetty(&context, |it| (it.send_pieces, it.inline) = (13, 208)).unwrap();
    let mut far = Jetty::new(&context).unwrap();
    let segment = Segment::new(&context, 4096, Access::ReadWrite).unwrap();
    let target = context.import_jetty(&far.descriptor()).unwrap();
    let remote = context.import_segment(&segment.descriptor()).unwrap();
    let (ranges, bytes) = ([segment.range(0..8); 13], [0; 193]);
    let write = |from| Request::write(&target, from, &remote, 1024).immediate(1);

    for (most, more, refusal) in [
        (Payload::Ranges(&ranges[1..]), Payload::Ranges(&ranges), "is 13, but the limit is 12"),
        (Payload::Inline(&bytes[1..]), Payload::Inline(&bytes), "is 193, but the limit is 192"),
    ] {
        far.post_recv(0, Buffers::None).unwrap();
        near.post(write(most)).unwrap();
        far.wait(PATIENCE).unwrap().check().unwrap();
        assert_says(near.post(write(more)), refusal);
    }
}

#[test]
fn a_context_exposes_65536_segments() {
    let (context, region) = (context(), Region::owning(vec![0_u8; 8]));
    let register = || Segment::register(&context, &region, Access::Read);
    let mut segments: Vec<_> = (0..65_536).map(|_| register().unwrap()).collect();
    assert_says(register(), "urma_register_seg failed: No space left");
    segments.pop();
    register().unwrap();
}

#[test]
fn a_key_has_at_least_16_bytes() {
    Network::new("127.0.0.1", [7; 16]).unwrap();
    assert_says(Network::new("127.0.0.1", [7; 15]), "the key has 15 bytes and needs 16");
}
