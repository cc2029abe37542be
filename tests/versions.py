"""Prints pip constraints: none for `latest`, and for `oldest` the project's lower bounds."""

import re
import sys
import tomllib
from pathlib import Path

if __name__ == "__main__" and sys.argv[1] == "oldest":
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())[
        "project"
    ]
    extras = [names for extra, names in project["optional-dependencies"].items() if extra != "dev"]
    for requirement in sum(extras, project["dependencies"]):
        bound = re.match(r"([\w-]+)(\[\w+\])?>=([\d.]+)", requirement)
        if bound:
            print(f"{bound[1]}=={bound[3]}")
