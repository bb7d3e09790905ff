"""Imports go one way."""

import ast
import graphlib
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = ["terms", "passes", "rules", "egraph", "frontend", "runtime", "lowering", "driver", "api", "cli"]
MAY_IMPORT = {folder: set(LAYERS[:rank]) for rank, folder in enumerate(LAYERS)} | {
    "rules": {"terms"},
    "frontend": {"terms", "passes", "rules"},
    "runtime": {"terms"},
    "lowering": {"terms", "passes", "rules", "runtime"},
}
FILES = {
    ".".join(("satgrad", *path.with_suffix("").parts[folder == "api" :])).removesuffix(".__init__"): path
    for folder in LAYERS
    for path in (each.relative_to(ROOT) for each in (ROOT / folder).rglob("*.py"))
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
    return {module: ast.parse((ROOT / path).read_bytes()) for module, path in FILES.items()}


def test_a_folder_imports_only_from_those_below_it(trees):
    upwards = [
        f"{module} imports {imported}"
        for module, tree in trees.items()
        for imported in FILES.keys() & imports(ast.walk(tree))
        if FILES[imported].parts[0] not in {(folder := FILES[module].parts[0]), *MAY_IMPORT[folder]}
    ]
    assert upwards == []


def test_imports_go_one_way_among_the_files_and_folders_of_every_folder(trees):
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    graph = defaultdict(set)
    for module, tree in trees.items():
        for imported in (FILES.keys() & imports(ast.walk(tree))) - {module}:
            own, other = FILES[module].parts, FILES[imported].parts
            depth = 1 + next(k for k, (a, b) in enumerate(zip(own, other)) if a != b)
            graph["/".join(own[:depth])].add("/".join(other[:depth]))
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(graph)  # A cycle raises, and is named.


def test_every_folder_is_small_and_every_file_says_its_job(trees):
    sizes = Counter(path.parent for path in FILES.values() if path.name != "__init__.py")
    assert [str(folder) for folder, size in sizes.items() if size > 21] == []
    assert [str(folder) for folder in sizes if not (ROOT / folder / "__init__.py").exists()] == []
    assert [module for module, tree in trees.items() if not ast.get_docstring(tree)] == []


@pytest.mark.parametrize(
    ("library", "module"),
    [
        ("egglog", "satgrad.egraph.engine.server"),
        ("torch", "satgrad.interop.torch_bridge"),
        ("jax", "satgrad.interop.jax_bridge"),
    ],
)
def test_one_module_imports(library, module, trees):
    roots = {name: {imported.partition(".")[0] for imported in imports(ast.walk(tree))} for name, tree in trees.items()}
    assert [name for name in roots if library in roots[name]] == [module]


def test_importing_the_package_loads_no_large_library_that_it_may_not_need():
    loaded = subprocess.check_output([sys.executable, "-c", "import satgrad, sys; print(*sys.modules)"], text=True)
    assert {"egglog", "jax", "matplotlib", "pandas", "sympy", "torch"}.isdisjoint(loaded.split())
