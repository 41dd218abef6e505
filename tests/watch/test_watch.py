import json
import os
import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from safetensors.numpy import save_file

from shared_models.workers import diffing, eventually, model


@contextmanager
def watching(folder, port, *options, reference=None):
    """Gives a function that writes files and returns what the next round prints, and its verdict."""
    (folder / "ref.py").write_text(reference or model())
    (folder / "port.py").write_text(port)
    with diffing(folder, "--watch", "--json", "report.json", *options) as process:
        watchdog = threading.Timer(90, process.kill)
        watchdog.start()

        def after(**files):
            for name, text in files.items():
                (folder / f"{name}.py").write_text(text)
            printed = ""
            while "Watching for changes" not in printed:
                printed += (line := process.stdout.readline())
                assert line, printed + process.stderr.read()
            return printed, json.loads((folder / "report.json").read_text())["verdict"]

        try:
            yield after
        finally:
            watchdog.cancel()
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
        assert not list((folder / "tmp").iterdir())


def test_it_says_what_each_save_fixed_or_broke_and_leaves_the_other_side_loaded(tmp_path):
    counting = model(imports="with open('loads', 'a') as log: log.write('.')")
    with watching(tmp_path, model(first="5"), reference=counting) as after:
        assert after()[1] == "diverged"
        printed, verdict = after(port=model(second="5"))
        assert "Fixed: first" in printed
        assert "Newly broken: second" in printed
        stored = len(list((tmp_path / "tmp").rglob("*")))
        for _ in range(3):
            printed, verdict = after(port=model(second="6"))
        assert "Still broken: second" in printed
        assert len(list((tmp_path / "tmp").rglob("*"))) == stored
        printed, verdict = after(port=model())
        assert ("Fixed: second" in printed, verdict) == (True, "match")
    assert (tmp_path / "loads").read_text() == "."


def test_it_survives_errors_and_keeps_no_old_verdict_meanwhile(tmp_path):
    with watching(tmp_path, model()) as after:
        assert after()[1] == "match"
        printed, verdict = after(port="def model(:")
        assert ("SyntaxError" in printed, verdict) == (True, "inconclusive")
        printed, verdict = after(port=model(imports="import helper", middle="helper.step()"))
        assert ("No module named 'helper'" in printed, verdict) == (True, "inconclusive")
        printed, verdict = after(helper="from os import abort as step")
        assert ("crashed" in printed, verdict) == (True, "inconclusive")
        assert after(helper="step = list")[1] == "match"


def test_it_sees_modules_and_data_however_they_change(tmp_path):
    helper, factors = tmp_path / "helper.py", tmp_path / "factors.safetensors"
    helper.write_text("FIRST = 2")
    save_file({"second": np.float32([3])}, factors)
    imports = "import helper, safetensors.numpy as s; held = s.load_file('factors.safetensors')"
    with watching(tmp_path, model("helper.FIRST", "held['second']", imports)) as after:
        assert after()[1] == "match"
        twin, old = tmp_path / "twin", helper.stat()  # cached bytecode would take it for the same
        twin.write_text("FIRST = 7")
        os.utime(twin, ns=(old.st_atime_ns, old.st_mtime_ns))
        twin.replace(helper)
        assert "Newly broken: first" in after()[0]
        save_file({"second": np.float32([4])}, factors)
        assert "Newly broken: second" in after()[0]


def test_it_reads_the_tolerances_again(tmp_path):
    (tmp_path / "limits.json").write_text("{}")
    with watching(tmp_path, model(second="3.001"), "--tolerances", "limits.json") as after:
        assert after()[1] == "diverged"
        (tmp_path / "limits.json").write_text('{"second": {"atol": 0.1, "rtol": 0.1}}')
        assert after()[1] == "match"


@pytest.mark.parametrize("hangs", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_file_that_changes_during_a_run_gets_no_result(tmp_path, hangs):
    waits = (
        f"while {hangs} or not os.path.exists('go'): open('running', 'w').close(); time.sleep(0.02)"
    )
    with watching(tmp_path, model(imports="import os, time", middle=waits)) as after:
        eventually((tmp_path / "running").exists)
        (tmp_path / "port.py").write_text(model(first="5"))
        (tmp_path / "go").touch()
        printed, verdict = after()
        assert ("changed during the run" in printed, verdict) == (True, "diverged")


def test_a_file_that_the_port_writes_itself_does_not_keep_it_running(tmp_path):
    (tmp_path / "cache.npy").touch()
    with watching(
        tmp_path, model(imports="np.save('cache.npy', 1); np.load('cache.npy')")
    ) as after:
        assert after()[1] == "match"
        assert after(port=model(first="5"))[1] == "diverged"


@pytest.mark.slow
def test_copied_weights_follow_each_version_of_the_port(tmp_path):
    def net(activation):
        return f"from torch.nn import *\nmodel = Sequential(Linear(8, 3), {activation}()).eval()"

    with watching(tmp_path, net("ReLU"), "--copy-weights", reference=net("Tanh")) as after:
        assert after()[1] == "diverged"
        assert after(port=net("Tanh"))[1] == "match"
        assert after(ref=net("Tanh"))[1] == "match"  # with other random weights
