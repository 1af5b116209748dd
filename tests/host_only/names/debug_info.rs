//! Every usual form of debug information, and every usual place for it.

use super::*;

const SPLIT_OFF: &str = "objcopy --only-keep-debug built built.debug; strip built";
const ADD_LINK: &str = "objcopy --add-gnu-debuglink=built.debug built";

fn each_has_lines(scripts: &[&str]) {
    for script in scripts {
        let (sandbox, _) = spin_after(script);
        assert_has_lines(&sandbox, &[], script);
    }
}

#[test]
fn sections_may_be_compressed_in_each_way() {
    each_has_lines(&[
        "objcopy --compress-debug-sections=zlib built",
        "objcopy --compress-debug-sections=zlib-gnu built",
        "objcopy --compress-debug-sections=zstd built",
    ]);
}

#[test]
fn each_compiler_and_version_of_dwarf_is_read() {
    each_has_lines(&[
        "gcc -O2 -gdwarf-3 spin.c -o built",
        "gcc -O2 -gdwarf-4 -flto spin.c -o built",
        "gcc -O2 -g -gdwarf64 spin.c -o built",
        "clang -w -O2 -gdwarf-5 -fno-optimize-sibling-calls spin.c -o built",
    ]);
}

#[test]
fn a_debug_file_is_found_by_its_link_with_or_without_a_build_id() {
    each_has_lines(&[
        &format!("{SPLIT_OFF}; {ADD_LINK}"),
        &format!(
            "gcc -O2 -g -Wl,--build-id=none spin.c -o built; {SPLIT_OFF}; {ADD_LINK}; mkdir .debug; mv built.debug .debug"
        ),
    ]);
}

#[test]
fn a_debug_file_still_fits_after_patchelf_has_moved_the_headers() {
    each_has_lines(&[&format!("{SPLIT_OFF}; {ADD_LINK}; patchelf --set-rpath /$(seq -s x 900) built")]);
}

#[test]
fn split_dwarf_is_found_loose_or_in_a_package() {
    each_has_lines(&[
        "gcc -O2 -g -gsplit-dwarf spin.c -o built",
        "gcc -O2 -gdwarf-4 -gsplit-dwarf spin.c -o built",
        "gcc -O2 -gdwarf-4 -gsplit-dwarf spin.c -o built; dwp -e built; rm *.dwo",
    ]);
}

#[test]
fn what_dwz_has_moved_to_a_shared_file_is_found_in_both_forms() {
    for form in ["", "--dwarf-5"] {
        let script = format!("gcc -O2 -g -fno-plt spin.c -o twin; dwz {form} -m shared.debug built twin");
        let (sandbox, _) = spin_after(&script);
        assert_has_lines(&sandbox, &[], form);

        sandbox.shell("rm shared.debug").success();
        let reports = sandbox.trace(&[], &["./built"]);
        assert_eq!(hottest(&reports), "spin", "{form}");
        reports.notes_say("shared.debug is missing");
    }
}

#[test]
fn mini_debug_info_names_static_functions() {
    let script = "objcopy --only-keep-debug built mini; strip -g mini; xz mini; strip built
        objcopy --add-section .gnu_debugdata=mini.xz built";
    let (_sandbox, reports) = spin_after(script);
    assert_eq!(hottest(&reports), "spin");
}

#[test]
fn a_debug_file_is_found_inside_the_programs_container() {
    let sandbox = Sandbox::with_program("programs/spin.c");
    if !sandbox.shell("unshare -Urm mount -t tmpfs none /mnt").status.success() {
        return not_tested("containers, since this user may make no namespace");
    }
    sandbox.shell(&format!("cp spin built; {SPLIT_OFF}; {ADD_LINK}; mv built.debug hidden")).success();
    let inside = "mount -t tmpfs none /mnt && cp built /mnt && cp hidden /mnt/built.debug && exec /mnt/built";
    sandbox.trace(&[], &["unshare", "-Urm", "sh", "-c", inside]);
    assert_has_lines(&sandbox, &[], "container");
}

#[test]
fn a_bad_debug_file_costs_only_names_and_gets_one_line() {
    for (damage, reason) in [
        ("gcc -O0 -g spin.c -o built.debug", "is from another build"),
        ("truncate -s 2000 built.debug", "is cut short or damaged"),
        ("echo not a program >built.debug", "is cut short or damaged"),
        (r"printf '\025\0' | dd of=built.debug bs=1 seek=18 conv=notrunc", "is for another processor"),
    ] {
        for id in ["sha1", "none"] {
            let script =
                format!("gcc -O2 -g -Wl,--build-id={id} spin.c -o built; {SPLIT_OFF}; {ADD_LINK}; {damage}");
            let (_, reports) = spin_after(&script);
            assert!(hottest(&reports).starts_with("built+0x"), "{script}: {}", hottest(&reports));
            let notes = notes_on(&reports, "built.debug");
            assert!(notes.len() == 1 && notes[0].contains(reason), "{script}: {notes:?}");
        }
    }
}

#[test]
fn debug_information_is_found_by_build_id() {
    let sandbox = Sandbox::with_program("programs/spin.c");
    let script = r"id=$(readelf -n spin | sed -n 's|.*Build ID: \(..\)|\1/|p'); mkdir -p d/.build-id/${id%/*}
        cp spin d/.build-id/$id.debug; strip spin -o bare; JTRACE_DEBUG_DIR=$PWD/d jtrace --format json ./bare";
    assert_eq!(hottest(&Reports::parse(&sandbox.shell(script).success().stderr)), "burn");
}

#[test]
fn less_debug_information_costs_only_names_and_says_how_to_get_them() {
    for (script, name, advice) in [
        ("strip -g built", "spin", "with -g"),
        ("strip built", "built+0x", "is stripped"),
        (
            "yes | head -c 999 >junk; objcopy --update-section .debug_info=junk built",
            "spin",
            "damaged debug information",
        ),
    ] {
        let (sandbox, reports) = spin_after(script);
        assert!(hottest(&reports).starts_with(name), "{script}: {}", hottest(&reports));
        assert!(sandbox.jtrace(&["stats", "run.jtrace"]).stdout.contains(advice), "{script}");
    }
}

#[test]
fn a_plugin_and_a_program_keep_their_names_after_they_are_deleted() {
    let sandbox = Sandbox::new();
    let reports = sandbox.trace(&[], &[&sandbox.build("programs/spin.c"), "./libplugin.so"]);
    assert_eq!(reports.row("wall_sum", "plugin_spin")["module"], "libplugin.so");
    assert_eq!(reports.row("wall_sum", "main")["module"], "spin");
}

#[test]
fn perf_events_sample_a_static_program() {
    let sandbox = Sandbox::new();
    if samplers(&sandbox).contains(&"perf") {
        let reports = sandbox.trace(&[], &[&sandbox.build_with("programs/spin.c", &[("FLAGS", "-static")])]);
        assert_eq!(hottest(&reports), "burn");
        assert!(number(&reports.rows("findings")[0]["saves_ns"]) > 0.0);
        assert!(number(&reports.info()["whole_stacks_pct"]) >= 99.0);
    }
}

#[test]
fn a_program_built_for_gprof_still_writes_its_profile() {
    let sandbox = Sandbox::new();
    sandbox.trace(&[], &[&sandbox.build_with("programs/spin.c", &[("FLAGS", "-pg")])]);
    assert!(sandbox.path("gmon.out").exists());
}

#[test]
fn a_plugin_in_memory_or_deleted_before_it_is_opened_has_names() {
    let sandbox = Sandbox::with_program("host_only/names/plugins.c");
    for way in ["memfd", "deleted"] {
        assert_eq!(hottest(&sandbox.trace(&[], &["./plugins", way])), "first_work", "{way}");
    }
}
