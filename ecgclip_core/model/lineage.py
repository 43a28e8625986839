"""Where a model comes from. It is written into an export, and goes on into models that are fine-tuned from it."""

from __future__ import annotations

from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict

from ecgclip_core.model.supervision import ON_REPORTS, UNKNOWN, Supervision


class TrainingData(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    title: str
    citation: str = ""
    synthetic: bool = False
    private: bool = False


class Lineage(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    supervision: Supervision = UNKNOWN  # of all its training, with its parents'
    trained_on: TrainingData | None = None  # and tuned on that cohort's validation split. None: it is not recorded
    training: str = ""  # in words
    synthetic: bool = False
    parent: Lineage | None = None

    def generations(self) -> Iterator[Lineage]:
        """The latest first."""
        yield self
        yield from self.parent.generations() if self.parent else ()

    def fine_tuned(self, child: Lineage) -> Lineage:
        """Labels that a parent has read stay read."""
        supervision = (
            child.supervision if child.supervision.reads_labels or self.supervision == ON_REPORTS else self.supervision
        )
        return child.model_copy(update={"supervision": supervision, "parent": self})
