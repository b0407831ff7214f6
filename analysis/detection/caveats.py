"""What evaluation/emulating/ still imports from here."""

from ...errors.wording import listed as listed
