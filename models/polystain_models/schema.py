"""The base of every validated record: options, manifests, recipes and reports."""

import re
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from polystain_models.errors import PolystainError


def _in_words(fault: ErrorDetails) -> str:
    """Without Python's names for things."""
    words = re.sub(r"^(Tuple|Dictionary|List) ", "", fault["msg"].removeprefix("Value error, "))
    words = words.replace("valid tuple", "list").replace(" after validation", "")
    return ": ".join(filter(None, [".".join(map(str, fault["loc"])), words]))


class Record(BaseModel):
    """Frozen, and strict about unknown fields, so that a misspelt option is never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def parse(cls, fields: Any, code: str = "invalid_field", context: Any = None) -> Self:
        """Validate what a user gave, naming each faulty field in one refusal."""
        try:
            return cls.model_validate(fields, context=context)
        except ValidationError as error:
            raise PolystainError(code, "; ".join(map(_in_words, error.errors()))) from None


class Written(Record):
    """What Polystain writes and other programs read. Later releases add fields, so unknown ones are passed over."""

    model_config = ConfigDict(extra="ignore")
