"""The default gate against brute force."""

import pytest

from leakgauge.evaluation import emulate

from .gadgets import assembly, leaks, multiply, planted, refresh, spec

N_PLANTED, N_ON_RISCV, N_SEEDS = 200, 64, 100
SOUND = {"and-2": multiply(2), "refresh-3": refresh(3)}


@pytest.fixture(scope="module")
def specs_of(assembled):
    def build(gadgets):
        text = "".join(assembly(each, f"g{at}") for at, each in enumerate(gadgets))
        elf = assembled(text, "g0", gadgets[0].cpu)
        paths = [elf.with_name(f"g{at}.toml") for at in range(len(gadgets))]
        for path, gadget in zip(paths, gadgets, strict=True):
            path.write_text(spec(gadget, path.stem, elf.name))
        return list(zip(gadgets, paths, strict=True))

    return build


def test_a_few_planted_flaws_are_judged_as_by_brute_force(specs_of):
    gadgets = sorted(planted(8, seed=1), key=leaks)
    assert (leaks(gadgets[0]), leaks(gadgets[-1])) == (False, True)
    for gadget, path in specs_of([gadgets[0], *gadgets[-2:]]):
        assert emulate(path, count=6_000, fixed="zeros").passed != leaks(gadget)


def test_a_flaw_that_takes_three_instructions_is_found(specs_of):
    sound = refresh(4)
    steps = [("clear", each[1]) if each[-1] == ("r", 0) else each for each in sound.steps]
    # Two shares are joined under a mask, which a third instruction takes off again.
    joined = ("eor", "r5", "r4", "r4"), ("ldr", "r5", ("a", 0)), ("ldr", "r5", ("a", 1))
    flawed = sound._replace(steps=(*joined, ("clear", "r5"), *steps))
    assert (leaks(sound), leaks(flawed)) == (False, True)
    settings = {"count": 20_000, "fixed": "zeros", "leakage": "weight,distance"}
    paths = [path for _, path in specs_of([sound, flawed])]
    good, bad = (emulate(path, **settings) for path in paths)
    assert (good.passed, good.together.order) == (True, 3)
    assert (bad.passed, bad.leak_order, len(bad.culprits[0].partners)) == (False, 3, 2)


@pytest.fixture(scope="module")
def all_planted(specs_of):
    return specs_of(list(planted(N_PLANTED))) + specs_of(list(planted(N_ON_RISCV, 2, "rv32imc")))


@pytest.mark.slow
@pytest.mark.parametrize("number", range(N_PLANTED + N_ON_RISCV))
def test_each_planted_flaw_is_judged_as_by_brute_force(number, all_planted):
    gadget, path = all_planted[number]
    found = emulate(path)
    assert (bool(found.failing), found.passed) == (leaks(gadget), not leaks(gadget))


@pytest.fixture(scope="module")
def sound(specs_of):
    return dict(zip(SOUND, specs_of(list(SOUND.values())), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(N_SEEDS))
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_gadget_passes_on_every_seed(name, seed, sound):
    gadget, path = sound[name]
    assert not leaks(gadget)
    assert emulate(path, seed=seed).passed
