"""The survey round, in which workers sample the files of a build that has very many.

It comes before the build's plan, and so is stored as a build of its own. Its results only save time: planning
itself surveys each file that no worker could, and so gives every message.
"""

from contextlib import suppress

from shardmill import __version__
from shardmill.build.planning.admission import Surveyor
from shardmill.build.planning.survey import Survey
from shardmill.catalog import versions
from shardmill.catalog.builds import Build, open_builds
from shardmill.catalog.folder import Folder
from shardmill.documents import File, digest
from shardmill.errors import FormatError, PermanentError, ProofError
from shardmill.format.parts import Share
from shardmill.format.plans import spec_digest
from shardmill.format.receipts import ShareReport
from shardmill.format.sources import SourceFile
from shardmill.rounds.exchange import Exchange
from shardmill.schema import text_columns
from shardmill.schema.recipes import Schema
from shardmill.schema.specs import parse_spec


class Files(Share):
    """A build's files, which are dealt to the buckets in turn."""

    files: tuple[SourceFile, ...]
    expected: dict[str, int]
    """The kinds that the build's first files have."""
    resplit: bool
    path_columns: tuple[str, ...]


class Surveys(ShareReport):
    """The surveys of some `Files`, without those of the files that would be refused."""

    schema_digest: str
    surveys: tuple[Survey, ...]

    def files(self) -> tuple[File, ...]:
        return ()


class _Sampler:
    def __init__(self, build: Build, share: Files) -> None:
        self._share, self._schema = share, _schema_of(build, share)
        self._surveyor, self._found = Surveyor(self._schema, share.expected), list[Survey]()

    def reduce(self, bucket: int) -> None:
        files = self._share.files[bucket :: self._share.buckets]
        with suppress(PermanentError):
            self._found += (one for one in self._surveyor.survey(files).values() if isinstance(one, Survey))

    def report(self) -> Surveys:
        return Surveys(schema_digest=_digest_of(self._schema), surveys=tuple(self._found))


SURVEY = Exchange("survey", Files, _Sampler, Surveys)


def taken_surveys(folder: Folder, schema: Schema) -> dict[SourceFile, Survey]:
    """Give the surveys that finished rounds have made under this schema, and end those rounds' builds."""
    found, wanted = dict[SourceFile, Survey](), _digest_of(schema)
    for build in (build for build, _ in open_builds(folder) if build.round(SURVEY.name)):
        with suppress(ProofError, FormatError):  # it is still running, or has failed
            reports = SURVEY.proven_reports(build)
            build.renew(SURVEY.name, "done", "It only sampled files for the next build.")
            surveys = (survey for one in reports if one.schema_digest == wanted for survey in one.surveys)
            found |= {survey.table.file: survey for survey in surveys}
    return found


def _schema_of(build: Build, share: Files) -> Schema:
    """Make the schema that the round was planned with."""
    plan, published = build.plan, versions.find_readable(build.folder, build.plan.base)
    spec = parse_spec(plan.spec | {"destination": build.folder.uri}, folder=build.folder)
    if published and plan.retypes:
        published = text_columns.unbound_again(published, {one.key for one in published.read_sources()})
    schema = Schema.after(spec, published, plan.lookups, rebuild=plan.rebuild, resplit=share.resplit)
    return schema.with_spec(schema.spec.with_defaults(path_columns=share.path_columns))


def _digest_of(schema: Schema) -> str:
    """Hash what a survey rests on, besides its file."""
    spec, published = schema.spec, schema.published
    binding = published and (published.version, published.columns)
    tables = [table.id for table in schema.tables.values()]
    return digest(
        __version__, spec_digest(spec.recorded()), repr((spec.resolved(), spec.path_columns, binding, tables))
    )
