"""Writing and opening the report of a log with 10,080 attempts of 1,500 characters."""

import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.cli.report.test_page import write_large_log
from trl_feedback.cli import main

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    page, seconds = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True), {}
    for steps in (1, 1, 14):  # the first also warms the browser up
        write_large_log(folder, steps)
        output = Path(folder, f"{steps}.html")
        main(["view", folder, "--output", str(output)])
        started = time.perf_counter()
        page.goto(output.as_uri())
        page.wait_for_selector(".reply")
        seconds[steps] = time.perf_counter() - started
        print(f"{output.stat().st_size / 2**20:.1f} MB, open in {seconds[steps]:.2f} s")
    print(f"14 times the attempts take {seconds[14] / seconds[1]:.1f} times as long")
