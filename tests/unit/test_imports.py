"""The package's import layers."""

import ast
import importlib.util

from helpers import ROOT

# A module imports only from its own package and from the rows below it.
LAYERS = [
    "cli testing",
    "training",
    "inference",
    "tasks",
    "criterions generation optim",
    "models",
    "data modules",
    "options",
    "scoring training_log",
    "text",
    "compat",
    "file_io",
    "errors",
]
LAYER_INDICES = {name: index for index, row in enumerate(LAYERS) for name in row.split()}


def list_imports(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_imports_point_only_to_lower_layers():
    paths = set((ROOT / "vmt_fairseq").rglob("*.py")) - {ROOT / "vmt_fairseq/__init__.py"}
    edges = {
        (path.relative_to(ROOT).parts[1].removesuffix(".py"), name.split(".")[1])
        for path in paths
        for name in list_imports(path)
        if name.startswith("vmt_fairseq.")
    }
    assert {layer for edge in edges for layer in edge} == LAYER_INDICES.keys()
    assert not [(a, b) for a, b in edges if a != b and LAYER_INDICES[a] >= LAYER_INDICES[b]]


def test_text_package_imports_neither_torch_nor_fairseq():
    paths = (ROOT / "vmt_fairseq/text").glob("*.py")
    libraries = {name.partition(".")[0] for path in paths for name in list_imports(path)}
    assert "sentencepiece" in libraries and not libraries & {"torch", "fairseq"}
