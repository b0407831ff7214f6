"""What a newcomer types first is refused with the flag or the form that was meant."""

import numpy as np
import pytest

from leakgauge.acquisition import capture
from leakgauge.analysis import TTest, cpa, snr
from leakgauge.analysis.alignment import Static
from leakgauge.errors import InputError
from leakgauge.evaluation import emulate
from leakgauge.traces import open_traces

SAMPLES = np.arange(32).reshape(8, 4)


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("ttest fixed.npy labels.npy", "labels goes after --groups"),
        ("ttest fixed.npy random.npy", "--against"),
        ("evaluate fixed.npy", "leakgauge ttest"),
    ],
)
def test_a_file_in_the_wrong_place(command, remedy, leakgauge, tmp_path):
    np.save(tmp_path / "fixed.npy", np.zeros((8, 5)))
    np.save(tmp_path / "random.npy", np.ones((8, 5)))
    np.save(tmp_path / "labels.npy", np.arange(8) % 2)
    leakgauge(*command.split()).refused(remedy)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: TTest(orders=2), r"like \[1, 2\]"),
        (lambda: emulate("example-fixed", orders=2), r"like \[1, 2\]"),
        (lambda: emulate("example-fixed", masks="no"), "on or off"),
        (lambda: Static(window=(50, 150)), r"slice\(start, stop\)"),
        (lambda: capture("demo", "folder"), "load_config"),
        (lambda: cpa(SAMPLES, SAMPLES), "columns={'plaintext'"),
        (lambda: snr(SAMPLES, SAMPLES), "NAME:B"),
        (lambda: open_traces(SAMPLES, key=SAMPLES), "the column 'key'"),
        (lambda: open_traces(SAMPLES, skip=[1.5]), "like 17,300:320"),
        (lambda: open_traces(SAMPLES, channel=2), "`channel` says how to read a file"),
        (lambda: open_traces(open_traces(SAMPLES), transpose=True), "open already"),
    ],
)
def test_an_argument_in_the_wrong_form(call, remedy):
    with pytest.raises(InputError, match=remedy):
        call()
