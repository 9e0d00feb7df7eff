#pragma once

#include "model_files/model_folder.h"

// These functions prepare a request before its family reads it.
namespace mutoscope {

// `accepted` makes the checks that need no family's code, and moves the prompt's <lora:...> tags to the request's
// LoRAs.
Request accepted(const Request& typed, const Options& options, const ModelFolder& model);

bool has_prompt_embeddings(const Request& request);

inline bool is_to_be_rewritten(const Request& request) { return !request.rewriter.empty() && !request.no_rewrite; }

// The result has no rewriter settings, so it repeats a job whose prompt is already final.
Request without_rewriter(Request request);

}  // namespace mutoscope
