from dataclasses import dataclass
from typing import Annotated, Literal

import pytest

from leakgauge.analysis import ttest
from leakgauge.cli.app import _for_typer
from leakgauge.errors import InputError
from leakgauge.evaluation.inputs import ReadSettings
from leakgauge.runtime.settings import Option, Settings, options_of


@dataclass(frozen=True)
class Mine(Settings):
    side: Annotated[Literal["low", "high"], Option("Which side.")] = "low"
    length: "Annotated[int, Option('How long.', least=2, most=9)]" = 2


@pytest.mark.parametrize("bad", [{"side": "both"}, {"length": 1}, {"length": 10}])
def test_python_refuses_what_a_flag_or_a_config_would(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        Mine(**bad)


def test_an_annotation_in_quotes_is_an_option_too():
    assert list(options_of(Mine)) == ["side", "length"]


def test_two_options_cannot_share_a_flag():
    def command(mine: Mine, reading: ReadSettings): ...

    with pytest.raises(TypeError, match="length"):
        _for_typer(command)


def test_checking_a_generator_does_not_use_it_up(rng):
    spans = (span for span in ["1:2"])
    result = ttest(rng.normal(size=(40, 3)), [0, 1] * 20, exclude=spans, tests="samples")
    assert result.excluded == (range(1, 2),)
