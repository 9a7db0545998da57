"""The notes and warnings at the end of a conversion. The command prints them, and the call logs them."""

from collections.abc import Iterator

from shardmill.build.sense import Request, changes, destination
from shardmill.catalog.refusals import refusals
from shardmill.catalog.waiting import set_aside
from shardmill.format.manifest import Manifest
from shardmill.remedies import RETAKE, FrontEnd, with_remedies
from shardmill.spec.spec import Spec


def notes_on_version(manifest: Manifest) -> Iterator[str]:
    """Give a line for each gate that warned, and each note of the manifest."""
    for gate in manifest.gates:
        if not gate.passed:
            yield f"Warning: {gate.message}"
    for note in manifest.notes:
        yield f"Note: {note}"


def notes_on_files_left_out(
    spec: Spec, request: Request, newest: Manifest | None, front_end: FrontEnd
) -> Iterator[str]:
    """Give a line for each file that a conversion with nothing new passed over, and say why it did."""
    found = changes(spec, request, newest)
    for uri in found.held_back:
        yield f"Note: {uri} was removed or rolled back. {RETAKE.worded(front_end)}"
    for uri in found.unfinished:
        yield f"Note: {uri} may still be being written. To take it now, name that file."
    for uri in found.deleting:
        yield (
            f"Note: {uri} is gone, but its export may still be being written. Its rows stay until that has "
            "its marker, or has been quiet. To replace them now, name the files of the new version."
        )
    if not request.named:
        for uri, _ in sorted(set_aside(destination(spec), spec)):
            yield f"Note: a gate blocked {uri}, so it is set aside until you approve, correct or delete it."
        for refusal in refusals(destination(spec)):
            yield with_remedies(f"Note: refused earlier: {refusal.reason}", refusal.remedies, front_end)
