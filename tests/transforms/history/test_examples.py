"""The page on history, and examples/events: from daily files to a fraud model and a next-item model."""

import re
from importlib.util import find_spec

from benchmarks import event_logs
from tests.support.docs import follow
from tests.support.machine import missing


def test_the_page_on_history_does_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    event_logs.write(tmp_path, 9, 1000)
    (tmp_path / "events").rename("uploads")
    assert follow("reference/history.md")["features"]["seen"][0, -1] > 0


def test_history_makes_both_models_learn(tmp_path, capsys):
    if find_spec("torch") is None:
        missing("torch")
    from examples.events import run

    run.main(tmp_path, 4000)
    printed = capsys.readouterr().out
    without, with_history = map(float, re.findall(r"AUC (\S+)", printed))
    assert with_history > max(0.85, without + 0.2), printed
    assert float(re.search(r"best ten for (\S+)", printed)[1]) > 0.3, printed  # chance is 0.025
    assert re.search(r"The history of [\d,]+ published rows changed", printed)
