"""The steps of action.yml, run as GitHub's runner runs them."""

import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
TFLC = Path(os.environ.get("TFLC", ROOT / "target/debug/tflc")).resolve()
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


def run_action(folder, tools, **inputs):
    """Returns the status of the last step that ran, and the job's summary."""
    assert inputs.keys() <= ACTION["inputs"].keys()
    summary, added_paths = folder / "step-summary", folder / "github-path"
    summary.write_text("An earlier line\n")
    added_paths.write_text("")
    runner = {
        "GITHUB_ACTION_PATH": str(ROOT),
        "GITHUB_STEP_SUMMARY": str(summary),
        "GITHUB_PATH": str(added_paths),
        "RUNNER_TEMP": str(folder),
        "RUNNER_OS": "Linux",
        "RUNNER_ARCH": "X64",
    }
    for step in ACTION["runs"]["steps"]:
        path = os.pathsep.join([*added_paths.read_text().splitlines(), str(tools), os.defpath])
        # An expression that is no input, such as the token, is left empty.
        values = {key: inputs.get(text.strip("${ }").removeprefix("inputs."), "") for key, text in step["env"].items()}
        environment = {**runner, **values, "PATH": path}
        status = subprocess.run(["bash", "-ec", step["run"]], cwd=folder, env=environment, check=False).returncode
        if status:
            break
    return status, summary.read_text()


@pytest.fixture
def example(tmp_path):
    shutil.copytree(ROOT / "testdata/example", tmp_path / "the example")
    subprocess.run([TFLC, "convert", "the example/model.pb", "-o", "digits.tflite"], cwd=tmp_path, check=True)
    return tmp_path


def test_a_model_that_passes(example):
    arguments = "--expected 'the example/expected.npz'\n--data 'the example/samples.npz' --max-samples 10"
    status, summary = run_action(example, TFLC.parent, model="digits.tflite", arguments=arguments, junit="$HOME.xml")
    assert status == 0
    assert summary.startswith("An earlier line\n### tflc check")
    assert "| ` digits.tflite ` | passed |" in summary
    assert (example / "$HOME.xml").exists()


def test_a_failure_reaches_the_summary_and_fails_the_step(example):
    (example / "budgets.toml").write_text("[[model]]\nfile = 'digits.tflite'\nmax-size = 100")
    status, summary = run_action(example, TFLC.parent, budgets="budgets.toml")
    assert status == 1
    assert "**FAILED**: max-size" in summary

    status, summary = run_action(example, TFLC.parent, model="digits.tflite", arguments="--no-such-flag")
    assert status == 2
    assert "No model was checked" in summary


def test_a_release_is_downloaded_and_used(example):
    tools, archive = example / "tools", "tflc-x86_64-unknown-linux-gnu.tar.gz"
    tools.mkdir()
    (example / "wrapper").write_text(f'#!/bin/sh\nexec "{TFLC}" "$@"\n')
    (tools / "gh").write_text(f'#!/bin/sh\necho "$@" >"{tools}/asked"\ncp "{tools}/{archive}" .\n')
    for script in (example / "wrapper", tools / "gh"):
        script.chmod(0o755)
    with tarfile.open(tools / archive, "w:gz") as release:
        release.add(example / "wrapper", "tflc")

    assert run_action(example, tools, model="digits.tflite", version="v0.1.0")[0] == 0
    assert f"--pattern {archive} --clobber -- v0.1.0" in (tools / "asked").read_text()
