"""The base of every validated record: options, manifests, recipes and reports."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from polystain_models.errors import PolystainError


class Record(BaseModel):
    """Frozen, and strict about unknown fields, so that a misspelt option is never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, fields: Any, code: str = "invalid_field", context: Any = None) -> Self:
        """Validate what a user gave, naming each faulty field in one refusal."""
        try:
            return cls.model_validate(fields, context=context)
        except ValidationError as error:
            faults = [
                ": ".join(
                    filter(None, [".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")])
                )
                for e in error.errors()
            ]
            raise PolystainError(code, "; ".join(faults)) from None


class Written(Record):
    """What Polystain writes and other programs read. Later releases add fields, so unknown ones are passed over."""

    model_config = ConfigDict(extra="ignore", use_attribute_docstrings=True)
