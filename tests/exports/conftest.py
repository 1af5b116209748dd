"""The runs that the exports are made from, and the browser that opens their pages."""

import functools
import os
import shutil
import sys

import pytest
from playwright.sync_api import sync_playwright
from support import HOSTILE, ROOT, Saved, build, find_browser, made_up, record

pytest.register_assert_rewrite("page_reading", "perfetto_reading")


@pytest.fixture(scope="session")
def pipeline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    program = build(ROOT / "tests/programs/pipeline.cpp", folder)
    options = ["-f", "isp::*", "-f", "cam::*"]
    return record(folder / "run.jtrace", [program, "truth.json", "240"], options)


@pytest.fixture(scope="session")
def recursion(tmp_path_factory):
    """Chosen functions that call themselves, the allocator, and a name that is not UTF-8."""
    folder = tmp_path_factory.mktemp("recursion")
    program = build(ROOT / "tests/exports/recursion.c", folder)
    options = ["-f", "descend", "-f", "leaf", "-t", "osrt,malloc"]
    return record(folder / "run.jtrace", [program, os.fsdecode(b"bad\xff\xfe")], options)


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """Two ranks with GPU work, the same pids, and hostile names for everything."""
    folder = tmp_path_factory.mktemp("hostile")
    return Saved(*(made_up(folder / f"{rank}.jtrace", rank, names=HOSTILE) for rank in (0, 7)))


@pytest.fixture(params=["pipeline", "recursion", "hostile"])
def saved(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Gives the run of a scene of page_scenes.c, which it records when it is first asked for."""
    folder = tmp_path_factory.mktemp("scenes")
    program = build(ROOT / "tests/exports/page_scenes.c", folder)
    twin = shutil.copy(program, folder / "twin")
    commands = {
        "twins": ["sh", "-c", f"{program} work 150; {twin} work 300; true"],
        "build": ["sh", "-c", f"for n in $(seq 40); do {program} work 1 unit$n.c; done"],
        "gil": [sys.executable, ROOT / "tests/exports/gil_hog.py"],
        "ranges": [sys.executable, ROOT / "tests/exports/overlapping_ranges.py"],
    }
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "target/nvidia/python")}
    options = {"shapes": ["-f", "branch"], "memory": ["-t", "memory"]}
    options |= {scene: ["-f", "render_frame"] for scene in ["frames", "faults", "jobs"]}

    @functools.cache
    def run_of(scene):
        command = commands.get(scene, [program, scene])
        return record(folder / f"{scene}.jtrace", command, options.get(scene, []), env=environment)

    return run_of


@pytest.fixture(scope="session")
def ranks(tmp_path_factory):
    """Two ranks with GPU work and the same pids, on two hosts. The second starts 30 ms after the first."""
    folder = tmp_path_factory.mktemp("ranks")
    names = ["blur", "sharpen"]
    first = made_up(folder / "0.jtrace", rank=0, kernel_ns=600_000, names=names)
    second = made_up(folder / "1.jtrace", rank=1, kernel_ns=600_000, names=names, late_ns=30_000_000)
    return Saved(first, second)


@pytest.fixture(scope="session")
def browser():
    program = find_browser("chromium-headless-shell", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def address_of(tmp_path_factory):
    """Exports each run once with the same options."""
    return functools.cache(
        lambda saved, *options: saved.export(tmp_path_factory.mktemp("page") / "run.html", *options).as_uri()
    )


@pytest.fixture
def open_page(browser, address_of):
    """Fails the test on anything in the console, and on any request but that for the file."""
    trouble = []
    pages = []

    def opened(saved, *options, width=1400, fragment="", **settings):
        address = address_of(saved, *options)

        def check_request(request):
            if request.url != address:
                trouble.append(request.url)

        page = browser.new_page(offline=True, viewport={"width": width, "height": 800}, **settings)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", check_request)
        pages.append(page)
        page.goto(address + fragment)
        if settings.get("java_script_enabled", True):
            page.wait_for_selector("#table th", state="attached")
        return page

    yield opened
    for page in pages:
        page.close()
    assert trouble == []
