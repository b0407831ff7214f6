"""What a newcomer types first is refused with the flag that was meant."""

import numpy as np
import pytest

from leakgauge.analysis import TTest
from leakgauge.errors import InputError


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("ttest fixed.npy labels.npy", "labels goes after --groups"),
        ("ttest fixed.npy random.npy", "--against"),
        ("evaluate fixed.npy", "leakgauge ttest"),
    ],
)
def test_a_file_in_the_wrong_place(command, remedy, leakgauge, tmp_path):
    np.save(tmp_path / "fixed.npy", np.zeros((8, 5)))
    np.save(tmp_path / "random.npy", np.ones((8, 5)))
    np.save(tmp_path / "labels.npy", np.arange(8) % 2)
    leakgauge(*command.split()).refused(remedy)


def test_python_s_orders_are_numbers():
    with pytest.raises(InputError, match=r"like \[1, 2\]"):
        TTest(orders="1-2")
