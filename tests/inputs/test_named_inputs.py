import numpy as np
import pytest

from paritylab.budgets.masks import hidden_in, padding_masks
from paritylab.core.errors import ParityError
from paritylab.inputs.arguments import rename
from paritylab.inputs.carry import candidates
from paritylab.sides.base import Feed, InputSpec, Profile

IDS = np.array([[5, 6, 7], [8, 9, 0]])
MASK = np.array([[1, 1, 1], [1, 1, 0]])


def taking(*names, optional=(), framework="b"):
    return Profile(framework, tuple(map(InputSpec, names)), optional=optional)


def carried(target, **inputs):
    feed = rename(Feed((), inputs), taking("input_ids", framework="a"), target)
    return {name: array.tolist() for name, array in feed.arrays.items()}


@pytest.mark.parametrize(
    ("target", "ids", "mask"),
    [
        (taking("padding_mask", "token_ids"), "token_ids", "padding_mask"),
        (taking("x", optional=("train", "mask")), "x", "mask"),
        (taking("", optional=("tokens", "attention_mask")), "tokens", "attention_mask"),
    ],
)
def test_inputs_take_the_other_sides_names(target, ids, mask):
    found = carried(target, input_ids=IDS, attention_mask=MASK, token_type_ids=0 * IDS)
    assert found == {ids: IDS.tolist(), mask: MASK.tolist()}


def test_a_required_mask_and_segments_are_made_up():
    found = carried(taking("input_ids", "attention_mask", "token_type_ids"), token_ids=IDS)
    assert found["attention_mask"] == [[1] * 3] * 2
    assert found["token_type_ids"] == [[0] * 3] * 2


def test_positions_that_only_count_are_made_up_or_left_out():
    counted = [[0, 1, 2]] * 2
    assert carried(taking("ids", "position_ids"), input_ids=IDS)["position_ids"] == counted
    assert list(carried(taking("ids"), input_ids=IDS, position_ids=np.array(counted))) == ["0"]


@pytest.mark.parametrize("names", [("token_ids",), ("token_ids", "key_padding_mask")])
def test_a_mask_that_hides_something_is_neither_dropped_nor_guessed(names):
    with pytest.raises(ParityError, match=f"takes {', '.join(names)}.*--input-b"):
        carried(taking(*names), input_ids=IDS, attention_mask=MASK)


def offered(target, **inputs):
    feeds = candidates(Feed((), inputs), taking("input_ids", framework="a"), target)
    return [list(feed.arrays) for feed in feeds]


def test_made_up_inputs_are_laid_out_like_the_others():
    target = taking("token_ids", "padding_mask", "segment_ids")
    assert offered(target, input_ids=IDS) == [["token_ids", "padding_mask", "segment_ids"]]


def test_a_parameter_called_inputs_gets_the_dict_or_its_tokens():
    tokenized = {"input_ids": IDS, "attention_mask": 1 + 0 * IDS}
    assert offered(taking("inputs"), **tokenized) == [list(tokenized), ["0"]]
    assert offered(taking("inputs", optional=("cache",)), **tokenized) == [["0"]]
    with pytest.raises(ParityError, match="takes inputs, cache"):
        offered(taking("inputs", optional=("cache",)), input_ids=IDS, attention_mask=MASK)


def test_a_speech_models_tokens_are_its_decoders():
    found = carried(taking("mel", "tokens"), decoder_input_ids=IDS, input_features=MASK)
    assert found == {"tokens": IDS.tolist(), "mel": MASK.tolist()}


def test_positional_inputs_follow_their_names():
    source, target = taking("input_ids", "attention_mask"), taking("padding_mask", "token_ids")
    assert rename(Feed((IDS, MASK)), source, target).kwargs["token_ids"] is IDS
    assert rename(Feed((IDS, MASK)), taking("z", "a"), taking("a", "z")).kwargs["z"] is IDS


@pytest.mark.parametrize(
    "inputs",
    [
        {"attention_mask": MASK},
        {"key_padding_mask": MASK == 0},
        {"mask": np.where(MASK, 0, -np.inf)[:, None, None]},
    ],
)
def test_padding_masks_are_read_in_any_convention(inputs):
    (hidden,) = padding_masks(inputs)
    assert (hidden == (MASK == 0)).all()


def test_a_causal_mask_hides_no_position():
    assert padding_masks({"mask": np.tri(3)}) == []


def test_the_difference_tells_how_rows_are_folded():
    mask = np.array([[False, False, True], [False, False, False]])
    for rows in (mask.reshape(-1, 1), mask.T.reshape(-1, 1)):
        assert (hidden_in((6, 1), [mask], (np.zeros((6, 1)), 1.0 * rows)) == rows).all()
