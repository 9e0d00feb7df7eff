"""Takes the frames of a long video as they are made, and stops when it has seen enough."""

import mutoscope

pipeline = mutoscope.Pipeline("demo-causal")
for index, frame in enumerate(pipeline.frames("a red circle moving left", frames=1005)):
    print(f"frame {index}: {frame.mean():.3f} bright")
    if index == 20:
        break
