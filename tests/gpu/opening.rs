//! Finding GPUs, and saying why there are none.

use wharfage::gpu::{self, Error, Gpu};

use crate::rig::{Rig, in_own_process};

#[test]
fn without_a_driver_or_a_gpu_there_is_an_error_and_no_panic() {
    in_own_process(&[("CUDA_VISIBLE_DEVICES", "")], || {
        for error in [
            gpu::list().unwrap_err(),
            Gpu::open(0).unwrap_err(),
            Gpu::open_pci("ca:00.0").unwrap_err(),
        ] {
            let Error::NoGpu(reason) = error else { panic!("{error}") };
            assert!(reason.contains("install NVIDIA's driver") || reason.contains("nvidia-smi"));
        }
    });
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn a_gpu_opens_by_number_and_by_any_spelling_of_its_address() {
    let rig = Rig::take();
    let (gpu, first) = (rig.gpu(), gpu::list().unwrap().remove(0));
    assert_eq!(gpu.info(), &first);
    assert!(!first.name.is_empty() && first.memory_bytes > 0);
    let address = &first.pci_address;
    let short = address.strip_prefix("0000:").unwrap_or(address);
    for spelling in [address, &address.to_uppercase(), &format!("0000{address}"), short] {
        assert_eq!(Gpu::open_pci(spelling).unwrap().info(), &first);
    }
    for absent in [Gpu::open(999), Gpu::open_pci("ffff:ff:1f.7"), Gpu::open_pci("eth0")] {
        let message = absent.unwrap_err().to_string();
        assert!(message.contains(&format!("0 at {address}")), "{message}");
    }
}
