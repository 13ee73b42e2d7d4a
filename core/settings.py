"""The base of every stage's config section."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator

from resgat.core.errors import suggest


class Settings(BaseModel):
    """Immutable, and closed to unknown keys. A field's docstring is its entry in the config reference."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"'{key}' is not a setting. {suggest(key, cls.model_fields)}")
        return values

    def changed(self, **values: Any) -> Self:
        """A validated copy with other values."""
        return self.model_validate(dict(self) | values)
