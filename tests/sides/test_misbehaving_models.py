import json
import signal

import psutil
import pytest

from shared_models.workers import diffing, eventually, has_ended, model

HANG = "open('hanging', 'w').close(); time.sleep(600)"


def write_sides(folder, middle):
    (folder / "ref.py").write_text(model())
    (folder / "port.py").write_text(
        model(imports="import os, subprocess, sys, time", middle=middle)
    )


def test_a_model_that_prints_and_reads_stdin_leaves_the_json_whole(tmp_path):
    write_sides(tmp_path, "print('noise'); os.write(1, b'noise'); assert not sys.stdin.read()")
    with diffing(tmp_path, "--json", "-") as process:
        out, _ = process.communicate("typed by the user")
    assert (process.returncode, json.loads(out)["verdict"]) == (0, "match")
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize(
    ("middle", "options", "words"),
    [
        (
            "print('last words'); os.abort()",
            [],
            ["crashed (Abort", "last words", 'port.py", line 7'],
        ),
        ("sys.exit(0)", [], ["exited while it ran", "sys.exit(0)"]),
        ("os.kill(os.getpid(), 9)", [], ["running out of memory"]),
        pytest.param(HANG, ["--timeout", "8"], ["within 8 s", "--timeout"], marks=pytest.mark.slow),
    ],
    ids=["abort", "exit", "killed", "hang"],
)
def test_a_model_that_dies_is_reported_by_its_side(tmp_path, middle, options, words):
    write_sides(tmp_path, middle)
    with diffing(tmp_path, *options) as process:
        _, errors = process.communicate()
    assert process.returncode == 2
    for word in ("Side B (port.py:model)", *words):
        assert word in errors
    assert "worker.py" not in errors
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_when_a_diff_is_stopped(tmp_path, ending):
    write_sides(tmp_path, f"child = subprocess.Popen(['sleep', '600']); {HANG}")
    with diffing(tmp_path) as process:
        eventually((tmp_path / "hanging").exists)
        started = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(ending)
        _, errors = process.communicate()
    assert len(started) == 3
    eventually(lambda: all(map(has_ended, started)))
    assert not list((tmp_path / "tmp").iterdir())
    assert process.returncode not in (0, 1)
    assert "Traceback" not in errors
