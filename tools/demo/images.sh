#!/usr/bin/env bash
# Makes the manual's images with the built program.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
finish="drawgrid=w=64:h=64:c=gray,scale=iw*2:-1:flags=neighbor,split[a][b];[a]palettegen=64[p];[b][p]paletteuse=dither=none"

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
    "xstack=grid=$grid,$finish" "$output"
}

colours=(red green blue yellow) shapes=(circle square triangle) directions=(left up right down) prompts=()
for i in {0..11}; do
  prompts+=("a ${colours[i % 4]} ${shapes[i % 3]} moving ${directions[(i + i / 4) % 4]}")
done
sheet docs/demo.gif 6x2 "${prompts[@]}"
sheet docs/lora.gif 2x1 "a yellow triangle moving right" "a yellow triangle moving right <lora:grow:1>"

# The short clips repeat beside the extended one.
clip() { build/bin/mutoscope generate -p "a $1 circle moving left" -s 1 --fps 12 -o "$scratch/$2" "${@:3}"; }
ffmpeg -v error -f lavfi -i "color=black:64x64,drawbox=w=32:c=white:t=fill" -frames:v 1 "$scratch/mask.png"
clip red 0.mp4
clip green changed.mp4 --init-video "$scratch/0.mp4" --strength 0.3
clip green masked.mp4 --init-video "$scratch/0.mp4" --strength 0.5 --mask "$scratch/mask.png"
for i in {1..5}; do clip red "$i.mp4" --extend "$scratch/$((i - 1)).mp4"; done
inputs=()
for name in 0 changed masked 5; do inputs+=(-stream_loop 4 -i "$scratch/$name.mp4"); done
ffmpeg -v error -y "${inputs[@]}" -filter_complex "xstack=grid=4x1,trim=end_frame=77,${finish/gen=64/gen=12}" docs/editing.gif
