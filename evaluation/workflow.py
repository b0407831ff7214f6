"""The main job: capture or read, process, test, certify, profile, bound, attack and report."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from ..acquisition import Trial, capture
from ..acquisition.capture.campaign import SEED_BITS
from ..analysis import TTestResult, ttest
from ..analysis.declaration import analysis_named
from ..analysis.detection.groups import TwoGroupSettings
from ..analysis.detection.ttest.rules import TTestSettings
from ..analysis.registry import result_name
from ..analysis.variables import Variable
from ..errors import InputError, Notice, notices
from ..firmware.registry import SHARES_APART
from ..runtime.output import numbered, require_free
from ..runtime.sections import SEED_LIMIT, settings_in
from ..traces import TraceSet, open_traces
from ..traces.inputs.groups import has_two_groups
from ..traces.store import campaign_files
from .assessment import assess, assumed_order, shares_to_bound
from .attacking import as_bounded, bracket, require_every_mask, with_all_masks
from .config.loading import anchor_paths, load_config
from .config.processing import apply, apply_like
from .config.schema import Config, ProfileConfig, TvlaConfig
from .findings import Findings
from .instructions import instruction_namer
from .profiling import certify_tested, profile_findings
from .report import Rerun, remove_report, require_room, write_report
from .tvla.battery import FIXED, RANDOM, SEMI_FIXED, run_battery
from .tvla.result import TvlaFindings

CAMPAIGN_FOLDER, PROFILE_FOLDER = "traces", "profile-traces"
# Each campaign of the TVLA battery: its folder, its kind, and what is added to the seed, so that
# no two have the same random inputs. The first is the one that a target is likeliest to refuse.
BATTERY_CAMPAIGNS = {
    SEMI_FIXED: ("semi-fixed-traces", "semi-fixed", 2),
    RANDOM: ("random-traces", "random", 1),
    FIXED: (CAMPAIGN_FOLDER, "fixed-vs-random", 0),
}

OnTrial = Callable[[Trial, Path], object]


def evaluate(
    config: Config | str | Path,
    folder: str | Path | None = None,
    *,
    overwrite: bool = False,
    on_trial: OnTrial | None = None,
    warnings: Iterable[Notice] = (),
) -> Findings:
    """Run all that a config asks for, and write the report into `folder`.

    `config` is a result of `load_config`, or what that takes. By default the folder is a new
    `evaluation-NNN` in the current one. Traces that were captured stay there, whatever happens.
    `on_trial` gets each capture's trial and folder, before the long run. `warnings` are those of
    the `[input]` traces that their files do not hold.
    """
    config = config if isinstance(config, Config) else load_config(config)
    folder = numbered("evaluation") if folder is None else Path(folder)
    if config.high_order:
        from .high_order.findings import evaluate_high_order  # It loads the emulator.

        return evaluate_high_order(
            config.high_order, folder, overwrite=overwrite, record=config.record
        )
    _check_bound(config)
    sets = _Sets(config, folder, overwrite, on_trial)
    if sets.read:
        sets.read.warn(*warnings)
    findings = _battery(config, config.tvla, sets) if config.tvla else _analyse(config, sets)
    rerun = _rerun(sets.config, tested=bool(findings.ttest))
    write_report(findings, folder, rerun, overwrite=overwrite, **config.record.model_dump())
    return findings


class _Sets:
    """The tested and the profiled traces, each captured or read once, and then processed.

    Each is aligned to a reference of its own: with the masks off, the signal may look different.
    Templates alone need the two on one time base.
    """

    def __init__(
        self, config: Config, folder: Path, overwrite: bool, on_trial: OnTrial | None
    ) -> None:
        if config.campaign.seed is None:
            config = _with_campaign(config, seed=secrets.randbits(SEED_BITS))
        self.config, self.folder, self._overwrite = config, folder, overwrite
        self._on_trial = on_trial
        self.notices: list[Notice] = []
        if not config.input and config.campaign.kind == "random" and _needs_groups(config):
            raise InputError(
                "campaign.kind is 'random', which gives no two groups for the t-test. Choose "
                "another kind, or take such a set with `leakgauge capture`."
            )
        files = config.profile and config.profile.input
        self.read = config.input.open("input") if config.input else None
        self._read_profile = files.open("profile.input") if files else None
        self._unprocessed_profile: TraceSet | None = None
        self._read_battery = {FIXED: self.read} if self.read else {}
        for name, key in ((SEMI_FIXED, "semi_fixed"), (RANDOM, "random")):
            if stored := getattr(config.tvla, key, None):
                self._read_battery[name] = stored.open(f"tvla.{key}")
        read = [self._read_profile, *self._read_battery.values()]
        require_room(folder, read, overwrite=overwrite)
        if self.read is None:
            self._require_free()

    def _require_free(self) -> None:
        """A capture may have taken days, so say how to keep it before how to replace it."""
        names = [CAMPAIGN_FOLDER]
        if self.config.tvla:
            names += [BATTERY_CAMPAIGNS[each][0] for each in (SEMI_FIXED, RANDOM)]
        if self.config.profile and not self._read_profile:
            names.append(PROFILE_FOLDER)
        stores = [path for name in names for path in campaign_files(self.folder / name)]
        if stores and not self._overwrite:
            resume = (
                f"If it was cut short, first finish it with `leakgauge capture CONFIG -o "
                f"{stores[0].parent} --resume`. "
            ) * (stores[0].parent.name == CAMPAIGN_FOLDER)
            raise InputError(
                f"{stores[0]} exists. To evaluate that capture, name its folder in input.traces. "
                f"{resume}Or choose another output, or replace it with --force."
            )
        inputs = self._read_profile.origin.files if self._read_profile else ()
        require_free(stores, overwrite=True, inputs=inputs)

    @cached_property
    def tested(self) -> TraceSet:
        return apply(self.config.process, self.read or self._record(CAMPAIGN_FOLDER))

    def profiled(self, profile: ProfileConfig) -> TraceSet:
        if self.read and not self._read_profile:
            return profile.parsed().usable(self.tested)
        taken = self._read_profile or self._record(PROFILE_FOLDER, profile.traces)
        self._unprocessed_profile = taken
        return profile.parsed().usable(apply(self.config.process, taken))

    def profiled_like_tested(self) -> TraceSet | None:
        """Return the profile's own traces, if it has any, with their samples at the tested ones."""
        taken = self._unprocessed_profile
        return None if taken is None else apply_like(self.config.process, taken, self.tested)

    def of_battery(self, tvla: TvlaConfig) -> dict[str, TraceSet]:
        sets = self._read_battery or self._record_battery(tvla.round, tvla.level_traces)
        roles = (name for name in (FIXED, SEMI_FIXED, RANDOM) if name in sets)
        return {name: apply(self.config.process, sets[name]) for name in roles}

    def _record_battery(self, middle_round: int, wanted: int | None) -> dict[str, TraceSet]:
        campaign, sets = self.config.campaign, {}
        assert campaign.seed is not None
        for name, (folder, kind, step) in BATTERY_CAMPAIGNS.items():
            keys: dict[str, Any] = {"kind": kind, "seed": (campaign.seed + step) % SEED_LIMIT}
            keys |= {"semi_fixed_round": middle_round} if name == SEMI_FIXED else {}
            sets[name] = self._record(folder, traces=wanted or campaign.traces, **keys)
        return sets

    def _record(self, name: str, profiling_traces: int | None = None, **keys: Any) -> TraceSet:
        """`keys` replace those of the config's campaign."""
        config, place, show = (
            _with_campaign(self.config, **keys),
            self.folder / name,
            self._on_trial,
        )
        taken = capture(
            config,
            place,
            overwrite=self._overwrite,
            profiling_traces=profiling_traces,
            on_trial=(lambda trial: show(trial, place)) if show else None,
        )
        remove_report(self.folder)  # One that --force let stay no longer describes this folder.
        self.notices.extend(taken.warnings)
        return open_traces(place)


def _with_campaign(config: Config, **keys: Any) -> Config:
    return config.model_copy(update={"campaign": config.campaign.model_copy(update=keys)})


def _needs_groups(config: Config) -> bool:
    """Only a config that asks for nothing but analyses of one set can do without the t-test."""
    if config.profile or config.certify or "ttest" in config.model_fields_set:
        return True
    asked = config.further.values()
    return not asked or any(isinstance(each, TwoGroupSettings) for each in asked)


def _analyse(config: Config, sets: _Sets) -> Findings:
    found = Findings()
    if config.profile:
        # The short set goes first: whatever is wrong with it shows before the long one is taken.
        profiled = sets.profiled(config.profile)
        if not config.bound.tested_shares:
            require_every_mask(config.profile, profiled)
        profile = with_all_masks(config.profile, profiled)
        config = config.model_copy(update={"profile": profile})
        profiled, variable = as_bounded(profile, profiled)
        _check_bound(config, sets.read or profiled)
        found = profile_findings(profiled, variable, config.ttest.alpha, pi=bool(config.certify))
        # A column of shares no longer tells whose operations the bound is to count.
        cipher = profile.parsed().of(profiled).cipher_in(profiled)
        found = found.with_results(snr=replace(found.results["snr"], cipher=cipher))
    traces, warnings = sets.tested, list(found.notices)
    if _needs_groups(config) or has_two_groups(traces):
        result = _ttest(traces, settings_in(config.ttest, TTestSettings))
        warnings += _blindness(traces, result)
        found = found.with_results(ttest=result)
        if config.certify:
            models = certify_tested(config.certify, traces, result)
            found = found.with_results(
                certification=models.get("gaussian"), pearson=models.get("pearson")
            )
    for name, settings in config.further.items():
        result = analysis_named(name).run(traces, settings)
        found = found.with_results(**{result_name(name): result})
    if (tested := found.ttest) and not tested.leak_order:
        found = found.with_results(ttest=tested.warned(_snr_leaks(config, found, traces, tested)))
    found = replace(found, traces=traces, folder=sets.folder, notices=(*sets.notices, *warnings))
    if not config.profile:
        return found
    assessment = assess(config.bound_of_profile, found)
    found = found.with_results(bound=assessment)
    if not (config.profile.attack or found.attack):
        return found
    beside = bracket(config.profile, found, assessment, sets.profiled_like_tested)
    return found.with_results(bracket=beside)


def _snr_leaks(
    config: Config, found: Findings, traces: TraceSet, tested: TTestResult
) -> Iterator[Notice]:
    """An unmasked intermediate that shows in the tested traces leaks, whatever the groups do."""
    asked = {"snr": config.snr, "regression": config.regress}
    if config.profile and config.input and not (config.profile.input or config.profile.masks):
        asked["snr"] = config.profile
    for name, section in asked.items():
        if not section:
            continue
        operands = Variable.parse_run(section.variable, "value", traces).operands
        if not all(each.cipher for each in operands):
            continue
        result = found.results[name]
        for part in getattr(result, "variables", None) or [result]:
            curve = np.where(tested.columns.kept, part.curve, 0)
            if curve.max() > part.threshold:
                place = traces.axis.describe(int(curve.argmax()))
                yield notices.snr_leak(f"{place}, which depends on {part.variable}")
                return


def _battery(config: Config, tvla: TvlaConfig, sets: _Sets) -> Findings:
    traces = sets.of_battery(tvla)
    result = run_battery(tvla, settings_in(config.ttest, TTestSettings), traces, _ttest)
    fixed = result.ttests[FIXED]
    return TvlaFindings(
        {"ttest": fixed, "tvla": result},
        traces=traces[FIXED],
        folder=sets.folder,
        notices=(*sets.notices, *_blindness(traces[FIXED], fixed)),
        battery_sets=traces,
    )


def _ttest(traces: TraceSet, settings: TTestSettings) -> TTestResult:
    result = ttest(traces, **vars(settings))
    return (
        replace(result, instructions=instruction_namer(traces)) if result.suspect_order else result
    )


def _blindness(traces: TraceSet, result: TTestResult) -> list[Notice]:
    """Of firmware that keeps its shares apart in time, a quiet test vouches for two at most."""
    reach = 2 if "pairs" in result.rules.tests else 1
    if result.leak_order or result.tested[-1] <= reach:
        return []
    firmware = traces.origin.target.firmware
    return [notices.univariate_blind(reach, firmware=firmware)] if firmware in SHARES_APART else []


def _check_bound(config: Config, traces: TraceSet | None = None) -> None:
    """Refuse an impossible order as soon as the shares are known, not after the capture."""
    virtual = None if config.input else config.virtual
    shares = virtual and (virtual.shares if virtual.firmware else virtual.modelled_shares)
    shares = traces.origin.target.shares if traces else shares
    bound = config.bound_of_profile
    # The shares that the masks imply wait for the traces, which may show that a mask is missing.
    if traces or shares or bound.shares or config.bound.tested_shares:
        assumed_order(bound, shares_to_bound(bound, shares))


def _rerun(config: Config, *, tested: bool) -> Rerun:
    """The config with its defaults and seed filled in, and paths that hold from any folder."""
    unused = {"campaign", "scope", "target", "store", "virtual"} if config.input else set()
    table = config.model_dump(exclude_none=True, exclude=unused if tested else {*unused, "ttest"})
    if not config.process:
        del table["process"]
    if config.tvla and config.tvla.level and not config.input:
        del table["campaign"]["traces"]
    anchor_paths(table, Path.cwd())
    return Rerun(tomli_w.dumps(table), settings=table)
