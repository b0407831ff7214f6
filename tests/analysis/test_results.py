import errno
import io

import numpy as np
import pytest

from leakgauge.analysis import results, ttest
from leakgauge.errors import InputError
from leakgauge.runtime.output import DeferringFile


@pytest.mark.parametrize("room", [0, 5_000, 100_000])
def test_a_full_disk_gives_one_error_and_keeps_the_older_file(room, rng, tmp_path, monkeypatch):
    class Small(io.FileIO):
        def write(self, data):
            if self.tell() + len(data) > room:
                raise OSError(errno.ENOSPC, "")
            return super().write(data)

    class OnSmallDisk(DeferringFile, Small):
        pass

    result, path = ttest(rng.normal(size=(8, 2_000)), np.arange(8) % 2), tmp_path / "ttest.h5"
    result.save(path)
    before = path.read_bytes()
    monkeypatch.setattr(results, "DeferringFile", OnSmallDisk)
    with pytest.raises(InputError, match="cannot write"):
        result.save(path, overwrite=True)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)
