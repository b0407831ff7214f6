"""Checks of the first-order schemes' linear layers: by their distributions, and by an attack."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..analysis.figures import COLOURS, GREY, Plot, legend_above, new_plot
from ..ciphers import aes
from ..errors import InputError, Notice
from ..errors.wording import plural
from ..firmware.schemes.first_order import SCHEMES, caveat, flaw, require_choices
from ..traces.views import Selection

if TYPE_CHECKING:
    from ..analysis.attacks.ranking.experiments import Experiments
    from ..analysis.attacks.targets import Hypothesis

__all__ = ["LayerAttacks", "LayerVerdict", "attack_layers", "verify_layer"]

ROWS = range(4)
BYTES = np.arange(256, dtype=np.uint8)
BITS = np.unpackbits(BYTES[:, np.newaxis], axis=1, bitorder="little").astype(np.int64)
WEIGHTS = BITS.sum(axis=1)
SUMS = BYTES[:, np.newaxis] ^ BYTES
MIXING = "masked_mix_columns"
GIVEN = "with the rest of its column known"

Named = tuple[str, np.ndarray]


def intermediates(
    profile: str, values: Sequence[np.ndarray], masks: Sequence[np.ndarray], s: np.ndarray
) -> list[Named]:
    """Return the four masked inputs, then each sum and doubling in the order of the C.

    >>> values, masks = (np.array(list(bytes.fromhex(x))) for x in ("db135345", "01234567"))
    >>> found = dict(intermediates("algorithm-4", values, masks, np.array(0x89)))
    >>> bytes(int(found[f"out{j}"]) for j in range(4)).hex()
    '8f6ee4db'
    """
    with_s, with_r = profile != "original", profile == "algorithm-4"
    a = [(f"a{j}", values[j] ^ masks[j]) for j in ROWS]
    steps: list[Named] = [*a]

    def total(first: Named, *terms: Named, name: str = "") -> Named:
        for term in terms:
            first = f"{first[0]} + {term[0]}", first[1] ^ term[1]
            steps.append(first)
        steps[-1] = name or first[0], first[1]
        return steps[-1]

    def twice(term: Named) -> Named:
        steps.append((f"2({term[0]})" if " " in term[0] else f"2{term[0]}", aes.DOUBLE[term[1]]))
        return steps[-1]

    fresh = [("s", s)] * with_s
    doubled = [twice(each) for each in fresh]
    m = [(f"M{j}", masks[j]) for j in ROWS]
    r = [total(m[j], m[(j + 1) % 4], name=f"r{j}") for j in ROWS if with_r]
    t = total(a[0], *doubled, *a[1:], *r[1::2])
    for j in ROWS:
        tmp = total(a[j], *fresh, a[(j + 1) % 4], *r[j : j + 1])
        total(twice(tmp), a[j], t, name=f"out{j}")
    return steps


def mask_draws(name: str, profile: str) -> list[np.ndarray]:
    """Return what each independent draw adds to a column's masks, as 4 x its equally likely values.

    This is so for every column of every round.
    """
    fixed = np.array(SCHEMES[name].masks, np.uint8)
    outcomes = fixed if fixed.size else BYTES
    if name == "sp-aes" or profile == "efficient":
        return [np.tile(outcomes, (4, 1))]
    if name == "rsm1-aes":
        # ShiftRows brings together bytes, and so masks, that lie 5 apart.
        return [np.stack([np.roll(fixed, -5 * j) for j in ROWS])]
    return [np.outer(row, outcomes) for row in np.eye(4, dtype=np.uint8)]


@dataclass(frozen=True)
class LayerValue:
    """One value of a column, as `LayerVerdict` describes it."""

    name: str
    independent: bool
    leak_order: int | None
    unmasked_bits: tuple[int, ...]
    biased_bits: tuple[int, ...]

    @property
    def flawed(self) -> bool:
        return bool(self.unmasked_bits or self.biased_bits)

    def __str__(self) -> str:
        kinds = {"unmasked": self.unmasked_bits, "biased": self.biased_bits}
        parts = [f"{bit_names(bits)} {kind}" for kind, bits in kinds.items() if bits]
        return f"{self.name}: {'; '.join(parts) or 'no flaw'}"


def bit_names(bits: tuple[int, ...]) -> str:
    if len(bits) == 8:
        return "all bits"
    return f"{plural('bit', len(bits))} {', '.join(map(str, bits))}"


@dataclass(frozen=True)
class LayerVerdict:
    """Which values of one MixColumns column show the secret, for a `firmware` and its `profile`.

    secure: Whether no bit's mean depends on the secret. The verdict is true if so.
    probing_secure: Whether no value's distribution does. That is never so for RSM.
    intermediates: Every value, in the order in which the C forms them.
    flawed: Those with a bit whose mean depends on the secret. The JSON names them in `witness`.

    A value has its `name`, and says whether it is `independent` of the secret. Its `leak_order` is
    the lowest moment of its weight that depends on the secret, or None. No mask changes its
    `unmasked_bits`, and the masks of its `biased_bits` are more often 0, or more often 1.
    """

    firmware: str
    profile: str
    intermediates: tuple[LayerValue, ...]

    @property
    def flawed(self) -> tuple[LayerValue, ...]:
        return tuple(each for each in self.intermediates if each.flawed)

    @property
    def secure(self) -> bool:
        return not self.flawed

    def __bool__(self) -> bool:
        """So that `assert` on a verdict can fail."""
        return self.secure

    @property
    def probing_secure(self) -> bool:
        return all(each.independent for each in self.intermediates)

    @property
    def warnings(self) -> tuple[Notice, ...]:
        return tuple(filter(None, (flaw(self.firmware, self.profile), caveat(self.firmware))))

    def __str__(self) -> str:
        subject, total = f"{self.firmware}, profile {self.profile}", len(self.intermediates)
        weak = [e for e in self.intermediates if not e.independent and not e.flawed]
        if self.flawed:
            lines = [f"{subject}, is flawed in {len(self.flawed)} of a column's {total} values:"]
            lines += [f"  {each}" for each in self.flawed]
        elif weak:
            lines = [f"{subject}: in a column's {total} values, no bit's mean shows the secret."]
        else:
            lines = [f"{subject}: each of a column's {total} values is independent of the secret."]
        if weak:
            orders = [each.leak_order for each in weak if each.leak_order]
            lines.append(
                f"It is not probing secure: the distributions of {len(weak)} "
                f"{'more' if self.flawed else 'of them'} depend on the secret"
                + (f", and their weights leak from order {min(orders)}." if orders else ".")
            )
        lines.append(
            "That covers the values of MixColumns, not the rest of the cipher, transitions or "
            "glitches."
        )
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        """Return what `leakgauge verify SCHEME --json` prints."""
        return asdict(self) | {
            "secure": self.secure,
            "probing_secure": self.probing_secure,
            "witness": [each.name for each in self.flawed] or None,
        }


def verify_layer(firmware: str, profile: str = "algorithm-4") -> LayerVerdict:
    """Count each intermediate's values over all masks, for all secrets of a column.

    The layer is linear, so an intermediate is a sum of one term for each secret byte and each
    independent draw. Convolving the terms counts all of up to 2^72 cases exactly.

    >>> print(verify_layer("rsm1-aes", "original").flawed[0])
    a0 + a1: bit 3 unmasked; bits 0, 1, 2, 4, 6, 7 biased
    """
    require_choices(firmware, profile)
    none = np.zeros((4, 256), np.uint8)

    def terms(values: np.ndarray, masks: np.ndarray, s: np.ndarray) -> dict[str, np.ndarray]:
        size = masks.shape[1]
        return dict(intermediates(profile, list(values[:, :size]), list(masks), s[:size]))

    secrets = [terms(np.outer(row, BYTES), none, none[0]) for row in np.eye(4, dtype=np.uint8)]
    draws = [terms(none, masks, none[0]) for masks in mask_draws(firmware, profile)]
    draws.append(terms(none, none, BYTES))
    found = [
        _judged(name, _counts(each[name] for each in secrets), _counts(e[name] for e in draws))
        for name in secrets[0]
    ]
    return LayerVerdict(firmware, profile, tuple(found))


def _counts(terms: Iterable[np.ndarray]) -> np.ndarray:
    """Return how often each byte is the sum of independent terms, up to a common factor."""
    counts = (BYTES == 0).astype(np.int64)
    for term in filter(np.any, terms):
        counts = counts[SUMS] @ np.bincount(term, minlength=256)
        counts //= np.gcd.reduce(counts)
    return counts


def _judged(name: str, secret_counts: np.ndarray, mask_counts: np.ndarray) -> LayerValue:
    distributions = mask_counts[SUMS[secret_counts > 0]]

    def varying(functions: np.ndarray) -> Iterator[int]:
        sums = distributions @ functions
        return iter(np.flatnonzero((sums != sums[0]).any(axis=0)).tolist())

    # A weight has nine values, so the moments up to the eighth say all about it.
    order = next(varying(WEIGHTS[:, np.newaxis] ** np.arange(9)), None)
    independent = bool((distributions == distributions[0]).all())
    constant = mask_counts @ BITS % mask_counts.sum() == 0
    unmasked = tuple(bit for bit in varying(BITS) if constant[bit])
    biased = tuple(bit for bit in varying(BITS) if not constant[bit])
    return LayerValue(name, independent, order, unmasked, biased)


@dataclass(frozen=True)
class LayerAttacks:
    """Attacks on key byte 0 through each linear layer. `plot` draws their guessing entropy.

    experiments: For each profile, the ranks of that byte in the repeated attacks.
    targets: For each profile, the value that its attack predicted.
    """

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

    def plot(self) -> Plot:
        """Return a matplotlib figure of each profile's guessing entropy."""
        from matplotlib.ticker import StrMethodFormatter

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
    the others of its column are taken as known. So this shows a leak, and not a whole key's cost.
    """
    # `verify` should not wait for the emulator.
    from ..acquisition.config import TVLA_KEY
    from ..acquisition.virtual.firmware import Firmware
    from ..analysis.attacks.correlation.cpa import cpa
    from ..emulation.calling.calls import Replay
    from ..emulation.leakage_traces import EmulatedTraces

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
    from ..analysis.attacks.targets import Hypothesis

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
