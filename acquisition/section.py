"""The base of every table in a config."""

from pydantic import BaseModel, ConfigDict

SEED_LIMIT = 2**63


class Section(BaseModel):
    """A table of a config. Unknown keys and numbers that are not finite are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
