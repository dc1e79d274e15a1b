"""Anonymising files and folders, with a record of what was covered."""

import dataclasses
import itertools
import logging
import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from emface_jax.errors import EmfaceError
from emface_jax.hiding.anonymizer import cautious, regions_in, usual_detector, write_hidden
from emface_jax.hiding.masks import Mask
from emface_jax.hiding.record import FileRecord, Region, format_record, read_record
from emface_jax.hiding.review import REVIEW_PAGE, review_page
from emface_jax.inference.detector import Detector
from emface_jax.media.batch import MOVING, with_progress
from emface_jax.media.clips import Clip, Encoding
from emface_jax.media.footage import open_clip
from emface_jax.media.inputs import Inputs, attempt, require_regular
from emface_jax.media.photos import Picture, output_suffix, read_picture
from emface_jax.overlap import overlapped
from emface_jax.storage.outputs import Job, Outputs, PathLike, digest_of, real_path
from emface_jax.version import __version__

_RECORD_JOB = Job(settings="record")
_HIDDEN = "hidden "  # starts the settings of an anonymised output

log = logging.getLogger(__name__)


@dataclass
class Report:
    """What a run did."""

    files: list[FileRecord] = field(default_factory=list)  # those whose output is in place
    errors: list[EmfaceError] = field(default_factory=list)
    skipped: int = 0  # of the files, how many were done already
    record: Path | None = None
    review: Path | None = None


def anonymize_files(
    paths: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    detector: Detector | None = None,
    threshold: float | None = None,
    mask: Mask = Mask(),
    encoding: Encoding = Encoding(),
    thorough: bool = False,
    keep: Collection[str] = (),
    boxes: PathLike | None = None,
    review: PathLike | None = None,
    overwrite: bool = False,
    on_error: Callable[[EmfaceError], None] = lambda _: None,
) -> Report:
    """Write a copy of each photo and video under `out`, with its faces hidden.

    The arguments are the flags of `emface anonymize`. A file that fails does not stop the others:
    its error goes to `on_error` at once, and into the report.
    """
    outputs = Outputs(out, overwrite=overwrite)
    pages = None if review is None else _review_outputs(review, outputs, overwrite)
    edited = None if boxes is None else Path(boxes)
    inputs = Inputs(paths, [outputs, *filter(None, [pages])], skip=edited)
    inputs.require_apart_from(outputs)
    if pages:
        pages.check(REVIEW_PAGE)
    record_name, earlier = _record_place(outputs, inputs)
    if edited:
        finder: _Finder = _Given(read_record(edited), edited)
    else:
        finder = _Searched(cautious(detector or usual_detector(), threshold), thorough, earlier)
    kept = {one.strip().lower() for one in ([keep] if isinstance(keep, str) else keep)} - {""}
    worker, report = _Worker(inputs, outputs, finder, mask, encoding, kept), Report()

    def fail(error: EmfaceError) -> None:
        report.errors.append(error)
        on_error(error)

    for error in inputs.errors:
        fail(error)
    latest = dict(earlier)
    try:
        results = with_progress(overlapped(worker.start, inputs.names), inputs)
        for (file, name), started in zip(inputs.names.items(), results, strict=True):
            result = started() if callable(started) else started
            if isinstance(result, EmfaceError):
                fail(worker.withdraw(file, result))
                latest.pop(name, None)
            else:
                latest[name], was_done = result
                report.files.append(latest[name])
                report.skipped += was_done
    finally:
        if latest or earlier:
            outputs.write(record_name, format_record(latest.values()), _RECORD_JOB)
            report.record = outputs.folder / record_name
    for unknown in sorted(kept - {r.id.lower() for file in report.files for r in file.regions}):
        fail(EmfaceError(f"no face has the ID {unknown}; IDs change with the search's settings"))
    if pages:
        sources = {name: file for file, name in inputs.names.items()}
        pages.write(REVIEW_PAGE, review_page(report.files, sources, report.errors))
        report.review = pages.folder / REVIEW_PAGE
    return report


def anonymize_file(path: PathLike, out: PathLike, **options: object) -> FileRecord:
    """`anonymize_files` for one photo or video. Its failure is raised."""
    if isinstance(path, str | Path) and Path(path).is_dir():
        raise EmfaceError(f"{path} is a folder; anonymize_files takes those")
    report = anonymize_files([path], out, **options)  # type: ignore[arg-type]
    if report.errors:
        raise report.errors[0]
    return report.files[0]


def _review_outputs(review: PathLike, outputs: Outputs, overwrite: bool) -> Outputs:
    if real_path(review, "--review").is_relative_to(outputs.folder):
        raise EmfaceError("the review page shows the faces, so --review must lie outside --out")
    return Outputs(review, overwrite=overwrite)


def _record_place(outputs: Outputs, inputs: Inputs) -> tuple[str, dict[str, FileRecord]]:
    """The record's name, and what it holds from earlier runs. An edited record is left alone."""
    for number in itertools.count(1):
        name = "record.json" if number == 1 else f"record-{number}.json"
        path = outputs.folder / name
        if outputs.is_input(name) or name in inputs.names.values():
            continue
        if outputs.job_of(name) == _RECORD_JOB:
            return name, read_record(path)
        if not path.exists() and not path.is_symlink():
            return name, {}
    raise AssertionError


@dataclass
class _Given:
    """Regions from an edited record."""

    files: dict[str, FileRecord]
    origin: Path

    def known(self, name: str, content: str) -> FileRecord:
        record = self.files.get(name)
        if record is None:  # the inputs may have been named from another folder
            same = [file for file in self.files.values() if file.content == content]
            record = same[0] if len(same) == 1 else None
        if record is None:
            raise EmfaceError(f"{self.origin} does not list it as {name}")
        if record.content not in ("", content):
            raise EmfaceError(f"it has changed since the boxes in {self.origin} were found")
        return FileRecord(name, record.regions, content)


@dataclass
class _Searched:
    """Regions from the detector, or from an earlier run's record of the same search."""

    detector: Detector
    thorough: bool
    earlier: dict[str, FileRecord]

    @property
    def search(self) -> str:
        return digest_of([__version__, self.detector.settings(), self.thorough])

    def known(self, name: str, content: str) -> FileRecord | None:
        record = self.earlier.get(name)
        if record is None or (record.content, record.search) != (content, self.search):
            return None
        regions = [dataclasses.replace(r, covered=not r.doubtful) for r in record.regions]
        return dataclasses.replace(record, regions=regions)

    def find(self, name: str, content: str, source: Picture | Clip, in_bulk: bool) -> FileRecord:
        in_bulk &= self.detector.runtime.workers > 1
        regions = regions_in(source, self.detector, self.thorough, in_bulk)
        return FileRecord(name, [region.named(content) for region in regions], content, self.search)


_Finder = _Given | _Searched
_Done = tuple[FileRecord, bool]  # and whether it was done already


@dataclass
class _Worker:
    inputs: Inputs
    outputs: Outputs
    finder: _Finder
    mask: Mask
    encoding: Encoding
    kept: set[str]

    def start(self, file: Path) -> _Done | EmfaceError | Callable[[], _Done | EmfaceError]:
        """Do a photo. A clip needs all of the cores, so it is left for the caller to do."""
        result = attempt(file, self._do, file, read_picture)
        if isinstance(result, MOVING):
            return lambda: attempt(file, self._do, file, open_clip)
        return result

    def withdraw(self, file: Path, error: EmfaceError) -> EmfaceError:
        """Remove what an earlier run made of a file that has now failed: it may show faces.

        Only the anonymised copy of a file that is gone stays, since it cannot be made again.
        """
        for name, job in self.outputs.made_from(Job.of(file, None, "")).items():
            if os.path.exists(file) or not job.settings.startswith(_HIDDEN):
                self.outputs.remove(name)
        name = self.inputs.names[file]
        left = self.outputs.folder / name
        if left.is_file() and str(left) not in str(error) and not self.outputs.job_of(name):
            return EmfaceError(f"{error}; {left} is not from this run, and may show faces")
        return error

    def _do(self, file: Path, read: Callable[[Path], Picture | Clip]) -> _Done:
        require_regular(file)
        name, job, source = self.inputs.names[file], Job.of(file, None), None
        record = self.finder.known(name, job.content)
        if record is None:
            assert isinstance(self.finder, _Searched)
            source = read(file)
            self.outputs.check(self._target(file, source)[0], job)
            record = self.finder.find(name, job.content, source, len(self.inputs.names) > 1)
        record = dataclasses.replace(record, regions=[self._spared(r) for r in record.regions])
        covered = [region.to_json() for region in record.regions if region.covered]
        job = job._replace(
            settings=_HIDDEN
            + digest_of([__version__, vars(self.mask), vars(self.encoding), covered])
        )
        earlier = self.outputs.made_from(job)
        was_done = job in earlier.values()
        if not was_done:
            source = source or read(file)
            target, suffix = self._target(file, source)
            with self.outputs.writing(target, job) as partial:
                write_hidden(source, record.regions, self.mask, self.encoding, partial, suffix)
        for other, its_job in earlier.items():  # such as a marked copy under another suffix
            stale = its_job != job and its_job.content == job.content
            if stale and self.outputs.job_of(other) == its_job:
                self.outputs.remove(other)
        return record, was_done

    def _target(self, file: Path, source: Picture | Clip) -> tuple[str, str]:
        suffix = output_suffix(file, source) if isinstance(source, Picture) else source.suffix
        return self.inputs.output_name(file, suffix), suffix

    def _spared(self, region: Region) -> Region:
        if region.id.lower() not in self.kept:
            return region
        if region.in_doubt:
            log.warning(
                "%s overlaps another face and may be either, so it stays covered", region.id
            )
            return region
        return dataclasses.replace(region, covered=False)
