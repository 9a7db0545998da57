"""The arguments that every reader takes: their names, defaults and meanings, and their checks."""

import inspect
import operator
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY
from enum import Enum
from functools import wraps
from types import FrameType
from typing import Annotated, Any, Concatenate, Final, ParamSpec, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    SkipValidation,
    StrictBool,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic.dataclasses import dataclass

from shardmill.errors import ShardmillWarning, UsageError
from shardmill.spec.columns import Impute, Scalar

Names = str | Sequence[str]
P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")
Given = TypeVar("Given", bound="Options")

_BATCH_SIZE = 256
_HELD_OUT = frozenset(["eval", "test", "val", "valid", "validation"])
_RAISES = "Raises:\n    UsageError: An argument is wrong. Nothing has been read by then."
_NOT_WHOLE = "{name} must be a whole number of at least {least}, not {value!r}."


class Unset(Enum):
    """Stands for an argument that was left out, where None means something else."""

    FROM_SPEC = "the spec's"

    def __repr__(self) -> str:
        return self.name


FROM_SPEC: Final = Unset.FROM_SPEC
Label = Names | Unset | None


def _or_say(message: str, **fields: object) -> WrapValidator:
    """Raise a `UsageError` in place of pydantic's error. The message can use `name` and `value` too."""

    def check(value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        try:
            return validate(value)
        except (ValidationError, TypeError):
            raise UsageError(message.format(**{"name": info.field_name, "value": value} | fields)) from None

    return WrapValidator(check)


def _plain_bool(value: Any) -> Any:
    """Let 0, 1 and NumPy's booleans count as booleans. Text such as "false" stays, and is refused."""
    return bool(value) if value in (True, False) else value


def _index_below_count(shard: tuple[int, int]) -> tuple[int, int]:
    if not 0 <= shard[0] < shard[1]:
        raise ValueError("there is no such worker")
    return shard


# NumPy's integers are accepted, but only Python's are kept: NumPy's would wrap around in arithmetic on rows.
_Whole = Annotated[int, BeforeValidator(operator.index)]
_FromZero = Annotated[_Whole, Field(ge=0), _or_say(_NOT_WHOLE, least=0)]
_FromOne = Annotated[_Whole, Field(ge=1), _or_say(_NOT_WHOLE, least=1)]
_Bool = Annotated[StrictBool, BeforeValidator(_plain_bool)]
_Flag = Annotated[_Bool, _or_say("{name} is True or False, not {value!r}.")]
_Cache = Annotated[_Bool, _or_say("cache is True or False. To keep shards on disk, give load() a cache_dir.")]
_Impute = Annotated[Impute, _or_say('impute is "mean", "median" or "zero", not {value!r}.')]
_Shard = Annotated[
    tuple[_Whole, _Whole],
    AfterValidator(_index_below_count),
    _or_say("shard must be (i, n) with 0 <= i < n, not {value!r}."),
]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Options:
    """A reader's arguments. A wrong number or flag raises a `UsageError`.

    Names and defaults pass as they are given, be it in a NumPy array or a pandas index. They are checked
    later, against the version that is read.

    Args:
        split: A split's name, or a list. `sample` is the sample of all, and `sample:train` that of one.
        batch_size: Rows in one worker's batch, by default 256. An epoch's last batch may be short.
        columns: Names or globs of columns and vectors. By default, all but labels, weights, keys and lineage.
        label: In place of the spec's. A batch is `(features, label)`, or with a weight `(features, label,
            weight)`. With a list of names, the label is a dict. None gives features alone, unshuffled.
        shuffle: Give each epoch a new order, or else the stored one. By default all splits are shuffled
            but those named eval, test, val, valid or validation.
        seed: With the version and the rows in a step, it decides the order of every epoch.
        shard: `(i, n)` reads the part of each step that falls to worker `i` of `n`. In a job of several
            processes, `torch_loader` finds its own, and the other readers raise if they need one.
        sources: Read only the sources whose URI, or whose last path parts, match one of these globs.
        defaults: What a missing value reads as, by column or vector, in place of the spec's `default`.
        impute: Fill the gaps of all numbers that have no default, with `mean`, `median` or `zero`.
        masks: Add `NAME_present` beside each feature: false where a value is a default or padding.
        epochs: Give one fixed stream of this many epochs. Without it, each loop is the next epoch.
        start_step: How many batches of that stream were already consumed. It needs `epochs`.
        drop_remainder: Leave out a short last batch, so that all batches have one size.
        equal_steps: Workers always take the same number of steps. Where a last step has too few rows for
            that, leave it out, which costs each at most one row.
        cache: Read the rows once, and keep them in memory.
        shuffle_buffer: About how many rows all workers together hold to shuffle. By default up to 256 MiB.
        device: For `tf_dataset` and `torch_loader`: send batches to this device, such as `/gpu:0` or `cuda`.
        global_batch_size: Rows in a step of all workers together, in place of `batch_size`.
        ragged: Give lists without padding: as `(values, offsets)`, or in TensorFlow as ragged tensors.
    """

    split: SkipValidation[Names] = "train"
    batch_size: _FromOne | None = None
    columns: SkipValidation[Names | None] = None
    label: SkipValidation[Label] = FROM_SPEC
    shuffle: _Flag | None = None
    seed: _FromZero = 0
    shard: _Shard | None = None
    _: KW_ONLY
    sources: SkipValidation[Names | None] = None
    defaults: SkipValidation[Mapping[str, Scalar] | None] = None
    impute: _Impute | None = None
    masks: _Flag = False
    epochs: _FromOne | None = None
    start_step: _FromZero = 0
    drop_remainder: _Flag = False
    equal_steps: _Flag = False
    cache: _Cache = False
    shuffle_buffer: _FromOne | None = None
    device: SkipValidation[str | None] = None
    global_batch_size: _FromOne | None = None
    ragged: _Flag = False

    def __post_init__(self) -> None:
        for name in ("split", "columns", "label", "sources"):
            object.__setattr__(self, name, reusable(getattr(self, name)))

    @property
    def workers(self) -> int:
        """How many workers divide each step."""
        return self.shard[1] if self.shard else 1

    @property
    def rows_per_step(self) -> int:
        """The rows in a step of all workers together."""
        return self.global_batch_size or (self.batch_size or _BATCH_SIZE) * self.workers

    @property
    def shuffles(self) -> bool:
        """Whether rows are shuffled: as was asked, or else for training, unless `label` is None."""
        if self.shuffle is not None:
            return self.shuffle
        return self.label is not None and self.is_for_training

    @property
    def is_for_training(self) -> bool:
        """Whether any of the splits is not held out, to go by its name."""
        return not {str(name).rpartition(":")[2].lower() for name in listed(self.split)} <= _HELD_OUT

    @model_validator(mode="after")
    def _resumes_a_fixed_stream(self) -> Self:
        if self.start_step and self.epochs is None:
            raise UsageError("start_step needs epochs: pass the same epochs as the run that is resumed did.")
        return self

    @model_validator(mode="after")
    def _suits_global_batches(self) -> Self:
        if (size := self.global_batch_size) is None:
            return self
        workers = self.workers
        if size % workers:
            raise UsageError(
                f"global_batch_size is {size}, which the {workers} workers in shard= do not divide."
            )
        if self.batch_size not in (None, size // workers):
            raise UsageError(
                f"global_batch_size gives each worker batches of {size // workers}. Leave batch_size out."
            )
        return self


@dataclass(frozen=True, config=ConfigDict(extra="forbid"), kw_only=True)
class LoaderOptions(Options):
    """The arguments of `torch_loader`: a reader's, and these.

    Args:
        num_workers: How many threads divide the decoding, if more than one. It changes no batch.
        pin_memory: Put tensors in pinned memory, from which a GPU can copy them while it computes.
    """

    num_workers: _FromZero = 0
    pin_memory: _Flag = False


def takes(
    options: Callable[P, Given],
) -> Callable[[Callable[[S, Given], R]], Callable[Concatenate[S, P], R]]:
    """Make a method of one `Options` take their arguments instead, with their signature and their docs."""

    def decorate(method: Callable[[S, Given], R]) -> Callable[Concatenate[S, P], R]:
        @wraps(method)
        def spelled_out(self: S, /, *args: P.args, **kwargs: P.kwargs) -> R:
            signature.bind(self, *args, **kwargs)  # raises Python's own error for an unknown name
            return method(self, options(*args, **kwargs))

        own = inspect.signature(method)
        signature = own.replace(
            parameters=[own.parameters["self"], *inspect.signature(options).parameters.values()]
        )
        docs = (inspect.getdoc(one) or "" for one in dict.fromkeys([Options, options]))
        arguments = "".join(doc.partition("\n\nArgs:")[2] for doc in docs)
        spelled_out.__signature__ = signature  # type: ignore[attr-defined]
        spelled_out.__doc__ = f"{inspect.getdoc(method)}\n\nArgs:{arguments}\n\n{_RAISES}"
        return spelled_out

    return decorate


def listed(names: Names | None) -> list[str]:
    """Turn one name, several or None into a list. A path counts as its text."""
    if names is None:
        return []
    given: list[Any] = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in given:
        if isinstance(name, Iterable) and not isinstance(name, str):
            raise UsageError(f"Names are given as one flat list of text, but it holds {name!r:.80}.")
    return [os.fspath(name) if isinstance(name, os.PathLike) else name for name in given]


def reusable(names: Names | None) -> Names | None:
    """Make a list of names that come from an iterator, which would be empty at its second use."""
    return list(names) if isinstance(names, Iterator) else names


def whole_number(name: str, value: object, *, least: int) -> int:
    """Check one argument of another call, as a reader's numbers are checked."""
    explained = _or_say(_NOT_WHOLE, name=name, least=least)
    return TypeAdapter[int](Annotated[_Whole, Field(ge=least), explained]).validate_python(value)


def warn(caution: str) -> None:
    """Warn of a doubtful argument, at the line that called into shardmill."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("shardmill."):
        frame, level = frame.f_back, level + 1
    warnings.warn(caution, ShardmillWarning, stacklevel=level)
