"""Everything an operator can set. Each field is also the environment variable KNOTWORK_<FIELD>."""

import re
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from knotwork import Limits
from knotwork.hosting import require
from knotwork_service.tables import TableLimits
from knotwork_service.work.memory import machine_bytes


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="KNOTWORK_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    data_dir: Path = Path("knotwork-data")
    workers: PositiveInt = 1
    scheduler: str | None = None
    api_key: SecretStr | None = None
    log_level: Literal["info", "warning", "error"] = "info"
    root_path: Annotated[str, Field(pattern=r"^(/[\w.~-]+)*/?$"), AfterValidator(lambda path: path.rstrip("/"))] = ""
    trusted_proxies: str = "127.0.0.1,::1"
    allowed_origins: Annotated[tuple[str, ...], NoDecode] = ()
    memory_bytes: PositiveInt = Field(default_factory=lambda: machine_bytes() // 2)
    cache_bytes: NonNegativeInt = Field(
        default_factory=lambda given: min(2**30, machine_bytes() // 8 // given.get("workers", 1))
    )

    concurrent_fits: PositiveInt = 4
    concurrent_jobs: PositiveInt = 2
    queue_length: NonNegativeInt = 64
    time_limit_seconds: PositiveFloat = 3600
    job_retention_seconds: PositiveFloat = 7 * 86_400
    shutdown_seconds: NonNegativeInt = 20

    max_body_bytes: PositiveInt = 2**30
    max_json_bytes: PositiveInt = 2**28  # lower, because parsed JSON takes many times its size
    max_unpacked_bytes: PositiveInt = TableLimits.unpacked_bytes
    max_rows: PositiveInt = TableLimits.rows
    max_columns: PositiveInt = TableLimits.columns
    max_coefficients: PositiveInt = Limits.coefficients
    max_formula_length: PositiveInt = Limits.formula_length
    max_fits: PositiveInt = Limits.fits
    max_collected_values: PositiveInt = Limits.collected_values

    @field_validator("port", mode="before")
    @classmethod
    def _an_address_is_not_our_setting(cls, port: Any) -> Any:
        """Kubernetes and Docker set KNOTWORK_PORT=tcp://... beside a service that is named knotwork."""
        return cls.model_fields["port"].default if "://" in str(port) else port

    @field_validator("allowed_origins", mode="before")
    @classmethod
    def _origins_are_listed(cls, origins: Any) -> Any:
        listed = origins.replace(",", " ").lower().split() if isinstance(origins, str) else origins
        for origin in listed:
            require(re.fullmatch(r"\*|[a-z-]+://[^/]+/?", origin), f"{origin!r} is not like https://example.org")
        return [origin.rstrip("/") for origin in listed]

    @model_validator(mode="after")
    def _open_only_with_a_key(self) -> Self:
        require(
            self.api_key or is_loopback(self.host),
            f"Other machines could reach {self.host!r}. Set KNOTWORK_API_KEY, or bind 127.0.0.1.",
        )
        require(self.api_key or "*" not in self.allowed_origins, "To allow every origin, set KNOTWORK_API_KEY.")
        return self

    @cached_property
    def limits(self) -> Limits:
        return Limits(self.max_coefficients, self.max_formula_length, self.max_fits, self.max_collected_values)

    @cached_property
    def table_limits(self) -> TableLimits:
        return TableLimits(self.max_rows, self.max_columns, self.max_unpacked_bytes)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
