"""The public names are documented, visible to tools, and cheap to import."""

import ast
import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import shardmill
from shardmill.read.options import LoaderOptions, Options
from tests.read.stored import Stored

PACKAGES = ("shardmill", "shardmill.airflow")
READERS = {
    shardmill.Dataset.batches: Options,
    shardmill.Dataset.tf_dataset: Options,
    shardmill.Dataset.torch_dataset: Options,
    shardmill.Dataset.torch_loader: LoaderOptions,
}


def public_callables(package):
    """Each exported function and class, and each public method of those classes."""
    for exported in (getattr(package, name) for name in package.__all__):
        if callable(exported):
            yield exported
        if inspect.isclass(exported):
            members = (getattr(exported, name) for name in vars(exported) if not name.startswith("_"))
            yield from filter(callable, members)


def documented(thing):
    """The descriptions under Args or Attributes, by name."""
    section = re.search(r"(?m)^(?:Args|Attributes):\n((?:    .*\n?)+)", inspect.getdoc(thing))
    return dict(re.findall(r"(?m)^    \**(\w+): (.+)", section[1])) if section else {}


def parameters(thing):
    return [one for one in inspect.signature(thing).parameters.values() if one.name != "self"]


def python(program, *arguments):
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("package", PACKAGES)
def test_every_parameter_is_documented_and_has_a_type(package):
    for thing in public_callables(import_module(package)):
        assert thing.__doc__, thing
        if thing is not shardmill.Dataset:  # its constructor is private
            assert list(documented(thing)) == [one.name for one in parameters(thing)], thing
            assert all(one.annotation is not one.empty for one in parameters(thing)), thing


def test_every_attribute_of_a_dataset_is_documented(tmp_path):
    data = Stored(tmp_path).numbered(1).publish()

    assert list(documented(shardmill.Dataset)) == [name for name in vars(data) if not name.startswith("_")]
    assert all(member.__doc__ for name, member in vars(shardmill.Dataset).items() if not name.startswith("_"))


@pytest.mark.parametrize("package", PACKAGES)
def test_the_source_alone_shows_every_name_parameter_and_docstring(package):
    module = import_module(package)
    imports = [
        node for node in ast.walk(ast.parse(inspect.getsource(module))) if type(node) is ast.ImportFrom
    ]
    origins = {alias.name: node.module for node in imports for alias in node.names}

    assert set(module.__all__) <= set(dir(module))
    for name in set(module.__all__) - {"__version__"}:
        assert getattr(import_module(origins[name]), name) is getattr(module, name)
    for function in set(filter(inspect.isroutine, public_callables(module))) - READERS.keys():
        tree = ast.parse(Path(inspect.getfile(function)).read_text())
        node = next(one for one in ast.walk(tree) if getattr(one, "name", "") == function.__name__)
        written = [one.arg for one in ast.walk(node.args) if type(one) is ast.arg]
        assert [name for name in written if name not in ("self", "cls")] == list(documented(function))
        assert ast.get_docstring(node) == inspect.getdoc(function)


@pytest.mark.parametrize("reader", READERS)
def test_the_readers_show_the_arguments_of_their_options_with_the_descriptions(reader):
    def shape(thing):
        return [(one.name, one.kind, one.default) for one in parameters(thing)]

    assert shape(reader) == shape(READERS[reader])
    assert documented(reader) == documented(Options) | documented(READERS[reader])
    with pytest.raises(TypeError, match="batchsize"):
        reader(None, batchsize=8)


def test_importing_and_asking_for_help_load_nothing_slow():
    done = python("""
import sys, shardmill, shardmill.cli
print(sorted({"pydantic", "numpy"} & set(sys.modules)))
from shardmill import *
print(sorted({"numba", "airflow", "tensorflow", "torch"} & set(sys.modules)))
""")
    assert done.stdout == "[]\n[]\n", done.stderr


def test_an_absent_library_is_named_with_what_to_install(tmp_path):
    Stored(tmp_path).numbered(1).publish()
    program = """
import sys, shardmill
sys.modules.update(airflow=None, tensorflow=None, torch=None)
data = shardmill.load(sys.argv[1])
for call in (lambda: __import__("shardmill.airflow"), data.tf_dataset, data.torch_dataset):
    try:
        call()
    except ModuleNotFoundError as error:
        print(str(error).partition("pip install ")[2])
"""
    done = python(program, tmp_path)

    assert done.stdout.split() == ['"shardmill[airflow]"', '"shardmill[tensorflow]"', "torch"], done.stderr
