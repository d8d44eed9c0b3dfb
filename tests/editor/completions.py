"""Asks lua-language-server, set up as docs/debugging.md says, what it offers in a half-typed definition.

scripts/lint runs this, since it installs the server.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

DEFINITION = """
local sampler = require "tombola.sampler"
local shared = { scalar("shift", i32) }

op "first" { output("elsewhere", f32, { "m" }), body = function(a) end }

op "second" {
  types = { T = { f16, f32 } },
  sampler.arguments(),
  shared,
  input("weights", "T", { "rows", "width" }, { optional = true, doc = "Unrelated" }),
  per_row("limit", f32, "requests"),
  -- scalar("removed", f32),
  body = function(a)
    local function is_wanted(token)
      IN_PREDICATE
    end
    local function stage(row)
      IN_STAGE
      row:keep(function(token)
        IN_CALLBACK
      end)
    end
    IN_BODY
  end,
}
"""

# The place, what has been typed there, what must be offered, and what must not.
CASES = [
    ("IN_BODY", "a.", "weights width limit T shift logits tokens seed slot n", "elsewhere m removed Unrelated"),
    ("IN_BODY", "a.given.", "weights slot", "T"),
    ("IN_BODY", "a.limit.", "is_tensor value", "load"),
    ("IN_BODY", "a.weights:", "load is_dense", "allows"),
    ("IN_BODY", "sum(f32):", "add get", "load"),
    ("IN_STAGE", "row:", "keep each distribution", "load"),
    ("IN_CALLBACK", "token.", "index logit", "keep"),
    ("IN_PREDICATE", "token.", "index logit", "keep"),
]


class Server:
    def __init__(self, folder):
        command = ["lua-language-server", f"--logpath={folder}/log", f"--metapath={folder}/meta"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.requests = 0

    def send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def ask(self, method, params):
        self.requests += 1
        self.send(id=self.requests, method=method, params=params)
        while True:
            length = int(self.process.stdout.readline().split()[1])
            self.process.stdout.readline()
            message = json.loads(self.process.stdout.read(length))
            if "method" not in message and message["id"] == self.requests:
                return message.get("result")
            if "method" in message and "id" in message:  # its question whether to trust the plug-in, among others
                self.send(id=message["id"], result=message.get("params", {}).get("actions", [None])[0])


def offered(server, uri, version, place, typed):
    text = re.sub(r"IN_\w+", "", DEFINITION.replace(place, f"local _ = {typed}@"))
    lines = text[: text.index("@")].split("\n")
    document = {"uri": uri, "version": version}
    changes = [{"text": text.replace("@", "")}]
    server.send(method="textDocument/didChange", params={"textDocument": document, "contentChanges": changes})
    position = {"line": len(lines) - 1, "character": len(lines[-1])}
    result = server.ask("textDocument/completion", {"textDocument": document, "position": position}) or {}
    text_only = 1  # a word that merely occurs in the file
    return {item["label"].split("(")[0] for item in result.get("items", []) if item.get("kind") != text_only}


def main():
    settings = re.search(r"```json\n(.*?)```", (ROOT / "docs/debugging.md").read_text(), re.S)[1]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / ".luarc.json").write_text(settings.replace("/usr/local/share/tombola", str(ROOT)))
        (folder / "mine.lua").write_text("")
        uri, server = (folder / "mine.lua").as_uri(), Server(folder)
        try:
            server.ask("initialize", {"rootUri": folder.as_uri(), "capabilities": {}})
            server.send(method="initialized", params={})
            document = {"uri": uri, "languageId": "lua", "version": 0, "text": ""}
            server.send(method="textDocument/didOpen", params={"textDocument": document})
            version, deadline, failures = 0, time.monotonic() + 60, 0
            for place, typed, wanted, unwanted in CASES:
                while True:  # it answers before it has read the library
                    version += 1
                    names = offered(server, uri, version, place, typed)
                    wrong = (set(wanted.split()) - names) | (set(unwanted.split()) & names)
                    if not wrong or time.monotonic() > deadline:
                        break
                    time.sleep(0.5)
                if wrong:
                    failures += 1
                    print(f"after '{typed}' it is wrong about {sorted(wrong)}, and offers {sorted(names)}")
        finally:
            server.process.kill()
            server.process.wait()
    return failures


if __name__ == "__main__":
    sys.exit(main())
