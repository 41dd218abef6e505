"""Tokenizers, sounds and images, from the file to the first row of the report."""

from dataclasses import dataclass

import numpy as np
import pytest
import soundfile
from PIL import Image

import paritylab
from paritylab.core.audio import read_audio
from paritylab.inputs.files import read_image
from paritylab.inputs.front_ends import compare_front_ends
from paritylab.sides.base import Feed, InputSpec, Profile, Side
from paritylab_adapters.configs import ranges_in


@dataclass
class Letters(Side):
    """A model of one step, whose tokenizer gives each letter's number."""

    name: str
    start: tuple[int, ...] = ()

    def profile(self):
        return Profile("numpy", (InputSpec(self.name),))

    def prepare(self, text, file):
        return Feed((), {self.name: np.array([[*self.start, *each.encode()] for each in text])})

    def run(self, feed, tape):
        (ids,) = feed.arrays.values()
        tape.outputs(np.sin(tape.input(self.name, ids)))


def test_tokenizers_that_agree_are_the_first_row():
    report = paritylab.diff(Letters("input_ids"), Letters("tokens"), text="cat")
    assert (report.verdict, report.layers[0].layer) == ("match", "tokenizer")


def test_another_start_token_is_the_only_fault_since_both_models_get_the_ids_of_a():
    report = paritylab.diff(Letters("input_ids", (1,)), Letters("tokens"), text="cat")
    (fault,) = report.faults
    assert (fault.layer, fault.cause, fault.confirmed) == ("tokenizer", "preprocessing", True)
    assert (fault.a, fault.b) == ([1, 99, 97, 116], [99, 97, 116])
    assert fault.fix == "Add the token 1 that only A puts at the start."


def test_the_tokenizer_of_b_serves_a_reference_that_has_none():
    assert paritylab.diff(lambda x: np.sin(x), Letters("tokens"), text="cat").verdict == "match"


def test_an_empty_text_is_refused():
    with pytest.raises(paritylab.ParityError, match="Give a longer one"):
        paritylab.diff(Letters("tokens"), Letters("tokens"), text=[""])


def test_padding_is_not_compared():
    left = {"input_ids": np.array([[0, 7, 8]]), "attention_mask": np.array([[0, 1, 1]])}
    right = {"token_ids": np.array([[7, 8, 9, 9]]), "padding_mask": np.array([[1, 1, 0, 0]])}
    row, fault = compare_front_ends("tokenizer", Feed((), left), Feed((), right))
    assert (row.status, fault) == ("ok", None)


def test_features_are_compared_in_either_layout_up_to_their_first_difference():
    mel = np.random.default_rng(0).standard_normal((1, 4, 6), np.float32)
    theirs = mel.transpose(0, 2, 1) * np.float32(1 + 1e-6)
    feeds = Feed((), {"input_features": mel}), Feed((), {"mel": theirs})
    assert compare_front_ends("processor", *feeds)[1] is None
    theirs[0, 5, 2:] += 0.1
    assert "first differ at [0, 2, 5]" in compare_front_ends("processor", *feeds)[1].explanation


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate)


@pytest.mark.parametrize("name", ["tone.wav", "tone.FLAC"])
def test_a_sound_is_mixed_to_one_channel_and_resampled(name, tmp_path):
    soundfile.write(tmp_path / name, np.stack([2 * tone(44100), 0 * tone(44100)], 1), 44100)
    np.testing.assert_allclose(
        read_audio(tmp_path / name, 16000)[99:-99], tone(16000)[99:-99], atol=1e-3
    )


def test_a_model_without_a_processor_gets_the_samples(tmp_path):
    soundfile.write(path := tmp_path / "tone.wav", tone(8000), 8000)
    report = paritylab.diff(lambda x: x * 2, lambda x: x + x, path)
    assert report.verdict == "match" and report.input.startswith("f32[1,800] from tone.wav")


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("x.wav", lambda path: path.write_bytes(b"RIFF"), "Cannot read .* as sound"),
        ("x.wav", lambda path: soundfile.write(path, np.zeros(0), 8000), "holds no sound"),
        ("x.wav", lambda path: soundfile.write(path, np.zeros(3010), 10), "more than 300 seconds"),
        ("x.pt", lambda path: path.write_bytes(b"PK"), r"never loaded.*\.npy.*\.wav"),
    ],
)
def test_a_file_that_cannot_be_an_input_is_refused(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(paritylab.ParityError, match=message):
        paritylab.diff(lambda x: x, lambda x: x, tmp_path / name)


@pytest.mark.parametrize(
    ("dtype", "white"), [("int32", 255), ("int32", 65535), ("float32", 1), ("uint16", 65535)]
)
def test_a_deep_tiff_keeps_its_shades(dtype, white, tmp_path):
    shades = np.array([[0, 51], [204, 255]])
    Image.fromarray((shades * white / 255).astype(dtype)).save(tmp_path / "x.tiff")
    np.testing.assert_array_equal(read_image(tmp_path / "x.tiff", (2, 2), 1, "raw")[0, 0], shades)


@pytest.mark.parametrize(
    ("config", "sizes"),
    [
        ({"text_config": {"sliding_window": 512}}, [512]),
        ({"sliding_window": 512, "use_sliding_window": False}, []),
        ({"sliding_window": 512, "layer_types": ["full_attention"]}, []),
        ({"rope_scaling": {"type": "dynamic"}, "max_position_embeddings": 2048}, [2048]),
        ({"rope_parameters": {"rope_type": "yarn", "original_max_position_embeddings": 64}}, []),
        ({"relative_attention_max_distance": 128}, [128]),
    ],
)
def test_only_the_ranges_that_are_in_force_are_read(config, sizes):
    assert list(ranges_in(config).values()) == sizes
