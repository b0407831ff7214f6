"""Checks that a set of traces is fit for a verdict. See docs/health.md."""

from .checks import HealthChecks, HealthResult, check_health
