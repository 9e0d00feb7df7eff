#pragma once

#include "model_files/model_folder.h"

// What happens to a request before its family reads it.
namespace mutoscope {

// Checks all that needs no family's code, and moves the prompt's <lora:...> tags to the request's LoRAs.
Request accepted(const Request& typed, const Options& options, const ModelFolder& model);

bool has_prompt_embeddings(const Request& request);

inline bool is_to_be_rewritten(const Request& request) { return !request.rewriter.empty() && !request.no_rewrite; }

// Gives the request that would repeat a job whose prompt has been settled.
Request without_rewriter(Request request);

}  // namespace mutoscope
