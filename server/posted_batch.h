#pragma once

#include "mutoscope/batch.h"
#include "video.h"

namespace mutoscope::server {

// `take_batch` moves `batch_count`, `prompts` and `sweep` out of a job's fields. The result is unset if the job has
// none of them. A mistake throws a Refusal, and so does a batch that no queue of this server could hold.
std::optional<Batch> take_batch(ordered_json& values, const Limits& limits);

}  // namespace mutoscope::server
