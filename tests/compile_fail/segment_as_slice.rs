use wharfage::urma::Segment;

fn borrow_what_a_peer_may_write(segment: &Segment) -> &[u8] {
    segment
}

fn main() {}
