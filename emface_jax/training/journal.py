"""What a run shows and records: the progress bar, `metrics.jsonl` and TensorBoard events."""

import json
import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar
from tqdm import tqdm

from emface_jax.storage.files import write_atomically, writing

_SECONDS_BETWEEN_LINES = 30  # where there is no terminal to draw a bar on

log = logging.getLogger(__name__)


class _Entry(NamedTuple):
    metrics: Mapping[str, float]
    crops: int
    seconds: float
    compiled: bool


class Journal:
    """Averages the steps' metrics between records."""

    def __init__(self, run: Path, start: int, steps: int) -> None:
        self._run, self._path, self._steps = run, run / "metrics.jsonl", steps
        self._forget_after(start)
        # SummaryWriter would write on a thread, where a full disk gives a traceback for each event.
        with writing(run):
            self._events = EventsWriter(str(run.resolve() / "events"))
            self._add_event(start + 1, session_log=SessionLog(status=SessionLog.START))
        self._bar = tqdm(
            initial=start,
            total=steps,
            disable=None,
            bar_format="{l_bar}{bar}| {n}/{total}{postfix}",
        )
        self._pending: list[_Entry] = []
        self._last_line = time.monotonic()

    def add(self, metrics: Mapping[str, float], crops: int, seconds: float, compiled: bool) -> None:
        self._pending.append(_Entry(metrics, crops, seconds, compiled))
        self._bar.update()

    def record(self, step: int, scores: Mapping[str, float] | None = None) -> None:
        """Write the means since the last record, with validation `scores` if there are any."""
        entries, self._pending = self._pending, []
        values = {k: sum(e.metrics[k] for e in entries) / len(entries) for k in entries[0].metrics}
        steady = [entry for entry in entries if not entry.compiled]
        seconds = sum(entry.seconds for entry in steady or entries)
        values["images_per_second"] = sum(entry.crops for entry in steady or entries) / seconds
        values |= {f"val/{name}": value for name, value in (scores or {}).items()}
        with writing(self._run), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
            for name, value in values.items():
                self._add_event(step, summary=scalar(name, value))
            self._events.flush()
        status = f"loss {values['loss']:.3f}"
        if steady:
            left = tqdm.format_interval((self._steps - step) * seconds / len(steady))
            status += f", {values['images_per_second']:.1f} images/s, {left} left"
        self._bar.set_postfix_str(status, refresh=False)
        if self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            log.info("Step %d of %d: %s", step, self._steps, status)
            self._last_line = time.monotonic()

    def close(self) -> None:
        self._bar.close()
        with writing(self._run):
            self._events.close()

    def _add_event(self, step: int, **content: object) -> None:
        self._events.write_event(Event(wall_time=time.time(), step=step, **content))

    def _forget_after(self, step: int) -> None:
        """Drop what a killed run wrote after its last checkpoint, since those steps run again."""
        if self._path.exists():
            lines = self._path.read_text(encoding="utf-8").splitlines(keepends=True)
            whole = (line for line in lines if line.endswith("}\n"))
            write_atomically(self._path, "".join(x for x in whole if json.loads(x)["step"] <= step))
