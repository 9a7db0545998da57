"""The vocabularies that a build starts from."""

from collections.abc import Mapping

from shardmill.errors import SpecError
from shardmill.format.manifest import Manifest
from shardmill.format.recipe import Recipe
from shardmill.format.vocabularies import Vocabulary, origin_of
from shardmill.remedies import NEW_VOCABULARY
from shardmill.rows.types import element_of
from shardmill.spec.columns import FIRST_ID
from shardmill.spec.spec import Spec


def inherited(newest: Manifest, spec: Spec, recipe: Recipe, *, keeps_rows: bool) -> dict[str, Vocabulary]:
    """Give all the newest version's vocabularies, under the names of this build's columns.

    While published rows hold a vocabulary's ids, it stays with their column. Otherwise it follows its header
    to a new name, unless only its old name asks for a vocabulary.
    """
    stored = {column.name for column in newest.columns if column.vocabulary}
    wanted, renamed = recipe.vocabulary_rules, newest.settings.rename
    choices: dict[str, list[str]] = {}
    for name in newest.vocabularies:
        headers = [header for header, target in renamed.items() if target == name] or [name]
        names = [spec.rename.get(header, header) for header in headers]
        stays = name in names or (keeps_rows and name in stored)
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
    return {names_now[name]: vocabulary for name, vocabulary in newest.vocabularies.items()}


def with_vocabularies(recipe: Recipe, known: Mapping[str, Vocabulary], base: int) -> Recipe:
    """Give a recipe these vocabularies, and an empty one for each column that has none."""
    vocabularies = dict(known)
    for field in recipe.fields:
        name, column = field.column.name, field.computed
        if not (field.id_type and field.rule.vocabulary):
            continue
        new = Vocabulary(
            origin=origin_of(name, base), type="string" if element_of(column.type).is_text else "int64"
        )
        vocabulary = vocabularies.setdefault(name, new)
        if vocabulary.size == FIRST_ID:
            vocabularies[name] = vocabulary.but(type=new.type)
        elif column.bound and vocabulary.type != new.type:
            raise SpecError(
                f"columns.{name} has a vocabulary of {vocabulary.type}, but would now be {column.type}. "
                "To give all values new ids, start the vocabularies afresh.",
                NEW_VOCABULARY,
            )
    return recipe.but(vocabularies=vocabularies)
