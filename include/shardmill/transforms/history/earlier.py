"""A server's `Past`: the earlier rows that come with a request."""

from collections.abc import Container, Mapping
from typing import NamedTuple, Self

import numpy as np

from shardmill.format.recipe import Field, Recipe
from shardmill.kernels import Bools, Ints
from shardmill.rows.row_hashes import row_hashes
from shardmill.rows.rows import Rows
from shardmill.sources.records import Records
from shardmill.transforms.history.aggregates import Cells
from shardmill.transforms.history.result_files import in_rows
from shardmill.transforms.history.streams import MARKS, MOST_ROWS, Stream, streams_of
from shardmill.transforms.history.timeline import Timeline
from shardmill.transforms.history.transform import Results
from shardmill.transforms.vocabulary.transform import Vocabularies, known_ids


class Needs(NamedTuple):
    """What some results need of the earlier rows."""

    streams: list[Stream]
    unique: tuple[str, ...]
    columns: list[str]

    @classmethod
    def of(cls, recipe: Recipe, results: Container[str]) -> Self:
        streams = [one for one in streams_of(recipe) if any(window.name in results for window in one.windows)]
        unique = recipe.unique.key if recipe.unique and recipe.unique.drops else ()
        columns = (name for one in streams for name in (*one.key, one.time, *one.columns))
        return cls(streams, unique, list(dict.fromkeys((*unique, *columns))))


class Earlier:
    """The rows of a request see these, and never each other."""

    def __init__(self, needs: Needs, rows: Rows, vocabularies: Vocabularies) -> None:
        """`rows` have the `columns` that are needed."""
        if needs.unique:
            key = rows.select(list(range(len(needs.unique))))
            kept = ~np.asarray(key.present.all(axis=1))
            keyed = np.flatnonzero(~kept)
            kept[keyed[np.unique(row_hashes(key.take(keyed)), axis=0, return_index=True)[1]]] = True
            rows = rows.take(kept)
        places, stored = {name: at for at, name in enumerate(needs.columns)}, np.ones(len(rows), np.bool_)
        self.vocabularies = vocabularies
        self._events = {stream: stream.events(rows, places, stored) for stream in needs.streams}

    def results(self, records: Records, good: Rows, places: Mapping[str, int]) -> Results:
        results: dict[str, list[Cells]] = {one.name: [] for stream in self._events for one in stream.windows}
        for start in range(0, len(good), MOST_ROWS):
            rows = good.take(slice(start, start + MOST_ROWS))
            for stream, earlier in self._events.items():
                own = {
                    name: places[name] for name in (*stream.key, stream.time, *stream.columns[: stream.ties])
                }
                asking = stream.events(rows, own, np.ones(len(rows), np.bool_))
                timeline = Timeline(stream)
                timeline.add([earlier, asking], [0, 1])
                wanted = np.flatnonzero(timeline.owners)
                numbers = timeline.events[wanted, MARKS] % MOST_ROWS
                for window, cells in zip(
                    stream.windows, timeline.results(wanted, timeline.owners == 0), strict=True
                ):
                    results[window.name].append(in_rows(window, len(rows), [numbers], [cells]))
        return results

    def item_ids(self, field: Field, lists: Cells) -> Ints:
        return known_ids(field, lists.text, lists.items.copy(), None, self.vocabularies)

    def note(self, rows: Rows, places: Mapping[str, int], stored: Bools) -> None:
        """A request is history to no other."""
