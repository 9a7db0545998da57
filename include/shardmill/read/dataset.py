"""One version of a dataset, and the ways to read it. Frameworks are imported only when asked for."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from shardmill.catalog.folder import Folder
from shardmill.errors import UsageError
from shardmill.extras import naming_missing_extra
from shardmill.format.manifest import Manifest
from shardmill.messages import suggestion
from shardmill.read import ranks
from shardmill.read.arrow_interface import ArrowTable
from shardmill.read.cautions import out_of_order, warn_of_doubts
from shardmill.read.figures import VersionFigures
from shardmill.read.files import Files
from shardmill.read.options import FROM_SPEC, Label, LoaderOptions, Names, Options, takes, whole_number
from shardmill.read.schedule import Schedule
from shardmill.read.selection import Selection
from shardmill.read.shares import Share
from shardmill.spec.columns import Column, Impute, Scalar
from shardmill.spec.labels import inlined

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

    from shardmill.read.chosen_statistics import ChosenStatistics
    from shardmill.read.loops import Batches
    from shardmill.read.open_shards import OpenShards
    from shardmill.read.pytorch import TorchDataset
    from shardmill.read.random_access import RowSource
    from shardmill.read.reader import Reader
    from shardmill.read.serving import Server
    from shardmill.read.shard_reader import ShardReader
    from shardmill.read.tables import TableView
    from shardmill.read.torch_loader import TorchLoader
    from shardmill.stats.summary import Summaries


class Dataset(ArrowTable):
    """One version of a dataset. It never changes, whatever is published later.

    Get one from `load`, `convert` or `wait_for_version`. The constructor is private.

    Attributes:
        uri: The dataset's folder.
        version: The version's number.
        rows: The number of rows in all splits.
        splits: The number of rows in each split, by name.
        columns: The columns in order, each with a `name` and a `type`.
        vectors: The names of each vector's columns, by the vector's name.
        label: The spec's label: a name, a tuple of names, or None.
        id_counts: For each column of ids, how many ids there can be: the rows of its embedding table.
    """

    def __init__(self, files: Files, manifest: Manifest) -> None:
        self._files, self._manifest = files, manifest
        self.uri: str = files.uri
        self.version: int = manifest.version
        self.rows: int = manifest.rows
        self.splits: dict[str, int] = manifest.split_rows()
        self.columns: tuple[Column, ...] = manifest.columns
        self.vectors: dict[str, tuple[str, ...]] = manifest.vectors
        self.label: str | tuple[str, ...] | None = manifest.roles.label
        self.id_counts: dict[str, int] = {
            column.name: column.hash or manifest.vocabularies[column.vocabulary_name].size
            for column in manifest.columns
            if column.holds_ids
        }

    @cached_property
    def manifest(self) -> Manifest:
        """The version's manifest, with all its sources, and every label table inline in its `spec`."""
        return self._manifest.unfolded().but(spec=inlined(self._manifest.spec, Folder(self.uri).label_table))

    @property
    def sources(self) -> tuple[str, ...]:
        """The sources' URIs in the order in which they arrived. One that was overwritten keeps its place.

        So `sources=data.sources[:-1]` chooses all but the newest, and `sources=data.sources[-1]` the newest.
        """
        return tuple(source.uri for source in self._manifest.read_sources())

    def __repr__(self) -> str:
        return (
            f"<Dataset {self.uri} version {self.version}: {self.rows:,} rows, {len(self.columns):,} columns>"
        )

    @takes(Options)
    def batches(self, options: Options) -> "Batches":
        """Read batches of NumPy arrays: dicts by column, or `(dict, label)`. It needs no TensorFlow."""
        from shardmill.read.loops import Batches

        ranks.check_shard(options)
        return Batches(self._reader(options))

    @takes(Options)
    def tf_dataset(self, options: Options) -> Any:
        """Make a `tf.data.Dataset` of batches: dicts of tensors, or `(dict, label)`."""
        with naming_missing_extra():
            from shardmill.read.tensorflow.from_numpy import tf_dataset

        ranks.check_tf_dataset(options)
        reader = self._reader(options, has_devices=True)
        has_label = self._manifest.roles.label or not (options.label is None or options.label is FROM_SPEC)
        if options.shuffle is None and options.is_for_training and not has_label:
            raise UsageError(
                "With no label, tf_dataset cannot tell training from predicting. Pass shuffle=True to train, "
                "or shuffle=False for the stored order. data.predict gives predictions beside their keys."
            )
        return tf_dataset(reader)

    @takes(Options)
    def torch_dataset(self, options: Options) -> "TorchDataset":
        """Make an `IterableDataset` of whole batches, for a `DataLoader` of your own."""
        with naming_missing_extra():
            from shardmill.read.pytorch import TorchDataset

        ranks.check_torch_dataset(options)
        return TorchDataset(self._reader(options))

    @takes(LoaderOptions)
    def torch_loader(self, options: LoaderOptions) -> "TorchLoader":
        """Make a loader of tensors, in place of a `DataLoader`. It has a `len` and a `state_dict()`.

        Under DDP, Lightning and Accelerate it gives each rank its own part of every step.
        """
        with naming_missing_extra():
            from shardmill.read.torch_loader import TorchLoader

        return TorchLoader(partial(self._reader, has_devices=True), options)

    def predict(
        self,
        model: Any,
        split: Names = "test",
        columns: Names | None = None,
        label: Label = FROM_SPEC,
        *,
        batch_size: int = 4096,
        sources: Names | None = None,
        defaults: Mapping[str, Scalar] | None = None,
        impute: Impute | None = None,
        masks: bool = False,
        ragged: bool = False,
    ) -> "pyarrow.Table":
        """Run a model on a split. Gives a table of the spec's `keys` and `prediction`, in the stored order.

        Args:
            model: A Keras model, a PyTorch module or a function. It is given each batch's dict of features.
            split: A split's name, or several.
            columns: The `columns` that training used, if any. A Keras model's named inputs stand for them.
            label: The `label` that training used, if any. It only says what to leave out.
            batch_size: The rows that the model is given at once.
            sources: Read only the sources whose URI, or whose last path parts, match one of these globs.
            defaults: The `defaults` that training used, if any.
            impute: The `impute` that training used, if any.
            masks: The `masks` that training used, if any.
            ragged: The `ragged` that training used, if any.

        Raises:
            UsageError: The spec has no `keys`, and the rows are not stored in the files' order.
        """
        from shardmill.read.predictions import named_inputs, predictions
        from shardmill.read.reader import Reader

        if columns is None:
            columns = named_inputs(model, {*self.vectors, *(column.name for column in self.columns)})
        reading: dict[str, Any] = {"defaults": defaults, "impute": impute, "masks": masks, "ragged": ragged}
        options = Options(split, batch_size, columns, label, shuffle=False, sources=sources, **reading)
        schedule, keys = Schedule(self._manifest, options), self._manifest.roles.keys
        if not keys and (reason := out_of_order(self.uri, self._manifest, schedule.share)):
            raise UsageError(reason)
        selection = Selection(self._manifest, options, self._figures, features_only=True)
        selection.check_gaps()
        batches = Reader(self._shard_reader(selection, schedule.share), schedule).iterate(0, 0)
        sizes = (min(batch_size, left) for left in range(schedule.share.rows, 0, -batch_size))
        table = self.to_arrow(options.split, keys, options.sources) if keys else None
        return predictions(model, zip(batches, sizes, strict=True), table)

    def take(
        self,
        rows: Iterable[int],
        split: Names = "train",
        columns: Names | None = None,
        label: Label = FROM_SPEC,
        *,
        sources: Names | None = None,
        defaults: Mapping[str, Scalar] | None = None,
        impute: Impute | None = None,
        masks: bool = False,
        ragged: bool = False,
    ) -> Any:
        """Read the rows with these numbers as one NumPy batch, from only the records that hold them.

        Args:
            rows: Numbers from 0, in any order and with repeats. They count through the shards of the split
                in the manifest's order, as `batches(shuffle=False)` gives them.
            split: A split's name, or several.
            columns: Names or globs of columns and vectors. By default, all that have no role in the spec.
            label: In place of the spec's, as for a reader. None gives features alone.
            sources: Count and read only the rows of the sources that match one of these globs.
            defaults: What a missing value reads as, by column or vector, in place of the spec's `default`.
            impute: Fill the gaps of all numbers that have no default, with `mean`, `median` or `zero`.
            masks: Add `NAME_present` beside each feature: false where a value is a default or padding.
            ragged: Give lists without padding, as `(values, offsets)`.

        Raises:
            NoSuchRowError: A number is negative or too large. It is a `UsageError` and an `IndexError`.
        """
        reading: dict[str, Any] = {"defaults": defaults, "impute": impute, "masks": masks, "ragged": ragged}
        options = Options(split, None, columns, label, sources=sources, **reading)
        return self._source(options, for_all_rows=False).take(rows)

    def source(
        self,
        split: Names = "train",
        columns: Names | None = None,
        label: Label = FROM_SPEC,
        *,
        sources: Names | None = None,
        defaults: Mapping[str, Scalar] | None = None,
        impute: Impute | None = None,
        masks: bool = False,
        ragged: bool = False,
    ) -> "RowSource":
        """Make a source of rows by number, with a `len`, for Grain or for a map-style `DataLoader`.

        `source[5]` is one row, and `source[[5, 70000]]` is what `take` gives.

        Args:
            split: A split's name, or several.
            columns: Names or globs of columns and vectors. By default, all that have no role in the spec.
            label: In place of the spec's, as for a reader. None gives features alone.
            sources: Count and read only the rows of the sources that match one of these globs.
            defaults: What a missing value reads as, by column or vector, in place of the spec's `default`.
            impute: Fill the gaps of all numbers that have no default, with `mean`, `median` or `zero`.
            masks: Add `NAME_present` beside each feature: false where a value is a default or padding.
            ragged: Give a batch's lists without padding, as `(values, offsets)`.
        """
        reading: dict[str, Any] = {"defaults": defaults, "impute": impute, "masks": masks, "ragged": ragged}
        return self._source(Options(split, None, columns, label, sources=sources, **reading))

    @cached_property
    def statistics(self) -> "Summaries":
        """Each column's statistics over all splits. `.split("train")` gives those of one."""
        from shardmill.catalog.summaries import read_summaries

        return read_summaries(Folder(self.uri), self._manifest)

    def statistics_of(self, split: Names | None = None, sources: Names | None = None) -> "Summaries":
        """Give each column's statistics over the rows that a reader with the same arguments gives.

        Where no stored statistics cover a chosen source or a sample, its shards are read.

        Args:
            split: A split's name, or a list. By default, all splits.
            sources: Describe only the sources whose URI, or whose last path parts, match one of these globs.
        """
        return self._chosen_statistics.of(split, sources)

    @cached_property
    def _chosen_statistics(self) -> "ChosenStatistics":
        from shardmill.read.chosen_statistics import ChosenStatistics

        return ChosenStatistics(self.uri, self._manifest)

    def normalization(
        self, columns: Names, *, split: Names = "train", sources: Names | None = None, **options: Any
    ) -> Any:
        """Make a Keras `Normalization` layer from the stored statistics, with no `adapt()`.

        It leaves alone the columns that the spec's `standardize` has scaled.

        Args:
            columns: A column, a vector, or a list of them in the order in which they are stacked.
            split: The split whose means and variances are used, or a list of splits.
            sources: Use only the rows of these sources, as a reader with the same `sources` does.
            **options: Passed on to `keras.layers.Normalization`.
        """
        from shardmill.read import preprocessing

        with naming_missing_extra():
            statistics = self.statistics_of(split, sources)
            return preprocessing.normalization(statistics, self._manifest, columns, **options)

    def string_lookup(
        self, column: str, *, split: Names = "train", sources: Names | None = None, **options: Any
    ) -> Any:
        """Make a Keras `StringLookup` layer of a column's commonest values, with no `adapt()`.

        It warns if the vocabulary is cut short. For a column with a `vocabulary` it has all of that, and
        gives the ids that the shards hold.

        Args:
            column: A column of text, or one with a `vocabulary`.
            split: The split whose values are used, or a list of splits, for a column of text.
            sources: Use only the rows of these sources, for a column of text.
            **options: Passed on to `keras.layers.StringLookup`, such as `max_tokens`.
        """
        from shardmill.read import preprocessing

        with naming_missing_extra():
            if any(one.name == column and one.vocabulary for one in self.columns):
                return preprocessing.vocabulary_lookup(self.vocabulary(column), column, **options)
            return preprocessing.string_lookup(self.statistics_of(split, sources), column, **options)

    def vocabulary(self, column: str) -> Sequence[str | int | None]:
        """Give a vocabulary: item `i` is the value of id `i`, and items 0 and 1 are None.

        Args:
            column: A column with a `vocabulary`, or the `name` of a vocabulary.

        Raises:
            UsageError: There is no such column or vocabulary.
        """
        from shardmill.read.vocabulary import VocabularyValues
        from shardmill.transforms.vocabulary.vocabulary_files import StoredVocabulary

        names = {one.name: one.vocabulary_name for one in self.columns if one.vocabulary}
        names |= {name: name for name in names.values()}
        if column not in names:
            hint = suggestion(str(column), list(names), repr)
            raise UsageError(f"Version {self.version} has no column {column!r} with a vocabulary.{hint}")
        vocabulary = self._manifest.vocabularies[names[column]]
        return VocabularyValues(StoredVocabulary(Folder(self.uri), vocabulary))

    def lookup(self, name: str) -> "pyarrow.Table":
        """Give a lookup's table as this version serves with it, such as the features of all items.

        Its columns have the dataset's names, expressions and ids: the key as in `by`, and the others as
        `NAME_column`. A key that the dataset stores as ids is also given as it is, as `NAME_key`.

        Args:
            name: The lookup's name in the spec.

        Raises:
            UsageError: There is no such lookup.
        """
        from shardmill.read.lookups import lookup_as_arrow

        if name not in self._manifest.lookups:
            hint = suggestion(str(name), self._manifest.lookups, repr)
            raise UsageError(f"Version {self.version} has no lookup {name!r}.{hint}")
        return lookup_as_arrow(Folder(self.uri), self._manifest, name)

    def parse_csv(
        self,
        text: str | bytes,
        columns: Names | None = None,
        label: Label = FROM_SPEC,
        *,
        earlier: Iterable[Mapping[str, Any]] | Any = None,
        defaults: Mapping[str, Scalar] | None = None,
        impute: Impute | None = None,
        masks: bool = False,
        header: bool | None = None,
        decode: bool = False,
        allow_absent: bool = False,
        csv: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Read CSV text as one batch of NumPy features, with the keys, types and shapes that training saw.

        Args:
            text: Rows that are written as the sources were. With a header, it needs only the columns read.
                Without one, it needs a cell for every column, though the label's may be empty.
            columns: The `columns` that training used, if any.
            label: The `label` that training used, if any. It only says which column to leave out.
            earlier: For `history`: the rows that came before, as `parse_records` takes them.
            defaults: The `defaults` that training used, if any.
            impute: The `impute` that training used, if any.
            masks: The `masks` that training used, if any.
            header: Whether the first line holds names. By default it does if they are column names.
            decode: Give text as `str`, which Keras's `predict` needs, and not as the readers' `bytes`.
            allow_absent: Read a column that the text lacks as missing, where it would be an error.
            csv: The spec's `csv` settings that say how the text is written, if the sources leave that open.

        Raises:
            DataError: A cell does not fit its column, or the text can be read in two ways.
        """
        from shardmill.read.serving import Call

        options = Options(columns=columns, label=label, defaults=defaults, impute=impute, masks=masks)
        return self._server.batch_of_text(text, header, Call(options, earlier, decode, allow_absent, csv))

    def parse_records(
        self,
        records: Iterable[Mapping[str, Any]] | Any,
        columns: Names | None = None,
        label: Label = FROM_SPEC,
        *,
        earlier: Iterable[Mapping[str, Any]] | Any = None,
        defaults: Mapping[str, Scalar] | None = None,
        impute: Impute | None = None,
        masks: bool = False,
        decode: bool = True,
        allow_absent: bool = False,
        csv: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Read raw rows as one batch of NumPy features, with the keys, types and shapes that training saw.

        Args:
            records: Dicts, which may be nested, a pandas, Polars or Arrow table, or a dict of arrays.
                A value is a cell's text, or a number, bool, time or list. None and NaN are missing.
            columns: The `columns` that training used, if any.
            label: The `label` that training used, if any. It only says what to leave out.
            earlier: For `history`: the raw rows that came before, in the same forms. Rows of other keys or
                times do no harm. The `records` see only these, and not each other.
            defaults: The `defaults` that training used, if any.
            impute: The `impute` that training used, if any.
            masks: The `masks` that training used, if any.
            decode: Give text as `str`, which Keras's `predict` needs, and not as the readers' `bytes`.
            allow_absent: Read a key that a record lacks as missing, where it would be an error.
            csv: `decimal`, `thousands` and `trim` for values that are text, if the sources leave those open.

        Raises:
            DataError: A key is absent, a value does not fit its column, or an expression fails on it.
        """
        from shardmill.read.serving import Call

        options = Options(columns=columns, label=label, defaults=defaults, impute=impute, masks=masks)
        return self._server.batch_of_records(records, Call(options, earlier, decode, allow_absent, csv))

    def to_arrow(
        self,
        split: Names | None = None,
        columns: Names | None = None,
        sources: Names | None = None,
        limit: int | None = None,
    ) -> "pyarrow.Table":
        """Read rows into an Arrow table, in the stored order. A missing value is null, never a default.

        Args:
            split: A split's name, or a list. By default, all splits.
            columns: Names or globs of columns. A vector's name stands for its columns. By default, all.
            sources: Read only the sources whose URI, or whose last path parts, match one of these globs.
            limit: The most rows to give. Only the shards that hold them are read.
        """
        return self.arrow_stream(split, columns, sources, limit).reader().read_all()

    def to_pandas(
        self,
        split: Names | None = None,
        columns: Names | None = None,
        sources: Names | None = None,
        limit: int | None = None,
    ) -> "pandas.DataFrame":
        """Read rows into a data frame. Integers and bools get nullable types, so they stay exact beside gaps.

        Args:
            split: A split's name, or a list. By default, all splits.
            columns: Names or globs of columns. A vector's name stands for its columns. By default, all.
            sources: Read only the sources whose URI, or whose last path parts, match one of these globs.
            limit: The most rows to give. Only the shards that hold them are read.
        """
        return self.arrow_stream(split, columns, sources, limit).to_pandas()

    def head(
        self,
        n: int = 5,
        split: Names | None = None,
        columns: Names | None = None,
        sources: Names | None = None,
    ) -> "pandas.DataFrame":
        """Read the first stored rows into a data frame, as `to_pandas` does.

        Args:
            n: The most rows to give.
            split: A split's name, or a list. By default, all splits.
            columns: Names or globs of columns. A vector's name stands for its columns. By default, all.
            sources: Read only the sources whose URI, or whose last path parts, match one of these globs.
        """
        return self.to_pandas(split, columns, sources, whole_number("n", n, least=0))

    def arrow_stream(
        self,
        split: Names | None = None,
        columns: Names | None = None,
        sources: Names | None = None,
        limit: int | None = None,
    ) -> "TableView":
        """Choose rows for DuckDB, Polars or another reader of Arrow streams, which gets a few MB at a time.

        Nothing is read yet. The result can be read any number of times, and iterating gives record batches.

        Args:
            split: A split's name, or a list. By default, all splits.
            columns: Names or globs of columns. A vector's name stands for its columns. By default, all.
            sources: Read only the sources whose URI, or whose last path parts, match one of these globs.
            limit: The most rows to give. Only the shards that hold them are read.
        """
        from shardmill.read.tables import TableView

        return TableView(self._files, self._manifest, split, columns, sources, limit)

    def scan_polars(
        self,
        split: Names | None = None,
        columns: Names | None = None,
        sources: Names | None = None,
        limit: int | None = None,
    ) -> "polars.LazyFrame":
        """Make a Polars `LazyFrame`. Each query reads the rows again, and decodes only the columns it needs.

        Args:
            split: A split's name, or a list. By default, all splits.
            columns: Names or globs of columns. A vector's name stands for its columns. By default, all.
            sources: Read only the sources whose URI, or whose last path parts, match one of these globs.
            limit: The most rows to give. Only the shards that hold them are read.
        """
        return self.arrow_stream(split, columns, sources, limit).to_polars()

    def _record_batches(self, columns: Sequence[int] | None = None) -> "pyarrow.RecordBatchReader":
        return self.arrow_stream()._record_batches(columns)

    def _repr_html_(self) -> str:
        """Show the first rows in a notebook."""
        from shardmill.read.notebook import html_table

        return html_table(self._files, self._manifest)

    def shard_uris(self, split: Names = "train") -> list[str]:
        """List where a split's shards are stored, for a program that reads the layout itself.

        Args:
            split: A split's name, or a list.
        """
        return [f"{self.uri}/{piece.shard.path}" for piece in Share.of(self._manifest, split).pieces]

    @cached_property
    def _server(self) -> "Server":
        from shardmill.read.serving import Server

        return Server(Folder(self.uri), self._manifest, self._figures)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the server, which would take whole vocabularies along."""
        return {name: value for name, value in vars(self).items() if name != "_server"}

    def _reader(self, options: Options, *, has_devices: bool = False) -> "Reader":
        """Make the reader that every framework draws on, and warn of what was probably not meant."""
        from shardmill.read.reader import Reader

        if options.device is not None and not has_devices:
            raise UsageError("device is an argument of tf_dataset and torch_loader only.")
        schedule = Schedule(self._manifest, options)
        selection = Selection(self._manifest, options, self._figures)
        selection.check_gaps()
        warn_of_doubts(self.uri, self._manifest, schedule)
        return Reader(self._shard_reader(selection, schedule.share), schedule)

    def _source(self, options: Options, *, for_all_rows: bool = True) -> "RowSource":
        from shardmill.read.random_access import RowSource

        selection = Selection(self._manifest, options, self._figures)
        share = Share(self._manifest, options.split, options.sources)
        if for_all_rows:
            selection.check_gaps()
        return RowSource(self._shard_reader(selection, share))

    def _shard_reader(self, selection: Selection, share: Share) -> "ShardReader":
        from shardmill.read.shard_reader import ShardReader

        return ShardReader(self._open_shards, selection, share)

    @cached_property
    def _open_shards(self) -> "OpenShards":
        from shardmill.read.open_shards import OpenShards

        return OpenShards(self._files, self._manifest)

    @cached_property
    def _figures(self) -> VersionFigures:
        return VersionFigures(Folder(self.uri), self._manifest)
