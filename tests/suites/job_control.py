"""Types at an interactive bash in a terminal: stops, resumes and interrupts jobs."""

import os
import pty
import re

pid, terminal = pty.fork()
if not pid:
    os.execlpe("bash", "bash", "--norc", "-i", {**os.environ, "PS1": "ready> ", "TERM": "dumb"})


def press(keys, until):
    os.write(terminal, keys.encode())
    seen = ""
    while not (found := re.search(until, seen)):
        seen += os.read(terminal, 4096).decode()
    print(found[0])


press("", "ready> ")
press("tr a-z A-Z\nfirst\n", "FIRST")
press("\x1a", "Stopped")
press("set -b; bg\n", "Stopped")
press("fg\nsecond\n", "SECOND")
press("\x03", "ready> ")
press("echo status $?\n", r"status \d+\s")
press("sleep 100 & sleep 0.2; kill %%\n", "Terminated")
os.write(terminal, b"exit 7\n")
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
