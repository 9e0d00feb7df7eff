#!/usr/bin/env bash
# Makes the README's images with the built program.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# sheet OUTPUT GRID PROMPT...
sheet() {
  local output=$1 grid=$2 inputs=()
  shift 2
  for prompt in "$@"; do
    local frames="$scratch/${#inputs[@]}-${output##*/}-%02d.png"
    build/bin/mutoscope generate -p "$prompt" --lora-model-dir models/loras -o "$frames"
    inputs+=(-framerate 12 -i "$frames")
  done
  ffmpeg -v error -y "${inputs[@]}" -filter_complex \
    "xstack=grid=$grid,drawgrid=w=64:h=64:c=gray,scale=iw*2:-1:flags=neighbor,split[a][b];[a]palettegen=64[p];[b][p]paletteuse=dither=none" \
    "$output"
}

colours=(red green blue yellow) shapes=(circle square triangle) directions=(left up right down) prompts=()
for i in {0..11}; do
  prompts+=("a ${colours[i % 4]} ${shapes[i % 3]} moving ${directions[(i + i / 4) % 4]}")
done
sheet docs/demo.gif 6x2 "${prompts[@]}"
sheet docs/lora.gif 2x1 "a yellow triangle moving right" "a yellow triangle moving right <lora:grow:1>"
