import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.errors import InputError
from leakgauge.traces.formats import wavedesc

CODES = np.arange(-10, 10).reshape(4, 5)
TIMES = np.arange(8.0).reshape(4, 2)


def waveform(*, order="<", width=2, prefix=b"#9000000000", text=b"", patch=None):
    """Built from the template's offsets, not from the product's table."""
    data, times = CODES.astype(f"{order}i{width}").tobytes(), TIMES.astype(f"{order}f8").tobytes()
    fields = {
        0: ("16s", b"WAVEDESC"),
        16: ("16s", b"LECROY_2_3"),
        32: ("h", width - 1),
        34: ("h", order == "<"),
        36: ("i", 346),
        40: ("i", len(text)),
        48: ("i", len(times)),
        60: ("i", len(data)),
        76: ("16s", b"SCOPE\0junk"),
        116: ("i", 20),
        124: ("i", 0),
        128: ("i", 19),
        144: ("i", 4),
        156: ("f", 0.5),
        160: ("f", 0.25),
        174: ("h", 4),
        176: ("f", 2.0),
    }
    head = bytearray(346)
    for offset, (kind, value) in fields.items():
        struct.pack_into(order + kind, head, offset, (patch or {}).get(offset, value))
    return prefix + head + text + times + data


def read(block):
    descriptor = wavedesc.parse_descriptor(block[: wavedesc.HEAD_BYTES], "wave.trc")
    return descriptor, wavedesc.read_segments(block, descriptor, "wave.trc")


@pytest.mark.parametrize("name", ["issue_1.trc", "pulse.trc", "pulse_sequence.trc"])
def test_real_files_give_the_reference_codes_and_volts(shared_data, manifest, name):
    block = (shared_data / "trc_lobis" / name).read_bytes()
    expected = manifest["trc_lobis"]["reference"][name]
    descriptor, codes = read(block)
    assert descriptor.size == len(block)
    assert descriptor.converter_bits == expected["nominal_bits"]
    assert descriptor.scale.sample_interval == expected["dt"]
    assert codes.shape == (expected["n_traces"], expected["n_samples"])
    assert codes.dtype == expected["dtype"]
    assert codes[0, :5].tolist() == expected["first5"]
    assert (codes[-1, -1], codes.sum(dtype=np.int64)) == (expected["last"], expected["sum"])
    assert descriptor.scale.volts(codes[0, :5]) == pytest.approx(expected["volts_first5"])
    times = wavedesc.read_trigger_times(block, descriptor, name)
    assert (None if times is None else times[:3].tolist()) == expected.get("trigtime_first3")


def test_a_real_descriptor_without_its_data_is_described_but_not_read(shared_data):
    block = (shared_data / "trc_lobis" / "header.trc").read_bytes()
    descriptor = wavedesc.parse_descriptor(block, "header.trc")
    assert (descriptor.n_segments, descriptor.n_samples) == (200, 2002)
    with pytest.raises(InputError, match="header.trc .* announces 804,357 bytes and has 357"):
        wavedesc.read_segments(block, descriptor, "header.trc")


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("width", [1, 2])
def test_both_widths_and_byte_orders_give_the_same_values(order, width):
    block = waveform(order=order, width=width, text=b"a user's note")
    descriptor, codes = read(block)
    assert descriptor.dtype == np.dtype(f"{order}i{width}")
    assert codes.dtype.isnative
    assert np.array_equal(descriptor.scale.volts(codes), CODES * 0.5 - 0.25)
    assert np.array_equal(wavedesc.read_trigger_times(block, descriptor, "wave.trc"), TIMES)


@pytest.mark.parametrize("prefix", [b"", b"#0", b"\xb5\xff#9000000450", b"C1:WF ALL,#9000000450"])
def test_the_descriptor_is_found_behind_any_prefix(prefix):
    assert np.array_equal(read(waveform(prefix=prefix))[1], CODES)


@pytest.mark.parametrize(
    ("patch", "segments"),
    [({128: 9}, 2), ({128: 12}, 2), ({128: 9, 144: 2}, 2), ({128: 14, 144: 3}, 3), ({174: 10}, 4)],
)
def test_an_aborted_sequence_gives_its_whole_segments_and_no_padding(patch, segments):
    descriptor, codes = read(waveform(patch=patch))
    assert np.array_equal(codes, CODES[:segments])
    assert descriptor.nominal_segments > segments


def test_a_single_sweep_is_cut_to_its_valid_points():
    _, codes = read(waveform(patch={124: 2, 128: 16, 144: 1, 174: 1}))
    assert np.array_equal(codes, [CODES.ravel()[2:17]])


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ({0: b"WAVEFORM"}, "not a LeCroy waveform"),
        ({16: b"LECROY_1_0"}, "template 'LECROY_1_0'"),
        ({32: 2}, "sample width"),
        ({34: 7}, "byte order"),
        ({36: 100}, "descriptor_bytes is 100"),
        ({40: -4}, "user_text_bytes is -4"),
        ({48: 16}, "fewer trigger times"),
        ({116: 21}, "21 samples of 16 bits in 40 bytes"),
        ({116: 0, 60: 0}, "holds no samples"),
        ({128: 20}, "points 0 to 20 of 20"),
        ({128: 3}, "no whole segment"),
        ({144: 3, 174: 3}, "do not make 3 segments"),
        ({156: float("nan")}, "gain is nan"),
        ({156: 0.0}, "gain is 0"),
        ({176: -1.0}, "interval -1"),
    ],
)
def test_nonsense_is_refused_with_its_cause(patch, cause):
    with pytest.raises(InputError, match=f"wave.trc .*{cause}"):
        read(waveform(patch=patch))


def test_a_block_cut_anywhere_is_refused():
    block = waveform()
    for length in range(len(block)):
        with pytest.raises(InputError):
            read(block[:length])


@given(st.dictionaries(st.integers(11, 195), st.integers(0, 255), min_size=1, max_size=6))
def test_a_damaged_descriptor_gives_samples_or_an_input_error(changes):
    block = bytearray(waveform())
    for offset, value in changes.items():
        block[offset] = value
    try:
        descriptor, codes = read(bytes(block))
    except InputError:
        return
    assert codes.size
    assert descriptor.data_offset + codes.nbytes <= descriptor.size <= len(block)
