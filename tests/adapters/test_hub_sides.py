import numpy as np
import pytest
import soundfile
import transformers
from PIL import Image
from skimage import data

import paritylab
from shared_models.transformer import tiny


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    tiny("llama", "eager").save_pretrained(folder := tmp_path_factory.mktemp("llama"))
    return f"hf:{folder}"


def test_a_saved_model_needs_no_input(saved):
    report = paritylab.diff(f"{saved}:eager", f"{saved}:sdpa")
    assert report.verdict == "match"
    assert any(row.layer.endswith("o_proj") for row in report.layers)


@pytest.mark.parametrize(
    ("options", "message"),
    [(":flash", "Unknown option 'flash'"), (":LlamaForSequenceClassification", "would be random")],
)
def test_options_that_cannot_work_are_refused(saved, options, message):
    with pytest.raises(paritylab.ParityError, match=message):
        paritylab.diff(saved + options, saved)


def test_a_repositorys_own_code_is_not_run(tmp_path, saved):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = '{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}'
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(paritylab.ParityError, match=r"FILE\.py:NAME"):
        paritylab.diff(f"hf:{tmp_path}", saved)
    assert not (tmp_path / "ran").exists()


def test_a_sound_goes_through_each_sides_processor(tmp_path):
    convolutions = {"conv_dim": [8], "conv_kernel": [10], "conv_stride": [40]}
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.Wav2Vec2Config(num_hidden_layers=1, **convolutions, **sizes)
    model = transformers.Wav2Vec2ForCTC(config)
    del model.wav2vec2.masked_spec_embed  # as in the published checkpoints
    for name, normalises in (("a", True), ("b", False)):
        model.save_pretrained(tmp_path / name)
        transformers.Wav2Vec2FeatureExtractor(do_normalize=normalises).save_pretrained(
            tmp_path / name
        )
    soundfile.write(path := tmp_path / "tone.flac", np.sin(np.arange(400)) / 2, 8000)
    report = paritylab.diff(f"hf:{tmp_path}/a", f"hf:{tmp_path}/b", path)
    assert report.input.startswith("f32[1,800]")  # at the processor's 16 kHz
    assert [(f.layer, f.cause) for f in report.faults] == [("processor", "preprocessing")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("distilbert/distilgpt2", {"text": ["The cat sat on the mat.", "Hello"]}),
        ("distilbert/distilgpt2", {"text": "The cat sat", "decode": 3, "cache": (False, True)}),
        ("google/vit-base-patch16-224", {"inputs": "cat.png"}),
        ("openai/whisper-tiny@main", {"text": "Hello there", "inputs": "tone.wav"}),
    ],
)
def test_published_models_match_between_eager_and_fused_attention(
    name, options, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(data.chelsea()).save("cat.png")
    soundfile.write("tone.wav", np.sin(np.arange(8000) ** 1.2) / 2, 8000)
    report = paritylab.diff(f"hf:{name}:eager", f"hf:{name}:sdpa", **options)
    assert (report.verdict, report.faults) == ("match", ())
    assert report.coverage.weighted_compared == report.coverage.weighted
