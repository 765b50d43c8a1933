//! The traits that each kind of type has, and the kinds of `io::Error`.

use std::assert_matches;
use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::io::{self, ErrorKind::*};
use std::str::FromStr;

use wharfage::*;

use crate::fresh_name;

/// Compiles only if each type has the traits.
macro_rules! all {
    ([$($bounds:tt)+] $($type:ty),+ $(,)?) => {
        const _: () = {
            const fn has<T: $($bounds)+>() {}
            $(has::<$type>();)+
        };
    };
}

all!([Error + Into<io::Error> + Send + Sync + 'static]
    NetworkError, packet::Error, queue::Error, ring::Error, tagged::Error, urma::Error,
    sys::urma::LoadError, queue::Refused, tagged::Refused, urma::Refused,
);
all!([Debug + Send + 'static]
    FlowPipe, RxQueue, QueChan, ring::Reader, ring::Writer, ring::Collector, tagged::Endpoint,
    tagged::Claim, Jetty, urma::Jfs, urma::Jfr, urma::Jfc, urma::SharedJfr,
);
all!([Debug + Send + Sync + 'static]
    SharedBuffer, Parts, urma::Buffer, urma::Completion, tagged::Completion, queue::Receipt,
);
all!([Clone + Debug + Send + Sync + 'static]
    Context, Network, packet::Port, packet::PortBuilder, urma::Device, urma::Jfce, urma::Segment,
    urma::Region, urma::BufferPool, urma::RemoteJetty, urma::RemoteSegment,
);
all!([Clone + Debug + Default + Send + Sync]
    queue::QueueOptions, queue::AttachOptions, ring::RingOptions, ring::WriterOptions,
    tagged::EndpointOptions,
);
all!([Clone + Debug + Display + FromStr<Err: Into<io::Error>> + Eq + Hash + Send + Sync]
    Address, packet::Backend, urma::Eid, urma::JettyId, urma::JettyDescriptor,
    urma::SegmentDescriptor, urma::PathDescriptor,
);
all!([Copy + Debug + Eq + Hash + Send + Sync]
    packet::Flow, packet::QueueId, packet::RuleId, ring::RingId, tagged::Peer, tagged::Ticket,
    urma::JfcId, urma::Status,
);

all!([Pollable]
    RxQueue, QueChan, ring::Reader, ring::Writer, ring::Collector, tagged::Endpoint, Jetty,
    urma::Jfs, urma::Jfr, urma::SharedJfr,
);

#[cfg(feature = "tokio")]
mod asynchronous {
    use wharfage::Jetty;
    use wharfage::tokio::*;

    all!([std::fmt::Debug + Send + Unpin + 'static]
        RxQueue, QueChan, Reader, Writer, Collector, Endpoint, Completions<Jetty>,
    );
}

#[cfg(feature = "cuda")]
mod cuda {
    use super::*;

    all!([Error + Into<io::Error> + Send + Sync + 'static] gpu::Error);
    all!([Debug + Send + 'static]
        gpu::Queue, gpu::Batches, gpu::Feeder, gpu::Blocks, gpu::Receiver<gpu::Count>,
    );
    all!([Clone + Debug + Send + Sync + 'static] gpu::Gpu, gpu::Program, gpu::ReceiverOptions);

    #[test]
    fn a_gpus_errors_have_their_kinds() {
        assert_eq!(kind(gpu::Error::TimedOut), TimedOut);
        assert_eq!(kind(gpu::Error::NoGpu("none".into())), NotFound);
        assert_eq!(kind(gpu::Error::from(packet::Error::NoQueues)), InvalidInput);
    }
}

#[cfg(feature = "ascend")]
mod npu {
    use super::*;

    all!([Error + Into<io::Error> + Send + Sync + 'static]
        ascend::Error, ascend::Refused<ascend::Mbuf>, sys::ascend::LoadError,
    );
    all!([Debug + Send + 'static]
        ascend::DeviceMemory, ascend::HostMemory, ascend::Mbuf, ascend::SharedMbuf,
        ascend::DeviceQueue, ascend::LocalQueue, ascend::Profile, ascend::ProfileReader,
    );
    all!([Clone + Debug + Send + Sync + 'static] ascend::Device, ascend::Group);

    #[test]
    fn an_npus_error_has_one_kind_by_itself_and_through_a_quechan() {
        let out_of_memory = ascend::Error::Call { call: "halMemAlloc", code: 6, hint: None };
        for (error, expected) in [
            (out_of_memory, OutOfMemory),
            (ascend::Error::Closed, BrokenPipe),
            (ascend::Error::Full, WouldBlock),
            (ascend::Error::NoDevices, NotFound),
        ] {
            assert_eq!([kind(error.clone()), kind(queue::Error::from(error))], [expected; 2]);
        }
    }
}

fn kind(error: impl Into<io::Error>) -> io::ErrorKind {
    error.into().kind()
}

#[test]
fn real_failures_have_the_kinds_that_std_gives_them() {
    let (context, name) = (Context::open().unwrap(), fresh_name());
    assert_eq!(kind(QueChan::attach(&context, &name, Wait::No).unwrap_err()), NotFound);
    let mut owner = QueChan::listen(&context, &name).unwrap();
    assert_eq!(kind(QueChan::listen(&context, &name).unwrap_err()), AddrInUse);
    assert_eq!(kind(owner.try_dequeue().unwrap_err()), WouldBlock);
    assert_eq!(kind(Jetty::new(&context).unwrap().wait(Wait::No).unwrap_err()), TimedOut);
    assert_eq!(kind(urma::Device::named("absent").unwrap_err()), NotFound);
    assert_eq!(kind(packet::Port::open_capture("absent.pcap").unwrap_err()), NotFound);
    assert_eq!(kind(packet::Port::open_capture("Cargo.toml").unwrap_err()), InvalidData);
    assert_eq!(kind(Network::new("127.0.0.1", "short").unwrap_err()), InvalidInput);
}

#[test]
fn a_port_in_use_and_a_wrong_key_are_told_apart() {
    let [ours, theirs] = [fresh_name(), fresh_name()].map(|key| {
        urma::Device::software().open_on(Some(Network::new("127.0.0.1", key).unwrap())).unwrap()
    });
    let owner = QueChan::listen(&ours, "127.0.0.1:0/jobs").unwrap();
    assert_eq!(kind(QueChan::listen(&theirs, owner.address()).unwrap_err()), AddrInUse);
    let stranger = QueChan::attach(&theirs, owner.address(), crate::support::PATIENCE);
    assert_eq!(kind(stranger.unwrap_err()), PermissionDenied);
}

#[test]
fn a_devices_error_has_one_kind_by_itself_and_through_a_link() {
    type Make = fn() -> urma::Error;
    let cases: [(Make, _); 5] = [
        (|| urma::Error::Call { call: "urma_import_seg", code: libc::ENOMEM }, OutOfMemory),
        (|| urma::Error::Call { call: "urma_delete_jfc", code: 0x1000 }, Other),
        // It must not look like a call to be repeated.
        (|| urma::Error::Call { call: "urma_delete_context", code: libc::EAGAIN }, Other),
        (|| urma::Error::Failed(urma::Status::REMOTE_ACCESS), PermissionDenied),
        (|| urma::Error::Failed(urma::Status::NO_ANSWER), TimedOut),
    ];
    for (error, expected) in cases {
        assert_eq!([kind(error()), kind(queue::Error::from(error()))], [expected; 2]);
    }
}

#[test]
fn the_error_can_be_taken_out_again() {
    let error = io::Error::from(queue::Error::Unconfirmed(Box::new(queue::Error::TimedOut)));
    assert_eq!(error.kind(), TimedOut);
    assert_matches!(error.downcast(), Ok(queue::Error::Unconfirmed(_)));
}

#[test]
fn an_address_is_taken_wherever_its_text_is() {
    let (context, address) = (Context::open().unwrap(), fresh_name().parse::<Address>().unwrap());
    let mut endpoint = tagged::Endpoint::listen(&context, &address).unwrap();
    let peer = endpoint.peer(&address).unwrap();
    assert_eq!(endpoint.address_of(peer), Some(&address));
}
