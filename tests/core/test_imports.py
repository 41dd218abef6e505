"""Imports run one way along the pipeline."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import paritylab

PACKAGE = Path(paritylab.__file__).parent
STAGES = ("sides", "align", "isolate", "diagnose", "report", "cli")


def imported_parts():
    """What each top-level module or folder imports, inside functions too."""
    found = defaultdict(set)
    for file in PACKAGE.rglob("*.py"):
        part = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("paritylab."):
                found[part] |= {node.module.split(".")[1]} - {part}
    return found


def test_no_parts_import_each_other_and_no_stage_imports_a_later_one():
    imports, reach = imported_parts(), {}
    for part in TopologicalSorter(imports).static_order():  # raises on a cycle
        reach[part] = imports[part].union(*(reach[each] for each in imports[part]))
    assert reach["cli"] >= set(STAGES[:-1])
    for index, stage in enumerate(STAGES):
        assert reach[stage].isdisjoint(STAGES[index + 1 :]), stage
