"""The commands and Python of the README and the tutorial, run as they are printed.

Only the downloads are replaced, by tiny seeded encoders, and the demo is shortened.
test_default_encoder.py runs the commands for a folder of videos with the real one.
"""

import os
import shlex
import shutil
from pathlib import Path

import pytest
from support.hf_models import tiny_hf
from support.manual import blocks
from support.media import write_video

from dhd.demo import footage
from dhd.heads.dhd.model import DHD

NOT_DHD = ("python3 -m venv ", "scripts/test", "source .venv/bin/activate")


@pytest.fixture
def follow(tmp_path, monkeypatch, cli, resnet, sentences):
    """Run a page's blocks in order, in an empty folder. Returns the commands' last outputs."""
    stand_ins = {"timm": resnet, "hf": tiny_hf(tmp_path / "model", "siglip")}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dhd.encoders.encoder_set.DEFAULT_ENCODER", stand_ins["hf"])
    monkeypatch.setattr("dhd.encoders.encoder_set.DEFAULT_TEXT_ENCODER", sentences)
    monkeypatch.setattr("dhd.encoders.choice.DEFAULT_TEXT_ENCODER", sentences)
    monkeypatch.setattr(footage, "CLIPS_OF_A_SEEN_PAIR", {"train": 1, "val": 1, "test": 1})
    monkeypatch.setattr(footage, "CLIPS_OF_AN_UNSEEN_PAIR", 1)
    monkeypatch.setattr(DHD, "defaults", lambda task: {"width": 16})
    monkeypatch.setattr("dhd.cli.demo._EPOCHS", 1)

    def run_line(line):
        program, *words = shlex.split(line, comments=True)
        if program == "cd":
            return os.chdir(*words)
        assert program == "dhd", line
        words = [stand_ins.get(word.partition(":")[0], word) for word in words]
        return cli(*words, *(("--encoder", resnet) if words[0] == "demo" else ())).stdout

    def run(page):
        outputs = {}
        for language, code in blocks(page, "sh", "python"):
            if language == "python":
                exec(code, {})
                continue
            for line in code.splitlines():
                if line and not line.startswith(NOT_DHD):
                    outputs[line.split()[1]] = run_line(line)
        return outputs

    return run


def test_the_readme(follow, tmp_path, capsys):
    ((_, table),) = blocks("README.md", "csv")
    Path("manifest.csv").write_text(table)
    take = write_video(tmp_path / "takes/kitchen.mp4", 140, fps=2)
    shutil.copy(take, "clip.mp4")
    write_video(tmp_path / "videos/day.mp4", 70, fps=2)
    outputs = follow("README.md")
    assert min(path.name for path in Path("hits").iterdir()).startswith("01-day-")
    assert "AUC" in outputs["eval"]
    assert outputs["predict"].count("seen") == 5  # each pair is marked seen or unseen
    assert "kitchen.mp4" in Path("hits.html").read_text()
    assert "kitchen.mp4" in capsys.readouterr().out


@pytest.mark.slow
def test_the_tutorial(follow, capsys):
    outputs = follow("docs/tutorial.md")
    ((_, table),) = blocks("docs/tutorial.md", "csv")
    assert Path("manifest.csv").read_text("utf-8-sig").split()[0] == table.split()[0]
    assert "AUC" in outputs["eval"]
    assert "clip1.mp4" in Path("hits.html").read_text()
    assert capsys.readouterr().out.count(f"new{os.sep}clip") == 3
