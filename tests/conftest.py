import json
import os
import subprocess
import sys

import pytest
from hypothesis import settings
from support import require

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


EXCLUSIVE = ("ladder/", "tuning/", "hardware/", "gpu/", "roofline/test_live", "inference/test_policies")
EXCLUSIVE += ("cli/test_ladder", "cli/test_machine", "cli/test_profile", "cli/test_tune", "lab/test_measuring")
EXCLUSIVE += ("timing/test_stopwatch",)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(EXCLUSIVE):
            item.add_marker(pytest.mark.runs_exclusively)


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """Tests share one cache, so the machine is measured once. None touches the user's cache or the network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RIDGELINE_CACHE", os.environ.get("RIDGELINE_TEST_CACHE") or str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.delenv("COLUMNS", raising=False)
        yield


@pytest.fixture
def cli(tmp_path):
    """Runs the command in a process of its own, in the test's folder."""

    def run(*args, status=0, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "ridgeline", *map(str, args)],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        assert status == 3 or "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    program = require("chromium", "chromium-browser", "google-chrome")
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=offline)


@pytest.fixture(scope="session")
def vega_lite():
    """Vega-Lite ignores a misspelt property, and its schema doesn't."""
    from altair.vegalite.schema import load_schema
    from jsonschema import Draft7Validator

    return Draft7Validator(load_schema())


@pytest.fixture
def open_page(browser, vega_lite):
    """Opens a report, and fails the test if it logs an error, asks for anything but itself or has an invalid chart."""
    problems, pages = [], []

    def open_(path, width=1280, scheme="light"):
        page = browser.new_page(viewport={"width": width, "height": 900}, color_scheme=scheme)
        page.on("pageerror", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url != path.as_uri() and problems.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_function("[...document.querySelectorAll('.chart')].every(c => c.querySelector('svg'))")
        pages.append(page)
        for spec in json.loads(page.text_content("#chart-specs")).values():
            vega_lite.validate(spec)
        return page

    yield open_
    for page in pages:
        page.close()
    assert problems == []
