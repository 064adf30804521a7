"""Settings: one frozen dataclass for each agent, validated and documented by its annotations."""

import dataclasses
import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

type SearchSpace = Mapping[str, Any]
"""For each setting, a list of choices, `"uniform(low, high)"`, `"log(...)"` or `"int(...)"`."""

CODE_SETTINGS = ("backbone", "preprocess", "model")  # They can name code, so no file may set them.

Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclasses.dataclass(frozen=True)
class Settings:
    """The base class of agents' settings. The docstring below a field describes it."""

    __pydantic_config__: ClassVar = ConfigDict(use_attribute_docstrings=True)

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values` and build settings from them.

        Args:
            values: Values for some of the fields. The others keep their defaults.

        Returns:
            The settings.

        Raises:
            ValueError: A name is unknown, or a value violates its field's annotation.
        """
        names = [field.name for field in dataclasses.fields(cls)]
        for name in values:
            if name not in names:
                raise ValueError(describe_unknown_name("setting", name, names))
        try:
            return TypeAdapter(cls).validate_python(values)
        except ValidationError as error:
            errors = (f"{e['loc'][0]}={e['input']!r}: {e['msg'].lower()}" for e in error.errors())
            raise ValueError(f"bad setting {'; '.join(errors)}") from None

    @classmethod
    def get_descriptions(cls) -> dict[str, str]:
        """Read the docstrings of the fields.

        Returns:
            The description of each documented setting, by name.
        """
        # Pydantic reads only a class's own docstrings, and not those that it inherits.
        return {
            name: " ".join(field["description"].split())
            for base in filter(dataclasses.is_dataclass, reversed(cls.__mro__))
            for name, field in TypeAdapter(base).json_schema()["properties"].items()
            if "description" in field
        }


def describe_unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Return an error message for an unknown `name`, with the closest of the `known` names."""
    matches = difflib.get_close_matches(name, known := list(known), 1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    return f"unknown {kind} {name!r}.{hint} Known: {', '.join(known) or 'none'}."
