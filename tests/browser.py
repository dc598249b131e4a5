"""A headless Chromium for the tests of pages. They skip where there is none."""

import os
import shutil
from contextlib import contextmanager

import pytest

FLAGS = "headless disable-gpu no-first-run disable-background-networking disable-component-update"


@contextmanager
def chromium(downloads):
    webdriver = pytest.importorskip("selenium.webdriver")
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if not (program and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*FLAGS.split(), "window-size=1440,900", *["no-sandbox"] * is_root]:
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def press(driver, *keys):
    from selenium.webdriver import ActionChains

    ActionChains(driver, duration=0).send_keys(*keys).perform()


def text_of(driver, name):
    return driver.find_element("id", name).text
