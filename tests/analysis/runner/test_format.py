"""`format-1.h5` was written by version 0.1.0, and must be read for ever. Never make it anew.

It is what `analyse` left after the first 600 traces.
"""

import hashlib
import shutil
from pathlib import Path

import numpy as np

from leakgauge.analysis import chi2, cpa, regress, running, snr, ttest
from leakgauge.analysis.detection.bivariate import Bivariate
from leakgauge.analysis.runner import run
from leakgauge.analysis.runner.tally import PassState
from leakgauge.traces import open_traces


def analyse(n_traces):
    # NumPy does not promise to keep its random streams.
    stream = np.frombuffer(hashlib.shake_128(b"format 1").digest(1_000 * 32), np.uint8)
    rows = stream.reshape(1_000, 32)[:n_traces]
    groups, plaintext = rows[:, 0] & 1, rows[:, 16:]
    samples = (rows[:, 1:5] >> 4).astype(np.int16) + (rows[:, 5:9] >> 4)
    samples[:, 1] += 4 * groups + 4 * (plaintext[:, 0] & 1)
    traces = open_traces(samples, groups=groups, columns={"plaintext": plaintext}, key=bytes(16))
    return [
        ttest(traces, sum=[1, 2], two_sets=True),
        chi2(traces),
        *run(traces, [Bivariate()]),
        snr(traces, "plaintext:0-1", "bit:0"),
        regress(traces, "plaintext:0"),
        cpa(traces, "sbox:0"),
    ]


def test_a_checkpoint_of_format_1_goes_on(tmp_path, monkeypatch, assert_alike):
    expected, added, add = analyse(1_000), [], PassState.add

    def counting(self, batch):
        added.extend([len(batch.samples)] * bool(self.statistics))
        add(self, batch)

    monkeypatch.setattr(PassState, "add", counting)
    with running(checkpoint=shutil.copy(Path(__file__).with_name("format-1.h5"), tmp_path)):
        found = analyse(1_000)
    # The first two have tests that the file lacks, which catch up on its 600 traces.
    assert added == [600, 400] * 2 + [400] * 4
    assert expected[0].leak_order == 1
    for one, other in zip(found, expected, strict=True):
        assert_alike(one.to_json(), other.to_json())
