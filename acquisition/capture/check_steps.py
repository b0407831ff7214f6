"""The steps of a bench check: each step of a capture by itself, and then a leak."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from ...errors import BenchError, InputError, Notice, notices
from ..cipher import load_cipher
from ..config import TVLA_KEY, TVLA_PLAINTEXT, CaptureConfig
from ..drivers.config import ScopeConfig, TargetConfig
from ..instruments import Ability, LinkError, Segments, wait_for_last_trigger
from .acquirer import FIRST_ATTEMPTS, Acquirer, RetryCounts
from .batches import BatchTaker
from .connection import SampleLayout, connection_to
from .handover import StopSignal
from .inputs import CampaignPlan, InputStream
from .positive_control import control_plan, run_control
from .trial import (
    RangeWatch,
    Trial,
    adjusted_settings,
    bytes_per_trace,
    is_only_noise,
    lost_resolution,
    take_trial,
)
from .wrong_outputs import explain_wrong_outputs

# Each is a method of BenchChecker, and relies on those before.
STEPS = (
    "connect",
    "settings",
    "ciphertext",
    "arm",
    "trigger",
    "batches",
    "clipping",
    "signal",
    "leak",
)
TEST_INPUTS = 8
IDLE_SECONDS = 0.25
# For a serial reply or a trigger, unless the config gives a timeout: someone is watching.
PATIENCE_SECONDS = 3.0
PROBE_HINT = "the probe, its amplifier, scope.channel, and that the window covers the cipher"
SHARES_HINT = " If the target has masks, give their number in target.shares."


@dataclass(frozen=True)
class CheckStep:
    """A step of a bench check, with its `name` and a `status` of "ok", "failed" or "skipped".

    If it failed, `cause` is a code for programs, and `message` says what to try.
    """

    name: str
    status: Literal["ok", "failed", "skipped"]
    message: str = ""
    cause: str | None = None

    def __str__(self) -> str:
        status = self.status.upper() if self.status == "failed" else self.status
        return f"{self.name:<12}{status:<8}{self.message}".rstrip()


class CheckStepError(Exception):
    """The bench failed a step, for a cause that has a code."""

    def __init__(self, cause: str, message: str) -> None:
        self.cause, self.message = cause, message


@contextmanager
def _blaming(cause: str) -> Iterator[None]:
    try:
        yield
    except BenchError as error:
        raise CheckStepError(cause, str(error)) from error


class BenchChecker:
    """Each step returns what it found, or raises."""

    _plan: CampaignPlan
    _n_segments: int  # The fewest that the scope takes.
    _acquirer: Acquirer  # The trial's.

    def __init__(self, config: CaptureConfig, stack: ExitStack, *, profiling: bool) -> None:
        target, self._profiling = config.target, profiling
        if target.driver in ("simpleserial", "chipwhisperer") and not _gives_timeout(target):
            target = target.model_copy(update={"timeout": PATIENCE_SECONDS})
        campaign = config.campaign.model_copy(update={"seed": 0, "warm_up": 0})
        self._config = config.model_copy(update={"target": target, "campaign": campaign})
        self._cipher, self._halt = load_cipher(campaign.cipher), StopSignal(None)
        self._connection = stack.enter_context(connection_to(self._config))
        self._refusal: BenchError | InputError | None = None
        self.warnings: list[Notice] = []
        self.trial: Trial | None = None
        self.modelled = config.virtual is not None

    def run(self, name: str) -> CheckStep:
        if name == "leak" and not self._can_be_unmasked:
            self.warnings.append(notices.leak_unchecked())
            return CheckStep(name, "skipped", "The target cannot turn its masks off.")
        try:
            with _blaming("no_answer"):
                return CheckStep(name, "ok", getattr(self, name)())
        except CheckStepError as error:
            return CheckStep(name, "failed", error.message, error.cause)
        except InputError as error:
            return CheckStep(name, "failed", str(error), "config")

    def connect(self) -> str:
        connection = self._connection
        try:
            connection.open()
        except (BenchError, InputError) as error:
            if isinstance(error, LinkError) or not connection.has_answered:
                raise
            self._refusal = error  # Opening also sets the scope up, which is the next step.
        self.modelled |= connection.described.modelled
        return f"Reached {connection.scope.name} and {connection.target.name}."

    def settings(self) -> str:
        if self._refusal:
            with _blaming("refused_setting"):
                raise self._refusal
        applied = self._connection.applied
        self.warnings += adjusted_settings(self._config.scope, applied)
        return f"Set up {applied['identity']}."

    def ciphertext(self) -> str:
        target = self._connection.target
        with _blaming("wrong_program"):
            asked = CampaignPlan.of(self._config, self._cipher, target, profiling=False)
            if self._profiling:
                CampaignPlan.of(self._config, self._cipher, target, profiling=True)
        key = _public(TVLA_KEY, asked.inputs.key)
        inputs = replace(
            asked.inputs,
            key=key.tobytes(),
            fixed=_public(TVLA_PLAINTEXT, asked.inputs.fixed).tobytes(),
            kind=asked.inputs.kind if asked.inputs.key_each else "random",
            stream=InputStream.TRIAL,
        )
        self._plan = replace(asked, inputs=inputs)
        plaintexts, outputs = inputs.columns(0, TEST_INPUTS)["plaintext"], self._encrypt(key)
        if (cipher := asked.checked_by) is None:
            self.warnings.append(notices.output_unchecked())
            return f"{TEST_INPUTS} inputs were answered. The outputs are not checked."
        right = f"{TEST_INPUTS} outputs are right for {cipher.title}"
        if np.array_equal(outputs, cipher.encrypt(plaintexts, key)):
            return f"{right}, under a test key."
        own_key = np.frombuffer(asked.inputs.key, np.uint8)
        if not inputs.key_each and np.array_equal(outputs, cipher.encrypt(plaintexts, own_key)):
            unchecked = asked.campaign.model_copy(update={"check_output": False})
            self._plan = replace(self._plan, campaign=unchecked)
            return f"{right}. The target keeps a key of its own, which is campaign.key."
        cause, why = explain_wrong_outputs(cipher, plaintexts, key, outputs, self._encrypt)
        raise CheckStepError(cause, f"{target.name} {why}")

    def arm(self) -> str:
        scope = self._connection.scope
        with _blaming("not_armed"):
            self._n_segments = self._connection.set_segments(1)
            scope.arm()
        time.sleep(IDLE_SECONDS)
        if scope.has_finished():
            raise CheckStepError(
                "stray_trigger",
                f"{scope.name} triggered on {self._trigger_input} while the target was idle. "
                "Check that scope.trigger_source is where the trigger pin is wired, that the pin "
                "is driven and grounded, and that any scope.trigger_level is clear of the noise.",
            )
        return "The scope waits while the target is idle."

    def trigger(self) -> str:
        scope, config = self._connection.scope, self._config.scope
        columns = self._plan.inputs.columns(0, self._n_segments)
        BatchTaker(self._plan, self._halt).encrypt_unseen(self._connection.target, columns)
        seconds = config.timeout if _gives_timeout(config) else PATIENCE_SECONDS
        try:
            if not config.names_a_class:  # A user's scope may only tell by being read.
                wait_for_last_trigger(scope, seconds)
        except LinkError:
            raise
        except BenchError as error:
            raise CheckStepError(
                "missed_trigger",
                f"{scope.name} saw no trigger on {self._trigger_input} within {seconds:g} s of an "
                "encryption. Check the wire and its ground, scope.trigger_source, that any "
                "scope.trigger_level is about half of the pin's voltage, and that the target's "
                "program raises the pin.",
            ) from error
        with _blaming("waveform" if scope.has_finished() else "missed_trigger"):
            n_samples = scope.read().samples.shape[1]
        return f"One encryption gave a trace of {n_samples:,} samples."

    def batches(self) -> str:
        connection, plan = self._connection, self._plan
        with self._acquiring(plan) as acquirer:
            single, taken = take_trial(acquirer)
        self._acquirer = acquirer
        samples, first = np.concatenate([part.samples for part in taken]), taken[0]
        watch = RangeWatch(self._config.scope.driver)
        watch.update(samples, first.limits)
        needed = bytes_per_trace(plan, connection.target.hello, SampleLayout.of(first))
        sizes = needed * plan.campaign.traces, shutil.disk_usage(Path.cwd()).free
        self.trial = Trial(samples, first.scale, first.limits, *sizes, tuple(watch.notices()))
        self.warnings += [*lost_resolution(single, first), *acquirer.notices()]
        if acquirer.failures:
            self.warnings.append(notices.trial_retries(acquirer.failures))
        largest = max(len(part.samples) for part in taken)
        return f"Took {len(samples)} traces, up to {largest} at a time."

    def clipping(self) -> str:
        assert self.trial is not None
        self._refuse(notices.clipped.code)
        low, high = map(float, self.trial.limits)
        span = float(self.trial.samples.max()) - float(self.trial.samples.min())
        return f"No trace reaches the edge; they span {span / (high - low):.0%} of the range."

    def signal(self) -> str:
        assert self.trial is not None
        samples = self.trial.samples
        self._refuse(notices.flat_traces.code)
        self.warnings += self.trial.warnings
        if (samples == samples[0]).all():
            raise CheckStepError(
                "equal_traces",
                f"{len(samples)} different inputs gave the very same trace, without any noise. "
                "Check that the scope shows a live channel, and that its driver never returns an "
                "earlier acquisition.",
            )
        if not is_only_noise(samples):
            return "The traces differ, and share a shape."
        if self._can_be_unmasked:  # The next step tells noise from a weak or unsteady signal.
            return "The traces differ, but share no shape."
        raise CheckStepError(
            "only_noise",
            "The traces share no shape, not even a clock's ripple, so they may be only noise. "
            f"Check {PROBE_HINT}.",
        )

    def leak(self) -> str:
        masks_off = Ability.MASKS_OFF in self._connection.target.hello.abilities
        plan = control_plan(self._plan, masks_off=masks_off)
        watch, layout = RangeWatch(self._config.scope.driver), self._acquirer.layout
        assert layout is not None

        def take(shots: range) -> Segments:
            segments = acquirer.trial(shots)
            watch.update(segments.samples, segments.limits)
            return segments

        with self._acquiring(plan) as acquirer:
            acquirer.settle(layout, self._acquirer.smallest)
            found = run_control(plan.inputs, take)
        state = "With the masks off" if masks_off else "Without masks"
        for notice in watch.notices() if self._profiling else ():
            if notice.code == notices.clipped.code:
                raise CheckStepError(notice.code, f"{state}: {notice.message}")
        score = f"in {found.n_traces:,} traces (|t| = {found.t:.3g})"
        if found.leaks:
            return f"{state}, two inputs can be told apart {score}."
        raise CheckStepError(
            "no_leak",
            f"{state}, two inputs look alike {score}, so a campaign could find no leak where "
            f"there is one. Check {PROBE_HINT}.{'' if masks_off else SHARES_HINT}",
        )

    @property
    def _can_be_unmasked(self) -> bool:
        hello = self._connection.target.hello
        return hello.shares == 1 or Ability.MASKS_OFF in hello.abilities

    @contextmanager
    def _acquiring(self, plan: CampaignPlan) -> Iterator[Acquirer]:
        """If it gives up, blame what failed most often."""
        acquirer = Acquirer(self._connection, plan, RetryCounts(), self._halt, FIRST_ATTEMPTS)
        try:
            yield acquirer
        except BenchError as error:
            raise CheckStepError(acquirer.failures.most_common(1)[0][0], str(error)) from error

    @property
    def _trigger_input(self) -> str:
        return str(self._connection.applied.get("trigger_source", "its trigger input"))

    def _encrypt(self, key: np.ndarray) -> np.ndarray:
        """Return the outputs for the test inputs, which are the same at each call."""
        inputs = replace(self._plan.inputs, kind="random", key=key.tobytes())
        taker = BatchTaker(replace(self._plan, inputs=inputs), self._halt)
        return taker.encrypt_unseen(self._connection.target, inputs.columns(0, TEST_INPUTS))

    def _refuse(self, code: str) -> None:
        """A campaign would only warn, and go on."""
        for notice in self.trial.warnings if self.trial else ():
            if notice.code == code:
                raise CheckStepError(code, notice.message)


def _gives_timeout(section: ScopeConfig | TargetConfig) -> bool:
    return "timeout" in section.model_fields_set


def _public(vector: str, secret: bytes) -> np.ndarray:
    """Return a published vector, cut or repeated to the length of the one that it replaces."""
    return np.resize(np.frombuffer(bytes.fromhex(vector), np.uint8), len(secret))
