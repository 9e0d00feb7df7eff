#pragma once

#include <memory>

#include "engine/encoding.h"
#include "engine/tiled_codec.h"
#include "families/ltx2/conditions.h"
#include "formats/clip.h"

// This file takes a request's pictures and clips from their files to the conditions of each stage.
namespace mutoscope::ltx2 {

struct Settings;
struct Stage;

// A Source is a condition that is still to be encoded. Its latents are a placeholder.
struct Source {
  Condition condition;
  FrameSource frames;                   // The frames have the size that the encoder takes.
  std::shared_ptr<Clip> clip;           // The frames come from this, unless they are a picture.
  std::shared_ptr<TiledCodec> encoder;  // The plan chooses its tiles.
};

// The video takes its shape from this file, which is the first of the request's pictures and clips, if it has any.
std::string leading_file(const Request& request);

// Each stage gets the pictures and clips that it encodes. The size is already resolved.
void read_sources(Settings& settings, int64_t downscale, const JobContext& context);

// The result has the shapes of what `encode_sources` gives this stage.
std::vector<Condition> placeholders_for(const Stage& stage);
// The caller holds `host_bytes` meanwhile. The result is that and what the sources hold, once they are encoded.
int64_t plan_sources(const Settings& settings, Planner& planner, int64_t host_bytes);
// The result has one entry for each stage.
std::vector<std::vector<Condition>> encode_sources(const Settings& settings, Networks& networks, const Hooks& hooks);

}  // namespace mutoscope::ltx2
