"""Read a sound file as one channel of float32 samples."""

from pathlib import Path

from paritylab.core.array_files import reading
from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError

AUDIO_SUFFIXES = (".wav", ".flac")
_LONGEST = 300  # seconds; every layer's result for every frame is stored


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES


def read_audio(path: Path, rate: int | None = None) -> Array:
    """The mean of the channels, at `rate` samples a second or else at the file's own."""
    try:
        import soundfile
        import soxr
    except ImportError as error:
        raise ParityError(
            f"Reading {path} needs {error.name}. In paritylab's folder, run: pip install '.[audio]'"
        ) from None
    with reading(path, "sound", soundfile.SoundFileError), soundfile.SoundFile(path) as file:
        frames = file.read(min(_LONGEST * file.samplerate + 1, file.frames), "float32", True)
    if not 0 < len(frames) <= _LONGEST * file.samplerate:
        held = f"more than {_LONGEST} seconds of" if len(frames) else "no"
        raise ParityError(f"{path} holds {held} sound. Give a recording of a few seconds.")
    samples: Array = frames.mean(1)
    if rate and rate != file.samplerate:
        samples = soxr.resample(samples, file.samplerate, rate)
    return samples
