"""Predicts on image and video files, and writes a drawing and JSON for each."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..datasets.image_files import displayed_size
from ..errors import InputError
from ..files import require_replaceable, write_text, writing
from ..progress import progress
from ..tasks.base import Task
from ..tasks.results.base import Result
from .inputs import Input
from .model import Model
from .pictures import DRAWN, save_picture
from .videos import DRAWN_VIDEO, Video, writing_video

_LINES = ".jsonl"


class Written(NamedTuple):
    input: Input
    # What was found, in a few words.
    summary: str


def fault_of(given: Input) -> InputError | None:
    """What is wrong with an input, as far as its file's header shows."""
    try:
        Video(given.file) if given.is_video else displayed_size(given.file)
    except InputError as error:
        return error
    return None


def require_free_names(inputs: Sequence[Input], task: Task) -> None:
    endings = {True: (_LINES, DRAWN_VIDEO), False: (".json", DRAWN, *task.further_files)}
    require_replaceable(*(Path(f"{i.stem}{end}") for i in inputs for end in endings[i.is_video]))


def write_results(
    model: Model, inputs: Sequence[Input], score_thr: float | None, batch_size: int | None
) -> Iterator[Written | InputError]:
    """One outcome for each input. A file that cannot be written ends it all."""
    images = [each for each in inputs if not each.is_video]
    outcomes = model.attempts((each.file for each in images), batch_size=batch_size)
    for image in progress(images, "Predicting", unit="image"):
        yield _write_image(next(outcomes), image, score_thr)
    for video in (each for each in inputs if each.is_video):
        try:
            yield _write_video(model, video, score_thr, batch_size)
        except InputError as error:
            if isinstance(error.__cause__, OSError):
                raise
            yield error


def _write_image(
    result: Result | InputError, given: Input, score_thr: float | None
) -> Written | InputError:
    if isinstance(result, InputError):
        return result
    write_text(Path(f"{given.stem}.json"), json.dumps(result.to_files(given.stem), indent=2))
    save_picture(result.draw(score_thr), given.stem)
    return Written(given, result.summary(score_thr))


def _write_video(
    model: Model, given: Input, score_thr: float | None, batch_size: int | None
) -> Written:
    video = Video(given.file)
    outcomes = model.attempts(video.frames(), batch_size=batch_size)
    shown = progress(outcomes, given.file.name, total=video.stated_frames or None, unit="frame")
    with (
        writing(Path(f"{given.stem}{_LINES}")) as partial,
        partial.open("w") as lines,
        writing_video(Path(f"{given.stem}{DRAWN_VIDEO}"), video.rate) as add_frame,
    ):
        for index, result in enumerate(shown):
            if isinstance(result, InputError):
                raise InputError(f"{given.file}, frame {index}: {result}")
            fields = result.to_dict()
            del fields["image"]
            place = dict(frame=index, seconds=round(video.seconds[index], 3))
            print(json.dumps(place | fields), file=lines)
            add_frame(np.asarray(result.draw(score_thr)))
    video.require_whole()
    return Written(given, f"{len(video.seconds):,} frames")
