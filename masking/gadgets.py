"""The built-in gadgets. Each function takes a number of shares and returns the traced graph.

A refresh maps `x` to `y`; a multiplication maps `a` and `b` to `c`. Sums run left to right, and
their order decides the verdict.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import combinations, count

from ..errors import InputError
from .fields import Field, algebraic_degree
from .graph import Gadget, Tracer, Word


def parallel_refresh(shares: int, offsets: Sequence[int] = (1,), *, x_last: bool = False) -> Gadget:
    """`x + r + r<k> + r' + r'<k'> + ...`, with one iteration for each offset k. Shares are packed.

    `v<k>` is v rotated by k shares. With `x_last`, the randoms are summed first, and x is added to
    that sum. With offsets of 1, one iteration is SNI up to 4 shares, two up to 7, and three with 8
    too. With `x_last`, one is SNI up to 5 shares, and two were checked up to 9.

    The parallel gadgets are from Barthe et al., "Parallel implementations of masking schemes and
    the bounded moment leakage model".
    """
    tracer = Tracer(shares, packed=True)
    [x] = tracer.input("x")
    terms = _refresh_terms(_random_words(tracer), offsets)
    y = reduce(operator.xor, terms) ^ x if x_last else reduce(operator.xor, terms, x)
    return tracer.finish("refresh-x-last" if x_last else "refresh", y=[y])


def parallel_and(shares: int, offsets: Sequence[int] = (), *, broadcast: bool = False) -> Gadget:
    """The parallel multiplication, then a refresh iteration for each offset. Shares are packed.

    With `broadcast`, one more random value is added to every share, which cancels only when their
    number is even. Checked up to 8 shares, it is always NI, but SNI only up to 3. With `broadcast`
    it is SNI up to 6 shares, and with one refresh up to 8.
    """
    if broadcast and shares % 2:
        raise InputError(
            f"A broadcast random does not cancel over {shares} shares. Give an even --shares."
        )
    tracer = Tracer(shares, packed=True)
    [a], [b] = tracer.input("a"), tracer.input("b")
    randoms = _random_words(tracer)
    masks = _refresh_terms(randoms, [1] * math.ceil((shares - 1) / 4))

    def masked(word: Word) -> Word:
        mask = next(masks, None)
        return word ^ mask if mask else word

    c = masked(a & b)
    for i in range(1, (shares - 1) // 2 + 1):
        c ^= a & b.rotated(i)
        c ^= a.rotated(i) & b
        c = masked(c)
    if shares % 2 == 0:
        c = masked(c ^ (a & b.rotated(shares // 2)))
    c = reduce(operator.xor, _refresh_terms(randoms, offsets), c)
    if broadcast:
        c ^= tracer.broadcast("s")
    name = "and" + "-refresh" * bool(offsets) + "-broadcast" * broadcast
    return tracer.finish(name, c=[c])


def neon_refresh(shares: int) -> Gadget:
    """The SNI refresh for 4 shares (one random word) or 8 shares (two, at offsets 1 and 2)."""
    _require_neon_shares(shares)
    return parallel_refresh(shares, (1,) if shares == 4 else (1, 2))


def neon_and(shares: int) -> Gadget:
    """The SNI multiplication for 4 shares (a random word and a broadcast) or 8 (three words).

    The NEON gadgets are from Grégoire, Papagiannopoulos, Schwabe and Stoffelen, "Vectorizing
    higher-order masking".
    """
    _require_neon_shares(shares)
    return parallel_and(4, broadcast=True) if shares == 4 else parallel_and(8, (1,))


def isw_and(shares: int) -> Gadget:
    """ISW's multiplication, with one share to a word and one random for each pair of shares.

    It is SNI but not PINI, and is not probing secure under glitches. See Ishai, Sahai and Wagner,
    "Private circuits".
    """
    return _isw("isw-and", Tracer(shares, packed=False), operator.and_)


def isw_multiply(shares: int, field: Field) -> Gadget:
    """The same multiplication, of elements of `field`."""
    return _isw("isw-multiply", Tracer(shares, packed=False, field=field), operator.mul)


def cprr(shares: int, table: Sequence[int]) -> Gadget:
    """CPRR's evaluation of a quadratic function f, with two randoms for each pair of shares.

    f(0) must be 0. A constant is added afterwards, to one share. The gadget is by Coron, Prouff,
    Rivain and Roche, in the form that Goudarzi and Rivain give.
    """
    field = Field(len(table).bit_length() - 1)
    if sorted({*table, *range(field.size)}) != list(range(len(table))):
        raise InputError("CPRR's table must give a field element for each field element.")
    if table[0] or algebraic_degree(table) > 2:
        raise InputError("CPRR's table must have algebraic degree 2 at most, and map 0 to 0.")
    tracer = Tracer(shares, packed=False, field=field)
    x, f = tracer.input("x"), partial(Word.looked_up, table=table)
    y = [f(share) for share in x]
    for i, j in combinations(range(shares), 2):
        r = tracer.random(f"r{i}_{j}")
        y[i] ^= r
        s = tracer.random(f"s{i}_{j}")
        hidden = x[i] ^ s
        y[j] ^= r ^ f(hidden) ^ f(x[j] ^ s) ^ f(hidden ^ x[j]) ^ f(s)
    return tracer.finish("cprr", y=y)


def isw_refresh(shares: int) -> Gadget:
    """ISW's multiplication by the sharing (1, 0, ..., 0), with one share to a word."""
    tracer = Tracer(shares, packed=False)
    y = tracer.input("x")
    for i, j in combinations(range(shares), 2):
        r = tracer.random(f"r{i}_{j}")
        y[i] ^= r
        y[j] ^= r
    return tracer.finish("isw-refresh", y=y)


def dom_and(shares: int) -> Gadget:
    """The domain-oriented multiplication, of inputs that are shared independently.

    Under glitches it is NI, but not SNI or PINI. See Groß, Mangard and Korak, "Domain-oriented
    masking".
    """
    tracer = Tracer(shares, packed=False)
    return tracer.finish("dom-and", c=_dom(tracer, tracer.input("a"), tracer.input("b")))


def hpc1_and(shares: int) -> Gadget:
    """DOM's multiplication, after a sharing of zero has been added to b. PINI under glitches."""
    tracer = Tracer(shares, packed=False)
    a, b, s = tracer.input("a"), tracer.input("b"), _pair_randoms(tracer, "s")
    zeros = [reduce(operator.xor, row.values()).registered() for row in s]
    b = [(share ^ zero).registered() for share, zero in zip(b, zeros, strict=True)]
    return tracer.finish("hpc1-and", c=_dom(tracer, a, b))


def hpc2_and(shares: int) -> Gadget:
    """The multiplication that finds a_i b_j + r as ~a_i r + a_i (b_j + r). PINI under glitches.

    HPC1 and HPC2 are from Cassiers, Grégoire, Levi and Standaert, "Hardware private circuits".
    """
    tracer = Tracer(shares, packed=False)
    a, b, c = tracer.input("a"), tracer.input("b"), []
    for i, row in enumerate(_pair_randoms(tracer, "r")):
        total = (a[i] & b[i].registered()).registered()
        for j, r in row.items():
            total ^= (~a[i] & r.registered()).registered()
            total ^= (a[i] & (b[j] ^ r).registered()).registered()
        c.append(total)
    return tracer.finish("hpc2-and", c=c)


GADGETS: dict[str, Callable[..., Gadget]] = {
    "refresh": parallel_refresh,
    "refresh-x-last": partial(parallel_refresh, x_last=True),
    "and": parallel_and,
    "and-refresh": partial(parallel_and, offsets=(1,)),
    "and-broadcast": partial(parallel_and, broadcast=True),
    "neon-refresh": neon_refresh,
    "neon-and": neon_and,
    "isw-refresh": isw_refresh,
    "isw-and": isw_and,
    "dom-and": dom_and,
    "hpc1-and": hpc1_and,
    "hpc2-and": hpc2_and,
}


def _isw(name: str, tracer: Tracer, times: Callable[[Word, Word], Word]) -> Gadget:
    a, b = tracer.input("a"), tracer.input("b")
    c = list(map(times, a, b))
    for i, j in combinations(range(tracer.shares), 2):
        r = tracer.random(f"r{i}_{j}")
        c[i] ^= r
        c[j] ^= r ^ times(a[i], b[j]) ^ times(a[j], b[i])
    return tracer.finish(name, c=c)


def _dom(tracer: Tracer, a: list[Word], b: list[Word]) -> list[Word]:
    c = list(map(operator.and_, a, b))
    for i, row in enumerate(_pair_randoms(tracer, "r")):
        for j, r in row.items():
            c[i] ^= (a[i] & b[j] ^ r).registered()
    return c


def _pair_randoms(tracer: Tracer, name: str) -> list[dict[int, Word]]:
    """Return a random for each pair of shares, as both `[i][j]` and `[j][i]`."""
    rows: list[dict[int, Word]] = [{} for _ in range(tracer.shares)]
    for i, j in combinations(range(tracer.shares), 2):
        rows[i][j] = rows[j][i] = tracer.random(f"{name}{i}_{j}")
    return rows


def _random_words(tracer: Tracer) -> Iterator[Word]:
    """Each word is drawn only when it is needed, which keeps few of them alive at once."""
    return (tracer.random("r" + ("'" * n if n < 3 else f"[{n}]")) for n in count())


def _refresh_terms(randoms: Iterator[Word], offsets: Sequence[int]) -> Iterator[Word]:
    for offset in offsets:
        r = next(randoms)
        yield r
        yield r.rotated(offset)


def _require_neon_shares(shares: int) -> None:
    if shares not in (4, 8):
        raise InputError(
            f"The NEON gadgets have 4 or 8 shares, not {shares}. Give --shares 4 or 8."
        )
