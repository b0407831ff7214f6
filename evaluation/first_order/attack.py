"""A first-order attack on the compiled MixColumns, and its guessing entropy against traces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ...ciphers import aes
from ...errors import InputError
from ...firmware.first_order.schemes import flaw, require_choices
from .column import BYTES, ROWS, intermediates
from .distributions import BITS, bit_names, verify_layer

if TYPE_CHECKING:
    from ...analysis.attacks import Hypothesis
    from ...analysis.attacks.experiments import Experiments
    from ...analysis.figures import Plot

MIXING = "masked_mix_columns"
GIVEN = "with the rest of its column known"


@dataclass(frozen=True)
class LayerAttacks:
    """By profile: the `experiments` on key byte 0, and the `targets` that they predicted."""

    firmware: str
    noise: float
    experiments: Mapping[str, "Experiments"]
    targets: Mapping[str, str]

    def _label(self, profile: str) -> str:
        teaching = " (flawed teaching example)" * bool(flaw(self.firmware, profile))
        return f"{profile}{teaching}, on {self.targets[profile]}"

    def __str__(self) -> str:
        lines = [f"{self._label(p)}. {own.sentence()}" for p, own in self.experiments.items()]
        scope = f"The traces are emulated, and key byte 0 is guessed {GIVEN}."
        return "\n".join([*lines, f"{scope} A failed attack proves nothing."])

    def plot(self) -> "Plot":
        """Return a matplotlib figure of each profile's guessing entropy."""
        from matplotlib.ticker import StrMethodFormatter

        from ...analysis.figures import COLOURS, GREY, legend_above, new_plot

        plot, (panel,) = new_plot(row_inches=4.2)
        for (profile, own), colour, marker in zip(
            self.experiments.items(), COLOURS, "os^D", strict=False
        ):
            style = {"color": colour, "marker": marker, "markersize": 4}
            panel.plot(own.counts, own.guessing_entropy[:, 0], label=self._label(profile), **style)
            panel.set_xlabel(f"traces in each of {len(own.ranks):,} disjoint experiments")
        panel.axhline(128.5, color=GREY, linestyle="--", linewidth=0.8, label="a blind guess")
        panel.set_xscale("log")
        panel.set_yscale("log", base=2)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        panel.set(ylim=(0.85, 290), ylabel="guessing entropy of key byte 0 (mean rank)")
        legend_above(panel, 2)
        leakage = f"emulated weight leakage, noise {self.noise:g}"
        plot.suptitle(f"{self.firmware}: {leakage}; one key byte, {GIVEN}", size=10)
        return plot


def attack_layers(
    firmware: str,
    profiles: Sequence[str] = ("original", "algorithm-3", "algorithm-4"),
    *,
    count: int = 2_000,
    experiments: int = 20,
    noise: float = 2.0,
    seed: int = 0,
) -> LayerAttacks:
    """Attack each profile's first MixColumns, in `experiments` runs of `count` emulated traces.

    The prediction is the weight of the unmasked bits of the first value that `verify_layer` finds
    flawed. A sound layer gets the prediction of its scheme's original. Key byte 0 is guessed, and
    the others of its column are taken as known.
    """
    from ...acquisition.config import TVLA_KEY
    from ...acquisition.virtual.firmware import Firmware
    from ...analysis.attacks import cpa
    from ...emulation.calls import Replay
    from ...emulation.leakage_traces import EmulatedTraces
    from ...traces.views import Selection

    profiles = [profiles] if isinstance(profiles, str) else list(profiles)
    for profile in profiles or [""]:
        require_choices(firmware, profile)
    if count < 10 or experiments < 2 or not 0 <= noise <= 1e6 or seed < 0:
        raise InputError(
            f"{experiments} experiments of {count} traces, with noise {noise} and seed {seed}, "
            "cannot be run. Give 2 or more of 10 or more traces, and nothing below 0."
        )
    key, found, targets = bytes.fromhex(TVLA_KEY), {}, {}
    for profile in profiles:
        replay = Replay(Firmware(firmware, profile).encryption(key, 1), ["weight"], seed)
        functions = map(replay.call.image.function_at, replay.recording.addresses.tolist())
        steps = [step for step, function in enumerate(functions) if function == MIXING]
        traces = EmulatedTraces(replay, count * experiments, None, noise=noise)
        window = Selection(traces, samples=slice(steps[0], steps[-1] + 1))
        hypothesis = _hypothesis(firmware, profile, np.frombuffer(key, np.uint8))
        found[profile] = cpa(window, hypothesis, experiments=experiments, history=False).experiments
        targets[profile] = hypothesis.name
    return LayerAttacks(firmware, noise, found, targets)


def _hypothesis(firmware: str, profile: str, key: np.ndarray) -> "Hypothesis":
    from ...analysis.attacks import Hypothesis

    layer = profile if flaw(firmware, profile) else "original"
    flawed = [each for each in verify_layer(firmware, layer).flawed if each.unmasked_bits]
    name, bits = "a0 + a1", tuple(range(8))
    if flawed:
        name, bits = flawed[0].name, flawed[0].unmasked_bits
    weights, zero = BITS[:, bits].sum(axis=1).astype(np.uint8), np.zeros((), np.uint8)

    def predict(columns: Mapping[str, np.ndarray]) -> np.ndarray:
        plaintext = columns["plaintext"]
        values = [
            aes.SBOX[plaintext[:, 5 * j, np.newaxis] ^ (key[5 * j] if j else BYTES)] for j in ROWS
        ]
        return weights[dict(intermediates(layer, values, [zero] * 4, zero))[name]]

    return Hypothesis(f"{bit_names(bits)} of {name}", predict, correct=int(key[0]))
