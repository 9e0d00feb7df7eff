"""Makes the demo clip, and again with each LoRA that is named: python generate.py [LORA...]"""

import sys

import mutoscope

pipeline = mutoscope.Pipeline("demo")
video = pipeline.generate("a red circle moving left", output="demo.mp4")
print("demo.mp4:", video.frames.shape, "at", video.fps, "frames a second")

for path in sys.argv[1:]:
    adapter = pipeline.add_adapter(path)
    pipeline.bind(mutoscope.Binding(adapter, 0.8))
    pipeline.generate("a red circle moving left", output=f"{adapter.name}.mp4")
