"""What a page shows of one ECG. Reports read it, so it imports little."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict


class WorkedExample(BaseModel):
    """One ECG with what was said about it. Never from a private cohort."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    title: str
    images: dict[str, str]  # caption -> base64 PNG
    panels: dict[str, dict[str, str]]  # side by side: heading -> name -> text
