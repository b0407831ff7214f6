"""The ciphers as substitution-permutation networks on 128 words, one for each bit of the state."""

from dataclasses import dataclass

from ...ciphers import aes, fantomas

STATE_WORDS, SBOX_WORDS = 128, 8


@dataclass(frozen=True)
class Network:
    """A round is 16 S-boxes, a linear map on each group of words, and a round key.

    Word w holds bit `order[w]` of the block, and `word_of_bit` is the inverse in C. S-box i reads
    the 8 words from 8 `sources[i]` on, and writes those from 8 i on. A group begins at each of
    `groups`, and has a word every `stride`. The map takes bit i to `columns[i]`.
    """

    algorithm: str
    title: str
    rounds: int
    order: tuple[int, ...]
    word_of_bit: str
    sbox: str
    sources: tuple[int, ...]
    linear: str
    columns: tuple[int, ...]
    groups: range
    stride: int
    mixes_last_round: bool


def _mixed(bit: int) -> int:
    """Return the column that MixColumns makes of one bit."""
    row, once = bit // 8, 1 << bit % 8
    twice = int(aes.DOUBLE[once])
    images = enumerate((twice, once, once, twice ^ once), row)
    return sum(image << 8 * (target % 4) for target, image in images)


NETWORKS = {
    "m4-aes-32": Network(
        algorithm="aes",
        title="AES-128",
        rounds=10,
        order=tuple(range(STATE_WORDS)),
        word_of_bit="(bit)",
        sbox="aes-sbox-32",
        sources=tuple(map(int, aes.SHIFT_ROWS)),
        linear="MixColumns on one column",
        columns=tuple(map(_mixed, range(32))),
        groups=range(0, STATE_WORDS, 32),
        stride=1,
        mixes_last_round=False,
    ),
    "m4-fantomas-32": Network(
        algorithm="fantomas",
        title="Fantomas*",
        rounds=fantomas.ROUNDS,
        order=tuple(16 * row + column for column in range(16) for row in range(fantomas.ROWS)),
        word_of_bit="((bit) % 16 * 8 + (bit) / 16)",
        sbox="fantomas-sbox",
        sources=tuple(range(16)),
        linear="The L-box on one row",
        columns=fantomas.LBOX_COLUMNS,
        groups=range(fantomas.ROWS),
        stride=fantomas.ROWS,
        mixes_last_round=True,
    ),
}
