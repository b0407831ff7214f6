"""Verify, detect, regress and bound, and write one report."""

from dataclasses import replace
from pathlib import Path

import tomli_w

from ...acquisition.virtual.firmware import Firmware
from ...analysis import regress
from ..configuring.config import RecordConfig
from ..report import require_room, write_report
from .config import HighOrderConfig
from .detection import SHARES, detect, worst
from .findings import HighOrder
from .noisy import WORD, bounds, known_shares, limit, operation_counts
from .probing import check_gadgets


def evaluate_high_order(
    config: HighOrderConfig, folder: Path, *, overwrite: bool, record: RecordConfig | None = None
) -> HighOrder:
    """Do what `evaluate` does for a config with the section `[high_order]`."""
    require_room(folder, (), overwrite=overwrite)
    firmware = Firmware(config.firmware)  # First, since the compiler may be missing.
    checks, detections = check_gadgets(config.verified_shares), detect(config)
    profiled, counts = known_shares(firmware, config), operation_counts(firmware)
    regression = regress(profiled, WORD, alpha=config.alpha)
    findings = HighOrder(
        {"ttest": worst(detections).ttest, "regression": regression},
        profile_traces=profiled,
        folder=folder,
        settings=config,
        checks=checks,
        detections=detections,
        operations=counts,
    )
    if regression.significant and findings.security_order is not None:
        cases = bounds(regression.bit_snr, (SHARES - 1, findings.security_order), counts)
        own = [each.bound for each in cases if each.counts == "code"]
        least = limit(profiled, findings.security_order, counts["code"])
        findings = replace(findings, cases=cases, limit=least).with_results(bound=own[-1])
    stated = record.model_dump(exclude_defaults=True) if record else {}
    sections = {"high_order": config.model_dump()} | ({"record": stated} if stated else {})
    repeat = tomli_w.dumps(sections)
    write_report(findings, folder, config=repeat, overwrite=overwrite, **stated)
    return findings
