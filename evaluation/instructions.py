"""Names the instruction behind a sample that the virtual bench took of generated firmware."""

from collections.abc import Callable
from importlib.metadata import version

import numpy as np

from ..acquisition.virtual.config import VirtualConfig
from ..acquisition.virtual.digitiser import FrontPanel
from ..acquisition.virtual.jitter import JitteredPulses
from ..traces import TraceSet
from ..traces.views.history import records


def instruction_namer(traces: TraceSet) -> Callable[[int], str | None]:
    """Return what names a sample, counted from the start of the input: "`eor r0, r1` (aes.S:21)".

    It gives None unless the sample shows one and the same instruction in every trace.
    """
    match traces.origin.provenance:
        case {
            "config": {"virtual": {"firmware": str(name)} as keys, "scope": {"driver": "lecroy"}},
            "instrument": dict(scope),
        } if _is_as_captured(traces):
            bench = VirtualConfig.model_validate(keys)
        case _:
            return lambda _: None
    # Only a bench that runs firmware waits for the emulator, or needs its extra.
    from ..acquisition.virtual.firmware import SWING, compiled_firmware, first_round
    from ..emulation.listing import Listing

    firmware = compiled_firmware(name, bench.profile, **bench.firmware_options)
    replay, jitter = first_round(firmware), bench.timing()
    listing = Listing(firmware.image, replay.recording, texts=firmware.cipher.files)
    n_cycles = replay.program.n_steps
    pulses = jitter and JitteredPulses(jitter, n_cycles, SWING, np.random.SeedSequence(0).spawn(2))
    panel = FrontPanel(
        seconds_per_division=scope["seconds_per_division"], trigger_delay=scope["trigger_delay"]
    )
    first = panel.first_sample
    if scope["trigger_slope"] == "falling":  # The trigger line falls where the signal ends.
        first += pulses.n_samples if pulses else n_cycles

    def name_of(sample: int) -> str | None:
        cycle = pulses.cycle_at(first + sample) if pulses else first + sample
        if cycle is None or not 0 <= cycle < n_cycles:
            return None
        entry = listing[cycle]
        return f"`{entry.instruction}` ({entry.source or entry.function or 'no source line'})"

    return name_of


def _is_as_captured(traces: TraceSet) -> bool:
    """Filters, sums and alignment mix or move samples, and a saved copy counts them anew.

    The provenance is the first store's alone, and another version may generate other code.
    """
    folders = {path.parent for path in traces.origin.files if path.suffix == ".h5"}
    return (
        all(each.get("step") == "average" for each in records(traces))
        and traces.axis.step == 1
        and len(folders) == 1
        and traces.origin.provenance.get("version") == version("leakgauge")
    )
