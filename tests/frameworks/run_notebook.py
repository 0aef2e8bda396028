"""Runs the cells of notebook.json in a real ipykernel, and prints each one's output as JSON.

The arguments are passed to the kernel. A cell that starts with `# until TEXT` is
interrupted once it has shown that text.
"""

import json
import os
import sys

from jupyter_client import KernelManager

manager = KernelManager(transport="ipc", ip=os.path.join(os.environ["TMPDIR"], "k"))
manager.start_kernel(extra_arguments=["--HistoryManager.enabled=False", *sys.argv[1:]])
client = manager.client()
client.start_channels()
client.wait_for_ready(timeout=200)


def run(cell):
    shown = {"stdout": "", "stderr": "", "error": ""}
    awaited = [cell.splitlines()[0][8:]] if cell.startswith("# until ") else []

    def note(message):
        content = message["content"]
        if message["msg_type"] == "stream":
            shown[content["name"]] += content["text"]
        elif message["msg_type"] == "error":
            shown["error"] = f"{content['ename']}: {content['evalue']}"
        if awaited and awaited[0] in shown["stderr"]:
            awaited.clear()
            manager.interrupt_kernel()

    client.execute_interactive(cell, output_hook=note, stop_on_error=False, timeout=200)
    return shown


try:
    with open("notebook.json") as notebook:
        print(json.dumps([run(cell) for cell in json.load(notebook)]))
finally:
    manager.shutdown_kernel(now=True)
