#pragma once

#include <optional>

#include "engine/media.h"
#include "engine/planner.h"
#include "engine/recipe.h"

namespace mutoscope::h3 {

// A Condition is a given frame or a reference. Its media are on the host, at the size and rate that the model takes.
struct Condition {
  enum class Kind : uint8_t { first_frame, last_frame, image, video, audio };

  Kind kind;
  std::vector<Tensor> frames;  // Each is u8 [height, width, 3]. A sound has none.
  Tensor samples;              // A sound, or a video's soundtrack, is f32 [2, count].
};

// These sizes are in pixels. A model's index may state other ones than the published model has.
struct Canvas {
  static Canvas of(const ModelFolder& model);

  // The result is the width and height that the model uses for this shape. `path` names the file that has it.
  std::pair<int64_t, int64_t> size_for(int64_t width, int64_t height, const std::string& path) const;

  int64_t short_side;
  int64_t most_pixels;
  int64_t reference_short_side;
};

bool has_references(const Request& request);
// The check refuses references that are too many, or that don't go with the request's other settings.
void check_references(const Request& request);

// The request has its size. The result is in the order of the packed sequence.
std::vector<Condition> read_conditions(const Request& request, const JobContext& context);

int64_t bytes_of(const std::vector<Condition>& conditions);

}  // namespace mutoscope::h3
