"""Holds the queue while the disk is full, on which one campaign after another would fail."""

import errno
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ...errors import Notice, notices
from ...traces.store import SEAL_BYTES

SECONDS_BETWEEN_LOOKS = 5.0
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class FullDisk:
    """It ends when the folder has `wanted` bytes free: a whole store more than when it filled."""

    folder: Path
    wanted: int

    @classmethod
    def behind(cls, error: BaseException | None, folder: Path) -> Self | None:
        """Return the full disk that caused an error, if one did."""
        while error and not (isinstance(error, OSError) and error.errno in NO_ROOM):
            error = error.__cause__ or error.__context__
        return cls(folder, _free(folder) + SEAL_BYTES) if error else None

    @property
    def is_over(self) -> bool:
        return _free(self.folder) >= self.wanted

    @property
    def notice(self) -> Notice:
        return notices.disk_full(self.folder, SEAL_BYTES)


def _free(folder: Path) -> int:
    with suppress(OSError):
        return shutil.disk_usage(folder).free
    return 0
