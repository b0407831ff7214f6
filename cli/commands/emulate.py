"""`emulate`, which can also store the traces that it made, and `draft`, which begins its spec."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from ...evaluation.emulation import workflow
from ...evaluation.emulation.settings import EmulateSettings
from ...evaluation.emulation.specs.draft import draft_spec
from ...firmware.registry import Compiler
from ...runtime.output import require_free, staged_file
from ...runtime.settings import Option
from ...traces import convert
from ...traces.conversion import require_output
from ...traces.views import parse_range
from ..flags import ReportFlags, RunFlags, Scheduler
from ..output import Force, Json, show


def emulate(
    source: Annotated[
        str,
        Argument(
            metavar="FIRMWARE|SPEC",
            help="A firmware, an example such as example-flawed, or a TOML file for your code.",
        ),
    ],
    *,
    settings: EmulateSettings,
    samples: Annotated[
        str | None, Option("Test the executed instructions A to B - 1 only.", "A:B")
    ] = None,
    save: Annotated[
        Path | None,
        Option("Store the traces of the fixed input that leaked most.", "OUT.h5"),
    ] = None,
    scheduler: Scheduler = None,
    report: ReportFlags,
    fail_on_leak: Annotated[
        bool, Option("Exit with status 1 on a leak at an order of the claim, or a caveat.")
    ] = False,
) -> None:
    """The traces come from a model, so a pass does not replace measurements. -o writes report.html,
    listing.txt with each instruction's t, ttest.h5 and results.json.

    The JSON has the keys of `ttest`, where each t is the largest over the inputs and models. Its
    `verdict` and `leak_order` tell of any order, so go by `gate.passed`. These keys are added:

    \b
    gate: `passed`; the claim's `shares` and `orders`; `packed`; `calls`; and `covered`, in words.
      Its `together` has the `order` up to which all pairs or triples were tested, how `near` pairs
      lay if not all were, the `threshold` and `max_abs_z`. Its `paths` is null, or has the
      addresses of the `branches` on randomness, of those with a way `untaken`, and of the `rarest`
      instruction, with its `traces`, and how many samples are too `sparse` for a test.
    culprits: one for each address that leaks, lowest order first, with `address`, `instruction`,
      `function`, `source` (FILE:LINE), `code`, `gate` (an assembly line's comment), `order`, `t`,
      `sample`, `fixed`, `leakage` and a pair's `partner`. The first 200 that break the claim have
      `causes`: the `address`, the `model`, `where` it leaks, the `values` that met, and `callers`.
    lines: the `addresses` that break the claim, for each `source` line.
    accepted: each entry of the spec's `allow` that was used, with its `culprits`.
    fixed_inputs: the `name`, `leak_order` and `orders` of each. `models` has the same.
    branch: the branch that ended the test, with what it `depends_on`, or null.
    bivariate: the result of --bivariate, or null.
    leakage: the names of the models.
    saved: the file of --save, or null.
    """
    report.require_room()
    if save:
        require_output(save, overwrite=report.force)
    with RunFlags(scheduler=scheduler).applied():
        found = workflow.emulate(
            source, samples=parse_range(samples, "--samples"), **vars(settings)
        )
    saved = None
    if save and found.traces:
        convert(found.traces, save, overwrite=report.force)
        saved = str(save)
    # A leak above the claim is found and reported, but does not fail.
    fails = fail_on_leak and not found.passed
    stored = {"traces": saved} if saved else None
    report.deliver(found, found.to_json() | {"saved": saved}, fail_on_leak=fails, source=stored)


def draft(
    files: Annotated[
        list[Path],
        Argument(metavar="ELF|SOURCE...", help="An ELF built with -g, or C and assembly."),
    ],
    *,
    function: Annotated[str, Option("The function to test.", "NAME")],
    cpu: Annotated[str | None, Option("For sources: as `cpu` in a spec.", "CPU")] = None,
    flag: Annotated[
        list[str] | None, Option("For sources: a compiler flag, as in --flag=-Iinclude.", "FLAG")
    ] = None,
    compiler: Compiler = "zig",
    output: Annotated[Path | None, Option("Write the draft to this file.", "SPEC.toml")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """The draft comes from the debugging information and from one trial run. Assembly has no
    prototypes, so add a C file that declares the function and calls it. Global variables and bit
    fields are left out. If the trial run misses a device, `emulate` names it. The JSON has `text`.
    """
    folder = output.parent if output else Path()
    require_free([output] if output else [], overwrite=force, inputs=files)
    folder.mkdir(parents=True, exist_ok=True)
    options = {"cpu": cpu, "flags": flag or (), "compiler": compiler}
    text = said = draft_spec(files, function, folder=folder, **options)
    if output:
        with staged_file(output, overwrite=force) as staged:
            staged.write_text(text, encoding="utf-8")
        said = f'Wrote {output}. Fill in each "?", and give it to `leakgauge emulate`.'
    show(said.rstrip(), {"text": text}, (), as_json=as_json)
