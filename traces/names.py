"""The names that labs give to their traces and to the usual columns."""

import re

TRACES = {"traces", "trace", "waves", "wave", "waveforms", "samples", "power", "powertraces"}
USUAL_COLUMNS = {
    "plaintext": {"plaintext", "plain", "textin", "pt", "ptx", "ptxt", "input"},
    "ciphertext": {"ciphertext", "cipher", "textout", "ct", "ctx", "ctxt", "output"},
    "key": {"key", "keylist", "knownkey"},
    "group": {"group"},
    "masks": {"mask"},
}


def _bare(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.rpartition("/")[2].lower()).removesuffix("array")


def names_traces(name: str) -> bool:
    return _bare(name) in TRACES


def usual_column(name: str) -> str | None:
    """Return the usual column that a name stands for.

    >>> usual_column("metadata/Text_Ins"), usual_column("OUTPUT"), usual_column("desync")
    ('plaintext', 'ciphertext', None)
    """
    singular = _bare(name).removesuffix("s")
    return next((usual for usual, others in USUAL_COLUMNS.items() if singular in others), None)
