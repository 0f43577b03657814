"""`help()` and type hints are enough to call the public API."""

import inspect
import re
import subprocess
import sys
import typing

import pytest
from support.manual import ROOT

import dhd

NAMES = {name: getattr(dhd, name) for name in dhd.__all__}
REFERENCE = (ROOT / "docs/api.md").read_text()
METHODS = {
    f"{owner}.{member}": getattr(NAMES[owner], member)
    for owner, members in re.findall(r"::: dhd\.(\w+)\n(?: .*\n)*? +members: \[(.*)\]", REFERENCE)
    for member in members.split(", ")
}


@pytest.mark.parametrize("name", NAMES | METHODS)
def test_each_public_name_has_a_docstring_and_type_hints(name):
    value = (NAMES | METHODS)[name]
    assert value.__doc__
    assert not value.__doc__.startswith(f"{name}(")  # what a dataclass makes of no docstring
    if inspect.isclass(value):
        typing.get_type_hints(value)
        typing.get_type_hints(value.__init__)
    else:
        parameters = set(inspect.signature(value).parameters) - {"self"}
        assert set(typing.get_type_hints(value)) == parameters | {"return"}


@pytest.mark.parametrize(
    "name", ["build_cache", "fit", *(name for name in METHODS if name.startswith("Run."))]
)
def test_every_argument_is_described(name):
    function = (NAMES | METHODS)[name]
    described = set(re.findall(r"^    \**(\w+): ", inspect.getdoc(function), re.MULTILINE))
    assert set(inspect.signature(function).parameters) - {"self"} <= described


def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "dhd", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "numpy"}
