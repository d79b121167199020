# SPDX-License-Identifier: MIT
"""A launcher. Each line names a worker's two pipes and its command, and is answered with its pid.

Like torchrun, it closes all other descriptors in its children.
"""

import json
import subprocess
import sys

for line in sys.stdin:
    requests, answers, *command = json.loads(line)
    with open(requests) as stdin, open(answers, "w") as stdout:
        print(subprocess.Popen(command, stdin=stdin, stdout=stdout).pid, flush=True)
