"""The programs whose recordings the decoding benchmark reads."""

import random
import subprocess
from pathlib import Path

NAMES = ["interpreter", "compiler", "jit", "server", "compressor"]
INTERPRETER_JOB = """
import json, re, sys
seen = {}
for i in range(6000 * int(sys.argv[1])):
    text = json.dumps({"n": i, "parts": [str(j * i) for j in range(i % 7)]})
    seen[text[:12]] = len(re.findall(r"\\d+", text)) + len(json.loads(text))
print(len(sorted(seen)))
"""
JIT_JOB = """
const counts = new Map();
for (let i = 0; i < 400000 * Math.sqrt(process.argv[1]); ++i) {
  const key = (i * 7919 % 10007).toString(36);
  counts.set(key, (counts.get(key) || 0) + key.split("").sort().join("").length);
}
console.log(counts.size);
"""
SERVER_JOB = """
(until [ -S socket ]; do sleep 0.1; done
 redis-benchmark -s socket -n $((12000 * $0)) -r 5000 -P 8 -t set,get,lpush,zadd,hset >/dev/null
 redis-cli -s socket shutdown nosave) &
exec "$@" redis-server --port 0 --unixsocket socket --save ''
"""
COMPILER_INPUTS = {"map.ii": """
#include <map>
#include <string>
int count(std::map<std::string, int>& words, const char* word) { return ++words[word]; }
""", "sort.ii": """
#include <algorithm>
#include <deque>
#include <map>
#include <string>
#include <vector>
void order(std::deque<std::string>& names, std::map<int, std::vector<long>>& groups) {
  std::sort(names.begin(), names.end());
  for (auto& [key, group] : groups) std::stable_sort(group.begin(), group.end());
}
"""}


def write_memo_defeater() -> None:
    """200,000 blocks, each ending in a branch that is taken at random."""
    dice = random.Random(1)
    blocks = 200_000
    lines = [".globl _start", "_start: mov $1, %eax; mov $8000000, %ecx",
             "movabs $6364136223846793005, %rdx"]
    for block in range(blocks):
        lines.append(f"b{block}: lea 1(%rax), %rax; imul %rdx, %rax; test %rax, %rax")
        lines.append(f"js b{dice.randrange(blocks)}")
        if block % 2 == 0:
            lines.append("dec %ecx; jz done")
    lines += ["jmp b0", "done: mov $60, %eax; xor %edi, %edi; syscall", ""]
    Path("random.s").write_text("\n".join(lines))
    subprocess.run(["gcc", "-nostdlib", "-static", "random.s", "-o", "random"], check=True)


def record_command(name: str, record: list[str], long: bool) -> list[str]:
    """The command that records a workload, whose `long` run is several times the other. `record` ends in `--`."""
    scale = 10 if long else 1
    compiler = subprocess.check_output(["g++", "-print-prog-name=cc1plus"], text=True).strip()
    return {
        "interpreter": [*record, "/usr/bin/python3", "-c", INTERPRETER_JOB, str(scale)],
        "compiler": [*record, compiler, "-quiet", "-O2", "-fpreprocessed", "sort.ii" if long else "map.ii", "-o", "out.s"],
        "jit": [*record, "node", "-e", JIT_JOB, str(scale)],
        "server": ["sh", "-c", SERVER_JOB, str(scale), *record],
        "compressor": [*record, "gzip", "-c", *["map.ii"] * 5 * scale],
    }[name]


def write_inputs() -> None:
    for name, source in COMPILER_INPUTS.items():
        subprocess.run(["g++", "-E", "-xc++", "-", "-o", name], input=source.encode(), check=True)
    write_memo_defeater()
