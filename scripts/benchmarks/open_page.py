"""Prints the seconds that headless Chromium takes to draw an exported page."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

DRAWN = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"

with sync_playwright() as playwright:
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    page = playwright.chromium.launch(executable_path=program).new_page(offline=True)
    page.goto(Path(sys.argv[1]).absolute().as_uri())
    page.wait_for_function("document.querySelector('#table th')")
    print(page.evaluate(DRAWN) / 1000)
