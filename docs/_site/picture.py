"""Renew the README's picture of the top of the demo's report: ``make picture``. Needs Chromium."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from bayesreg._cli.main import main

PICTURE = Path(__file__).parents[1] / "crime.png"
SIZE = {"width": 860, "height": 900}


def photograph(report: Path, chromium: str) -> None:
    """Save the top of a report, with few colours so that the file stays small."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport=SIZE, offline=True)
        page.goto(report.as_uri())
        page.screenshot(path=PICTURE)
    with Image.open(PICTURE) as image:
        small = image.convert("RGB").quantize(
            64, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE
        )
    small.save(PICTURE, optimize=True)


if __name__ == "__main__":
    chromium = os.environ.get("BAYESREG_CHROMIUM") or shutil.which("chromium")
    if not chromium:
        sys.exit("Put chromium on PATH, or name it in BAYESREG_CHROMIUM.")
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "uscrime.html")
        if status := main(["demo", "-o", str(report)]):
            sys.exit(status)
        photograph(report, chromium)
