//! `examples/queue.rs`.

use std::process::Command;

use crate::cargo::example;

#[track_caller]
fn assert_all_are_checked(command: &mut Command) {
    let output = command.output().unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success() && report.contains("checked 64 batches"), "{report}{errors}");
}

#[test]
fn it_runs_with_no_arguments() {
    assert_all_are_checked(&mut Command::new(example("queue")));
}

#[test]
#[ignore = "network namespaces need root"]
fn it_runs_across_two_network_namespaces() {
    let script = r#"
        ip link add near type veth peer name far
        ip address add 10.9.0.1/24 dev near; ip link set near up
        WHARFAGE_LISTEN=far unshare --net sh -ec '
            timeout 20 sh -c "until ip link show far; do sleep 0.05; done" >/dev/null 2>&1
            ip address add 10.9.0.2/24 dev far; ip link set far up
            exec timeout 60 "$0" --work 10.9.0.1:7100/tensors' "$0" &
        while [ "$(readlink /proc/$!/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.05; done
        ip link set far netns $!
        WHARFAGE_LISTEN=10.9.0.1 timeout 60 "$0" --listen 10.9.0.1:7100/tensors
        wait $!"#;
    let mut command = Command::new("unshare");
    command.args(["--net", "sh", "-ec", script]).arg(example("queue"));
    assert_all_are_checked(command.env("WHARFAGE_KEY", format!("{:032x}", fastrand::u128(..))));
}
