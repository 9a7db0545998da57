import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.machine import ROOT


def test_requirements_txt_pins_everything_that_pyproject_asks_for():
    pins = {}
    for pin in map(Requirement, (ROOT / "requirements.txt").read_text().splitlines()):
        (exact,) = pin.specifier
        assert exact.operator == "==", pin
        pins.setdefault(canonicalize_name(pin.name), []).append(exact.version)
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    groups = (
        project["dependencies"],
        *project["optional-dependencies"].values(),
        settings["dependency-groups"]["dev"],
    )
    for wanted in (Requirement(line) for group in groups for line in group):
        pinned = pins.get(canonicalize_name(wanted.name))
        assert pinned, f"{wanted} is not pinned; run make requirements"
        assert all(version in wanted.specifier for version in pinned), wanted
