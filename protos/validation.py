"""The base of every validated record: frozen, closed to unknown fields, with plain errors."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from protos.errors import InvalidInput


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def checked(cls, fields: Any, source: str) -> Self:
        """Validate `fields`. An error names `source` and each bad field, but never a value."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            problems = (
                f"{'.'.join(map(str, problem['loc'])):.80}: {problem['msg']:.200}".removeprefix(
                    ": "
                )
                for problem in error.errors(include_url=False, include_input=False)[:5]
            )
            raise InvalidInput(f"{source}: {'; '.join(problems)}") from None
