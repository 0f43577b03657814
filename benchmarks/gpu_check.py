"""Run the CUDA tests and every GPU benchmark, offline, and write one result file.

A step that fails, lacks a package or outruns its time is recorded, and the others go on. The exit
status is 0 only if all passed.
"""

# Only the standard library is imported, so that a broken environment still gets a result file.
import argparse
import json
import os
import platform
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RESULT = "gpu-check.json"
DEADLINE = 470
"""Seconds. It leaves ten of eight minutes for removing the scratch data."""
MOST_LINES = 500
PACKAGES = (
    *("torch", "torchvision", "triton", "numpy", "h5py", "faiss-gpu", "faiss-cpu", "av", "decord"),
    *("open_clip_torch", "timm", "sentence-transformers", "pytest"),
)
PROBE = (
    "import json, torch; "
    "gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count())); "
    "print(json.dumps(dict(cuda=torch.version.cuda, gpus="
    "[dict(name=g.name, memory_gb=round(g.total_memory / 1e9, 1)) for g in gpus])))"
)


@dataclass
class Step:
    name: str
    arguments: list
    """Of the Python interpreter."""
    uses: tuple[str, ...] = ()
    """Modules without which the step fails, or measures less than it should."""
    after: str | None = None
    """The step that makes its input."""
    environment: dict[str, str] = field(default_factory=dict)


@dataclass
class Stage:
    """Steps that run side by side. One that measures speed has a stage to itself."""

    share: float
    """Seconds: an estimate for an H100 with 16 cores."""
    steps: list[Step]


def plan(device, scratch):
    on_gpu = device == "cuda"

    def benchmark(name, *arguments, gpu="", cpu=""):
        sizes = (gpu if on_gpu else cpu).split()
        return ["-m", f"benchmarks.{name}", *arguments, "--device", device, *sizes]

    # A tenth of C-EgoExo has its whole vocabulary, and enough clips for FAISS's inverted lists.
    large = scratch / "large", "--scale", 1 if on_gpu else 0.01
    small = scratch / "small", "--scale", 0.1 if on_gpu else 0.01
    trained = *small, scratch / "run"
    threads = {"OMP_NUM_THREADS": str(max(1, cores() // 4))} if on_gpu else {}
    setup = benchmark("shared.runs", *trained, cpu="--steps 30")
    untimed = [
        cuda_tests(on_gpu),
        Step("large-cache", ["-m", "benchmarks.shared.synthetic", *large], environment=threads),
        Step("small-run", setup, environment=threads),
    ]
    extract = benchmark("extract.speed", cpu="--small")
    sweep = benchmark("train.sweep", *small, cpu="--head linear --epochs 1")
    index = benchmark("search.index_speed", *trained)
    predict = benchmark("search.predict", *trained, cpu="--rows 5")
    search = benchmark(
        "search.clips", *trained, "--keep-index", "--cold-starts", 1, cpu="--queries 6"
    )
    train = benchmark("train.step", *large, "--whole-run", cpu="--small --rounds 1")
    return [
        Stage(60, untimed),
        Stage(75, [Step("extract", extract, ("av", "open_clip"))]),
        Stage(25, [Step("sweep", sweep, after="small-run")]),
        Stage(25, [Step("index", index, ("faiss",), "small-run")]),
        Stage(15, [Step("predict", predict, after="small-run")]),
        Stage(30, [Step("search", search, ("faiss",), "small-run")]),
        # Last, since it prints each epoch: it loses the least if it is cut short.
        Stage(160, [Step("train", train, ("open_clip",), "large-cache")]),
    ]


def cuda_tests(on_gpu):
    """Collects only the files with such tests, since the others need more packages.

    They are not given as arguments: one folder's conftest.py that cannot be imported would then
    stop them all.
    """
    tests = sorted(ROOT.glob("tests/**/test_*.py"))
    files = [str(p.relative_to(ROOT)) for p in tests if b"mark.needs_cuda" in p.read_bytes()]
    arguments = ["-m", "pytest", "-m", "needs_cuda", "-o", f"python_files={' '.join(files)}"]
    arguments += ["-q", "--tb=short", "--continue-on-collection-errors", "-p", "no:cacheprovider"]
    if on_gpu and find_spec("xdist"):
        arguments += ["--numprocesses", 4]
    required = {"DHD_REQUIRE_CUDA": "1" if on_gpu else ""}
    return Step("tests", arguments, ("av", "faiss", "open_clip"), environment=required)


def chosen_stages(stages, names):
    """Only the named steps, and those that make their input."""
    steps = {step.name: step for stage in stages for step in stage.steps}
    if unknown := [name for name in names if name not in steps]:
        sys.exit(f"There is no step {unknown[0]!r}. Choose from {', '.join(steps)}.")
    wanted = {*names, *(steps[name].after for name in names)}
    kept = (Stage(s.share, [step for step in s.steps if step.name in wanted]) for s in stages)
    return [stage for stage in kept if stage.steps]


def time_limit(left, share, later):
    """Up to twice its share if the `later` shares stay whole; at least its part of what is left."""
    return max(left * share / (share + later), min(2 * share, left - later))


def shared_environment(device, scratch):
    paths = filter(None, (str(ROOT / "src"), os.environ.get("PYTHONPATH")))
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
        "TMPDIR": str(scratch),  # so that a killed step leaves nothing
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or every step would compile torch anew
    if device == "cpu":
        # At these sizes a second thread gains little, and costs severalfold if a core is busy.
        environment |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    return environment


def command(step):
    return [sys.executable, *map(str, step.arguments)]


class Job:
    """A running step, in a process group of its own so that its workers end with it."""

    def __init__(self, step, environment, scratch):
        self.step, self._log = step, scratch / f"{step.name}.log"
        self._started = time.monotonic()
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command(step),
                cwd=ROOT,
                env=environment | step.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                process_group=0,
            )

    def end(self, status=None):
        """What to record. `status` is the reason for ending a job that still runs."""
        seconds = time.monotonic() - self._started
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # one stuck in the GPU's driver may not die
            self.process.wait(2)
        lines = self._log.read_text(errors="replace").rstrip().splitlines()
        missing = {name for name in self.step.uses if not find_spec(name)}
        if (code := self.process.returncode) != 0:
            causes = [line for line in lines if line.startswith("E  ")] or lines[-1:]  # pytest's
            absent = [re.search(r"No module named '?(\w+)", cause) for cause in causes]
            missing |= {match[1] for match in absent if match}
            status = status or ("missing-dependency" if absent and all(absent) else "failed")
        return {
            "status": status or ("missing-dependency" if missing else "passed"),
            "exit_code": code,
            "seconds": round(seconds, 1),
            "missing": sorted(missing),
            "output": lines[-MOST_LINES:],
        }


class Check:
    def __init__(self, options, scratch):
        self._path, self._device, self._scratch = options.output, options.device, scratch
        self._started = time.monotonic()
        self._deadline = self._started + options.deadline
        self._environment = shared_environment(options.device, scratch)
        stages = plan(options.device, scratch)
        self._stages = chosen_stages(stages, options.only.split(",")) if options.only else stages
        self._probe = Step("machine", ["-c", PROBE])
        self.steps = {
            step.name: {
                "command": shlex.join(command(step)),
                "environment": step.environment,
                "status": "not-run",
            }
            for step in (self._probe, *(step for stage in self._stages for step in stage.steps))
        }
        self.result = {
            "passed": False,
            "device": options.device,
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "seconds": 0,
            "deadline_seconds": options.deadline,
            **describe_commit(),
            "machine": describe_machine(),
            "versions": describe_versions(),
            "steps": self.steps,
        }

    def run(self):
        self._save()
        self._run_together([self._probe], min(120, self._left()))
        probe = self.steps["machine"]
        if probe["status"] != "passed":
            return
        found = json.loads(next(line for line in probe["output"] if line.startswith('{"cuda"')))
        self.result["machine"]["gpus"] = found["gpus"]
        self.result["versions"]["cuda"] = found["cuda"]
        if self._device == "cuda" and not found["gpus"]:
            reason = "torch finds no GPU. --device cpu runs the same steps small."
            self._record("machine", {"status": "failed", "output": [reason]})
            return
        for number, stage in enumerate(self._stages, 1):
            later = sum(other.share for other in self._stages[number:])
            self._run_together(stage.steps, time_limit(self._left(), stage.share, later))

    def _left(self):
        return self._deadline - time.monotonic()

    def _run_together(self, steps, limit):
        jobs, stop = [], time.monotonic() + limit
        try:
            for step in steps:
                if step.after and self.steps[step.after]["status"] != "passed":
                    self._record(step.name, {"output": [f"It needs {step.after} to pass."]})
                elif limit <= 0:
                    self._record(step.name, {"output": ["No time was left."]})
                else:
                    jobs.append(Job(step, self._environment, self._scratch))
                    self.steps[step.name] |= {"status": "running", "limit_seconds": round(limit, 1)}
                    self._save()
            while jobs:
                time.sleep(0.05)
                for job in jobs.copy():
                    is_done = job.process.poll() is not None
                    if is_done or time.monotonic() >= stop:
                        outcome = job.end(None if is_done else "timed-out")
                        jobs.remove(job)
                        self._record(job.step.name, outcome)
        finally:
            # All end before any is printed, in case printing is what failed.
            for name, outcome in [(job.step.name, job.end("interrupted")) for job in jobs]:
                self._record(name, outcome)

    def _record(self, name, outcome):
        self.steps[name] |= outcome
        self._save()
        print(f"== {summary(name, self.steps[name])}", *outcome["output"], sep="\n", flush=True)

    def _save(self):
        self.result["passed"] = all(step["status"] == "passed" for step in self.steps.values())
        self.result["seconds"] = round(time.monotonic() - self._started, 1)
        draft = self._path.with_name(f"{self._path.name}.part")
        draft.write_text(json.dumps(self.result, indent=2) + "\n")
        draft.replace(self._path)


def summary(name, step):
    seconds = f", {step['seconds']:.0f} s" if "seconds" in step else ""
    missing = f", without {', '.join(step['missing'])}" if step.get("missing") else ""
    return f"{name}: {step['status']}{seconds}{missing}"


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def output_of(*arguments):
    """None if the program is absent or fails."""
    with suppress(OSError, subprocess.SubprocessError):
        options = {"text": True, "stderr": subprocess.DEVNULL, "timeout": 10}
        return subprocess.check_output(arguments, cwd=ROOT, **options).strip()


def describe_commit():
    commit = output_of("git", "rev-parse", "HEAD") if (ROOT / ".git").exists() else None
    changed = commit and bool(output_of("git", "status", "--porcelain"))
    return {"commit": commit, "uncommitted_changes": changed}


def describe_machine():
    cpu = None
    with suppress(OSError):
        cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "system": platform.platform(),
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": cores(),
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9, 1),
        "gpus": None,
    }


def describe_versions():
    driver = output_of("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    versions = {"python": platform.python_version(), "driver": driver and driver.split()[0]}
    versions |= dict.fromkeys(("cuda", *PACKAGES))
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def parse_options():
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda", help="cpu runs the same steps small"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path(os.environ.get("OUT", ""), RESULT),
        help=f"default: {RESULT} in $OUT if that is set, else in the working folder",
    )
    parser.add_argument("--only", metavar="STEP,STEP", help="with the steps that make their input")
    parser.add_argument(
        "--deadline", type=int, default=DEADLINE, metavar="SECONDS", help="default: %(default)s"
    )
    options = parser.parse_args()
    if options.output.exists() and not options.output.is_file():
        parser.error(f"{options.output} is not a plain file. Name the result file.")
    try:
        options.output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=options.output.parent).close()
    except OSError as error:
        parser.error(f"{options.output} cannot be written: {error.strerror}.")
    return options


def main():
    options = parse_options()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        check = Check(options, Path(scratch))
        with suppress(KeyboardInterrupt):
            check.run()
    print("", *(summary(name, step) for name, step in check.steps.items()), sep="\n")
    print(f"{check.result['seconds']:.0f} s in all. The results are in {options.output}.")
    return 0 if check.result["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
