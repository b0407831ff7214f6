"""The main job: capture or read, test, profile, bound, and report."""

from pathlib import Path

import tomli_w

from ..acquisition import capture
from ..analysis import BoundResult, SnrResult, TTest, TTestResult, bound
from ..analysis.detection.ttest import parse_orders
from ..analysis.information.bounds import reduced_order
from ..analysis.information.snr import Snr
from ..analysis.information.variables import Variable
from ..analysis.runner import run
from ..errors import Notice
from ..traces import TraceSet, open_traces
from ..traces.staging import numbered, require_free
from ..traces.store import campaign_files
from .config import Config
from .findings import Findings
from .loading import anchor_paths, load_config
from .report import remove_report, require_room, write_report

CAMPAIGN_FOLDER, PROFILE_FOLDER = "traces", "profile-traces"
# The number of shares that Grégoire et al. bound.
DEFAULT_SHARES = 8


def evaluate(
    config: Config | str | Path, folder: str | Path | None = None, *, overwrite: bool = False
) -> Findings:
    """Run all that a config asks for, and write the report into `folder`.

    `config` is a result of `load_config`, or what that takes. By default the folder is a new
    `evaluation-NNN` in the current one. Traces that were captured stay there, whatever happens.
    """
    config = config if isinstance(config, Config) else load_config(config)
    folder = numbered("evaluation") if folder is None else Path(folder)
    profile, notices = config.profile, []
    _check_bound(config)
    traces = config.input.open_groups() if config.input else None
    profiled = profile.input.open("profile.input") if profile and profile.input else None
    require_room(folder, [traces, profiled], overwrite=overwrite)
    if traces is None:
        require_free(campaign_files(folder / CAMPAIGN_FOLDER), overwrite=overwrite)

    def record(name: str, profiling_traces: int | None = None) -> TraceSet:
        nonlocal config
        assert isinstance(config, Config)
        taken = capture(
            config, folder / name, overwrite=overwrite, profiling_traces=profiling_traces
        )
        remove_report(folder)  # One that --force let stay no longer describes this folder.
        notices.extend(taken.warnings)
        campaign = config.campaign.model_copy(update={"seed": taken.seed})
        config = config.model_copy(update={"campaign": campaign})
        return open_traces(folder / name)

    test = TTest(orders=parse_orders(config.ttest.orders), alpha=config.ttest.alpha)
    variable = profile and Variable.parse(profile.variable, profile.model)
    ratio = variable and Snr(variable, config.ttest.alpha)
    if profile and variable:
        # The short set goes first: whatever is wrong with it shows before the long one is taken.
        profiled = variable.usable(profiled or traces or record(PROFILE_FOLDER, profile.traces))
    if ratio and traces and profiled is traces:
        tested, measured = run(traces, [test, ratio])
    else:
        measured = run(profiled, [ratio])[0] if ratio and profiled else None
        traces = traces or record(CAMPAIGN_FOLDER)
        (tested,) = run(traces, [test])

    bounded = measured and _bound(config, measured, tested, traces, notices)
    findings = Findings(tested, measured, bounded, traces, profiled, folder, tuple(notices))
    write_report(findings, folder, config=_as_toml(config), overwrite=overwrite)
    return findings


def _check_bound(config: Config) -> None:
    """Refuse an impossible order now, not after the capture."""
    shares = config.bound.shares or (config.virtual and not config.input and config.virtual.shares)
    if shares:
        reduced_order(shares, config.bound.security_order)


def _bound(
    config: Config,
    measured: SnrResult,
    tested: TTestResult,
    traces: TraceSet,
    notices: list[Notice],
) -> BoundResult:
    """For the shares that were tested, the order cannot be higher than the t-test allows."""
    own_shares = traces.origin.target.get("shares")
    shares = config.bound.shares or own_shares or DEFAULT_SHARES
    order = reduced_order(shares, config.bound.security_order)
    if shares == own_shares and tested.leak_order and tested.leak_order < shares:
        order = min(order, tested.leak_order - 1)
        message = (
            f"These {shares} shares leak at order {tested.leak_order}, so the ideal bound does not "
            f"hold for them. The reduced one assumes order {order}."
        )
        notices.append(Notice("order_reduced", message))
    return bound(measured, shares=shares, security_order=order)


def _as_toml(config: Config) -> str:
    """The config with its defaults and seed filled in, and paths that hold from any folder."""
    unused = {"campaign", "scope", "target", "store", "virtual"} if config.input else set()
    table = config.model_dump(exclude_none=True, exclude=unused)
    anchor_paths(table, Path.cwd())
    return tomli_w.dumps(table)
