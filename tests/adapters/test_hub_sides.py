import pytest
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("distilbert/distilgpt2", {"text": ["The cat sat on the mat.", "Hello"]}),
        ("distilbert/distilgpt2", {"text": "The cat sat", "decode": 3, "cache": (False, True)}),
        ("google/vit-base-patch16-224", {"inputs": "cat.png"}),
        ("openai/whisper-tiny", {"text": "Hello there"}),
    ],
)
def test_published_models_match_between_eager_and_fused_attention(
    name, options, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(data.chelsea()).save("cat.png")
    report = paritylab.diff(f"hf:{name}:eager", f"hf:{name}:sdpa", **options)
    assert (report.verdict, report.faults) == ("match", ())
    assert report.coverage.weighted_compared == report.coverage.weighted
