"""The commands and flags that the docs show are those of the real command line."""

import re
import shlex
from itertools import pairwise, product

import click
import pytest
from support.manual import PAGES, ROOT, blocks, spans, table_rows

from dhd.cli import main

LAUNCHERS = ("torchrun", "srun")
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*(?![\w-])")


def commands(command=main, name="dhd"):
    yield name, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from commands(command.get_command(context, word), f"{name} {word}")


COMMANDS = dict(commands())


def options(name):
    command = COMMANDS[name]
    parameters = command.get_params(click.Context(command))
    return {
        flag: option
        for option in parameters
        if isinstance(option, click.Option)
        for flag in (*option.opts, *option.secondary_opts)
    }


def resolve(words):
    """The name of the command that `dhd WORD...` calls, and the words that it gets."""
    name, rest = words[0], list(words[1:])
    while isinstance(COMMANDS[name], click.Group) and rest and rest[0][0].islower():
        name = f"{name} {rest.pop(0)}"
        assert name in COMMANDS, f"No such command: {shlex.join(words)}"
    return name, rest


def command_lines(page):
    for _, code in blocks(page, "sh", ""):
        for line in code.replace("\\\n", " ").splitlines():
            for command in line.split(" && "):
                if re.match(rf"(\w+=\S+ )*((\S*/)?dhd|{'|'.join(LAUNCHERS)}) ", command):
                    words = shlex.split(re.sub(r"^\S*/dhd ", "dhd ", command), comments=True)
                    yield words[words.index("dhd") :]


def parse(words):
    name, rest = resolve(words)
    COMMANDS[name].make_context(name, rest)


def check_mention(words):
    """Running text leaves arguments out, and has placeholders in capitals."""
    name, rest = resolve(words)
    known = options(name)
    for word, value in pairwise([*rest, ""]):
        if word.startswith("-"):
            assert word in known, f"`{name}` has no {word}"
            if value[:1].islower() and not known[word].is_flag:
                known[word].type.convert(value, known[word], None)


def mentions(page):
    """The commands in running text. `dhd cache info|verify` is two."""
    for span in spans(page):
        if span.startswith("dhd "):
            words = shlex.split(re.sub(r"[\[\]]", "", span))
            yield from product(*(word.split("|") for word in words))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "words",
    [
        pytest.param(words, id=f"{page}: {shlex.join(words)}")
        for page in PAGES
        for words in command_lines(page)
    ],
)
def test_a_command_line_parses(words):
    parse(words)


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_running_text_exist_with_their_flags(page):
    for words in mentions(page):
        check_mention(words)


@pytest.mark.parametrize("page", PAGES)
def test_every_flag_exists(page):
    known = {flag for name in COMMANDS for flag in options(name)}
    if any("benchmarks." in code for _, code in blocks(page, "sh", "")):
        sources = " ".join(path.read_text() for path in ROOT.glob("benchmarks/**/*.py"))
        known |= set(re.findall(r'add_argument\(\s*"(--[\w-]+)"', sources))
    of_other_programs = ("python ", "pip ", "uv ", "scripts/", *LAUNCHERS)
    named = [span for span in spans(page) if not span.startswith(of_other_programs)]
    assert set(FLAG.findall(" ".join(named))) - known == set()


@pytest.mark.parametrize("page", PAGES)
def test_a_table_of_flags_lists_those_of_the_commands_on_its_page(page):
    """So a flag that one command loses is missed even if another has one of that name."""
    names = {resolve(words)[0] for words in (*command_lines(page), *mentions(page))}
    known = {flag for name in names for flag in options(name)}
    listed = [span for first, *_ in table_rows(page) for span in first if span.startswith("--")]
    assert set(FLAG.findall(" ".join(listed))) - known == set()


@pytest.mark.parametrize("check", [parse, check_mention])
@pytest.mark.parametrize(
    "line", ["dhd judge run", "dhd eval run --universe open", "dhd eval run --world ajar"]
)
def test_a_wrong_command_flag_or_value_is_caught(check, line):
    with pytest.raises((AssertionError, click.UsageError)):
        check(line.split())
