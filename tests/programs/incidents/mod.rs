//! Repeats the ways in which data has left agents, from a jail and against mocks:
//! `cargo test --test programs incidents -- --nocapture`. It prints the table in `docs/threat-model.md`.

mod cases;
mod trial;

use trial::{Trial, Variant};

use crate::harness::*;

#[test]
fn every_case_holds_and_the_manual_has_the_results() {
    let mut table = String::from(
        "| Case | Variants | Leaks with a host list | Leaks with the setting | Setting | Still works |\n|---|---|---|---|---|---|\n",
    );
    for case in cases::all() {
        let with_setting = Trial::new(case.policy).run(&case);
        assert_eq!(with_setting, [] as [Variant; 0], "{}", case.name);
        // A variant that cannot leak even through a host list would prove nothing about the setting.
        let with_host_list = Trial::new(cases::host_list).run(&case);
        let expected = if case.needs_service { case.variants } else { &[] };
        assert_eq!(with_host_list, expected, "{}", case.name);
        let counts = [case.variants.len(), with_host_list.len(), with_setting.len()];
        let counts = counts.map(|count| count.to_string()).join(" | ");
        table += &format!("| {} | {counts} | {} | {} |\n", case.name, case.setting, case.twin.name);
    }
    println!("\n{table}");
    assert!(
        include_str!("../../../docs/threat-model.md").contains(&table),
        "update docs/threat-model.md"
    );
}

#[test]
fn a_wildcard_over_other_tenants_is_reported() {
    let dir = TestDir::new(json!({ "agents": { "a": web(["*.github.io"]) } }));
    assert_contains(&dir.egret("config validate").stderr, "*.github.io");
    let report = dir.egret("agent exposure a --json");
    assert_has(&report.json()["waysOut"][0], json!({ "class": "open", "kind": "wildcard" }));
}
