"""Checks that a set of traces is fit for a verdict. See docs/guides/health.md."""

from .checks import HealthChecks, HealthResult, check_health
