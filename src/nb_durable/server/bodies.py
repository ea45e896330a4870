"""What a request may ask for: the options of `run` and `resume`."""

from __future__ import annotations

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError
from pydantic.alias_generators import to_camel

from nb_durable.errors import DurableError, Problem

Text = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]+$")]
Count = Annotated[int, Field(ge=0, le=10**9)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Resume(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, alias_generator=to_camel)

    notebook: Text | None = Field(None, description="A file to execute in place of the stored source; it must match.")
    input: dict[str, JsonValue] = Field({}, description="Parameters. For a resume, those that were redacted.")
    output: Text | None = Field(None, description="Where the executed notebook goes, from the server's root.")
    kernel: Text | None = None
    force: bool = False
    allow_repeat_writes: bool = False
    restarts: Count = 0
    timeout: Annotated[float, Field(ge=0.001, le=10**9)] | None = Field(None, description="Seconds for the whole run.")
    max_steps: Count | None = None
    max_tokens: Amount | None = None
    max_cost: Amount | None = None

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body.removeprefix(b"\xef\xbb\xbf").strip() or b"{}")
        except ValidationError as error:
            fields = {".".join(map(str, each["loc"][:2])) or "body": each["msg"] for each in error.errors()[:20]}
            faults = "; ".join(f"{name}: {fault}" for name, fault in fields.items())
            raise DurableError(Problem.USAGE, f"{faults}. See openapi.json for what is allowed.", fields) from None

    def flags(self) -> list[str]:
        """As the command's options. Each value is joined to its name, so that none can pass for an option."""
        given = self.model_dump(exclude={"notebook", "input", "output"}, exclude_defaults=True)
        texts = {name: f"={value:f}" if name == "timeout" else f"={value}" for name, value in given.items()}
        return [f"--{name.replace('_', '-')}{'' if value is True else texts[name]}" for name, value in given.items()]


class Start(Resume):
    notebook: Text = Field(description="Its path from the server's root.")
    key: Text | None = Field(None, description="Names the run. A key that has completed executes nothing.")
    new: bool = False
    auto: bool = False
