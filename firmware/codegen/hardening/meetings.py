"""Says which two values may meet: one replaces the other, which shows their XOR.

That must give an attacker no more than one probe on a value does:

- With 2 shares in separate words, each bit of the XOR is independent of the secrets.
- With more, the XOR depends on at most one share of each secret. Or it is masked by the random that
  ISW's gadget draws for shares i and j, and depends on no other shares.
- With packed shares, each lane of the XOR depends on at most one share of each secret, or is
  masked. A gadget's masked sum may meet only an unrotated sharing, or a random that it lacks.
"""

from functools import cache

from .labels import GadgetRun, GadgetTerm, Labeller, ShareLabel, Sum, masks_in, parts_of, seen_by
from .values import Value


class MeetingRule:
    """For a run that has ended, so that each gadget's inputs and outputs are known."""

    def __init__(self, labeller: Labeller) -> None:
        self.shares, self.packed, self.algebra = labeller.shares, labeller.packed, labeller.algebra
        self._judged = cache(self._may_meet)

    def forbids(self, old: Value, new: Value) -> bool:
        return (
            isinstance(old, ShareLabel)
            and isinstance(new, ShareLabel)
            and not self._judged(old, new)
        )

    def _may_meet(self, a: ShareLabel, b: ShareLabel) -> bool:
        if a is b or not (a.indices or b.indices or a.gadget or b.gadget):
            return True
        within = (g for g in (a.gadget, b.gadget) if g and _belongs(a, g) and _belongs(b, g))
        if gadget := next(within, None):
            is_safe = self._within(gadget, a, b)
        else:
            is_related = a.depends_on & b.depends_on
            if self.packed and not (a.is_inner or b.is_inner):
                # Halves of two sharings cannot complete each other, unless the two are one.
                is_related = a.shape == b.shape or a.sources == b.sources
            is_safe = not is_related or (
                (self._covers(a, b) or self._covers(b, a))
                and not (self._unmasks(a, b) or self._unmasks(b, a))
            )
        if is_safe or not (self.algebra and a.bits and b.bits):
            return is_safe
        return self.algebra.is_independent(a.bits, b.bits)

    def _covers(self, word: ShareLabel, other: ShareLabel) -> bool:
        """Whether a probe on `word` pays for the one share that a value from elsewhere adds."""
        masks = masks_in(word.sum) if word.is_inner else []
        if masks and self.shares == 2 and not word.sources & other.depends_on:
            return True  # An attacker has no second probe to take the mask off.
        if self.packed and _is_bare(word.sum):
            return True
        if word.gadget and len(masks) == 1 and not self.packed:
            return len(other.indices) == 1 and other.indices <= word.gadget.edges[masks[0].name]
        return len(other.indices) == 1 and other.indices == word.indices

    def _unmasks(self, word: ShareLabel, later: ShareLabel) -> bool:
        """Whether a value made from a gadget's output may cancel the masks of a word inside it."""
        gadget = word.gadget
        if not gadget or word.is_output or not gadget.own & later.depends_on:
            return False
        outputs = (each for each in gadget.outputs if each.indices <= later.indices)
        return not all(self._within(gadget, word, each) for each in outputs)

    def _within(self, gadget: GadgetRun, a: ShareLabel, b: ShareLabel) -> bool:
        """The gadget's inputs are shared independently, as the circuit's composition demands."""
        one, other = seen_by(gadget, a), seen_by(gadget, b)
        total = one ^ other
        if total in gadget.computed:
            return True
        parts = parts_of([total])
        terms = frozenset[GadgetTerm]().union(*parts)
        shares = [term for term in terms if term.kind == "share"]
        if len(shares) == len(terms):
            return len({term.name for term in shares}) == len(shares)
        if len(parts) == 1 and parts <= gadget.computed:
            return True
        hidden = {each for term in total for part in term.parts for each in part}
        masks = [mask for mask in masks_in(total) if mask not in hidden]
        if not masks or self.shares == 2:
            return bool(masks)
        is_plain = not (_has_random(one) and _has_random(other))
        if is_plain and len(a.indices) == 1 and a.indices == b.indices:
            return True
        if self.packed:
            return self._is_new_mask(one, other) or self._is_new_mask(other, one)
        # As in ISW's proof: a second probe on the random of shares i and j pays for both.
        edges = {gadget.edges[term.name] for term in terms if term.kind == "random"}
        return len(edges) == 1 and {term.lane for term in shares} <= edges.pop()

    def _is_new_mask(self, random: Sum, total: Sum) -> bool:
        """Whether the first is a random word that takes no mask off the second."""
        if not _is_bare(random):
            return False
        [mask] = random
        if _has_random(total):
            return _is_bare(total) or all(mask.name != each.name for each in masks_in(total))
        # In an AND, lane k of a random word masks shares k and k + 1. Three probes that cancel it
        # see three shares, so there must be no fourth beside it unless the sharing has more.
        shares = frozenset[GadgetTerm]().union(*parts_of([total]))
        return self.shares > 4 or all((x.lane - mask.lane) % self.shares < 2 for x in shares)


def _belongs(word: ShareLabel, gadget: GadgetRun) -> bool:
    return word.gadget is gadget or (word.shape in gadget.inputs and not word.is_inner)


def _is_bare(total: Sum) -> bool:
    return len(total) == 1 == len(masks_in(total))


def _has_random(total: Sum) -> bool:
    return any(masks_in(part) for part in parts_of([total]))
