import pytest

from paritylab import ParityError
from paritylab.align.names import expand_map
from paritylab.api.config import load_config
from paritylab.budgets.tolerances import Tolerance, parse_tolerances
from paritylab.core.tables import MOST_BYTES, read_table

SAMPLES = {
    "t.json": '{\n"1.10": {"atol": 1e-4}\n}\n',
    "t.YAML": "# wider\n1.10:\n  atol: 1e-4\n",
    "t.toml": '["1.10"]\natol = "1e-4"\n',
}
ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 50)}]\n" for n in range(1, 10)
)
REFUSED = {
    "twice.json": ('{"a": 1, "a": 2}', "'a' appears 2 times"),
    "twice.yaml": ("a: 1\na: 2", "'a' appears 2 times"),
    "twice.toml": ("a = 1\na = 2\n", "line 2"),
    "deep.json": ("[" * 100_000, "levels deep"),
    "deep.yaml": ("a: " + "[" * 1_000, "levels deep"),
    "deep.toml": ("a" + ".a" * 40 + " = 1", "levels deep"),
    "dotted.toml": ("a" + ".a" * 200_000 + " = 1", "levels deep"),
    "large.json": (" " * MOST_BYTES + "{}", "larger than 1 MB"),
    "aliases.yaml": (ALIASES, "expands to more than"),
    "glob.yaml": ("*.bn: {atol: 1}", "in quotes"),
    "list.json": ("[]", "one table"),
    "empty.yaml": ("", "one table"),
    "table.txt": ("{}", ".json, .yaml or .toml"),
}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_table_is_read_as_editors_save_it(tmp_path, name, encoding, newline):
    (tmp_path / name).write_text(SAMPLES[name], encoding, newline=newline)
    assert parse_tolerances(read_table(tmp_path / name)) == (Tolerance("1.10", atol=1e-4),)


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_table_is_refused_with_the_cause(tmp_path, name):
    text, message = REFUSED[name]
    (tmp_path / name).write_text(text)
    with pytest.raises(ParityError, match=message):
        read_table(tmp_path / name)


def test_yaml_runs_no_code(tmp_path):
    (tmp_path / "t.yaml").write_text(f"a: !!python/object/apply:os.mkdir [{tmp_path / 'made'}]")
    assert read_table(tmp_path / "t.yaml") == {"a": [str(tmp_path / "made")]}
    assert not (tmp_path / "made").exists()


def test_the_nearest_pyproject_is_the_only_one_read(tmp_path):
    (tmp_path / "pyproject.toml").write_text("""
        [tool.paritylab]
        tolerances = { "fc" = { rtol = 1e-3 } }
        accept = [{ layer = "bn", cause = "norm-eps", reason = "known" }]
    """)
    (inner := tmp_path / "a/b").mkdir(parents=True)
    config = load_config(inner)
    assert config.tolerances == (Tolerance("fc", 0, 1e-3, "pyproject.toml", required=False),)
    assert [entry.layer for entry in config.accepted] == ["bn"]
    (tmp_path / "a/pyproject.toml").write_text("")
    assert load_config(inner).tolerances == ()


def test_dotted_names_need_no_quotes_in_toml(tmp_path):
    (tmp_path / "t.toml").write_text("[layer1]\nrtol = 1\n[layer1.0.bn]\natol = 2\n")
    rules = parse_tolerances(read_table(tmp_path / "t.toml"))
    assert rules == (Tolerance("layer1.0.bn", atol=2), Tolerance("layer1", rtol=1))
    (tmp_path / "m.toml").write_text('layer1.0.conv = "a"\nfc = 7\n')
    pairs = expand_map(read_table(tmp_path / "m.toml"), ["layer1.0.conv", "fc"], ["a", "7"])
    assert pairs == {"layer1.0.conv": "a", "fc": "7"}


@pytest.mark.parametrize("value", [None, ["a"], {}, 1.5, True])
def test_a_map_value_that_is_no_name_is_refused(value):
    with pytest.raises(ParityError, match="for 'fc'\\. Give the name of a layer of B"):
        expand_map({"fc": value}, ["fc"], ["a"])
