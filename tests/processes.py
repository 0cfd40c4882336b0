"""For what can only be seen from outside a process: its exit, its signals and its peak memory."""

import subprocess
import sys


def run_python(code, *arguments, stdin=None):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=300)
