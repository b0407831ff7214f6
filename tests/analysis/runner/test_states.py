"""Every statistic keeps the protocol on which checkpoints and clusters rest."""

import importlib
import inspect
import json
import pickle
import re
import sys
from itertools import pairwise

import numpy as np
import pytest

from leakgauge.analysis import CustomStatistic, TTest, profile
from leakgauge.analysis.attacks.correlation.statistic import Cpa, SecondOrderCpa
from leakgauge.analysis.attacks.targets import KeyParts
from leakgauge.analysis.attacks.templates.learning import FeatureSums, HeldOutInformation
from leakgauge.analysis.attacks.templates.points import Points, Screening
from leakgauge.analysis.attacks.templates.shares import SharedVariable
from leakgauge.analysis.bounds.profile.discriminant import ComponentDiscriminant, Discriminant
from leakgauge.analysis.bounds.profile.noise import CreditedNoise, OutlierSums
from leakgauge.analysis.bounds.profile.nonlinear import JoinedBits, NoiseSizes
from leakgauge.analysis.bounds.profile.regressors import Regressors, converter_of
from leakgauge.analysis.certification.choice import SampleChooser
from leakgauge.analysis.certification.cross_validation import Certification
from leakgauge.analysis.certification.perceived import HeldOutScoring
from leakgauge.analysis.certification.profiling import ModelFitting, RandomFolds
from leakgauge.analysis.custom_statistic import CheckedStatistic
from leakgauge.analysis.detection.bivariate import Bivariate
from leakgauge.analysis.detection.chi2 import ChiSquared
from leakgauge.analysis.detection.splits import Splits, SplitTests
from leakgauge.analysis.detection.ttest.family import FurtherTests
from leakgauge.analysis.detection.ttest.pilot import fences_of
from leakgauge.analysis.detection.ttest.rules import TESTS
from leakgauge.analysis.detection.tuples import SampleStandards, TupleScreen, TupleTest
from leakgauge.analysis.health import HealthChecks
from leakgauge.analysis.health.overview import MeanAndSpread
from leakgauge.analysis.metrics.regression import Regression
from leakgauge.analysis.metrics.snr import Snr
from leakgauge.analysis.registry import ANALYSES
from leakgauge.analysis.results import TraceSummary
from leakgauge.analysis.runner import run
from leakgauge.analysis.runner.blanks import BlankRunFinder
from leakgauge.analysis.runner.checkpoint_file import CheckpointFile
from leakgauge.analysis.runner.cluster import PassJob
from leakgauge.analysis.runner.tally import PassState, RangeStates
from leakgauge.analysis.statistic import Statistic
from leakgauge.analysis.variables import Variable
from leakgauge.traces import open_traces

BIT, DEAL = Variable("plaintext", 0, "bit:0"), RandomFolds(2, sets_aside=True)
SBOX = KeyParts(Variable("sbox", 0, "weight"))
BYTES = Regressors(Variable("plaintext", 0, "value", 2))
N_TRACES = 1_500
STANDARD = SampleStandards(np.full(12, 100.0), np.full(12, 10.0))


def fitted(traces):
    return run(traces, [Discriminant(BYTES)])[0].whole


def samples_of(traces):
    return traces.read(slice(None)).samples


SHARED = SharedVariable(Variable("sbox", 0, "value"), (Variable("plaintext", 1, "value"),))
POINTS = [Points(np.array([0, 3]), np.full(2, 100.0), np.full(2, 10.0), 2)] * 2


def held_out(traces):
    sums = FeatureSums(SHARED, POINTS, SBOX)
    (learnt,) = run(traces, [sums])
    templates = profile(traces, "sbox:0", "plaintext:1").templates
    return HeldOutInformation(SHARED, templates, learnt)


class Sums(CustomStatistic):
    def summarize(self, batch):
        return {"count": len(batch.samples), "sums": batch.samples.sum(axis=0)}


MAKERS = {
    "custom": lambda _: CheckedStatistic(Sums()),
    "screening": lambda _: Screening(SHARED, 1),
    "screening of powers": lambda _: Screening(SHARED, 2),
    "feature sums": lambda _: FeatureSums(SHARED, POINTS, SBOX),
    "held-out information": held_out,
    "ttest": lambda _: TTest(),
    "ttest of sums": lambda _: TTest(sum=[1, 4], exclude="2:5", two_sets=True),
    "family": lambda _: FurtherTests(TESTS, 4, halved=True, excluded=(range(2, 5),)),
    "family in turn": lambda _: FurtherTests(TESTS, 2),
    "tuple screen": lambda _: TupleScreen(STANDARD, 3, np.zeros(12, bool)),
    "tuple test": lambda _: TupleTest(STANDARD, np.array([[0, 1, -1], [2, 3, 8]])),
    "unfilled": lambda _: BlankRunFinder(),
    "splits": lambda _: SplitTests([Splits(Variable("plaintext", 0, "value"), "bit")], 2, ()),
    "health": lambda _: HealthChecks(),
    "chi2": lambda _: ChiSquared(),
    "bivariate": lambda _: Bivariate(),
    "overview": lambda _: MeanAndSpread(grouped=True),
    "snr": lambda _: Snr(BIT, 1e-5),
    "snr of a run": lambda _: Snr(Variable("plaintext", 0, "weight", 3), 1e-5),
    "regression": lambda _: Regression(Variable("plaintext", 0, "value"), 1e-5),
    "discriminant": lambda _: Discriminant(BYTES),
    "components": lambda _: ComponentDiscriminant(BYTES, [np.eye(5, 2), np.eye(7, 3)]),
    "sizes": lambda traces: NoiseSizes(BYTES, fitted(traces)),
    "joined": lambda traces: JoinedBits(BYTES, fitted(traces), 0),
    "credited": lambda traces: CreditedNoise(
        BYTES, traces, fitted(traces), 0, converter_of(samples_of(traces))
    ),
    "outliers": lambda traces: OutlierSums(BYTES, fences_of(samples_of(traces))),
    "cpa": lambda _: Cpa(SBOX),
    "second-order cpa": lambda _: SecondOrderCpa(SBOX),
    "certification": lambda traces: Certification(BIT, traces, "pearson", 2, 1e-5),
    "chooser": lambda _: SampleChooser(BIT, 2),
    "one sample: profiling": lambda _: ModelFitting(BIT, "histogram", None, DEAL),
    "one sample: scoring": lambda traces: HeldOutScoring(
        BIT, run(traces, [ModelFitting(BIT, "gaussian", None, DEAL)])[0], DEAL
    ),
}


def made(name):
    rng = np.random.default_rng(5)
    groups = rng.integers(0, 2, N_TRACES, np.uint8)
    plaintext = rng.integers(0, 256, (N_TRACES, 16), np.uint8)
    samples = rng.normal(100, 10, (N_TRACES, 12)) + 9 * (plaintext[:, :1] & 1)
    samples[:, 8] += 5 * groups
    samples[1_234, 1:] += 900  # The health checks must name it under any split.
    if name == "family in turn":
        groups.sort()
        samples += np.linspace(0, 90, N_TRACES)[:, None]
    if name == "unfilled":
        samples[480:720] = 0
    samples = samples[:, : 1 if name.startswith("one sample") else None].astype(np.int16)
    traces = open_traces(samples, groups=groups, columns={"plaintext": plaintext}, key=bytes(16))
    statistic = MAKERS[name](traces)
    statistic.check(traces)
    statistic.prepare(traces)
    return traces, statistic


def new_tally(statistic):
    return PassState([statistic], [list(statistic.milestones(N_TRACES))], fingerprinted=False)


def assert_as_in_one_go(tally, traces, statistic):
    whole = new_tally(statistic)
    whole.read(traces, N_TRACES, lambda: None)
    (found,), (expected,) = tally.measure(), whole.measure()
    assert found.keys() == expected.keys()
    if isinstance(statistic, HealthChecks):
        found, expected = (
            statistic.conclude(each, TraceSummary.of(traces)) for each in (found, expected)
        )
        assert found == expected
        assert re.search("1,?234", str(found.warnings))
        return
    if isinstance(statistic, BlankRunFinder):
        assert found["runs"] == expected["runs"]
        assert [run[:2] for run in found["runs"][0]] == [(480, 719)]
        return
    if isinstance(statistic, FurtherTests):
        found, expected = (
            {
                (at, name): values
                for at, scores in enumerate(each["scores"])
                for name in ("z", "halves", "drift")
                if (values := getattr(scores, name)) is not None
            }
            for each in (found, expected)
        )
        assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-3, atol=1e-4, err_msg=str(name))


def test_no_statistic_is_left_out_of_these_tests(root):
    for path in (root / "analysis").rglob("*.py"):
        if re.search(r"^class \w+\(", path.read_text(encoding="utf-8"), re.MULTILINE):
            parts = path.relative_to(root).with_suffix("").parts
            importlib.import_module(".".join(("leakgauge", *parts)).removesuffix(".__init__"))

    def below(kind):
        return {each for child in kind.__subclasses__() for each in (child, *below(child))}

    # The example of CONTRIBUTING.md outlives its module, if its test came first.
    modules = {name for name in sys.modules if name.startswith("leakgauge.")}
    modules.discard("leakgauge.evaluation.viewer.measuring")  # The viewer stores no state.
    ours = (each for each in below(Statistic) if each.__module__ in modules)
    # An analysis's own statistic is checked in test_every_analysis.py as well.
    declared = {f"leakgauge.analysis.{module}" for module, _ in ANALYSES.values()}
    # This one needs an emulator. Its checkpoints and clusters are tested with the gate.
    declared.add("leakgauge.evaluation.emulation.single_steps")
    concrete = {each for each in ours if not inspect.isabstract(each)}
    left_out = concrete - {type(made(name)[1]) for name in MAKERS}
    assert [each for each in left_out if each.__module__ not in declared] == []
    assert len({each.stored_name for each in concrete}) == len(concrete)


@pytest.mark.parametrize("name", MAKERS)
def test_it_goes_on_from_its_state_in_a_file(name, tmp_path):
    traces, statistic = made(name)
    first, second = new_tally(statistic), new_tally(statistic)
    first.read(traces, 500, lambda: None)
    (state,) = first.part().states
    CheckpointFile(tmp_path / "pass.h5").write("one", statistic.settings, state)
    file = CheckpointFile(tmp_path / "pass.h5")
    assert file.notes("one") == json.loads(json.dumps(made(name)[1].fresh().settings))
    second.restore(RangeStates(500, [file.state("one")], []))
    (again,) = second.part().states
    assert again.keys() == state.keys()
    for key, values in state.items():
        np.testing.assert_array_equal(again[key], values, strict=True, err_msg=key)
    second.read(traces, N_TRACES, lambda: None)
    assert_as_in_one_go(second, traces, statistic)


@pytest.mark.parametrize("name", MAKERS)
def test_pickled_parts_merge_in_order(name):
    traces, statistic = made(name)
    job = pickle.loads(pickle.dumps(PassJob(traces, [statistic.fresh()], fingerprinted=False)))
    tally = new_tally(statistic)
    for span in pairwise(sorted({0, 1, 700, 701, N_TRACES, *tally.milestones[0]})):
        tally.merge(pickle.loads(pickle.dumps(job.part(slice(*span)))))
    assert_as_in_one_go(tally, traces, statistic)
