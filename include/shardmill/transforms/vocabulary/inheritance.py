"""The vocabularies that a build starts from."""

from collections.abc import Mapping

from shardmill.errors import SpecError
from shardmill.format.manifest import Manifest
from shardmill.format.recipe import Recipe
from shardmill.format.vocabularies import Vocabulary, origin_of
from shardmill.messages import quoted
from shardmill.remedies import NEW_VOCABULARY
from shardmill.rows.types import element_of
from shardmill.spec.columns import FIRST_ID, Column
from shardmill.spec.spec import Spec

_AFRESH = "To give all values new ids, start the vocabularies afresh."


def inherited(newest: Manifest, spec: Spec, recipe: Recipe, *, keeps_rows: bool) -> dict[str, Vocabulary]:
    """Give all the newest version's vocabularies, under the names that they have in this build.

    While published rows hold a vocabulary's ids, it keeps its name. Otherwise it follows its columns' headers
    to a new name, unless only its old name asks for a vocabulary.
    """
    before = {column.name: column.vocabulary_name for column in newest.columns if column.vocabulary}
    after = {column.name: column.vocabulary_name for column in recipe.columns if column.vocabulary}
    stored, wanted, renamed = set(before.values()), set(after.values()), newest.settings.rename
    shared = {column.shares for column in recipe.columns} - set(after)

    def columns_now(column: str) -> list[str]:
        headers = [header for header, target in renamed.items() if target == column] or [column]
        return [spec.rename.get(header, header) for header in headers]

    choices: dict[str, list[str]] = {}
    for name in newest.vocabularies:
        columns = [column for column in before if before[column] == name] or [name]
        names = [after.get(now, now) for column in columns for now in columns_now(column)]
        stays = name in names or (name in stored and keeps_rows) or (name not in stored and name in shared)
        choices[name] = [name] if stays else sorted([*names, name], key=lambda one: one not in wanted)

    def precedence(name: str) -> tuple[bool, bool]:
        """Stored columns choose first, and last of all one that falls back on its old name."""
        return name not in stored, choices[name][0] == name and len(choices[name]) > 1

    names_now: dict[str, str] = {}
    taken: set[str] = set()
    for name in sorted(choices, key=precedence):
        spare = f"{name} ({newest.vocabularies[name].origin})"
        names_now[name] = next((one for one in choices[name] if one not in taken), spare)
        taken.add(names_now[name])
    for column, name in () if keeps_rows else before.items():
        for now in filter(after.__contains__, columns_now(column)):
            if (name, after[now]) != (column, now) and after[now] != names_now[name]:
                raise SpecError(
                    f"columns.{now} would go from the vocabulary {quoted(name)} to {quoted(after[now])}, in "
                    f"which its values have other ids. {_AFRESH}",
                    NEW_VOCABULARY,
                )
    return {names_now[name]: vocabulary for name, vocabulary in newest.vocabularies.items()}


def with_vocabularies(recipe: Recipe, known: Mapping[str, Vocabulary], base: int) -> Recipe:
    """Give a recipe these vocabularies, and an empty one for each name that has none.

    A vocabulary holds integers only if all its columns do. In one of text, an integer is its digits.
    """
    vocabularies, members = dict(known), dict[str, list[Column]]()
    for field in recipe.fields:
        if field.id_type and field.rule.vocabulary:
            members.setdefault(field.output.vocabulary_name, []).append(field.computed)
    for name, columns in members.items():
        column = max(columns, key=lambda one: (one.bound, element_of(one.type).is_text))
        new = Vocabulary(
            origin=origin_of(name, base), type="string" if element_of(column.type).is_text else "int64"
        )
        vocabulary = vocabularies.setdefault(name, new)
        if vocabulary.size == FIRST_ID:
            vocabularies[name] = vocabulary.but(type=new.type)
        elif column.bound and vocabulary.type != new.type:
            raise SpecError(
                f"columns.{column.name} has a vocabulary of {vocabulary.type}, but would now be "
                f"{column.type}. {_AFRESH}",
                NEW_VOCABULARY,
            )
    return recipe.but(vocabularies=vocabularies)
