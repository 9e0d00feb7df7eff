#pragma once

#include "engine/inputs.h"
#include "engine/planner.h"
#include "families/ltx2/settings.h"

// These functions let LTX-2.5's duration head choose a video's length.
namespace mutoscope::ltx2 {

// The result is true if the model has a head, and neither the request nor its inputs bear a length of their own.
bool leaves_length_to_head(const Request& request, const Inputs& inputs, const ModelFolder& model);
// A job is checked and planned with this many frames until the head has run.
int64_t assumed_frames(const Request& request, const TransformerConfig& config);

// `text` is the connectors' output for the prompt.
void plan_duration_head(Planner& planner, const PerModality<Tensor>& text, int64_t host_bytes);
int64_t predicted_frames(Networks& networks, const PerModality<Tensor>& text, const Settings& settings,
                         const NoteSink& note);

}  // namespace mutoscope::ltx2
