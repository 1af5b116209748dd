//! Code that says little or nothing about itself.

use super::*;

#[test]
fn labels_with_no_type_name_their_routines() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("host_only/names/routines.c")]);
    assert_equal_shares(&reports, &["add_rows", "add_columns"]);
    assert!(hottest_stack(&sandbox, &[]).starts_with("main;filter_image;add_"));
}

#[test]
fn stripped_assembly_is_split_at_its_routines_and_reached_through_the_exported_function() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("host_only/names/routines.c");
    let starts = sandbox.shell(r"nm libroutines.so | sed -n 's/^0*\(.*\) t add_.*/\1/p'").stdout;
    sandbox.shell("strip libroutines.so -o bare; mv -f bare libroutines.so").success();
    let names = Vec::from_iter(starts.lines().map(|start| format!("libroutines.so+0x{start}")));
    let reports = sandbox.trace(&[], &[&program]);
    assert_equal_shares(&reports, &[&names[0], &names[1]]);
    let finding = reports.row_where("findings", "function", &names[0]);
    assert!(finding["text"].as_str().unwrap().contains("reached through filter_image"), "{finding}");
}

#[test]
fn a_program_whose_unwind_tables_were_removed_keeps_its_callers() {
    let (sandbox, reports) = spin_after("objcopy -R .eh_frame -R .eh_frame_hdr built");
    assert_has_lines(&sandbox, &[], "no tables");
    assert!(number(&reports.info()["whole_stacks_pct"]) >= 95.0, "{}", reports.info());
}
