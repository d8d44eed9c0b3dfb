"""The benchmarks run, their checks can fail, and a contender that crashes or hangs does not stop the others."""

import json
import os
import pathlib
import shutil
import subprocess
import sys
import time

import pytest
import tombola
import torch

BENCH = pathlib.Path(__file__).parents[2] / "bench"
sys.path.insert(0, str(BENCH))
from suite import checks, model, report, runner, timing, verdicts  # noqa: E402

OURS = model.Build.at("ours", model.build_folder())


def test_every_kind_of_work_gives_right_results(tmp_path):
    patterns = ["^cpu/.*/gpt2/1$", "^cpu/(penalties|logprobs|call)", "^cpu/workspace/.*/1x"]
    patterns += ["^cpu/fill/(uniform|normal|threefry4x64)$"]
    patterns += ["^cpu/(mixed.*|target-logprobs|probs-p|top-2048.*|xtc)/peaked", "^cpu/(off-by-row/p|next-k-top/9)/"]
    options = ["--check", "--peers", "floor|numpy", "--build", OURS.folder, "--json", tmp_path / "results.json"]
    subprocess.run([sys.executable, BENCH / "run.py", *patterns, *options], check=True)
    results = json.loads((tmp_path / "results.json").read_text())
    assert len(results["cases"]) == 26 and not results["absent"]


def test_another_build_runs_in_a_process_of_its_own(tmp_path):
    shutil.copytree(OURS.folder / "python/tombola", tmp_path / "python/tombola")
    other = model.Build.at("other", tmp_path)

    def prepare():
        return model.Work(lambda build: float(os.getpid() if sys.path[0] == str(build.folder / "python") else 0))

    results = runner.Results()
    runner.run([model.Case("cpu/work", prepare)], runner.Options([OURS, other], "", "time", 60), results, print)
    processes = {outcome.figure for outcome in results.outcomes["cpu/work"].values()}
    assert len(processes) == 2 and 0 not in processes


@pytest.mark.parametrize(
    "place, times, met",
    [
        ("gpu", [6, 14.9], [True, False]),
        ("gpu", [1, 15.1], [False, False]),
        ("gpu", [10.4, 10.4], [False, True]),
        ("gpu", [9, 10.6], [True, False]),
        ("cpu", [8, 11.9], [True, True]),
        ("cpu", [8, 12.1], [True, False]),
        ("cpu", [10.6, 10.6], [False, False]),
    ],
)
def test_a_table_is_judged_by_its_mean_and_its_worst_cell(place, times, met):
    common = {"table": "stock", "unit": "us", "has_target": True, "limit": 10}
    cases = [{"name": f"{place}/{i}", "figures": {"new": time, "old": 10}, **common} for i, time in enumerate(times)]
    found = verdicts.verdicts(cases, ["new", "old"])
    assert [(verdict["against"], verdict["met"]) for verdict in found] == list(zip(["target", "old"], met))


def test_a_crash_a_hang_and_a_wrong_result_are_each_reported():
    def wrong(_):
        raise model.WrongResult("on purpose")

    def prepare():
        others = {"crashes": lambda: os._exit(9), "hangs": lambda: time.sleep(60), "right": lambda: 5.0}
        return model.Work(lambda _: 2.0, {"wrong": lambda: model.Entry([print], wrong), **others})

    cases = [model.Case(f"cpu/work/{times}", prepare, [model.ahead_of("right", times)]) for times in (2, 3)]
    results = runner.Results()
    runner.run(cases, runner.Options([OURS], "", "time", 2), results, lambda *_: None)
    first, second = report.summary(cases, results, ["ours"])["cases"]
    assert first["failures"].keys() == {"wrong", "crashes", "hangs"} and second["failures"].keys() == {"wrong"}
    assert first["figures"] == second["figures"] == {"ours": 2, "right": 5}
    assert (first["met"], second["met"]) == (True, False)


def test_two_threads_take_turns_with_one_and_are_judged_by_it(tmp_path, monkeypatch):
    settings, log = {}, tmp_path / "log"
    monkeypatch.setattr(tombola, "set_threads", lambda count: settings.update(threads=count))

    def made_up_turn(*_):
        with log.open("a") as file:
            file.write(str(settings["threads"]))
        return [{1: 12.0, 2: 8.0}[settings["threads"]]]

    def prepare():
        return model.Work(lambda _: model.Entry([print], lambda _: None))

    monkeypatch.setattr(timing, "host_turn", made_up_turn)
    cases = [
        model.Case(f"two-threads/work/{x}", prepare, [model.within(x, contender=model.REFERENCE)]) for x in (0.75, 0.5)
    ]
    results = runner.Results()
    runner.run(cases, runner.Options([OURS], "", "time", 60), results, lambda *_: None)
    first, second = report.summary(cases, results, ["ours"])["cases"]
    assert first["figures"] == second["figures"] == {"ours": 8, "cpu": 12}
    assert (first["met"], second["met"]) == (True, False)
    assert log.read_text() == "21" * timing.THOROUGH.turns * len(cases)


@pytest.mark.parametrize("options", [{"top_k": 60}, {"top_k": 1}, {"top_k": 50, "temperature": 0.05}])
def test_a_sampler_with_other_parameters_fails_the_check(options):
    logits, tokens = torch.linspace(0, -10, 1000).repeat(64, 1), torch.empty(64, dtype=torch.int32)
    check = checks.DrawCheck(logits, checks.Filters(1, top_k=50).distribution, 1)
    check(model.giving(tokens, lambda turn: tombola.sample(logits, tokens, torch.arange(64), turn, top_k=50)))
    with pytest.raises(model.WrongResult):
        check(model.giving(tokens, lambda turn: tombola.sample(logits, tokens, torch.arange(64), turn, **options)))
