"""A real server on a free port of this machine, and what its tests have in common."""

import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import openai
from support import PROGRAM, ROOT, WAN, launcher, run

LORAS = ROOT / "tests/cases/wan_lora"
IMAGES = ROOT / "tests/cases/wan_images"
TINY = ["-m", WAN / "t2v_odd_heads"]
TI2V = ["-m", WAN / "ti2v", "--t5xxl", WAN / "t2v/text_encoder", "--tokenizer", WAN / "t2v/tokenizer"]
FOX = {"prompt": "a red fox", "size": "32x32", "frames": 5, "steps": 2}
# It takes far longer than any test waits, on a server that is started with PATIENT.
ENDLESS = FOX | {"size": "256x256", "frames": 33, "steps": 1000, "sampling_method": "euler"}
PATIENT = ["--max-steps", 1000]


def until(condition, pause=0.02):
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(pause)
    return result


def generated(*arguments, **options):
    """The MP4 that the command line makes."""
    run("generate", *arguments, "-o", "alone.mp4", **options)
    return Path("alone.mp4").read_bytes()


def error_in(response, status):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return error


class Server:
    def __init__(self, *arguments, ranks=1, launch=(), program=PROGRAM, **options):
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        command = [*(launch or launcher(ranks)), program, "serve", "--listen-port", 0, "--data-dir", "data", *arguments]
        self.process = subprocess.Popen(
            [*map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            text=True,
            **options,
        )
        line = self.process.stdout.readline()
        assert line.startswith("listening on "), self.log()
        self.url = line.split()[-1]
        self.port = int(self.url.rpartition(":")[2])
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=90, verify=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.stop()
            print(self.log())  # shown if the test fails
        finally:
            self.process.kill()
            for resource in (self.http, self.errors, self.process.stdout):
                resource.close()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return Path(f"/proc/self/fd/{self.errors.fileno()}").read_text(errors="replace")

    def peak_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) << 10

    def client(self, key="none"):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, http_client=self.http)

    def get(self, path, **options):
        return self.http.get(path, **options).raise_for_status()

    def post(self, job):
        return self.http.post("/v1/videos", json=job)

    def submit(self, job):
        response = self.post(job)
        assert response.status_code == 200, response.text
        return response.json()["id"]

    def video(self, name):
        return self.get(f"/v1/videos/{name}").json()

    def delete(self, name):
        assert self.http.delete(f"/v1/videos/{name}").json()["deleted"]

    def start(self, job=ENDLESS):
        """Returns once the job is denoising."""
        name = self.submit(job)
        until(lambda: self.video(name)["progress"] >= 5)
        return name

    def wait(self, name, pause=0.02):
        return until(lambda: (video := self.video(name))["completed_at"] and video, pause)

    def content(self, name, pause=0.02):
        video = self.wait(name, pause)
        assert video["status"] == "completed", video["error"]
        return self.get(f"/v1/videos/{name}/content").content

    def make(self, job):
        return self.content(self.submit(job))

    def metrics(self):
        lines = [line.split() for line in self.get("/metrics").text.splitlines() if not line.startswith("#")]
        return {name: float(value) for name, value in lines}
