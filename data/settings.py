"""The base of every stage's config section."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable, and closed to unknown keys. A field's docstring is its entry in the config reference."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)
