"""What each setting of a spec affects. Digests, and the checks of a changed spec, follow from this.

A field of `Spec` or `ColumnSpec` says so in its type, as in `where: AffectsValues[str | None]`.
"""

from enum import Enum, auto
from functools import cache
from typing import Annotated, TypeVar

from pydantic import BaseModel

T = TypeVar("T")


class Effect(Enum):
    INPUT = auto()
    """Which uploads are accepted, and how they are parsed. It can differ from one upload to the next."""
    VALUES = auto()
    """Which rows and values are stored. Changing it needs a rebuild."""
    STORAGE = auto()
    """The files in which the same rows are kept."""
    READING = auto()
    """What readers and servers make of the stored rows. Changing it converts nothing."""
    OPERATION = auto()
    """Where and when a build runs, and whether it is published. It bears on no file's conversion."""


class Trait(Enum):
    INHERITED = auto()
    """A spec that leaves it out keeps the published value, so a new default never changes a dataset."""
    SENSING = auto()
    """It says which uploads a dataset's own DAG takes, and when. A one-off conversion leaves it out."""


AffectsInput = Annotated[T, Effect.INPUT]
AffectsValues = Annotated[T, Effect.VALUES]
AffectsStorage = Annotated[T, Effect.STORAGE]
AffectsReading = Annotated[T, Effect.READING]
AffectsOperation = Annotated[T, Effect.OPERATION]
Inherited = Annotated[T, Trait.INHERITED]
ForSensing = Annotated[T, Trait.SENSING]


@cache
def settings_with(section: type[BaseModel], mark: Effect | Trait) -> tuple[str, ...]:
    """List the settings of a section that have an effect or a trait, in the order of their declaration."""
    return tuple(name for name, field in section.model_fields.items() if mark in field.metadata)
