"""The manual's commands work as they are printed, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TFLC = Path(os.environ.get("TFLC", ROOT / "target/release/tflc")).resolve()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(page):
    """Each command for tflc or Vela, or `cd`, with the output that the page shows after its block."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    for (language, code), (next_language, shown) in zip(blocks, [*blocks[1:], ("", "")], strict=False):
        lines = code.replace("\\\n", "").replace("cargo run --release --", "tflc").splitlines()
        for line in lines if language == "sh" else []:
            if line.startswith(("tflc ", "vela ", "cd ")):
                yield line, shown if next_language == "text" else ""


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_commands_work(page, tmp_path):
    # Some pages start from the root of a checkout, and some from the example's folder.
    shutil.copytree(ROOT / "testdata", tmp_path / "testdata")
    shutil.copytree(ROOT / "testdata/example", tmp_path, dirs_exist_ok=True)
    folder, environment = tmp_path, {**os.environ, "TFLC": str(TFLC)}
    for line, shown in commands(page):
        if line.startswith("cd "):
            folder /= line.removeprefix("cd ")
            continue
        script = re.sub("^tflc", '"$TFLC"', line)
        done = subprocess.run(
            script, shell=True, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        fails = line.startswith(("tflc check", "tflc diff")) and re.search("FAILED|they differ", shown)
        assert done.returncode == (1 if fails else 0), f"{line}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
