"""Profiles GPT-2's decode step on this machine, and saves the top of its report as the README's picture."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parents[1] / "docs/report.png"

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    report = Path(folder, "report.html")
    profile = ["profile", "openai-community/gpt2", "--mode", "decode", "-o", report]
    subprocess.run([sys.executable, "-m", "ridgeline", *profile], check=True)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1280, "height": 760})
    page.goto(report.as_uri())
    page.wait_for_selector(".chart svg")
    page.screenshot(path=PICTURE)
