"""What a worker does in the `merge` round and in the `assign` round."""

from collections.abc import Iterator, Sequence

from shardmill.catalog.builds import Build
from shardmill.documents.plans import Assignment, Merge
from shardmill.documents.receipts import Assigned, Candidates
from shardmill.documents.vocabularies import FIRST_ID, CountFile, Vocabulary
from shardmill.rounds.exchange import proven_reports
from shardmill.rounds.reports import adopted, published_files, task_reports
from shardmill.steps.convert import Advance
from shardmill.storage import overlapped
from shardmill.transforms.vocabulary.count_files import read_slices
from shardmill.transforms.vocabulary.counter import Entries
from shardmill.transforms.vocabulary.merging import Merger, open_columns
from shardmill.transforms.vocabulary.ranking import ranked
from shardmill.transforms.vocabulary.vocabulary_files import StoredVocabulary

_MOST_READS = 4


def merge(build: Build, part: Merge, advance: Advance) -> None:
    """Add up the counts in some buckets, and store the values that can be admitted."""
    folder, path = build.folder, build.report_path(part.digest())
    if adopted(folder, path, Candidates):
        return
    counted = set(part.sources)
    tasks = (task for _, task in task_reports(build, part.reports) if task.source in counted)
    files = [file for task in tasks for output in task.outputs for file in output.counts]
    files += (file for own in published_files(build, part.published) for file in own)
    merger, found, done = Merger(folder, build.id, part.recipe, files), list[CountFile](), []
    for bucket in part.own:
        found += merger.candidates(bucket, part.pieces)
        done.append(bucket)
        advance(1, sum(file.bytes for file in files) // part.pieces)
    folder.create(path, Candidates(counts=tuple(found), done=tuple(done)))


def assign(build: Build, part: Assignment, advance: Advance) -> None:
    """Append the candidates to some columns' vocabularies."""
    folder, path = build.folder, build.report_path(part.digest())
    if adopted(folder, path, Assigned):
        return
    files = [file for found in proven_reports(build, "merge", Merge, Candidates) for file in found.counts]
    columns, vocabularies, done = open_columns(part.recipe), dict[str, Vocabulary](), []
    for number in part.own:
        column = columns[number]
        known, rule = part.recipe.vocabularies[column], part.recipe.vocabulary_rules[column]
        added = ranked(_candidates(build, files, column), known.type, rule.max_size - (known.size - FIRST_ID))
        vocabularies[column] = StoredVocabulary(folder, known).extended(build.id, added)
        done.append(number)
        advance(1, 0)
    folder.create(path, Assigned(vocabularies=vocabularies, done=tuple(done)))


def _candidates(build: Build, files: Sequence[CountFile], column: str) -> Iterator[Entries]:
    def read(file: CountFile) -> Entries:
        number = file.columns.index(column)
        return read_slices(build.folder, file, range(number, number + 1))

    return overlapped(read, files, min(_MOST_READS, build.folder.store.parallel_requests))
