"""Fails if modules of one crate import each other in a circle, or against the order of its layers.

A module counts together with its submodules, so the check is among siblings, at each level. A name is followed
through `use` to the module that defines it. Test modules are left out.

usage: circles.py SOURCE_FOLDER[=LAYER,LAYER...]...

Layers are all the crate's top modules, each of which may use only those before it.
"""

import graphlib
import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]

NOT_CODE = re.compile(r'//[^\n]*|r(#*)".*?"\1|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'', re.DOTALL)
USE = re.compile(r"\buse\s+([^;]+);")
PATH = re.compile(r"\b\w+(?:::\w+)+")
INNERMOST_GROUP = re.compile(r"([\w:]*)\{([^{}]*)\}")


def leaves(tree: str) -> Iterator[tuple[str, Module]]:
    """Each name that a `use` brings in, with its path."""
    tree = re.sub(r"\s+", "", re.sub(r"\s+as\s+", "@", tree))
    while "{" in tree:
        tree = INNERMOST_GROUP.sub(
            lambda group: ",".join(group[1] + part for part in group[2].split(",") if part), tree
        )
    for leaf in tree.split(","):
        path, _, alias = leaf.partition("@")
        parts = tuple(path.removesuffix("::self").split("::"))
        yield alias or parts[-1], parts


class Crate:
    def __init__(self, folder: Path) -> None:
        self.imports: dict[Module, dict[str, Module]] = {}
        self.paths: dict[Module, set[Module]] = {}
        for file in sorted(folder.rglob("*.rs")):
            parts = file.relative_to(folder).with_suffix("").parts
            if "tests" in parts:
                continue
            module = parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts
            code = NOT_CODE.sub("", file.read_text()).split("#[cfg(test)]\nmod tests {")[0]
            imported = [leaf for tree in USE.findall(code) for leaf in leaves(tree)]
            self.imports[module] = dict(imported)
            written = {tuple(path.split("::")) for path in PATH.findall(USE.sub("", code))}
            self.paths[module] = written | {path for _, path in imported}

    def definer(self, module: Module, path: Module) -> Module:
        """The module that defines what `path` names in `module`."""
        for place, part in enumerate(path):
            imported = self.imports.get(module, {}).get(part)
            if part == "crate":
                module = ()
            elif part == "super":
                module = module[:-1]
            elif (*module, part) in self.imports:
                module = (*module, part)
            elif imported and imported[0] != part:
                return self.definer(module, imported + path[place + 1 :])
            elif part != "self":
                break
        return module

    def uses(self) -> dict[Module, dict[Module, str]]:
        """For each module, the siblings that it uses, each with one import that shows it."""
        uses: dict[Module, dict[Module, str]] = {}
        for module, paths in self.paths.items():
            for path in sorted(paths):
                other = self.definer(module, path)
                fork = next((at for at, pair in enumerate(zip(module, other)) if pair[0] != pair[1]), None)
                if fork is not None:
                    how = f"{'::'.join(module)} uses {'::'.join(path)}"
                    uses.setdefault(module[: fork + 1], {}).setdefault(other[: fork + 1], how)
        return uses

    def circle(self) -> list[str]:
        """The imports that make one circle, if there is any."""
        uses = self.uses()
        try:
            graphlib.TopologicalSorter(uses).prepare()
        except graphlib.CycleError as error:
            ring: list[Module] = error.args[1]
            return [uses[user][used] for used, user in itertools.pairwise(ring)]
        return []

    def out_of_order(self, layers: list[str]) -> list[str]:
        """The top modules that are no layer, and the imports from a later layer."""
        unlisted = sorted({module[0] for module in self.imports if module} - set(layers))
        uses = self.uses()
        pairs = [(uses.get((user,), {}), (later,)) for user, later in itertools.combinations(layers, 2)]
        return [f"{name} is not listed" for name in unlisted] + [used[later] for used, later in pairs if later in used]


def main() -> int:
    status = 0
    for argument in sys.argv[1:]:
        folder, _, layers = argument.partition("=")
        crate = Crate(Path(folder))
        disorder = crate.out_of_order(layers.split(",")) if layers else []
        for fault, imports in (("a circle of imports", crate.circle()), ("layers out of order", disorder)):
            if imports:
                print(f"{folder} has {fault}:", *imports, sep="\n  ")
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
