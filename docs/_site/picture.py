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
WIDTH, MARGIN = 860, 12


def photograph(report: Path, chromium: str) -> None:
    """Save a report down to its verdicts, with 256 colours so that the file stays small."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": WIDTH, "height": 900}, offline=True)
        page.goto(report.as_uri())
        box = page.locator(".verdicts").first.bounding_box()
        top = {"x": 0, "y": 0, "width": WIDTH, "height": box["y"] + box["height"] + MARGIN}
        page.screenshot(path=PICTURE, full_page=True, clip=top)
    with Image.open(PICTURE) as image:
        small = image.convert("RGB").quantize()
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
