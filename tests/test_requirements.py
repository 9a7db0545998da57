import re
import tomllib

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tests.support.machine import ROOT


def test_the_readme_claims_the_pythons_that_pyproject_admits():
    admitted = SpecifierSet(
        tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"]
    )
    oldest, *_, newest = admitted.filter(f"3.{minor}" for minor in range(100))
    assert f"Python {oldest} to {newest}" in (ROOT / "README.md").read_text()


def test_every_provider_that_is_imported_is_declared():
    code = "".join(path.read_text() for path in (ROOT / "include/shardmill").rglob("*.py"))
    used = set(re.findall(r"from airflow\.providers\.([a-z]+)", code))
    assert "standard" in used
    assert used <= set(
        re.findall(r'"apache-airflow-providers-([a-z]+)', (ROOT / "pyproject.toml").read_text())
    )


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
