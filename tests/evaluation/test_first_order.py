import itertools

import numpy as np
import pytest

from leakgauge.ciphers import aes
from leakgauge.errors import InputError
from leakgauge.evaluation import emulate
from leakgauge.evaluation.first_order import attack_layers, intermediates, verify_layer
from leakgauge.firmware import registry
from leakgauge.firmware.schemes.first_order import PROFILES, RSM_MASKS, VARIANTS, generate

PAIRS = list(itertools.product(VARIANTS, PROFILES))
FLAWED = [("sp-aes", "original"), ("rsm1-aes", "original"), ("rsm1-aes", "algorithm-3")]
PAPER = {"leakage": "weight", "noise": 2, "orders": [1]}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(("name", "profile"), PAIRS)
def test_just_the_layers_that_are_found_flawed_are_marked_as_teaching_examples(name, profile):
    verdict, cipher = verify_layer(name, profile), generate(name, profile)
    flawed = (name, profile) in FLAWED
    assert verdict.secure != flawed
    assert verdict.probing_secure == (not flawed and "rsm" not in name)
    assert bool(cipher.flaw) == ("teaching example" in cipher.title) == flawed
    heads = [text[:100] for file, text in cipher.files.items() if file.endswith((".c", ".h"))]
    assert {"is a teaching example" in head for head in heads} == {flawed}


def test_under_one_mask_the_sums_of_two_and_of_four_bytes_are_bare():
    flawed = verify_layer("sp-aes", "original").flawed
    sums = [f"a{j} + a{(j + 1) % 4}" for j in range(4)]
    assert {each.name for each in flawed} == {
        *sums,
        *map("2({})".format, sums),
        "a0 + a1 + a2 + a3",
    }
    assert {(each.unmasked_bits, each.leak_order) for each in flawed} == {(tuple(range(8)), 1)}


@pytest.mark.parametrize("profile", ["original", slow("algorithm-3"), slow("algorithm-4")])
def test_convolution_agrees_with_counting_every_mask(profile, rng):
    offsets, s = np.mgrid[:16, :256].reshape(2, -1)
    masks = [np.array(RSM_MASKS, np.uint8)[(offsets + i) % 16] for i in aes.SHIFT_ROWS[4:8]]
    secrets = rng.integers(0, 256, (4, 24, 1), np.uint8)
    counted = dict(intermediates(profile, secrets, masks, s.astype(np.uint8)))
    for found in verify_layer("rsm1-aes", profile).intermediates:
        values = np.broadcast_to(counted[found.name], (24, 4096))
        bits = np.unpackbits(values[..., np.newaxis], axis=2, bitorder="little").astype(np.int64)
        moments = [(bits.sum(axis=2) ** order).sum(axis=1) for order in range(9)]
        assert found.independent == (np.sort(values) == np.sort(values[0])).all()
        assert found.leak_order == next((n for n, m in enumerate(moments) if np.ptp(m)), None)
        varying = np.flatnonzero(np.ptp(bits.sum(axis=1), axis=0))
        assert sorted(found.unmasked_bits + found.biased_bits) == varying.tolist()
        assert found.unmasked_bits == tuple(n for n in varying if not np.ptp(bits[0, :, n]))


def test_verify_names_the_flawed_values_and_fails(leakgauge):
    done = leakgauge("verify", "rsm1-aes", "--profile", "algorithm-3")
    assert done.status == 1
    assert "out0: bit 3 unmasked; bit 5 biased" in done.out
    assert "teaching example" in done.err
    data = leakgauge("verify", "rsm1-aes", "--profile", "algorithm-3", "--json").json
    assert (data["secure"], data["witness"]) == (False, ["out0", "out1", "out2", "out3"])


def test_verify_does_not_call_low_entropy_masks_probing_secure(leakgauge):
    done = leakgauge("verify", "rsm2-aes", "--json")
    assert (done.status, done.json["secure"], done.json["probing_secure"]) == (0, True, False)
    assert [each["code"] for each in done.json["warnings"]] == ["low_entropy_masks"]
    assert "not probing secure" in leakgauge("verify", "rsm2-aes").out
    assert "independent of the secret" in leakgauge("verify", "ascad-aes").out


def test_flags_that_do_not_fit_a_scheme_are_refused(leakgauge):
    leakgauge("verify", "sp-aes", "--notion", "sni").refused("Leave out --notion")
    leakgauge("verify", "sp-aes", "--shares", 3).refused("--shares")
    leakgauge("verify", "sp-aes", "--profile", "").refused("no profile", "algorithm-4")
    leakgauge("verify", "and", "--notion", "ni", "--profile", "original").refused("--profile")
    words = "build", "sp-aes", "--profile", "efficient", "--shares", 3, "-o", "out"
    leakgauge(*words).refused("2 shares")
    leakgauge("build", "sp-aes", "--profile", "lean", "-o", "out").refused("no profile")


@pytest.mark.usefixtures("undrawn")
def test_build_and_emulate_warn_of_a_teaching_example(leakgauge):
    flawed = "sp-aes", "--profile", "original", "--json"
    built = leakgauge("build", *flawed, "-o", "out").json
    assert "teaching example" in built["flaw"]
    flags = "--count", 2000, "--leakage", "weight", "--noise", 2, "--orders", 1, "--fixed", "zeros"
    found = leakgauge("emulate", *flawed, *flags, "--elf", built["elf"]).json
    assert "teaching_example" in [each["code"] for each in found["warnings"]]
    assert found["leak_order"] == 1
    assert {each["function"] for each in found["culprits"]} == {"masked_mix_columns"}


@pytest.mark.parametrize("name", ["sp-aes", slow("rsm1-aes")])
def test_algorithm_4_mends_the_compiled_code(name):
    settings = {"count": 4000, "leakage": "weight", "orders": [1], "fixed": "zeros"}
    found = emulate(name, profile="algorithm-4", **settings)
    assert found.verdict == "not_detected"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "profile"), PAIRS)
def test_100_000_traces_show_the_flawed_layers_and_no_other(name, profile):
    found = emulate(name, profile=profile, **PAPER)
    assert found.verdict == ("leak" if (name, profile) in FLAWED else "not_detected")


@pytest.mark.slow
def test_without_its_barriers_gcc_unmasks_algorithm_4(tmp_path, system_program):
    system_program("arm-linux-gnueabihf-gcc")
    program = registry.program("sp-aes", "algorithm-4")
    settings = {"count": 4000, "leakage": "weight", "orders": [1], "profile": "algorithm-4"}
    assert not emulate("sp-aes", elf=program.project.build(tmp_path, "gnu"), **settings).culprits
    program.project.files["bytes.h"] = program.project.files["bytes.h"].replace(
        '__asm__("" : "+r"(value));', ""
    )
    assert emulate("sp-aes", elf=program.project.build(tmp_path, "gnu"), **settings).leak_order == 1


@pytest.mark.parametrize(
    ("name", "count", "experiments"), [("sp-aes", 200, 8), slow("rsm1-aes", 3000, 20)]
)
def test_guessing_entropy_falls_for_the_original_alone(name, count, experiments):
    found = attack_layers(name, ["original", "algorithm-4"], count=count, experiments=experiments)
    original, mended = (each.guessing_entropy[-1, 0] for each in found.experiments.values())
    assert original < 1.5
    assert mended > 50
    curves = found.plot().axes[0].lines
    assert ["teaching" in each.get_label() for each in curves] == [True, False, False]
    assert curves[1].get_ydata()[-1] == mended


@pytest.mark.parametrize(
    "settings", [{"profiles": []}, {"profiles": "lean"}, {"count": 5}, {"noise": float("nan")}]
)
def test_an_attack_that_cannot_be_run_is_refused(settings):
    with pytest.raises(InputError):
        attack_layers("sp-aes", **settings)
