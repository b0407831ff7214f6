"""Whether a leakage model fits, and what it extracts. See docs/guides/certification.md."""

from .cross_validation import certify
from .estimates import InformationResult
from .perceived import information
from .result import CertifyResult

__all__ = ["CertifyResult", "InformationResult", "certify", "information"]
