"""What a run shows and records: the progress bar, `metrics.jsonl` and TensorBoard events."""

import json
import logging
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter
from tqdm import tqdm

from emface_jax.storage.files import write_atomically

_SECONDS_BETWEEN_LINES = 30  # where there is no terminal to draw a bar on

log = logging.getLogger(__name__)


class Journal:
    """Averages the steps' metrics between records."""

    def __init__(self, run: Path, start: int, steps: int, batch_size: int) -> None:
        self._path = run / "metrics.jsonl"
        self._forget_after(start)
        self._events = SummaryWriter(str(run.resolve()), purge_step=start + 1)
        self._bar = tqdm(initial=start, total=steps, unit="step", disable=None, smoothing=0.05)
        self._steps, self._batch_size = steps, batch_size
        self._pending: list[Mapping[str, float]] = []
        self._last_line = time.monotonic()

    def add(self, metrics: Mapping[str, float]) -> None:
        self._pending.append(metrics)
        self._bar.update()

    def record(self, step: int, scores: Mapping[str, float] | None = None) -> None:
        """Write the means since the last record, with validation `scores` if there are any."""
        now, count = time.monotonic(), len(self._pending)
        values = {name: sum(m[name] for m in self._pending) / count for name in self._pending[0]}
        seconds = values.pop("seconds")
        values["images_per_second"] = self._batch_size / seconds
        values |= {f"val/{name}": value for name, value in (scores or {}).items()}
        self._pending.clear()
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            self._events.add_scalar(name, value, step)
        status = f"loss {values['loss']:.3f}, {values['images_per_second']:.1f} images/s"
        self._bar.set_postfix_str(status, refresh=False)
        if self._bar.disable and now - self._last_line > _SECONDS_BETWEEN_LINES:
            left = tqdm.format_interval((self._steps - step) * seconds)
            log.info("Step %d of %d: %s, %s left", step, self._steps, status, left)
            self._last_line = now

    def close(self) -> None:
        self._bar.close()
        self._events.close()

    def _forget_after(self, step: int) -> None:
        """Drop what a killed run wrote after its last checkpoint, since those steps run again."""
        if self._path.exists():
            lines = self._path.read_text(encoding="utf-8").splitlines(keepends=True)
            whole = (line for line in lines if line.endswith("}\n"))
            write_atomically(self._path, "".join(x for x in whole if json.loads(x)["step"] <= step))
