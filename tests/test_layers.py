"""Imports go one way."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "terms": set(),
    "rules": {"terms"},
    "egraph": {"terms", "rules"},
    "frontend": {"terms", "rules"},
    "runtime": {"terms"},
    "lowering": {"terms", "rules", "runtime"},
    "api": {"terms", "rules", "egraph", "frontend", "runtime", "lowering"},
    "cli": {"terms", "rules", "egraph", "frontend", "runtime", "lowering", "api"},
}
FILES = {
    f"satgrad.{folder}.{path.stem}".replace(".api.", ".").removesuffix(".__init__"): path
    for folder in MAY_IMPORT
    for path in (ROOT / folder).glob("*.py")
}


def imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (name if (name := f"{node.module}.{a.name}") in FILES else node.module for a in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (arg.value for arg in node.args[:1] if isinstance(arg, ast.Constant))


@pytest.fixture(scope="module")
def trees():
    return {module: ast.parse(path.read_bytes()) for module, path in FILES.items()}


def test_a_folder_imports_only_from_those_below_it(trees):
    upwards = [
        f"{module} imports {imported}"
        for module, tree in trees.items()
        for imported in FILES.keys() & imports(ast.walk(tree))
        if FILES[imported].parent.name not in {(folder := FILES[module].parent.name), *MAY_IMPORT[folder]}
    ]
    assert upwards == []


def test_no_modules_import_each_other(trees):
    graph = {module: FILES.keys() & imports(tree.body) for module, tree in trees.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(FILES)


@pytest.mark.parametrize(
    ("library", "module"),
    [("egglog", "satgrad.egraph.server"), ("torch", "satgrad.torch_bridge"), ("jax", "satgrad.jax_bridge")],
)
def test_one_module_imports(library, module, trees):
    roots = {name: {imported.partition(".")[0] for imported in imports(ast.walk(tree))} for name, tree in trees.items()}
    assert [name for name in roots if library in roots[name]] == [module]


def test_importing_the_package_loads_no_large_library_that_it_may_not_need():
    loaded = subprocess.check_output([sys.executable, "-c", "import satgrad, sys; print(*sys.modules)"], text=True)
    assert {"egglog", "jax", "matplotlib", "pandas", "sympy", "torch"}.isdisjoint(loaded.split())
