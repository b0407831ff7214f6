"""The pointwise product in ML-KEM's decryption (FIPS 203).

Decryption multiplies the secret vector s by the ciphertext's vector u, both in the NTT domain, in
pairs of coefficients: (s0 + s1 X)(u0 + u1 X). Part 256 j + i is coefficient i of polynomial j of s,
with 3,329 guesses. Code that reduces its products in another way needs a `Hypothesis`.

The column `key` is the decapsulation key, or the secret vector that leads it. An attack on all
parts gives that vector, and confirms it by the small coefficients of its inverse NTT. That test
cannot tell a polynomial from its negative. No correlation finds a coefficient of 0, so the same
test puts back up to two among each polynomial's even coefficients, and two among its odd ones.

If memory is short, attack runs from an even to an odd coefficient, and join each one's `key_part`.
"""

from functools import cache, partial

import numpy as np

from .declaration import Cipher, Intermediate, KeyGuess, KeyTest, Record

Q, DEGREE, PAIRS = 3329, 256, 128
POLYNOMIAL_BYTES = 384
# A wrong half of a polynomial has so many small coefficients in a row once in 10**21.
PROBES = 8


@cache
def _transforms() -> tuple[np.ndarray, np.ndarray]:
    """Return the NTT and its inverse, as matrices for the even coefficients, and for the odd."""
    odd = np.array([2 * int(f"{index:07b}"[::-1], 2) + 1 for index in range(PAIRS)])
    exponents = np.outer(np.arange(PAIRS), odd)
    powers = np.array([pow(17, exponent, Q) for exponent in range(DEGREE)], np.float64)
    return powers[exponents % DEGREE], powers[-exponents.T % DEGREE] * pow(PAIRS, -1, Q) % Q


def _halves(vector: np.ndarray) -> np.ndarray:
    """Part each polynomial into its even and odd coefficients: (..., polynomials, 2, 128)."""
    return vector.reshape(*vector.shape[:-1], -1, PAIRS, 2).swapaxes(-1, -2)


def _times(halves: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    # The sums stay far below 2**53, so floats are exact.
    products = halves.reshape(-1, PAIRS).astype(np.float64) @ matrix
    return (products.astype(np.int64) % Q).reshape(*halves.shape[:-1], -1)


def ntt(vector: np.ndarray) -> np.ndarray:
    """Transform each run of 256 coefficients along the last axis."""
    return _times(_halves(vector), _transforms()[0]).swapaxes(-1, -2).reshape(vector.shape)


def decode(packed: np.ndarray, bits: int) -> np.ndarray:
    """ByteDecode, for 10 to 12 bits, with no reduction."""
    starts = np.arange(8 * packed.shape[-1] // bits) * bits
    spans = (np.minimum(starts // 8 + step, packed.shape[-1] - 1) for step in range(3))
    low, middle, high = (packed[..., span].astype(np.int32) for span in spans)
    return (low | middle << 8 | high << 16) >> (starts % 8).astype(np.int32) & (1 << bits) - 1


def encode(coefficients: np.ndarray) -> np.ndarray:
    """ByteEncode, for 12 bits."""
    even, odd = coefficients[..., ::2], coefficients[..., 1::2]
    triples = np.stack([even, even >> 8 | odd << 4, odd >> 4], axis=-1).astype(np.uint8)
    return triples.reshape(*coefficients.shape[:-1], -1)


def _centred(values: np.ndarray) -> np.ndarray:
    return (values + Q // 2) % Q - Q // 2


def _modular(secret: np.ndarray, public: np.ndarray) -> np.ndarray:
    return (secret.astype(np.int32) * public.astype(np.int32) % Q).astype(np.uint16)


def _montgomery(secret: np.ndarray, public: np.ndarray) -> np.ndarray:
    """The reference code's `fqmul`. There s is from 0 to q - 1, and u is centred on 0."""
    product = secret.astype(np.int32) * _centred(public.astype(np.int32))
    multiple = product.astype(np.int16) * np.int16(pow(Q, -1, 1 << 16) - (1 << 16))
    return ((product - multiple.astype(np.int32) * Q) >> 16).astype(np.uint16)


PRODUCTS = {
    "product": (_modular, 12, "modulo q"),
    "montgomery": (_montgomery, 16, "signed, as the reference code's fqmul returns it"),
}


@cache
def _every_product(kind: str) -> np.ndarray:
    """Return public coefficients x guesses: 22 MB, from which a prediction copies whole rows."""
    residues, multiply = np.arange(Q), PRODUCTS[kind][0]
    return np.stack([multiply(residues, public) for public in residues[:, np.newaxis]])


def _probed(halves: np.ndarray) -> np.ndarray:
    """Return the first few coefficients behind each half of a transformed polynomial."""
    return _times(halves, _transforms()[1][:, :PROBES])


def _small(coefficients: np.ndarray, largest: int) -> np.ndarray:
    return np.max(abs(_centred(coefficients)), axis=-1) <= largest


def _with_zeros(guesses: np.ndarray, largest: int) -> np.ndarray:
    """Return the key with up to two zeros put in each half polynomial that they make small.

    A coefficient of 0 makes every product 0, so no correlation finds it. A key in five has one.
    """
    mended = guesses.copy()
    for half in (half for polynomial in _halves(mended) for half in polynomial):
        # What each coefficient adds to the probes. A last row stands for none.
        added = _probed(np.vstack([np.diag(half), np.zeros(PAIRS)]))
        fits = _small(added.sum(axis=0) - added[:, np.newaxis] - added, largest)
        for places in np.argwhere(fits)[-1:]:
            half[places[places < PAIRS]] = 0
    return encode(mended)[np.newaxis]


def _key_part(guesses: np.ndarray, parts: range) -> tuple[str, np.ndarray] | None:
    if parts.start % 2 or parts.stop % 2:
        return None
    return f"the key's bytes {parts.start * 3 // 2} to {parts.stop * 3 // 2 - 1}", encode(guesses)


def _declare(rank: int, largest: int, u_bits: int, v_bits: int) -> Cipher:
    """`largest` is the standard's eta_1."""
    parts, key_bytes = rank * DEGREE, rank * POLYNOMIAL_BYTES

    def secret(key: np.ndarray) -> np.ndarray:
        return (decode(key[..., :key_bytes], 12) % Q).astype(np.uint16)

    def public(ciphertext: np.ndarray, crossed: bool) -> np.ndarray:
        compressed = decode(ciphertext[..., : parts * u_bits // 8], u_bits)
        u = ntt((compressed * Q + (1 << u_bits - 1)) >> u_bits)
        return u[..., np.arange(parts) ^ crossed].astype(np.uint16)

    def is_secret(keys: np.ndarray) -> np.ndarray:
        halves = _halves(secret(keys))
        return np.min(_small(_probed(halves), largest) & halves.any(axis=-1), axis=(-1, -2))

    def key_test(_record: Record) -> KeyTest:
        return is_secret

    def product(kind: str, crossed: bool) -> Intermediate:
        (multiply, bits, form), inputs = PRODUCTS[kind], partial(public, crossed=crossed)
        return Intermediate(
            description=f"{'s0 u1 or s1 u0' if crossed else 's0 u0 or s1 u1'}, {form}",
            compute=lambda ciphertext, key: multiply(secret(key), inputs(ciphertext)),
            parts=parts,
            bits=bits,
            text="ciphertext",
            guess=KeyGuess(
                inputs=inputs,
                tabulate=partial(_every_product, kind),
                count=Q,
                right=secret,
                key=encode,
                key_part=_key_part,
                completions=partial(_with_zeros, largest=largest),
                unit="coefficient",
            ),
        )

    return Cipher(
        name=f"ml-kem-{parts}",
        title="ML-KEM",
        block_bytes=32,
        key_bytes=key_bytes,
        # The whole decapsulation key also holds the encapsulation key, its hash and a seed.
        whole_key_bytes=2 * key_bytes + 96,
        output_bytes=(parts * u_bits + DEGREE * v_bits) // 8,
        encrypt=_no_encryption,
        key_test=key_test,
        key_proof="has the small coefficients of a secret vector",
        intermediates={
            "cross-" * crossed + kind: product(kind, crossed)
            for crossed in (False, True)
            for kind in PRODUCTS
        },
    )


def _no_encryption(_message: np.ndarray, _key: np.ndarray) -> np.ndarray:
    raise NotImplementedError("the secret vector does not encrypt")


CIPHERS = {
    "mlkem512": _declare(rank=2, largest=3, u_bits=10, v_bits=4),
    "mlkem768": _declare(rank=3, largest=2, u_bits=10, v_bits=4),
    "mlkem1024": _declare(rank=4, largest=2, u_bits=11, v_bits=5),
}
