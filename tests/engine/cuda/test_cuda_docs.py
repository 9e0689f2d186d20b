"""The code on the manual's GPU page runs."""

import re
from pathlib import Path

import pytest

import sgmc

PAGE = (Path(__file__).parents[3] / "docs/gpu.md").read_text("utf-8")


def run(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
        assert names.pop("trace").settings["backend"] == "cuda"


@pytest.mark.hardware
def test_as_it_stands(hardware):
    run(PAGE)


def test_on_the_emulator_with_few_rows_and_short_runs(emulator, monkeypatch):
    sample, short = sgmc.sample, {"chains": 2, "draws": 3, "warmup": 0, "check": False}

    def briefly(target, sampler=None, **options):
        # Tuning takes thousands of gradients, and other tests run it on the emulator.
        return sample(target, sampler or sgmc.HMC(0.01, 2), **options | short)

    monkeypatch.setattr(sgmc, "sample", briefly)
    run(PAGE.replace("1_000_000", "600"))
