//! The comparison can fail: an edited copy of our header plays upstream.

use std::fs;

use crate::header::Header;
use crate::repository;

fn urma() -> String {
    fs::read_to_string(repository("include/urma.h")).unwrap()
}

fn differences(ours: &str, upstream: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let [ours, upstream] = [("ours.h", ours), ("upstream.h", upstream)].map(|(name, source)| {
        let path = folder.path().join(name);
        fs::write(&path, source).unwrap();
        path
    });
    Header::ours(&ours).differences(&upstream)
}

fn after_edit(from: &str, to: &str) -> Vec<String> {
    let ours = urma();
    assert!(ours.contains(from), "include/urma.h no longer has `{from}`");
    differences(&ours, &ours.replacen(from, to, 1))
}

#[track_caller]
fn reports(from: &str, to: &str, expected: &str) {
    let lines = after_edit(from, to);
    assert!(lines.iter().any(|line| line.starts_with(expected)), "no `{expected}` in {lines:#?}");
}

#[track_caller]
fn allows(from: &str, to: &str) {
    assert_eq!(after_edit(from, to), [""; 0]);
}

#[test]
fn sizes_and_alignments() {
    reports("uint32_t tpn;)", "uint32_t tpn, x;)", "struct urma_tp: size is 4, upstream 8");
    reports("__attribute__((packed))", "", "struct urma_ubva: alignment is 1, upstream 8");
    reports("URMA_UTP", "URMA_UTP, WIDE = 1L << 40", "enum urma_tp_type: size is 4, upstream 8");
    reports("URMA_UTP", "URMA_UTP, BAD = -1", "enum urma_tp_type: integer type is unsigned int");
}

#[test]
fn fields() {
    reports("uasid, id;", "id, uasid;", "struct urma_jetty_id.id: bit offset is 160, upstream 128");
    reports("uint32_t len;", "uint16_t len;", "struct urma_sge.len: type is unsigned int");
    reports("uint32_t len;", "int32_t len;", "struct urma_sge.len: type is unsigned int");
    reports("uint32_t len;", "uint32_t length;", "struct urma_sge.len: not declared upstream");
    reports("uint32_t len;", "uint32_t len, x;", "struct urma_sge.x: declared only upstream");
    reports("path[4096]", "path[4095]", "struct urma_device.path: type is [char; 4096]");
    reports("urma_jfce_t *jfce;", "urma_ref_t *jfce;", "struct urma_jfc_cfg.jfce: type");
}

#[test]
fn nested_and_anonymous_members() {
    reports(
        "subnet_prefix, interface_id",
        "interface_id, subnet_prefix",
        "union urma_eid.in6.interface_id: bit offset is 64, upstream 0",
    );
    reports(
        "urma_jfr_t *jfr; urma_jfc_t *jfc;",
        "urma_jfc_t *jfc; urma_jfr_t *jfr;",
        "struct urma_jetty_cfg.<anonymous 1>.shared.jfr: bit offset is 0, upstream 64",
    );
    reports(
        "union { uint64_t imm_data; }",
        "union { int64_t imm_data; }",
        "struct urma_cr.<anonymous 1>.imm_data: type",
    );
    reports(
        "union { urma_rw",
        "struct { urma_rw",
        "struct urma_jfs_wr.<anonymous 1>: type is union",
    );
}

#[test]
fn bit_fields() {
    let flag = "union urma_jfs_wr_flag.bs";
    reports("fence : 1", "x : 1, fence : 1", &format!("{flag}.fence: bit offset is 3, upstream 4"));
    reports("inline_flag : 1", "inline_flag : 2", &format!("{flag}.inline_flag: bit width is 1"));
    reports("uint32_t len;", "uint32_t len : 24;", "struct urma_sge.len: bit width is whole");
}

#[test]
fn constants() {
    reports("URMA_FAIL 4096", "URMA_FAIL (1 << 13)", "URMA_FAIL: value is 4096, upstream 8192");
    reports("#define URMA_FAIL 4096", "", "URMA_FAIL: not declared upstream");
    reports("URMA_CTP, URMA_UTP", "URMA_UTP, URMA_CTP", "URMA_CTP: value is 1, upstream 2");
    reports("INVALID = -1", "INVALID = -2", "URMA_TRANSPORT_INVALID: value is -1, upstream -2");
    reports(", URMA_UTP);", "); CHOICE(other, URMA_UTP = 2);", "URMA_UTP: enum");
}

#[test]
fn functions_and_typedefs() {
    let poll = "int urma_poll_jfc(urma_jfc_t *, int, urma_cr_t *);";
    for changed in [
        "long urma_poll_jfc(urma_jfc_t *, int, urma_cr_t *);",
        "int urma_poll_jfc(urma_jfc_t *, unsigned, urma_cr_t *);",
        "int urma_poll_jfc(urma_jfs_t *, int, urma_cr_t *);",
        "int urma_poll_jfc(const urma_jfc_t *, int, urma_cr_t *);",
        "int urma_poll_jfc(urma_jfc_t *, int);",
        "int urma_poll_jfc(urma_jfc_t *, int, urma_cr_t *, ...);",
    ] {
        reports(poll, changed, "urma_poll_jfc: type");
    }
    reports(poll, "", "urma_poll_jfc: not declared upstream");
    reports(poll, &format!("static inline {poll}"), "urma_poll_jfc: exported is true");
    reports("(int level, char", "(long level, char", "urma_log_cb_t: type");
    reports("typedef int urma_status_t", "typedef long urma_status_t", "urma_status_t: type");
}

#[test]
fn upstream_may_declare_more_and_spell_differently() {
    allows("union { uint64_t imm_data; }", "union { uint32_t key; uint64_t imm_data; }");
    allows("URMA_UTP", "URMA_UTP, URMA_XTP");
    allows("inline_flag : 1", "inline_flag : 1, reserved : 25");
    allows("URMA_FAIL 4096", "URMA_FAIL (0x1u << 12)");
    allows("unsigned long atomic_cnt", "_Atomic unsigned long atomic_cnt");
    allows("typedef struct urma_jetty_grp ", "typedef struct urma_jetty_grp { int id; } ");
}

#[test]
fn new_declarations_are_covered_whatever_their_names() {
    let ours = "#define NAME \"a\"\nenum { ONE = 1 };\ntypedef struct { int x; } T;\nint v;";
    let upstream = "#define NAME \"b\"\nenum { ONE = 2 };\ntypedef struct { float x; } T;\nlong v;";
    let lines = differences(ours, upstream).join("\n");
    for expected in ["NAME: value", "ONE: value", "T.x: type", "v: type"] {
        assert!(lines.contains(expected), "no `{expected}` in {lines}");
    }
}

#[test]
fn the_untagged_types_of_the_hal() {
    let ours = fs::read_to_string(repository("include/ascend.h")).unwrap();
    let upstream = ours
        .replace("uint32_t depth, workMode;", "uint32_t workMode, depth;")
        .replace("QUEUE_ENABLE_LOCAL_QUEUE = 1", "QUEUE_ENABLE_LOCAL_QUEUE = 2")
        .replace("int, int, QueueShareAttr", "int, int, GroupShareAttr");
    let lines = differences(&ours, &upstream).join("\n");
    for expected in ["QueueAttr.depth: bit offset", "LOCAL_QUEUE: value", "halQueueGrant: type"] {
        assert!(lines.contains(expected), "no `{expected}` in {lines}");
    }
}

#[test]
#[should_panic(expected = "unknown type name")]
fn a_header_that_does_not_compile_is_refused() {
    differences("int f(void);", "missing_t f(void);");
}
