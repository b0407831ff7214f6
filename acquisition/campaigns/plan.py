"""What a campaign will ask of its target, once the target has said what it is."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...ciphers import CIPHERS, Cipher
from ...errors import BenchError, InputError, Notice, notices
from ..config import CampaignConfig, CaptureConfig
from ..instruments import Ability, Target
from .cipher import AES
from .inputs import Columns, Inputs, blind_bytes


@dataclass(frozen=True)
class Plan:
    """`cipher` is None for a target that computes something unknown, which goes unchecked."""

    campaign: CampaignConfig
    scope_timeout: float
    inputs: Inputs
    cipher: Cipher | None
    masks_off: bool
    shares: int

    @classmethod
    def of(cls, config: CaptureConfig, cipher: Cipher, target: Target, *, profiling: bool) -> Self:
        """Refuse a target whose output cannot be checked, or that cannot do what is asked."""
        campaign, hello = config.campaign, target.hello
        known = _known_cipher(campaign, cipher, target)
        if campaign.kind == "semi-fixed" and known is not AES:
            raise InputError(
                "a semi-fixed campaign inverts the rounds of AES-128, and the target runs "
                f"'{hello.cipher}'. Choose another campaign.kind."
            )
        inputs = Inputs.of(campaign, hello.block_bytes, hello.key_bytes)
        if campaign.record_masks:
            inputs = replace(inputs, mask_bytes=hello.mask_bytes)
        if profiling:
            inputs = inputs.for_profiling()

        def require(ability: Ability, lack: str, way_out: str) -> None:
            if ability not in hello.abilities or (
                ability is Ability.MASKS_GIVEN and not hello.mask_bytes
            ):
                raise BenchError(
                    f"{target.name} cannot {lack}. Load a program that can, or {way_out}."
                )

        if profiling:
            lack = "turn its masks off, which profiling needs"
            require(Ability.MASKS_OFF, lack, "leave the profiling set out")
        elif campaign.record_masks:
            lack = "take its masks from this computer, which recording them needs"
            require(Ability.MASKS_GIVEN, lack, "leave campaign.record_masks out")
        if campaign.first_round_only:
            lack = "lower its trigger after the first round"
            require(Ability.FIRST_ROUND, lack, "leave campaign.first_round_only out")
        if inputs.key_each:
            require(Ability.KEY_EACH, "take a key with each input", "choose another campaign.kind")
        return cls(campaign, config.scope.timeout, inputs, known, profiling, hello.shares)

    @property
    def checked_by(self) -> Cipher | None:
        return self.cipher if self.campaign.check_output else None

    def key(self, columns: Columns, rows: slice) -> np.ndarray:
        """Return the key of these inputs: a row for each only where it varies."""
        if self.inputs.key_each:
            return columns["key"][rows]
        return np.frombuffer(self.inputs.key, np.uint8)

    def intermediates(self, columns: Columns) -> Columns:
        declared = self.cipher.intermediates.values() if self.cipher else ()
        return {
            each.stored_as: each.compute(columns["plaintext"], self.key(columns, slice(None)))
            for each in declared
            if each.stored_as
        }

    def notices(self) -> Iterator[Notice]:
        if self.cipher:
            yield from blind_bytes(self.inputs, self.cipher)
        if not self.checked_by:
            yield notices.output_unchecked()
        masks_vary = self.shares > 1 and not (self.masks_off or self.inputs.mask_bytes)
        if self.campaign.repeats > 1 and masks_vary:
            yield notices.masks_averaged(self.campaign.repeats)


def _known_cipher(campaign: CampaignConfig, cipher: Cipher, target: Target) -> Cipher | None:
    hello = target.hello
    if cipher is AES:
        sizes = hello.block_bytes, hello.key_bytes
        for own in CIPHERS.values():
            if (own.name, (own.block_bytes, own.key_bytes)) == (hello.cipher, sizes):
                return own
    fits = (hello.block_bytes, hello.key_bytes) == (cipher.block_bytes, cipher.key_bytes)
    # A user's class need not know what the target calls itself: the outputs will tell.
    if fits and cipher is not AES:
        return cipher
    if cipher is AES and not campaign.check_output:
        return None
    runs = (
        f"{target.name} runs '{hello.cipher}' with {hello.block_bytes}-byte blocks and "
        f"{hello.key_bytes}-byte keys"
    )
    if cipher is AES:
        raise BenchError(
            f"{runs}, and not '{AES.name}'. Check the program on the target. If it is the right "
            "one, name your cipher in campaign.cipher, or set campaign.check_output = false."
        )
    raise BenchError(
        f"{runs}, but campaign.cipher has {cipher.block_bytes} and {cipher.key_bytes}. "
        "Check the class, and the program on the target."
    )
