"""Kills the program, signals it or fills its disk at random moments, and checks what is left after each round.

Usage: rounds.py ROUNDS SEED FOLDER. If FOLDER/work is a small disk of its own, that is really filled. Otherwise a limit
on the size of files stands in.
"""

import collections
import contextlib
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
from outputs import probe, running
from serving import FOX, LORAS, TINY, Server
from support import CIRCLE, WAN, read_tensors, run

CAUSAL = ["-m", "demo-causal"]
BAKE = ["lora", "bake", "-m", WAN / "t2v_odd_heads", "--lora", LORAS / "first.safetensors"]
# Each command, and the names of outputs that it may be given.
COMMANDS = {
    "generate": ([*CIRCLE, "--steps", 4], ["a.mp4", "a.gif", "a.safetensors", "a%d.png", None]),
    "chunks": ([*CIRCLE, *CAUSAL, "--video-frames", 57], ["b.mp4", "b.safetensors", None]),
    "decode": (["decode", "../chunks.safetensors", *CAUSAL], ["c.mp4", "c.safetensors", None]),
    "bake": (BAKE, ["d.safetensors", "d"]),
}
DISASTERS = ["kill", "signals", "full disk"]
PRIVATE = FOX | {"prompt": "a private fox", "steps": 20}


def contents_of(folder):
    """Of all that a user sees there. A folder is one output."""
    return {
        path.name: path.read_bytes() if path.is_file() else contents_of(path)
        for path in Path(folder).iterdir()
        if not path.name.startswith(".mutoscope-partial-")
    }


class Rounds:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.clean = {}
        self.latents = {}
        self.served = {}
        self.tally = collections.Counter()
        for name in ("generate", "chunks"):
            run(*COMMANDS[name][0], "--no-decode", "-o", f"../{name}.safetensors")
            self.latents[name] = read_tensors(f"../{name}.safetensors")["latents"]

    def moment(self, seconds):
        """Half of them are near the end, where outputs take their names."""
        return seconds * self.random.uniform(self.random.choice([0, 0.7]), 1.05)

    @contextlib.contextmanager
    def strike(self, disaster, process):
        """The disk stays full for the length of the block."""
        room = self.random.choice([0, 0, 5_000, 50_000])
        if disaster == "kill":
            process.kill()
        elif disaster == "signals":
            for _ in range(self.random.randint(1, 3)):
                process.send_signal(self.random.choice([signal.SIGINT, signal.SIGTERM, signal.SIGHUP]))
                time.sleep(self.random.uniform(0, 0.02))
        elif Path.cwd().is_mount():
            process.send_signal(signal.SIGSTOP)  # filling takes longer than some commands do
            with Path("filler").open("wb") as filler, contextlib.suppress(OSError):
                os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(".").free - room)
            process.send_signal(signal.SIGCONT)
        elif process.poll() is None:
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        yield
        Path("filler").unlink(missing_ok=True)

    def undisturbed(self, name, output):
        """What the command writes, and how long it takes."""
        if (name, output) not in self.clean:
            Path("../clean").mkdir()
            start = time.monotonic()
            run(*COMMANDS[name][0], *(["-o", output] if output else []), cwd="../clean")
            self.clean[name, output] = contents_of("../clean"), time.monotonic() - start
            shutil.rmtree("../clean")
        return self.clean[name, output]

    def check_rescued(self, name, path):
        model = CAUSAL if name == "chunks" else []
        if path.suffix != ".safetensors":
            assert int(probe(path)["nb_read_frames"]) % 12 == 9
            return
        run("decode", path, *model, "-o", "../decoded.safetensors")
        latents = read_tensors("../decoded.safetensors")["latents"]
        assert np.array_equal(latents, self.latents[name][:, :, : latents.shape[2]])
        assert name == "chunks" or latents.shape == self.latents[name].shape

    def play_command(self, name, disaster):
        command, outputs = COMMANDS[name]
        output = self.random.choice(outputs)
        whole, seconds = self.undisturbed(name, output)
        shutil.rmtree("d", ignore_errors=True)  # a folder is never replaced
        for target in whole.keys() - {"d"}:
            Path(target).unlink(missing_ok=True)
            if self.random.random() < 0.7:
                Path(target).write_bytes(self.random.randbytes(100))
        before = contents_of(".")

        with running([*command, *(["-o", output] if output else [])], stdout=subprocess.DEVNULL) as process:
            time.sleep(self.moment(seconds))
            with self.strike(disaster, process):
                message = process.communicate(timeout=60)[1]
        # A signal may come before the program can take it.
        statuses = {"kill": [-9], "signals": [130, -1, -2, -15], "full disk": [1, 2, -signal.SIGXFSZ]}
        assert process.returncode in [0, *statuses[disaster]], message
        after = contents_of(".")
        assert after.keys() >= before.keys()
        changed = {path: contents for path, contents in after.items() if contents != before.get(path)}
        # A later round would go on from a state, and end too soon for its disaster.
        states = [path for path in changed if path.endswith(".state")]
        for path in states:
            assert Path(path).stat().st_mode & 0o077 == 0
            del changed[path]
            Path(path).unlink()
        rescued = [path for path in changed if any(mark in path for mark in (".partial.", ".latents.", ".unfinished."))]
        for path in rescued:
            assert path not in before
            self.check_rescued(name, Path(path))
            del changed[path]
        for path, contents in changed.items():
            assert contents == (whole[path] if output else whole["output.mp4"]), path
            assert output or path not in before
        assert len(changed) == len(whole) or process.returncode != 0
        for path in Path("../tmp").iterdir():
            if path.is_file():
                assert path.stat().st_mode & 0o077 == 0
                self.check_rescued(name, path)
                path.unlink()
        return "finished" if changed else "saved in part" if rescued else "left nothing"

    def play_server(self, disaster):
        with Server(*TINY) as server:
            start = time.monotonic()
            name = server.submit(PRIVATE)
            whole = self.served[name] = server.content(name)
            seconds = time.monotonic() - start
            accepted = [server.submit(PRIVATE) for _ in range(3)]
            time.sleep(self.random.uniform(0, 2 * seconds))
            with self.strike(disaster, server.process):
                with contextlib.suppress(httpx.TransportError):
                    if (answer := server.post(PRIVATE)).status_code == 200:
                        accepted.append(answer.json()["id"])
                time.sleep(self.random.uniform(0, 2 * seconds))
                assert disaster != "full disk" or server.process.poll() is None
                server.stop()
        assert not any(Path("../tmp").iterdir())
        failed = 0
        with Server(*TINY) as server:
            for name in accepted:
                if server.wait(name)["status"] == "completed":
                    self.served[name] = whole
                    continue
                assert disaster == "full disk"
                assert not Path("data/videos", name, "video.mp4").exists() or (
                    Path("data/videos", name, "video.mp4").read_bytes() == whole
                )
                failed += 1
                server.delete(name)
            for name, contents in self.served.items():
                assert server.content(name) == contents
        return "failed a job" if failed else "finished"

    def play(self, number):
        # Every pair comes up in turn, and the moment is what is left to chance.
        name = [*COMMANDS, "serve"][number % 5]
        disaster = DISASTERS[number % 3]
        print(f"round {number}: {name}, {disaster}", file=sys.stderr)
        outcome = self.play_server(disaster) if name == "serve" else self.play_command(name, disaster)
        self.tally[name, disaster, outcome] += 1


def main(count, seed, folder):
    (folder / "tmp").mkdir()
    os.environ["TMPDIR"] = str(folder / "tmp")
    os.chdir(folder / "work")
    rounds = Rounds(seed)
    with contextlib.redirect_stdout(sys.stderr):  # for the servers' logs
        for number in range(count):
            rounds.play(number)
    print(f"{count} rounds, with", "a disk that is really filled" if Path.cwd().is_mount() else "a limit on file sizes")
    for (name, disaster, outcome), times in sorted(rounds.tally.items()):
        print(f"{name:9} {disaster:10} {outcome:14} {times}")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
