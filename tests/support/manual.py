"""Runs the examples of a page in the working folder: `python manual.py PAGE`.

The blocks marked python run in one namespace, and those marked bash run in a shell. A block marked
yaml that begins with the comment `# NAME.yaml` is written to that file. Other blocks are not run.
"""

import re
import subprocess
import sys
from pathlib import Path

SHORT_FITS = 'gracemaker() { command gracemaker "$@" --set fit.maxiter=2; }\n'


def blocks(page):
    """The language, the first line's number, and the text of each example that can be run."""
    text = Path(page).read_text(encoding="utf-8")
    for found in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        language, code = found.groups()
        if language in ("python", "bash") or re.match(r"# \S+\.yaml\n", code):
            yield language, text.count("\n", 0, found.start(2)) + 1, code


def run(page):
    """Run the examples of a page in their order. Each fit is shortened to two epochs."""
    names = {"__name__": "__main__"}
    for language, line, code in blocks(page):
        if language == "python":
            exec(compile("\n" * (line - 1) + code, str(page), "exec"), names)
        elif language == "bash":
            subprocess.run(["bash", "-euo", "pipefail", "-c", SHORT_FITS + code], check=True)
        elif "$" not in (name := code.split()[1]):
            Path(name).write_text(code, encoding="utf-8")
    return names


if __name__ == "__main__":
    run(sys.argv[1])
