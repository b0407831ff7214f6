"""The templates of all shares of a variable: how they meet new traces, and their file."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from ....errors import InputError
from ....traces import Scale, TraceSet, open_traces
from ....traces.inputs.opening import TraceSource
from ....traces.spans import spans_of
from ....traces.store import TEMPLATES_MARK, open_hdf5
from ..propagation.shares import joined
from .points import Points, at_points
from .template import Template, picked

FORMAT = 1
# The likelihoods of a block of traces, which should stay in the cache.
BLOCK_VALUES = 1 << 17
# One trace speaks against a value by at most this factor, so that no glitch rules out the key.
LEAST_LIKELIHOOD = 1e-6
POINT_ARRAYS = "columns", "means", "deviations"
TEMPLATE_ARRAYS = "weights", "centre", "spread", "low", "high", "prior"


@dataclass(frozen=True, eq=False, kw_only=True)
class ShareTemplates:
    """A template for each share of `variable`, named in `labels`.

    `likelihoods` applies them to traces. For shares modulo q, or for several intermediates at
    once, profile each value by itself, and join their likelihoods in a `FactorGraph`.
    """

    variable: str
    labels: list[str]
    by_part: list[list[int]]
    # Places in the input, each `step` long. A template's columns count along them.
    samples: list[int]
    step: int
    scale: Scale
    n_traces: int
    shares: list[Template]

    @property
    def order(self) -> int:
        return self.shares[0].points.order

    @property
    def n_values(self) -> int:
        return self.shares[0].n_values

    def points_of(self, traces: TraceSet) -> TraceSet:
        """Return the samples that the templates take, or refuse traces that lack them."""
        places = set(traces.axis.positions())
        ours, theirs = self.scale.sample_interval, traces.scale.sample_interval
        if traces.axis.step != self.step:
            raise InputError(
                f"the templates are of sums of {self.step} samples, and {traces.name} has sums of "
                f"{traces.axis.step}. Give --sum {self.step}, as for the profile."
            )
        if ours and theirs and abs(theirs / ours - 1) > 1e-4:
            raise InputError(
                f"the templates have a sample every {ours:.4g} s, and {traces.name} one every "
                f"{theirs:.4g} s. Capture both sets at one rate."
            )
        if missing := [place for place in self.samples if place not in places]:
            raise InputError(
                f"the templates need sample {missing[0]}, which {traces.name} does not have. Give "
                "traces like the profile's, with the same --samples."
            )
        return at_points(traces, self.samples)

    def in_units_of(self, scale: Scale) -> Self:
        """Return the templates for another range of the scope, if both sets are known in volts."""
        if any((each.gain, each.offset) == (1, 0) for each in (scale, self.scale)):
            return self

        def converted(points: Points) -> Points:
            means = (self.scale.volts(points.means) + scale.offset) / scale.gain
            ratio = self.scale.gain / scale.gain
            return replace(points, means=means, deviations=points.deviations * ratio)

        shares = [replace(each, points=converted(each.points)) for each in self.shares]
        return replace(self, scale=scale, shares=shares)

    def blocks(self, n_traces: int) -> Iterator[slice]:
        return spans_of(n_traces, max(8, BLOCK_VALUES // self.n_values))

    def joined(self, part: int, likelihoods: list[np.ndarray]) -> np.ndarray:
        """Return those of a part, from those of its shares. A mask may be far from uniform."""
        priors = [self.shares[at].prior for at in self.by_part[part][1:]]
        pairs = zip(likelihoods[1:], priors, strict=True)
        masks = [each * prior if len(prior) else each for each, prior in pairs]
        return joined([likelihoods[0], *masks]) if masks else likelihoods[0]

    def log_likelihoods(self, part: int, samples: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return those of traces x `values` of a part, over each row's mean likelihood."""
        own = [self.shares[at] for at in self.by_part[part]]
        if len(own) == 1:
            logs = own[0].log_likelihoods(samples, values)
            np.maximum(logs, np.log(LEAST_LIKELIHOOD), out=logs)
            return logs - np.log(np.exp(logs).mean(axis=1, keepdims=True))
        chances = picked(self.joined(part, [each.likelihoods(samples) for each in own]), values)
        chances = np.maximum(chances, LEAST_LIKELIHOOD / self.n_values, dtype=np.float32)
        chances /= chances.mean(axis=1, keepdims=True)
        return np.log(chances, out=chances)

    def likelihoods(self, traces: TraceSource) -> dict[str, np.ndarray]:
        """Return traces x values for each share, by its label, as a `FactorGraph` takes them."""
        opened = open_traces(traces)
        samples = self.points_of(opened).read().samples
        shares = self.in_units_of(opened.scale).shares
        return dict(zip(self.labels, (each.likelihoods(samples) for each in shares), strict=True))

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            f"shares/{at}/{name}": getattr(source, name)
            for at, each in enumerate(self.shares)
            for source, names in ((each.points, POINT_ARRAYS), (each, TEMPLATE_ARRAYS))
            for name in names
        } | {"notes": np.frombuffer(self._notes().encode(), np.uint8)}

    def _notes(self) -> str:
        plain = {each.name: getattr(self, each.name) for each in fields(self)}
        shares = [{"model": each.model, "order": each.points.order} for each in self.shares]
        return json.dumps(plain | {"scale": asdict(self.scale), "shares": shares})

    @cached_property
    def digest(self) -> str:
        """What a checkpoint knows them by, and their file its damage."""
        return _digest(self.arrays())

    def attributes(self) -> dict[str, Any]:
        return {TEMPLATES_MARK: FORMAT, "sha256": self.digest}


def _digest(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(name.encode() + array.astype(array.dtype.newbyteorder("<")).tobytes())
    return digest.hexdigest()


def load_templates(path: str | Path) -> ShareTemplates:
    """Read a file that `leakgauge profile` or `ProfileResult.save` wrote.

    It is HDF5. Its attribute `leakgauge_templates` is the format, 1, and `sha256` covers all that
    an attack reads. It holds:

    notes: JSON, as bytes. It has the `variable`, the shares' `labels`, the shares of each part
      (`by_part`), the input's `samples` that are used, and the scale.
    shares: a group for each share, by its number. There `columns` are its points, counted along
      those samples, and `means` and `deviations` standardise them. `weights` project them onto
      axes with white noise, where the traces have the mean `centre` and the covariance `spread`.
      A value's mean there is its low byte's row of `low` plus its high byte's row of `high`.
      `prior` has the values' frequencies, or is empty if they are uniform.
    snr: each share's SNR, at each place in the dataset `samples`.
    """
    path, advice = Path(path).expanduser(), "Give the file that `leakgauge profile -o` wrote."
    if not path.is_file():
        raise InputError(f"{path} is not a file. {advice}")
    try:
        with open_hdf5(path) as file:
            if (found := file.attrs.get(TEMPLATES_MARK)) is None:
                raise InputError(f"{path} holds no templates. {advice}")
            if not np.array_equal(found, FORMAT):
                raise InputError(
                    f"{path} has templates of format {found}, and this leakgauge reads format "
                    f"{FORMAT}. Upgrade leakgauge."
                )
            return _read(file)
    except InputError:
        raise
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, MemoryError) as error:
        raise InputError(f"cannot read templates from {path}: {error}. {advice}") from error


def _read(file: Any) -> ShareTemplates:
    arrays = {"notes": file["notes"][()]}
    notes = json.loads(arrays["notes"].tobytes())
    shares = []
    for at, own in enumerate(notes["shares"]):
        read = {name: file[f"shares/{at}/{name}"][()] for name in POINT_ARRAYS + TEMPLATE_ARRAYS}
        arrays |= {f"shares/{at}/{name}": array for name, array in read.items()}
        points = Points(**{name: read.pop(name) for name in POINT_ARRAYS}, order=own["order"])
        shares.append(Template(points, model=own["model"], **read))
    if _digest(arrays) != file.attrs["sha256"]:
        raise ValueError("it is damaged")
    return ShareTemplates(**notes | {"scale": Scale(**notes["scale"]), "shares": shares})
